//! MySQL and MariaDB.

mod catalog;
mod collation;
mod session;
mod values;
mod volatile;

use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::mysql::{MySql, MySqlConnection, MySqlDatabaseError, MySqlQueryResult, MySqlRow};

use super::{
    Adapter, Backend, Capabilities, Connection, Done, Isolation, KnownCollations, Results,
    ServerInfo, Statement, TableRequest, Wire,
};
use crate::coherence::Outcome;
use crate::schema::Value;
use crate::schema::catalog::Catalog;
use crate::schema::sql_type::Dialect;
use crate::{Error, ErrorKind, Result};

fn capabilities(mariadb: bool, version: &str) -> Capabilities {
    Capabilities {
        insert_and_delete_returning: mariadb,
        compound_statements: mariadb,
        // MariaDB 11 has another cost model.
        deletes_by_key_range: mariadb && version.starts_with("10."),
        in_transaction_variable: mariadb,
        local_timestamps: true,
        default_function: true,
        ordered_writes: true,
        ..Capabilities::default()
    }
}

impl Backend for MySql {}

impl Adapter for MySql {
    const DIALECT: Dialect = Dialect::MySql;
    const MIGRATIONS: [&'static str; 2] = [
        include_str!("../../../migrations/mysql/0001_rapidash_control.sql"),
        include_str!("../../../migrations/mysql/0002_rapidash_changes.sql"),
    ];
    const NOW_MS: &'static str =
        "CAST(UNIX_TIMESTAMP() * 1000 + MICROSECOND(NOW(3)) DIV 1000 AS SIGNED)";
    const IDENTITY: &'static str = session::IDENTITY;
    const SESSION: &'static str = session::SESSION;

    fn is_current(can: Capabilities) -> (&'static str, &'static str) {
        session::is_current(can)
    }

    fn begin(isolation: Isolation) -> String {
        // `BEGIN` commits an open transaction too, but the level cannot be set inside one.
        let level = isolation.sql();
        format!("COMMIT AND NO CHAIN NO RELEASE; SET TRANSACTION ISOLATION LEVEL {level}; BEGIN")
    }

    fn failed_commit(error: Error) -> Outcome {
        let reply = error.as_sqlx().and_then(sqlx::Error::as_database_error);
        let reply = reply.and_then(|reply| reply.try_downcast_ref::<MySqlDatabaseError>());
        match reply.map(MySqlDatabaseError::number) {
            _ if error.has_state(&["23", "25", "40"]) => Outcome::RolledBack(error),
            // A lock that a backup holds, and the forms of a server that has become read-only.
            Some(1205 | 1223 | 1290 | 1836) => Outcome::RolledBack(error),
            // The server's own numbers. Others are a proxy's, which may have lost it mid-commit.
            Some(1000..2000 | 3000..5000) => Outcome::Ended(error),
            _ => Outcome::Unknown(error),
        }
    }

    fn reset_session(
        connection: &mut Connection<Self>,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<()>> {
        Box::pin(session::reset(connection, timeout))
    }

    fn unsupported(
        connection: &mut Connection<Self>,
        writes: bool,
    ) -> BoxFuture<'_, Result<Vec<String>>> {
        Box::pin(session::unsupported(connection, writes))
    }

    fn schemas_of<'a>(
        connection: &'a mut Connection<Self>,
        tables: &'a [&'a str],
    ) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(async { Ok(vec![connection.session().await?.search_path; tables.len()]) })
    }

    fn execute(connection: &mut MySqlConnection, statement: Statement) -> Results<'_, Self> {
        let done =
            |r: MySqlQueryResult| Done { rows: r.rows_affected(), first_id: r.last_insert_id() };
        super::execute_with!(MySql, connection, statement, values::bind, done)
    }

    #[inline]
    fn decode(row: &MySqlRow, position: usize, wire: Wire) -> sqlx::Result<Value<'_>> {
        values::decode(row, position, wire.class)
    }

    fn describe_server(connection: &mut Connection<Self>) -> BoxFuture<'_, Result<ServerInfo>> {
        Box::pin(async move {
            let facts = "SELECT DATABASE(), VERSION(), (SELECT COUNT(*) FROM information_schema.TABLES \
                         WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'rapidash_control'), \
                         (SELECT COUNT(*) FROM information_schema.TABLES \
                         WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'rapidash_changes')";
            let facts = connection.record(sql(facts).returning("ttii")).await?;
            if facts.text(0).is_empty() {
                return Err(Error::new(
                    ErrorKind::Config,
                    "the pool has no database; name one in its URL",
                ));
            }
            let mariadb = facts.text(1).contains("MariaDB");
            // Both readings are of the statement's start, so the difference never varies.
            let mut started = sql("SELECT CAST(UNIX_TIMESTAMP() - VARIABLE_VALUE AS SIGNED) FROM ");
            started.push(if mariadb {
                "information_schema.GLOBAL_STATUS"
            } else {
                "performance_schema.global_status"
            });
            started.push(" WHERE VARIABLE_NAME = 'Uptime'");
            Ok(ServerInfo {
                schema: facts.text(0).to_owned(),
                has_control_table: facts.flag(2),
                has_change_log: facts.flag(3),
                capabilities: capabilities(mariadb, facts.text(1)),
                boot: connection.int(started.returning("i")).await?.to_string(),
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

fn sql(text: &str) -> Statement {
    Statement::once(Dialect::MySql, text)
}
