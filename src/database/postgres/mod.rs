//! PostgreSQL.

mod catalog;
mod session;
mod values;

use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::Connection as _;
use sqlx::postgres::{PgConnection, PgQueryResult, PgRow, Postgres};

use super::{
    Adapter, Backend, Capabilities, Connection, Done, Isolation, KnownCollations, Results,
    ServerInfo, Statement, TableRequest, Wire,
};
use crate::coherence::Outcome;
use crate::schema::Value;
use crate::schema::catalog::Catalog;
use crate::schema::sql_type::Dialect;
use crate::{Error, Result};

fn run(connection: &mut PgConnection, statement: Statement) -> Results<'_, Postgres> {
    let done = |result: PgQueryResult| Done { rows: result.rows_affected(), first_id: 0 };
    super::execute_with!(Postgres, connection, statement, values::bind, done)
}

fn capabilities() -> Capabilities {
    Capabilities {
        insert_and_delete_returning: true,
        update_returning: true,
        default_values: true,
        errors_abort_transaction: true,
        non_key_locks: true,
        lock_of: true,
        conflict_targets: true,
        row_id: Some("tableoid, ctid"),
        ..Capabilities::default()
    }
}

impl Backend for Postgres {}

impl Adapter for Postgres {
    const DIALECT: Dialect = Dialect::Postgres;
    const MIGRATIONS: [&'static str; 2] = [
        include_str!("../../../migrations/postgres/0001_rapidash_control.sql"),
        include_str!("../../../migrations/postgres/0002_rapidash_changes.sql"),
    ];
    const NOW_MS: &'static str = "(extract(epoch FROM clock_timestamp()) * 1000)::int8";
    const IDENTITY: &'static str = session::IDENTITY;
    const SESSION: &'static str = session::SESSION;

    fn is_current(_: Capabilities) -> (&'static str, &'static str) {
        ("", session::IS_CURRENT)
    }

    fn begin(isolation: Isolation) -> String {
        // A change of level fails once there is a snapshot, so an old one cannot pass for new.
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED";
        match isolation {
            Isolation::ReadCommitted => begin.to_owned(),
            _ => format!("{begin}; SET TRANSACTION ISOLATION LEVEL {}", isolation.sql()),
        }
    }

    fn failed_commit(error: Error) -> Outcome {
        // A deferred constraint, a serialization failure or a trigger's exception. Any other error,
        // such as a shutdown, may have come after the commit was written.
        match error.has_state(&["22", "23", "25", "40", "P0"]) {
            true => Outcome::RolledBack(error),
            false => Outcome::Unknown(error),
        }
    }

    fn reset_session(connection: &mut Connection<Self>, _: Duration) -> BoxFuture<'_, Result<()>> {
        Box::pin(session::reset(connection))
    }

    fn unsupported(
        connection: &mut Connection<Self>,
        _: bool,
    ) -> BoxFuture<'_, Result<Vec<String>>> {
        Box::pin(session::unsupported(connection))
    }

    fn schemas_of<'a>(
        connection: &'a mut Connection<Self>,
        tables: &'a [&'a str],
    ) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(session::schemas_of(connection, tables))
    }

    fn execute(connection: &mut PgConnection, mut statement: Statement) -> Results<'_, Self> {
        // An unnamed statement is parsed and run in two round trips, between which a pooler may give
        // the server's connection to another client, whose statement would then run in its place.
        // So statements are named, or else kept on one server connection by a transaction.
        statement.reusable = true;
        if statement.unprepared
            || connection.cached_statements_size() > 0
            || connection.is_in_transaction()
        {
            return run(connection, statement);
        }
        Box::pin(async_stream::try_stream! {
            let mut transaction = connection.begin().await?;
            for await item in run(&mut transaction, statement) {
                yield item?;
            }
            transaction.commit().await?;
        })
    }

    #[inline]
    fn decode(row: &PgRow, position: usize, wire: Wire) -> sqlx::Result<Value<'_>> {
        values::decode(row, position, wire)
    }

    fn describe_server(connection: &mut Connection<Self>) -> BoxFuture<'_, Result<ServerInfo>> {
        let facts = "SELECT coalesce(n.nspname, current_schema())::text, (c.oid IS NOT NULL)::int, \
            EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'rapidash_changes')::int FROM (SELECT 1) AS one \
            LEFT JOIN pg_class c ON c.oid = to_regclass('rapidash_control') LEFT JOIN pg_namespace n ON n.oid = c.relnamespace";
        Box::pin(async move {
            let facts = connection
                .record(Statement::new(Dialect::Postgres, facts).returning("tii"))
                .await?;
            let schema = facts.text(0).to_owned();
            Ok(ServerInfo {
                schema,
                has_control_table: facts.flag(1),
                has_change_log: facts.flag(2),
                capabilities: capabilities(),
                boot: String::new(),
            })
        })
    }

    fn read_catalog<'a>(
        connection: &'a mut Connection<Self>,
        wanted: &'a [TableRequest<'a>],
        learned: &'a mut KnownCollations,
    ) -> BoxFuture<'a, Result<Catalog>> {
        Box::pin(catalog::read(connection, wanted, learned))
    }
}
