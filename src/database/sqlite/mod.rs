//! SQLite.

mod catalog;

use futures_util::future::BoxFuture;
use sqlx::error::BoxDynError;
use sqlx::sqlite::{Sqlite, SqliteArguments, SqliteConnection, SqliteQueryResult, SqliteRow};
use sqlx::{Arguments, Row, TypeInfo, ValueRef};

use super::{
    Adapter, Backend, Connection, Done, Learned, Results, ServerInfo, Statement, Wanted, Wire,
};
use crate::Result;
use crate::schema::Value;
use crate::schema::catalog::Catalog;
use crate::schema::sql_type::Dialect;

impl Backend for Sqlite {}

impl Adapter for Sqlite {
    const DIALECT: Dialect = Dialect::Sqlite;
    const MIGRATION: &'static str =
        include_str!("../../../migrations/sqlite/0001_rapidash_control.sql");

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
        let facts = "SELECT count(*) FROM sqlite_master WHERE name = 'rapidash_control'";
        Box::pin(async move {
            let found =
                connection.int(Statement::once(Dialect::Sqlite, facts).returning("i")).await?;
            Ok(ServerInfo {
                schema: "main".into(),
                has_control_table: found > 0,
                mariadb: false,
                boot: String::new(),
            })
        })
    }

    fn read_catalog<'a>(
        connection: &'a mut Connection<Self>,
        wanted: &'a [Wanted<'a>],
        _: &'a mut Learned,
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
