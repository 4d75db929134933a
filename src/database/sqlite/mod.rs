//! SQLite.

mod catalog;

use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::error::BoxDynError;
use sqlx::sqlite::{Sqlite, SqliteArguments, SqliteConnection, SqliteQueryResult, SqliteRow};
use sqlx::{Arguments, Row, TypeInfo, ValueRef};

use super::{
    Adapter, Backend, Capabilities, Connection, Done, Isolation, KnownCollations, Results,
    ServerInfo, Statement, TableRequest, Wire,
};
use crate::coherence::Outcome;
use crate::schema::Value;
use crate::schema::catalog::Catalog;
use crate::schema::sql_type::Dialect;
use crate::{Error, Result};

fn capabilities() -> Capabilities {
    Capabilities {
        insert_and_delete_returning: true,
        update_returning: true,
        default_values: true,
        single_writer: true,
        conflict_targets: true,
        row_id: Some("rowid"),
        begin_keeps_transaction: true,
        ..Capabilities::default()
    }
}

impl Backend for Sqlite {}

impl Adapter for Sqlite {
    const DIALECT: Dialect = Dialect::Sqlite;
    const MIGRATIONS: [&'static str; 2] = [
        include_str!("../../../migrations/sqlite/0001_rapidash_control.sql"),
        include_str!("../../../migrations/sqlite/0002_rapidash_changes.sql"),
    ];
    const NOW_MS: &'static str = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)";
    const IDENTITY: &'static str =
        "(SELECT file FROM pragma_database_list WHERE name = 'main'), '', '', 0";
    const SESSION: &'static str = "'', '', (SELECT group_concat(name) FROM sqlite_temp_master)";

    fn is_current(_: Capabilities) -> (&'static str, &'static str) {
        // Transactions do not nest, and an empty one takes no lock.
        ("BEGIN; COMMIT; ", "(SELECT NOT read_uncommitted FROM pragma_read_uncommitted)")
    }

    fn begin(isolation: Isolation) -> String {
        // Holding the write lock keeps the snapshot the latest one.
        let lock = if isolation == Isolation::ReadCommitted { " IMMEDIATE" } else { "" };
        format!("BEGIN{lock}")
    }

    /// It commits in this process, so the outcome is never in doubt.
    fn failed_commit(error: Error) -> Outcome {
        Outcome::RolledBack(error)
    }

    fn reset_session(connection: &mut Connection<Self>, _: Duration) -> BoxFuture<'_, Result<()>> {
        Box::pin(connection.command("SAVEPOINT rapidash; COMMIT; PRAGMA read_uncommitted = 0"))
    }

    fn unsupported(_: &mut Connection<Self>, _: bool) -> BoxFuture<'_, Result<Vec<String>>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn schemas_of<'a>(
        connection: &'a mut Connection<Self>,
        tables: &'a [&'a str],
    ) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(async {
            let query = Statement::once(Dialect::Sqlite, "SELECT name FROM sqlite_temp_master");
            let temporary = connection.records(query.returning("t")).await?;
            let is_temporary =
                |name| temporary.iter().any(|it| it.text(0).eq_ignore_ascii_case(name));
            Ok(tables
                .iter()
                .map(|name| if is_temporary(name) { "temp" } else { "main" }.into())
                .collect())
        })
    }

    fn execute(connection: &mut SqliteConnection, statement: Statement) -> Results<'_, Self> {
        let done = |result: SqliteQueryResult| Done { rows: result.rows_affected(), first_id: 0 };
        super::execute_with!(Sqlite, connection, statement, bind, done)
    }

    fn decode(row: &SqliteRow, position: usize, _: Wire) -> sqlx::Result<Value<'_>> {
        let raw = row.try_get_raw(position)?;
        if raw.is_null() {
            return Ok(Value::Null);
        }
        Ok(match raw.type_info().name() {
            "INTEGER" => Value::Int(row.try_get_unchecked(position)?),
            "REAL" => Value::Float(row.try_get_unchecked(position)?),
            "TEXT" => Value::Text(row.try_get_unchecked::<&str, _>(position)?.into()),
            _ => Value::Bytes(row.try_get_unchecked::<&[u8], _>(position)?.into()),
        })
    }

    fn describe_server(connection: &mut Connection<Self>) -> BoxFuture<'_, Result<ServerInfo>> {
        let facts = "SELECT sum(name = 'rapidash_control'), sum(name = 'rapidash_changes') FROM sqlite_master";
        Box::pin(async move {
            let found =
                connection.record(Statement::once(Dialect::Sqlite, facts).returning("ii")).await?;
            Ok(ServerInfo {
                schema: "main".into(),
                has_control_table: found.flag(0),
                has_change_log: found.flag(1),
                capabilities: capabilities(),
                boot: String::new(),
            })
        })
    }

    fn read_catalog<'a>(
        connection: &'a mut Connection<Self>,
        wanted: &'a [TableRequest<'a>],
        _: &'a mut KnownCollations,
    ) -> BoxFuture<'a, Result<Catalog>> {
        Box::pin(catalog::read(connection, wanted))
    }
}

fn bind(arguments: &mut SqliteArguments, value: Value<'_>, _: Wire) -> Result<(), BoxDynError> {
    match value {
        Value::Null => arguments.add(None::<i64>),
        Value::Int(n) => arguments.add(n),
        Value::Float(x) => arguments.add(x),
        Value::Text(text) | Value::Decimal(text) => arguments.add(text.into_owned()),
        Value::Bytes(bytes) => arguments.add(bytes.into_owned()),
        _ => Err("SQLite cannot store this value".into()),
    }
}
