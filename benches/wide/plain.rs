//! Plain sqlx, and what differs between the databases.

use std::fmt::{Debug, Write};

use chrono::NaiveDateTime;
use futures_util::future::BoxFuture;
use rapidash::{Backend, Model};
use rapidash_testkit::Product;
use sqlx::mysql::{MySqlArguments, MySqlRow};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Arguments, AssertSqlSafe, FromRow, MySql, Pool, Postgres};

pub(crate) trait Row:
    Model + Debug + PartialEq + Unpin + for<'r> FromRow<'r, MySqlRow> + for<'r> FromRow<'r, PgRow>
{
}

impl<T> Row for T where
    T: Model
        + Debug
        + PartialEq
        + Unpin
        + for<'r> FromRow<'r, MySqlRow>
        + for<'r> FromRow<'r, PgRow>
{
}

pub(crate) enum Bound {
    Int(i64),
    Text(String),
    Time(NaiveDateTime),
    /// Stands for all of `IN (…)`, or of `= ANY(…)` on PostgreSQL.
    AnyOf(Vec<i64>),
    /// PostgreSQL's arrays.
    Ints(Vec<i64>),
    Texts(Vec<String>),
    Times(Vec<NaiveDateTime>),
}

/// A statement with a `?` for each value. It is prepared once on each connection.
pub(crate) struct Sql(pub(crate) String, pub(crate) Vec<Bound>);

impl Sql {
    fn for_mysql(self) -> (String, MySqlArguments) {
        let (mut parts, mut arguments) = (self.0.split('?'), MySqlArguments::default());
        let mut text = parts.next().unwrap().to_owned();
        for (value, after) in self.1.into_iter().zip(parts) {
            match &value {
                Bound::AnyOf(all) => write!(text, "IN ({}?)", "?,".repeat(all.len() - 1)).unwrap(),
                _ => text.push('?'),
            }
            text.push_str(after);
            let added = match value {
                Bound::Int(n) => arguments.add(n),
                Bound::Text(text) => arguments.add(text),
                Bound::Time(time) => arguments.add(time),
                Bound::AnyOf(all) => all.into_iter().try_for_each(|n| arguments.add(n)),
                _ => unreachable!("MySQL has no arrays"),
            };
            added.unwrap();
        }
        (text, arguments)
    }

    fn for_postgres(self) -> (String, PgArguments) {
        let (mut parts, mut arguments) = (self.0.split('?'), PgArguments::default());
        let mut text = parts.next().unwrap().to_owned();
        for (number, (value, after)) in (1..).zip(self.1.into_iter().zip(parts)) {
            match value {
                Bound::AnyOf(_) => write!(text, "= ANY(${number}){after}").unwrap(),
                _ => write!(text, "${number}{after}").unwrap(),
            }
            let added = match value {
                Bound::Int(n) => arguments.add(n),
                Bound::Text(text) => arguments.add(text),
                Bound::Time(time) => arguments.add(time),
                Bound::AnyOf(all) | Bound::Ints(all) => arguments.add(all),
                Bound::Texts(all) => arguments.add(all),
                Bound::Times(all) => arguments.add(all),
            };
            added.unwrap();
        }
        (text, arguments)
    }
}

pub(crate) trait Database: Backend {
    /// Ends the names of its cases.
    const LABEL: &str;
    const PRODUCT: Product;
    const STORE: Product;
    const TIMESTAMP: &str;

    fn script(pool: &Pool<Self>, sql: String) -> BoxFuture<'_, ()>;

    fn rows<T: Row>(connection: &mut Self::Connection, sql: Sql) -> BoxFuture<'_, Vec<T>>;

    /// Returns the number of rows affected.
    fn run(connection: &mut Self::Connection, sql: Sql) -> BoxFuture<'_, u64>;
}

macro_rules! database {
    ($db:ident, $store:ident, $label:literal, $timestamp:literal, $render:ident) => {
        impl Database for $db {
            const LABEL: &str = $label;
            const PRODUCT: Product = Product::$db;
            const STORE: Product = Product::$store;
            const TIMESTAMP: &str = $timestamp;

            fn script(pool: &Pool<Self>, sql: String) -> BoxFuture<'_, ()> {
                let script = sqlx::Executor::execute(pool, sqlx::raw_sql(AssertSqlSafe(sql)));
                Box::pin(async { _ = script.await.unwrap() })
            }

            fn rows<T: Row>(connection: &mut Self::Connection, sql: Sql) -> BoxFuture<'_, Vec<T>> {
                let (text, arguments) = sql.$render();
                let query = sqlx::query_as_with::<Self, T, _>(AssertSqlSafe(text), arguments);
                Box::pin(async move { query.fetch_all(connection).await.unwrap() })
            }

            fn run(connection: &mut Self::Connection, sql: Sql) -> BoxFuture<'_, u64> {
                let (text, arguments) = sql.$render();
                let query = sqlx::query_with::<Self, _>(AssertSqlSafe(text), arguments);
                Box::pin(async move { query.execute(connection).await.unwrap().rows_affected() })
            }
        }
    };
}

database!(MySql, Memcached, "mysql/memcached", "DATETIME", for_mysql);
database!(Postgres, Redis, "postgres/redis", "TIMESTAMP", for_postgres);
