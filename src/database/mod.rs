//! SQL and catalog reading, over one small adapter for each database.

mod capabilities;
pub(crate) mod change_log;
mod connection;
mod connections;
pub(crate) mod control;
mod forms;
mod identity;
mod key_selector;
#[cfg(feature = "mysql")]
mod mysql;
pub(crate) mod outline;
#[cfg(feature = "postgres")]
mod postgres;
mod prepare;
mod render;
mod report;
mod reserved_pool;
mod session;
#[cfg(feature = "sqlite")]
mod sqlite;
mod statement;

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sqlx::Either;

pub(crate) use capabilities::Capabilities;
pub use change_log::migrate;
pub(crate) use connection::{Connection, Sink, decode};
pub use connections::Isolation;
pub(crate) use connections::{Connections, STATEMENT_TIMEOUT};
pub(crate) use forms::{KnownForms, find_forms};
pub(crate) use key_selector::KeySelector;
pub(crate) use prepare::{OwnRecords, prepare};
pub(crate) use reserved_pool::Reserved;
pub(crate) use session::SessionState;
pub(crate) use statement::{BLOCK, MAX_BOUND, Statement, Wire};

use crate::coherence::Outcome;
use crate::schema::catalog::{Catalog, Comparison};
use crate::schema::sql_type::Dialect;
use crate::schema::{FieldDef, Value};
use crate::{Error, Result};

/// A database that Rapidash supports: sqlx's `MySql` (MariaDB too), `Postgres` or `Sqlite`.
#[expect(private_bounds, reason = "the adapter is not for other crates to implement or call")]
pub trait Backend: sqlx::Database + Adapter {}

/// The rows of a statement, and what it did.
type Results<'c, DB> = BoxStream<'c, sqlx::Result<Either<Done, <DB as sqlx::Database>::Row>>>;

pub(crate) trait Adapter: sqlx::Database {
    const DIALECT: Dialect;

    /// Create the control table, and the change log.
    const MIGRATIONS: [&'static str; 2];

    /// Selects the database's clock, in milliseconds.
    const NOW_MS: &'static str;

    /// Selects where the database is, which run of it this is, its last recovery from a crash, and
    /// whether it is read-only.
    const IDENTITY: &'static str;

    /// Selects the three parts of a [`SessionState`].
    const SESSION: &'static str;

    /// Commands that fail, and a condition that is false, unless the session's next statement will
    /// read all that is committed and nothing else.
    fn is_current(can: Capabilities) -> (&'static str, &'static str);

    /// Begins a transaction. It ends or fails on a snapshot that the connection was left with.
    fn begin(isolation: Isolation) -> String;

    /// What this error from `COMMIT` proves about the transaction.
    fn failed_commit(error: Error) -> Outcome;

    /// Brings a new connection of the library's own to a known state.
    fn reset_session(
        connection: &mut Connection<Self>,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<()>>;

    /// The session's settings that the library cannot work under, each with its fix.
    fn unsupported(
        connection: &mut Connection<Self>,
        writes: bool,
    ) -> BoxFuture<'_, Result<Vec<String>>>;

    /// The schema in which the session finds, or would create, each of these tables.
    fn schemas_of<'a>(
        connection: &'a mut Connection<Self>,
        tables: &'a [&'a str],
    ) -> BoxFuture<'a, Result<Vec<String>>>;

    fn execute(connection: &mut Self::Connection, statement: Statement) -> Results<'_, Self>;

    fn decode(row: &Self::Row, position: usize, wire: Wire) -> sqlx::Result<Value<'_>>;

    fn describe_server(connection: &mut Connection<Self>) -> BoxFuture<'_, Result<ServerInfo>>;

    fn read_catalog<'a>(
        connection: &'a mut Connection<Self>,
        wanted: &'a [TableRequest<'a>],
        learned: &'a mut KnownCollations,
    ) -> BoxFuture<'a, Result<Catalog>>;
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Done {
    /// Rows matched, whether or not they changed.
    pub(crate) rows: u64,
    /// The first id that MySQL assigned.
    pub(crate) first_id: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct ServerInfo {
    /// The schema of unqualified names, or of the control table if the search path finds one.
    pub(crate) schema: String,
    pub(crate) has_control_table: bool,
    pub(crate) has_change_log: bool,
    pub(crate) capabilities: Capabilities,
    /// Tells this run of the server from the last, if the control table's poll cannot.
    pub(crate) boot: String,
}

/// A table to read from the catalog.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TableRequest<'a> {
    pub(crate) schema: Option<&'a str>,
    pub(crate) table: &'a str,
    /// The fields of its struct, if it has one. MySQL's collations are learned only for these.
    pub(crate) fields: &'a [FieldDef],
    /// Further columns whose collations are learned.
    #[cfg_attr(not(feature = "mysql"), expect(dead_code))]
    pub(crate) key_columns: &'a [String],
    /// The positions of a first-level key. A snapshot's `get` cannot fall back on the database, so
    /// their collations are learned for the rarer planes of Unicode too.
    #[cfg_attr(not(feature = "mysql"), expect(dead_code))]
    pub(crate) snapshot_key: &'a [usize],
}

/// Collations by name and thoroughness. Learning one takes the server a moment, so it is kept.
pub(crate) type KnownCollations = HashMap<(String, bool), Comparison>;

/// A catalog query's row. Its accessors read `NULL` as empty.
struct Record(Vec<Value<'static>>);

impl Record {
    fn text(&self, position: usize) -> &str {
        self.0.get(position).and_then(Value::as_text).unwrap_or_default()
    }

    fn int(&self, position: usize) -> i64 {
        self.0.get(position).and_then(Value::as_int).unwrap_or_default()
    }

    fn flag(&self, position: usize) -> bool {
        self.int(position) != 0
    }

    fn name(&self, schema: usize) -> crate::schema::catalog::TableName {
        let (schema, name) = (self.text(schema).into(), self.text(schema + 1).into());
        crate::schema::catalog::TableName { schema, name }
    }
}

/// Runs a statement through sqlx. The drivers share no trait for these calls, so each adapter
/// supplies how it binds a value and reads a result.
macro_rules! execute_with {
    ($database:ty, $connection:ident, $statement:ident, $bind:expr, $done:expr) => {{
        use futures_util::{StreamExt, TryStreamExt};
        use sqlx::Executor;

        let sql = sqlx::AssertSqlSafe($statement.text);
        let results = if $statement.unprepared {
            $connection.fetch_many(sqlx::raw_sql(sql))
        } else {
            let mut arguments = <$database as sqlx::Database>::Arguments::default();
            for (value, wire) in $statement.arguments {
                if let Err(error) = $bind(&mut arguments, value, wire) {
                    return futures_util::stream::iter([Err(sqlx::Error::Encode(error))]).boxed();
                }
            }
            $connection.fetch_many(sqlx::query_with(sql, arguments).persistent($statement.reusable))
        };
        results.map_ok(move |item| item.map_left($done)).boxed()
    }};
}
use execute_with;

fn undecodable(what: &str) -> sqlx::Error {
    sqlx::Error::Decode(format!("the server sent a malformed or unexpected {what}").into())
}
