//! SQLite's triggers, which fire for each row.

use super::recording::{Installed, Storage};
use super::{Definition, Target, quoted};
use crate::Result;
use crate::change_log::{Header, Reason};
use crate::database::{Adapter, Connection, Record, Statement};
use crate::schema::catalog::TableName;
use crate::schema::sql_type::Dialect::Sqlite;

/// A trigger cannot count a statement's rows, so this bounds the log itself. It is less than a page.
const MAX_RECORDS: usize = 15_000;

pub(super) async fn installed<DB: Adapter>(
    connection: &mut Connection<DB>,
    log: &TableName,
) -> Result<Vec<Installed>> {
    let query = "SELECT 'main', tbl_name, name, sql FROM sqlite_master WHERE type = 'trigger'";
    let installed = |record: &Record| Installed {
        on: record.name(0),
        name: record.text(2).to_owned(),
        header: Header::in_sql(record.text(3), &log.schema),
        enabled: true,
        identity: String::new(),
    };
    let records = connection.records(Statement::once(Sqlite, query).returning("tttt")).await?;
    Ok(records.iter().map(installed).collect())
}

/// Nothing tells a table or a trigger from one that replaced it, so any DDL counts as a change.
pub(super) async fn storage<DB: Adapter>(
    connection: &mut Connection<DB>,
    tables: &[&TableName],
) -> Result<Vec<(TableName, Storage)>> {
    let version = Statement::once(Sqlite, "PRAGMA main.schema_version").returning("i");
    let (identity, mut storage) = (connection.int(version).await?.to_string(), Vec::new());
    for &table in tables {
        let collisions = collisions(connection, table).await?;
        storage.push((
            table.clone(),
            Storage { identity: identity.clone(), collisions, ..Storage::default() },
        ));
    }
    Ok(storage)
}

/// For each unique index, the condition for a row to have the key of `NEW`.
async fn collisions<DB: Adapter>(
    connection: &mut Connection<DB>,
    table: &TableName,
) -> Result<Vec<String>> {
    let mut about = async |head: &str, tail: &str, columns: &str| {
        let mut query = Statement::once(Sqlite, head).returning(columns);
        query.bind_text(&table.name).push(tail);
        connection.records(query).await
    };
    let columns = about("SELECT name FROM pragma_table_xinfo(", ")", "t").await?;
    let has_row_id =
        about("SELECT 1 FROM pragma_table_list(", ") WHERE schema = 'main' AND NOT wr", "i")
            .await?;
    let parts = about(
        "SELECT i.name, c.name, c.coll, m.sql, c.cid = -2 FROM pragma_index_list(",
        ") i LEFT JOIN sqlite_master m ON m.name = i.name, pragma_index_xinfo(i.name) c \
         WHERE i.\"unique\" AND c.key ORDER BY i.name, c.seqno",
        "tttti",
    );
    let parts = parts.await?;
    let collision = |parts: &[Record]| {
        let (terms, condition) = split_index(parts[0].text(3));
        let equal = parts.iter().enumerate().map(|(at, part)| {
            match terms.get(at).filter(|_| part.flag(4)) {
                Some(term) => {
                    let is_named =
                        |it: &&Record| term.to_lowercase().contains(&it.text(0).to_lowercase());
                    let named =
                        columns.iter().filter(is_named).map(|it| quoted(Sqlite, it.text(0)));
                    let new: String = named.map(|name| format!(", NEW.{name} AS {name}")).collect();
                    format!("({term}\n) = (SELECT {term}\n FROM (SELECT 1{new}))")
                }
                None => {
                    let [name, collation] = [1, 2].map(|at| quoted(Sqlite, part.text(at)));
                    format!("{name} = NEW.{name} COLLATE {collation}")
                }
            }
        });
        // Without its condition, a partial index would not be used to find the row.
        Vec::from_iter(equal.chain(condition.map(|sql| format!("({sql}\n)")))).join(" AND ")
    };
    let is_free = |name: &&str| columns.iter().all(|it| !it.text(0).eq_ignore_ascii_case(name));
    let row_id =
        ["rowid", "_rowid_", "oid"].into_iter().find(is_free).filter(|_| !has_row_id.is_empty());
    let indexes = parts.chunk_by(|a, b| a.text(0) == b.text(0)).map(collision);
    Ok(row_id.map(|name| format!("{name} = NEW.{name}")).into_iter().chain(indexes).collect())
}

/// The terms of an index's definition, less their directions, and its condition.
fn split_index(definition: &str) -> (Vec<&str>, Option<&str>) {
    let (mut terms, mut depth, mut start, mut at) = (Vec::new(), 0, 0, 0);
    while let Some(c) = definition[at..].chars().next() {
        let rest = &definition[at..];
        let pairs = [("'", "'"), ("\"", "\""), ("`", "`"), ("[", "]"), ("--", "\n"), ("/*", "*/")];
        if let Some((open, close)) = pairs.into_iter().find(|it| rest.starts_with(it.0)) {
            at += rest[open.len()..]
                .find(close)
                .map_or(rest.len(), |end| open.len() + end + close.len());
            continue;
        }
        if depth == 1 && matches!(c, ',' | ')') {
            let term = definition[start..at].trim();
            let is_direction =
                |word: &str| ["ASC", "DESC"].iter().any(|it| it.eq_ignore_ascii_case(word));
            let split = term.rfind(|c: char| c.is_whitespace() || c == ')');
            let (head, last) =
                split.and_then(|at| term.split_at_checked(at + 1)).unwrap_or((term, ""));
            terms.push(if is_direction(last) { head.trim_end() } else { term });
            start = at + 1;
        }
        at += c.len_utf8();
        match (c, depth) {
            ('(', 0) => (depth, start) = (1, at),
            ('(', _) => depth += 1,
            (')', 1) => break,
            (')', _) => depth -= 1,
            _ => {}
        }
    }
    let rest = &definition[at..];
    (terms, rest.to_ascii_uppercase().find("WHERE").map(|at| &rest[at + "WHERE".len()..]))
}

pub(super) fn triggers(target: &Target<'_>, storage: &Storage) -> Vec<Definition> {
    let row =
        |of: &str| target.row(|column| value(&format!("{of}{}", quoted(Sqlite, &column.name))));
    let (table, header, whole) =
        (quoted(Sqlite, &target.table.name), target.header(), Reason::Rows.recorded());
    let trigger = |role: &str, meaning: &str, event: &str, body: String| {
        let name = format!("{}_{role}", target.prefix(&[&header, meaning].concat()));
        let create =
            format!("CREATE TRIGGER IF NOT EXISTS {name} {event} ON {table} BEGIN\n{body}END");
        Definition {
            on: target.table.clone(),
            name,
            create: vec![create],
            is_derived: !meaning.is_empty(),
        }
    };
    let is_full = format!(
        "(SELECT max(id) FROM rapidash_changes) - (SELECT min(id) FROM rapidash_changes) >= {MAX_RECORDS}"
    );
    let insert = "INSERT INTO rapidash_changes (header, key_values)";
    // A record for the whole table is replaced rather than kept, since it may have been relayed already.
    let after = |role: &str, values: String| {
        let body = format!(
            "    {insert} VALUES ('{header}', CASE WHEN {is_full} THEN '{whole}' ELSE {values} END);
    DELETE FROM rapidash_changes WHERE key_values = '{whole}' AND header = '{header}'
        AND id < (SELECT max(id) FROM rapidash_changes WHERE key_values = '{whole}' AND header = '{header}');\n"
        );
        trigger(role, "", &format!("AFTER {}", role.to_uppercase()), body)
    };
    let mut triggers = vec![
        after("insert", row("NEW.")),
        after("update", format!("{} || ';' || {}", row("OLD."), row("NEW."))),
        after("delete", row("OLD.")),
    ];
    // `REPLACE` deletes the rows that are in its way without firing a trigger.
    if !target.header.columns.is_empty() {
        let (own, meaning) = (row(""), storage.collisions.join(";"));
        let others = format!(" AND {own} <> {}", row("OLD."));
        for (role, event, others) in
            [("replace_insert", "BEFORE INSERT", ""), ("replace_update", "BEFORE UPDATE", &others)]
        {
            let record = |collision| {
                format!(
                    "    {insert} SELECT '{header}', CASE WHEN {is_full} THEN '{whole}' ELSE {own} END \
                     FROM {table} WHERE {collision}{others};\n"
                )
            };
            triggers.push(trigger(
                role,
                &meaning,
                event,
                storage.collisions.iter().map(record).collect(),
            ));
        }
    }
    triggers
}

/// `hex` shows text in the database's own encoding.
fn value(field: &str) -> String {
    format!(
        "CASE typeof({field}) WHEN 'integer' THEN 'i' || {field} WHEN 'real' THEN 'f' || quote({field}) \
         WHEN 'text' THEN CASE hex('a') WHEN '61' THEN 's' WHEN '6100' THEN 'l' ELSE 'b' END || hex({field}) \
         WHEN 'blob' THEN 'x' || hex({field}) ELSE '~' END"
    )
}

#[cfg(test)]
mod tests {
    use super::split_index;

    #[test]
    fn an_index_is_split_around_quotes_comments_and_calls() {
        let sql = "CREATE UNIQUE INDEX \"a(b\" ON t /* ( */ (substr(é, 1, 2)DESC, x || ',)' asc, [desc]) where y > 0";
        assert_eq!(
            split_index(sql),
            (vec!["substr(é, 1, 2)", "x || ',)'", "[desc]"], Some(" y > 0"))
        );
        assert_eq!(split_index(""), (vec![], None));
    }
}
