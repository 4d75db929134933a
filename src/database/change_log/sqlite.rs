//! SQLite's triggers, which fire for each row.

use super::collisions::collisions;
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
    let trim = format!(
        "    DELETE FROM rapidash_changes WHERE key_values = '{whole}' AND header = '{header}'
        AND id < (SELECT max(id) FROM rapidash_changes WHERE key_values = '{whole}' AND header = '{header}');\n"
    );
    let after = |role: &str, values: String| {
        let body = format!(
            "    {insert} VALUES ('{header}', CASE WHEN {is_full} THEN '{whole}' ELSE {values} END);\n{trim}"
        );
        trigger(role, "", &format!("AFTER {}", role.to_uppercase()), body)
    };
    let mut triggers = vec![
        after("insert", row("NEW.")),
        after("update", format!("{} || ';' || {}", row("OLD."), row("NEW."))),
        after("delete", row("OLD.")),
    ];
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
                storage.collisions.iter().map(record).collect::<String>() + &trim,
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
