//! Reads `information_schema`, one schema at a time: MariaDB opens every table that it is asked about.

use std::collections::BTreeSet;

use sqlx::MySql;

use super::{collation, sql, volatile};
use crate::Result;
use crate::database::{Connection, KnownCollations, Record, Statement, TableRequest};
use crate::schema::catalog::{
    Action, Catalog, CatalogColumn, CatalogTable, Comparison, ForeignKey, Links, Nature, Supply,
    Trigger, UniqueKey, Verbs,
};
use crate::schema::collation::Collation;
use crate::schema::form::Form;
use crate::schema::sql_type::{Class, SqlType};

const TABLES: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, (SELECT TRANSACTIONS FROM \
    information_schema.ENGINES e WHERE e.ENGINE = t.ENGINE) FROM information_schema.TABLES t WHERE TABLE_SCHEMA = ";
const COLUMNS: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE, EXTRA, \
    CHARACTER_SET_NAME, COLLATION_NAME, COLUMN_DEFAULT IS NOT NULL, DATETIME_PRECISION, \
    GENERATION_EXPRESSION, PRIVILEGES, NUMERIC_PRECISION, NUMERIC_SCALE, CAST(COLUMN_DEFAULT AS CHAR) \
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ";
const UNIQUE_KEYS: &str = "SELECT TABLE_NAME, INDEX_NAME, COLUMN_NAME, SUB_PART IS NULL FROM information_schema.STATISTICS \
    WHERE NON_UNIQUE = 0 AND TABLE_SCHEMA = ";
const RULES: &str = "SELECT TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE, UNIQUE_CONSTRAINT_NAME \
    FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ";
const REFERENCES: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, \
    REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE \
    WHERE REFERENCED_TABLE_NAME IS NOT NULL AND TABLE_SCHEMA = ";
const TRIGGERS: &str = "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, TRIGGER_NAME, EVENT_MANIPULATION \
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
        .record(
            sql("SELECT DATABASE(), @@lower_case_table_names, VERSION() LIKE '%MariaDB%'")
                .returning("tii"),
        )
        .await?;
    let (default, ignores_case) = (facts.text(0), facts.flag(1));
    let schemas = wanted.iter().filter_map(|w| w.schema).chain([default]);
    let (mut pending, mut done): (BTreeSet<_>, Vec<String>) =
        (schemas.map(str::to_owned).collect(), Vec::new());
    let mut catalog = Catalog { tables: vec![None; wanted.len()], ..Catalog::default() };
    while let Some(schema) = pending.pop_first() {
        done.push(schema.clone());
        let schema = &*schema;
        let tables = about(connection, schema, TABLES, "tttt").await?;
        let columns = about(connection, schema, COLUMNS, "tttttttttiittiit").await?;
        let keys = about(connection, schema, UNIQUE_KEYS, "ttti").await?;
        read_links(connection, schema, &columns, &mut catalog.links).await?;
        // A cascade may start in yet another schema.
        let acting = catalog.links.foreign_keys.iter().filter(|key| key.acts());
        pending
            .extend(acting.map(|key| &key.parent.schema).filter(|it| !done.contains(it)).cloned());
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
            let own: Vec<_> = columns.iter().filter(|it| it.text(1) == table.text(1)).collect();
            let mut described = Vec::new();
            for record in &own {
                let column = column(connection, record, wanted, learned).await?;
                // Oracle MySQL allows no such column.
                let volatile = facts.flag(2) && is_volatile(record, &own);
                described.push(CatalogColumn { volatile, ..column });
            }
            // System versioning adds it to every key, and all current rows have the same.
            let is_row_end = |part: &&Record| {
                own.iter().any(|it| it.text(2) == part.text(2) && it.text(11) == "ROW END")
            };
            let unique_key = |parts: &[Record]| UniqueKey {
                columns: parts
                    .iter()
                    .filter(|it| !is_row_end(it))
                    .map(|it| it.text(2).into())
                    .collect(),
                is_arbiter: parts.iter().all(|part| part.flag(3)),
                ..UniqueKey::default()
            };
            let own_keys = keys.chunk_by(|a, b| (a.text(0), a.text(1)) == (b.text(0), b.text(1)));
            let own_keys = own_keys.filter(|key| key[0].text(0) == table.text(1));
            *found = Some(CatalogTable {
                name: table.name(0),
                columns: described,
                unique_keys: own_keys.map(unique_key).collect(),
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
    let rules = about(connection, schema, RULES, "ttttt").await?;
    let references = about(connection, schema, REFERENCES, "ttttttt").await?;
    for parts in references.chunk_by(|a, b| (a.text(1), a.text(2)) == (b.text(1), b.text(2))) {
        let first = &parts[0];
        let rule = rules.iter().find(|r| (r.text(0), r.text(1)) == (first.text(1), first.text(2)));
        // MariaDB shows a rule only to those who may write its table.
        let action = |at| rule.map_or(Action::SetDefault, |rule| Action::parse(rule.text(at)));
        let find = |table, name: &str| {
            columns.iter().find(|it| it.name(0) == table && it.text(2).eq_ignore_ascii_case(name))
        };
        let parent = |part: &Record| find(part.name(4), part.text(6));
        let are_alike = |part: &Record| match (find(part.name(0), part.text(3)), parent(part)) {
            (Some(child), Some(parent)) => {
                [3, 8].iter().all(|&at| child.text(at) == parent.text(at))
            }
            // The parent is in another database. Only text can differ between the ends.
            (child, _) => child.is_some_and(|child| child.text(8).is_empty()),
        };
        links.foreign_keys.push(ForeignKey {
            child: first.name(0),
            parent: first.name(4),
            columns: parts.iter().map(|part| (part.text(3).into(), part.text(6).into())).collect(),
            on_delete: action(2),
            on_update: action(3),
            ends_alike: parts.iter().all(are_alike),
            parent_nullable: parts.iter().any(|it| parent(it).is_none_or(|it| it.text(5) == "YES")),
            parent_moves: false,
            refers_to_primary_key: rule.is_some_and(|rule| rule.text(4) == "PRIMARY"),
        });
        // Following the key takes a locking read of its table.
        let own = || columns.iter().filter(|column| column.text(1) == first.text(1));
        let may = |column: &Record, privilege| column.text(12).contains(privilege);
        if rule.is_none()
            || !own().all(|it| may(it, "select"))
            || !own().any(|it| may(it, "update"))
        {
            links.hidden.push(first.name(0));
        }
    }
    let triggers = about(connection, schema, TRIGGERS, "tttt").await?;
    links.triggers.extend(triggers.iter().map(|t| Trigger {
        table: t.name(0),
        name: t.text(2).into(),
        deferred: false,
        fired_by: Verbs::among([t.text(3)]),
    }));
    let computed = columns.iter().filter(|column| is_computed(column));
    links.computed.extend(computed.map(|column| (column.name(0), column.text(2).to_owned())));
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

/// Whether it is virtual, and it or a virtual column that it names is volatile.
fn is_volatile(column: &Record, all: &[&Record]) -> bool {
    let (is_virtual, expression) = (column.text(6).contains("VIRTUAL"), column.text(11));
    let others: Vec<_> = all.iter().copied().filter(|it| it.text(2) != column.text(2)).collect();
    let is_named = |other: &&&Record| expression.contains(&format!("`{}`", other.text(2)));
    is_virtual
        && (volatile::is_volatile(expression)
            || others.iter().filter(is_named).any(|it| is_volatile(it, &others)))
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
    let is_key = wanted.key_columns.iter().any(|key| key.eq_ignore_ascii_case(name));
    let comparison = match (class, field.is_some() || is_key) {
        (Class::Text | Class::Enum | Class::Set, true) => {
            let thorough = field.is_some_and(|field| wanted.snapshot_key.contains(&field));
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
        (Class::Bytes, _) if is_opaque(data_type) => Comparison::NONE,
        // `FLOAT(M,D)` is compared with a tolerance.
        (Class::Float { .. }, _) if declared.contains(',') => Comparison::NONE,
        (Class::Text | Class::Enum | Class::Set | Class::Json | Class::Other, _) => {
            Comparison::NONE
        }
        _ => Comparison::full(Collation::Binary),
    };
    // Operands keep as long a fraction as the column's whole digits leave room for.
    let (digits, scale) = (record.int(13), record.int(14));
    let cast = (class == Class::Decimal)
        .then(|| format!("DECIMAL(65,{})", (65 - digits + scale).min(scale.max(30))));
    let supply = match () {
        () if is_computed(record) => Supply::Always,
        () if record.text(6).contains("auto_increment") => Supply::AutoIncrement,
        () if record.flag(9) => Supply::Default,
        () => Supply::Nothing,
    };
    Ok(CatalogColumn {
        name: name.to_owned(),
        declared: declared.to_owned(),
        ty: SqlType { cast: cast.map(Into::into), ..SqlType::of(class) },
        nullable: record.text(5) == "YES",
        supply,
        labels,
        precision: u32::try_from(record.int(10)).ok(),
        comparison,
        formatted: class == Class::Timestamp { zoned: true },
        settings: String::new(),
        form: Ok(Form::Native),
        // Oracle's `DEFAULT(column)` refuses an expression.
        default: record.text(6).contains("DEFAULT_GENERATED").then(|| record.text(15).to_owned()),
        volatile: false,
    })
}

/// Geometries and vectors, which are read and written in the server's own bytes.
fn is_opaque(data_type: &str) -> bool {
    ["geom", "point", "linestring", "polygon", "vector"].iter().any(|part| data_type.contains(part))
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
        _ if is_opaque(data_type) => Class::Bytes,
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
