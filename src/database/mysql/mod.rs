//! MySQL and MariaDB.

mod catalog;
mod collation;
mod values;

use futures_util::future::BoxFuture;
use sqlx::mysql::{MySql, MySqlConnection, MySqlQueryResult, MySqlRow};

use super::{
    Adapter, Backend, Connection, Done, Learned, Results, ServerInfo, Statement, Wanted, Wire,
};
use crate::schema::Value;
use crate::schema::catalog::Catalog;
use crate::schema::sql_type::Dialect;
use crate::{Error, ErrorKind, Result};

impl Backend for MySql {}

impl Adapter for MySql {
    const DIALECT: Dialect = Dialect::MySql;
    const MIGRATION: &'static str =
        include_str!("../../../migrations/mysql/0001_rapidash_control.sql");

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
                         WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'rapidash_control')";
            let facts = connection.record(sql(facts).returning("tti")).await?;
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
                mariadb,
                boot: connection.int(started.returning("i")).await?.to_string(),
            })
        })
    }

    fn read_catalog<'a>(
        connection: &'a mut Connection<Self>,
        wanted: &'a [Wanted<'a>],
        learned: &'a mut Learned,
    ) -> BoxFuture<'a, Result<Catalog>> {
        Box::pin(catalog::read(connection, wanted, learned))
    }
}

fn sql(text: &str) -> Statement {
    Statement::once(Dialect::MySql, text)
}
