//! Reads SQLite's pragmas. Only the main database is cached: the control table commits with it.

use sqlx::Sqlite;

use crate::Result;
use crate::database::{Connection, Record, Statement, TableRequest};
use crate::schema::catalog::{
    Action, Catalog, CatalogColumn, CatalogTable, Comparison, ForeignKey, Links, Nature, Supply,
    TableName, Trigger, UniqueKey, Verbs,
};
use crate::schema::collation::Collation;
use crate::schema::form::Form;
use crate::schema::sql_type::{Affinity, Class, Dialect, SqlType};

const OBJECTS: &str =
    "SELECT name, type, tbl_name, sql FROM sqlite_master WHERE type <> 'index' ORDER BY name";
const FOREIGN_KEYS: &str = "SELECT m.name, k.id, k.\"table\", k.\"from\",
        p.name, k.on_delete, k.on_update,
        (SELECT type FROM pragma_table_xinfo(m.name) WHERE name = k.\"from\" COLLATE NOCASE), p.type, NOT (p.\"notnull\" OR p.pk)
    FROM sqlite_master m, pragma_foreign_key_list(m.name) k
    LEFT JOIN pragma_table_xinfo(k.\"table\") p ON iif(k.\"to\" IS NULL, p.pk = k.seq + 1, p.name = k.\"to\" COLLATE NOCASE)
    WHERE m.type = 'table' ORDER BY 1, 2, k.seq";
const GENERATED: &str = "SELECT m.name, c.name FROM sqlite_master m, pragma_table_xinfo(m.name) c
    WHERE m.type = 'table' AND m.rootpage > 0 AND c.hidden > 1 ORDER BY 1, 2";

fn sql(text: &str) -> Statement {
    Statement::once(Dialect::Sqlite, text)
}

pub(super) async fn read(
    connection: &mut Connection<Sqlite>,
    wanted: &[TableRequest<'_>],
) -> Result<Catalog> {
    let objects = connection.records(sql(OBJECTS).returning("tttt")).await?;
    let references = connection.records(sql(FOREIGN_KEYS).returning("tittttttti")).await?;
    let generated = connection.records(sql(GENERATED).returning("tt")).await?;
    let utf8 = connection.record(sql("PRAGMA encoding").returning("t")).await?.text(0) == "UTF-8";

    // Names ignore case, so each goes by the spelling that created it.
    let find = |name: &str| {
        objects.iter().find(|o| o.text(1) != "trigger" && o.text(0).eq_ignore_ascii_case(name))
    };
    let named = |name: &str| TableName {
        schema: "main".into(),
        name: find(name).map_or(name, |o| o.text(0)).into(),
    };
    let foreign_key = |parts: &[Record]| ForeignKey {
        child: named(parts[0].text(0)),
        parent: named(parts[0].text(2)),
        columns: parts.iter().map(|part| (part.text(3).into(), part.text(4).into())).collect(),
        on_delete: Action::parse(parts[0].text(5)),
        on_update: Action::parse(parts[0].text(6)),
        ends_alike: parts.iter().all(|part| affinity(part.text(7)) == affinity(part.text(8))),
        parent_nullable: parts.iter().any(|part| part.flag(9)),
        parent_moves: false,
        refers_to_primary_key: false,
    };
    let triggers = objects.iter().filter(|object| object.text(1) == "trigger");
    let links = Links {
        foreign_keys: references
            .chunk_by(|a, b| (a.text(0), a.int(1)) == (b.text(0), b.int(1)))
            .map(foreign_key)
            .collect(),
        triggers: triggers
            .map(|t| Trigger {
                table: named(t.text(2)),
                name: t.text(0).into(),
                deferred: false,
                fired_by: fired_by(t.text(3)),
            })
            .collect(),
        hidden: Vec::new(),
        inheritance: Vec::new(),
        computed: Vec::new(),
        self_updating: generated
            .iter()
            .map(|column| (named(column.text(0)), column.text(1).into()))
            .collect(),
    };

    let mut tables = Vec::new();
    for wanted in wanted {
        tables.push(
            match find(wanted.table).filter(|_| wanted.schema.is_none_or(|schema| schema == "main"))
            {
                Some(object) => Some(table(connection, named(wanted.table), object, utf8).await?),
                None => None,
            },
        );
    }
    let names =
        objects.iter().filter(|object| object.text(1) == "table").map(|table| named(table.text(0)));
    Ok(Catalog { tables, links, names: names.collect(), ..Catalog::default() })
}

async fn table(
    connection: &mut Connection<Sqlite>,
    name: TableName,
    object: &Record,
    utf8: bool,
) -> Result<CatalogTable> {
    let definition = object.text(3).to_uppercase();
    let words: Vec<_> = definition
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|w| !w.is_empty())
        .collect();
    let custom_collation = words
        .windows(2)
        .any(|w| w[0] == "COLLATE" && !matches!(w[1], "BINARY" | "NOCASE" | "RTRIM"));

    let mut query = sql(
        "SELECT name, type, \"notnull\", dflt_value IS NOT NULL, pk, hidden, dflt_value FROM pragma_table_xinfo(",
    );
    query.bind_text(&name.name).push(")");
    let records = connection.records(query.returning("ttiiiit")).await?;
    let primary_key: Vec<String> =
        records.iter().filter(|r| r.flag(4)).map(|r| r.text(0).into()).collect();
    let mut columns = Vec::new();
    for record in &records {
        let affinity = affinity(record.text(1));
        let collation = match words.contains(&"COLLATE") {
            true => probe_collation(connection, &name, record.text(0)).await?,
            false => Collation::Binary,
        };
        let row_id =
            primary_key == [record.text(0)] && record.text(1).eq_ignore_ascii_case("integer");
        columns.push(CatalogColumn {
            name: record.text(0).to_owned(),
            declared: record.text(1).to_owned(),
            ty: SqlType::of(Class::Sqlite(affinity)),
            nullable: !record.flag(2) && !record.flag(4),
            supply: match () {
                () if record.int(5) > 1 => Supply::Always,
                () if row_id => Supply::AutoIncrement,
                () if record.flag(3) => Supply::Default,
                () => Supply::Nothing,
            },
            labels: Vec::new(),
            precision: None,
            formatted: false,
            settings: String::new(),
            form: Ok(Form::Native),
            default: record.flag(3).then(|| record.text(6).to_owned()),
            volatile: false,
            comparison: match affinity {
                Affinity::Integer | Affinity::Real => Comparison::full(collation),
                _ if custom_collation => Comparison::NONE,
                _ if utf8 => Comparison::full(collation),
                _ => Comparison::equality(collation),
            },
        });
    }

    let mut query = sql(
        "SELECT i.name, c.name, upper(c.coll), iif(i.partial, m.sql, '') FROM pragma_index_list(",
    );
    query.bind_text(&name.name).push(
        ") i LEFT JOIN sqlite_master m ON m.name = i.name, pragma_index_xinfo(i.name) c WHERE i.\"unique\" AND c.key",
    );
    let parts = connection.records(query.returning("tttt")).await?;
    // An index that tells apart what its column holds equal does not make the column unique.
    let binds = |part: &Record| {
        columns.iter().find(|column| column.name == part.text(1)).is_some_and(|column| match column
            .comparison
            .collation
        {
            Collation::AsciiCase => part.text(2) == "NOCASE",
            Collation::TrimSpaces => part.text(2) == "RTRIM",
            _ => true,
        })
    };
    let keys = parts.chunk_by(|a, b| a.text(0) == b.text(0)).filter(|key| key.iter().all(binds));
    let key =
        |columns, condition| UniqueKey { columns, condition, nulls_equal: false, is_arbiter: true };
    let indexed = |parts: &[Record]| {
        key(parts.iter().map(|it| it.text(1).into()).collect(), condition_of(parts[0].text(3)))
    };
    let mut unique_keys: Vec<_> = keys.map(indexed).collect();
    if columns.iter().any(|column| column.supply == Supply::AutoIncrement) {
        unique_keys.push(key(primary_key, None));
    }
    let nature = match () {
        () if object.text(1) == "view" || words.get(1) == Some(&"VIRTUAL") => Nature::View,
        () if words.windows(2).any(|pair| pair == ["CONFLICT", "REPLACE"]) => Nature::Replacing,
        () => Nature::Plain,
    };
    Ok(CatalogTable { name, columns, unique_keys, nature })
}

/// No pragma gives a column's collation, but `UNION` removes duplicates by its first arm's.
async fn probe_collation(
    connection: &mut Connection<Sqlite>,
    table: &TableName,
    column: &str,
) -> Result<Collation> {
    let mut probe = sql("SELECT count(*) FROM (SELECT ").returning("i");
    probe
        .name(column)
        .push(" FROM ")
        .table(table)
        .push(" WHERE 0 UNION VALUES ('a'), ('A'), ('b'), ('b '), ('b  '))");
    Ok(match connection.int(probe).await? {
        4 => Collation::AsciiCase,
        3 => Collation::TrimSpaces,
        _ => Collation::Binary,
    })
}

/// The verbs that come before the body, in a trigger's definition. One in its name or a comment only adds to them.
fn fired_by(definition: &str) -> Verbs {
    let definition = definition.to_uppercase();
    let words: Vec<_> = definition.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let body = words.iter().rposition(|word| *word == "BEGIN").unwrap_or(words.len());
    Verbs::among(words[..body].iter().copied())
}

/// What follows `WHERE` in the definition of a partial index.
fn condition_of(definition: &str) -> Option<String> {
    let upper = definition.to_ascii_uppercase();
    let after_columns =
        upper.match_indices("WHERE").find(|(at, _)| upper[..*at].trim_end().ends_with(')'));
    let at = after_columns.map(|it| it.0).or(upper.rfind("WHERE"))?;
    // A comment at its end must not swallow what follows.
    Some(format!("{}\n", &definition[at + "WHERE".len()..]))
}

fn affinity(declared: &str) -> Affinity {
    let declared = declared.to_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    match () {
        () if has(&["INT"]) => Affinity::Integer,
        () if has(&["CHAR", "CLOB", "TEXT"]) => Affinity::Text,
        () if has(&["BLOB"]) || declared.is_empty() => Affinity::Blob,
        () if has(&["REAL", "FLOA", "DOUB"]) => Affinity::Real,
        () => Affinity::Numeric,
    }
}
