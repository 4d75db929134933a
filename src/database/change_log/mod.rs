//! The change log in SQL: its table, and the triggers that write to it.

mod cascades;
mod install;
mod mysql;
mod postgres;
mod recording;
mod sqlite;
mod table;

pub use install::migrate;
pub(crate) use install::{install, migration, remove_log, remove_triggers};
pub(crate) use mysql::distant_writers;
pub(crate) use recording::{Followed, Recording, is_own_trigger};
pub(crate) use table::{ChangeLog, log_name};

use xxhash_rust::xxh3::xxh3_64;

use super::Statement;
use crate::change_log::Header;
use crate::schema::catalog::TableName;
use crate::schema::sql_type::Dialect;

/// Past this many rows of a table, a statement's triggers record the whole table instead.
const MAX_ROWS: usize = 10_000;

/// A table that is to be followed, and what its records hold.
struct Target<'a> {
    dialect: Dialect,
    log: &'a TableName,
    table: &'a TableName,
    header: &'a Header,
}

/// One of the triggers that a followed table needs.
struct Definition {
    /// The followed table, or one whose deletes and updates cascade to it.
    on: TableName,
    name: String,
    /// Statements that create it, whether or not it exists.
    create: Vec<String>,
    /// It depends on foreign keys or unique indexes, so a migration can leave it out of date.
    is_derived: bool,
}

impl Target<'_> {
    fn header(&self) -> String {
        self.header.to_text(&self.log.schema)
    }

    /// Starts the names of things that belong to this table and mean `meaning`. It does not depend
    /// on their SQL, which a later version may improve.
    fn prefix(&self, meaning: &str) -> String {
        let is_beside_log = self.table.schema == self.log.schema;
        let place =
            if is_beside_log { "" } else { &format!("{}\0{}", self.log.schema, self.table.schema) };
        let hash = xxh3_64(format!("{place}\0{}\0{meaning}", self.table.name).as_bytes());
        format!("rapidash_{hash:016x}")
    }

    /// The SQL for one row's values, given that for each column's.
    fn row(&self, value: impl FnMut(&crate::change_log::RecordedColumn) -> String) -> String {
        let values: Vec<_> = self.header.columns.iter().map(value).collect();
        match self.dialect {
            _ if values.is_empty() => "''".to_owned(),
            Dialect::MySql => format!("CONCAT({})", values.join(", ',', ")),
            _ => values.join(" || ',' || "),
        }
    }
}

fn quoted(dialect: Dialect, name: &str) -> String {
    let mut statement = Statement::new(dialect, "");
    statement.name(name);
    statement.text
}

/// `name` in `schema`, which is left out where that lets the SQL serve a database of another name.
fn qualified(dialect: Dialect, default: &str, schema: &str, name: &str) -> String {
    match dialect != Dialect::Postgres && schema == default {
        true => quoted(dialect, name),
        false => format!("{}.{}", quoted(dialect, schema), quoted(dialect, name)),
    }
}
