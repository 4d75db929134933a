//! Reads `information_schema`, one schema at a time: MariaDB opens every table that it is asked about.

use std::collections::BTreeSet;

use sqlx::MySql;

use super::{collation, sql};
use crate::Result;
use crate::database::{Connection, KnownCollations, Record, Statement, TableRequest};
use crate::schema::catalog::{
    Action, Catalog, CatalogColumn, CatalogTable, Comparison, ForeignKey, Links, Nature, Supply,
    Trigger,
};
use crate::schema::collation::Collation;
use crate::schema::sql_type::{Class, SqlType};

const TABLES: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, (SELECT TRANSACTIONS FROM \
    information_schema.ENGINES e WHERE e.ENGINE = t.ENGINE) FROM information_schema.TABLES t WHERE TABLE_SCHEMA = ";
const COLUMNS: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE, EXTRA, \
    CHARACTER_SET_NAME, COLLATION_NAME, COLUMN_DEFAULT IS NOT NULL, DATETIME_PRECISION \
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ";
const UNIQUE_KEYS: &str = "SELECT TABLE_NAME, INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS \
    WHERE NON_UNIQUE = 0 AND TABLE_SCHEMA = ";
const RULES: &str = "SELECT TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE \
    FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ";
const REFERENCES: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, \
    REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE \
    WHERE REFERENCED_TABLE_NAME IS NOT NULL AND TABLE_SCHEMA = ";
const TRIGGERS: &str = "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, TRIGGER_NAME \
    FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = ";

/// Rows come sorted by their bytes, since the catalog's own collation ignores case.
async fn about(
    connection: &mut Connection<MySql>,
    schema: &str,
    query: &str,
    columns: &str,
) -> Result<Vec<Record>> {
    let mut statement: Statement = sql(query).returning(columns);
    statement.bind_text(schema);
    let mut records = connection.records(statement).await?;
    records.sort_by(|a, b| [0, 1, 2, 3].map(|n| a.text(n)).cmp(&[0, 1, 2, 3].map(|n| b.text(n))));
    Ok(records)
}

pub(super) async fn read(
    connection: &mut Connection<MySql>,
    wanted: &[TableRequest<'_>],
    learned: &mut KnownCollations,
) -> Result<Catalog> {
    let facts = connection
        .record(sql("SELECT DATABASE(), @@lower_case_table_names").returning("ti"))
        .await?;
    let (default, ignores_case) = (facts.text(0), facts.flag(1));
    let schemas: BTreeSet<_> = wanted.iter().filter_map(|w| w.schema).chain([default]).collect();
    let mut catalog = Catalog { tables: vec![None; wanted.len()], ..Catalog::default() };
    for schema in schemas {
        let tables = about(connection, schema, TABLES, "tttt").await?;
        let columns = about(connection, schema, COLUMNS, "tttttttttii").await?;
        let keys = about(connection, schema, UNIQUE_KEYS, "ttt").await?;
        read_links(connection, schema, &columns, &mut catalog.links).await?;
        catalog.names.extend(
            tables.iter().filter(|table| table.text(2) != "VIEW").map(|table| table.name(0)),
        );

        for (wanted, found) in wanted.iter().zip(&mut catalog.tables) {
            let named = |name: &str| {
                name == wanted.table || ignores_case && name.eq_ignore_ascii_case(wanted.table)
            };
            let table = tables.iter().find(|table| named(table.text(1)));
            let Some(table) = table.filter(|_| wanted.schema.unwrap_or(default) == schema) else {
                continue;
            };
            let mut described = Vec::new();
            for record in columns.iter().filter(|column| column.text(1) == table.text(1)) {
                described.push(column(connection, record, wanted, learned).await?);
            }
            let own_keys = keys.chunk_by(|a, b| (a.text(0), a.text(1)) == (b.text(0), b.text(1)));
            let own_keys = own_keys.filter(|key| key[0].text(0) == table.text(1));
            *found = Some(CatalogTable {
                name: table.name(0),
                columns: described,
                unique_keys: own_keys
                    .map(|key| key.iter().map(|part| part.text(2).into()).collect())
                    .collect(),
                nature: match (table.text(2), table.text(3)) {
                    ("VIEW", _) => Nature::View,
                    (_, "YES") => Nature::Plain,
                    _ => Nature::NoTransactions,
                },
            });
        }
    }
    Ok(catalog)
}

async fn read_links(
    connection: &mut Connection<MySql>,
    schema: &str,
    columns: &[Record],
    links: &mut Links,
) -> Result<()> {
    let rules = about(connection, schema, RULES, "tttt").await?;
    let references = about(connection, schema, REFERENCES, "ttttttt").await?;
    for parts in references.chunk_by(|a, b| (a.text(1), a.text(2)) == (b.text(1), b.text(2))) {
        let first = &parts[0];
        if let Some(rule) =
            rules.iter().find(|r| (r.text(0), r.text(1)) == (first.text(1), first.text(2)))
        {
            links.foreign_keys.push(ForeignKey {
                child: first.name(0),
                parent: first.name(4),
                columns: parts
                    .iter()
                    .map(|part| (part.text(3).into(), part.text(6).into()))
                    .collect(),
                on_delete: Action::parse(rule.text(2)),
                on_update: Action::parse(rule.text(3)),
            });
        }
    }
    let triggers = about(connection, schema, TRIGGERS, "ttt").await?;
    links.triggers.extend(triggers.iter().map(|t| Trigger {
        table: t.name(0),
        name: t.text(2).into(),
        deferred: false,
    }));
    let self_updating =
        columns.iter().filter(|c| is_computed(c) || c.text(6).to_lowercase().contains("on update"));
    links
        .self_updating
        .extend(self_updating.map(|column| (column.name(0), column.text(2).to_owned())));
    Ok(())
}

fn is_computed(column: &Record) -> bool {
    column.text(6).contains(" GENERATED")
}

async fn column(
    connection: &mut Connection<MySql>,
    record: &Record,
    wanted: &TableRequest<'_>,
    learned: &mut KnownCollations,
) -> Result<CatalogColumn> {
    let (name, data_type, declared) = (record.text(2), record.text(3), record.text(4));
    let class = class(data_type, declared);
    let labels = if class == Class::Enum { labels(declared) } else { Vec::new() };
    let field = wanted.fields.iter().position(|field| field.column.eq_ignore_ascii_case(name));
    let comparison = match (class, field) {
        (Class::Text | Class::Enum | Class::Set, Some(field)) => {
            let thorough = wanted.snapshot_key.contains(&field);
            let key = (record.text(8).to_owned(), thorough);
            let text = match learned.get(&key) {
                Some(known) => known.clone(),
                None => {
                    collation::learn(connection, record.text(7), record.text(8), thorough).await?
                }
            };
            learned.insert(key, text.clone());
            // Both compare as text, but sort by their labels' positions.
            match class {
                Class::Enum => {
                    Comparison { order: Some(Collation::Labels(labels.clone().into())), ..text }
                }
                Class::Set => Comparison { order: None, ..text },
                _ => text,
            }
        }
        // MariaDB sorts UUIDs by their groups, last first.
        (Class::Other, _) if data_type == "uuid" => Comparison::equality(Collation::Binary),
        // `FLOAT(M,D)` is compared with a tolerance.
        (Class::Float { .. }, _) if declared.contains(',') => Comparison::NONE,
        (Class::Text | Class::Enum | Class::Set | Class::Json | Class::Other, _) => {
            Comparison::NONE
        }
        _ => Comparison::full(Collation::Binary),
    };
    let supply = match () {
        () if is_computed(record) => Supply::Always,
        () if record.text(6).contains("auto_increment") => Supply::AutoIncrement,
        () if record.flag(9) => Supply::Default,
        () => Supply::Nothing,
    };
    Ok(CatalogColumn {
        name: name.to_owned(),
        declared: declared.to_owned(),
        ty: SqlType::of(class),
        nullable: record.text(5) == "YES",
        supply,
        labels,
        precision: u32::try_from(record.int(10)).ok(),
        comparison,
        formatted: class == Class::Timestamp { zoned: true },
        settings: String::new(),
    })
}

fn class(data_type: &str, declared: &str) -> Class {
    let int = |bits| Class::Int { bits, signed: !declared.contains("unsigned") };
    match data_type {
        "tinyint" => int(8),
        "smallint" => int(16),
        "mediumint" => int(24),
        "int" => int(32),
        "bigint" => int(64),
        "bit" => Class::Bit,
        "year" => Class::Year,
        "float" => Class::Float { bits: 32 },
        "double" => Class::Float { bits: 64 },
        "decimal" => Class::Decimal,
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => Class::Text,
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Class::Bytes,
        "enum" => Class::Enum,
        "set" => Class::Set,
        "json" => Class::Json,
        "date" => Class::Date,
        "time" => Class::Time,
        "datetime" => Class::Timestamp { zoned: false },
        "timestamp" => Class::Timestamp { zoned: true },
        _ => Class::Other,
    }
}

/// The labels of `enum('a','it''s')`.
fn labels(declared: &str) -> Vec<String> {
    let (mut labels, mut chars) = (Vec::new(), declared.chars().peekable());
    while chars.any(|c| c == '\'') {
        let mut label = String::new();
        while let Some(c) = chars.next() {
            label.push(match c {
                '\'' if chars.next_if_eq(&'\'').is_none() => break,
                '\\' => match chars.next() {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('0') => '\0',
                    other => other.unwrap_or('\\'),
                },
                c => c,
            });
        }
        labels.push(label);
    }
    labels
}

#[cfg(test)]
mod tests {
    #[test]
    fn enum_labels_are_unquoted() {
        assert_eq!(super::labels(r"enum('a,b','it''s','','x\\y')"), ["a,b", "it's", "", r"x\y"]);
    }
}
