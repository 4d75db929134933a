//! What the tests need of each database, through plain sqlx.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rapidash::Backend;
use rapidash_testkit::{Product, Server};
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, MySql, Pool, Postgres, Row, Sqlite};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    MySql,
    Postgres,
    Sqlite,
}

pub(crate) trait TestDb: Backend {
    const KIND: Kind;

    fn run(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;

    /// The first column of each row, which must be a 64-bit integer.
    fn ints(connection: &mut Self::Connection, sql: &str) -> impl Future<Output = Vec<i64>> + Send;

    /// The same for text.
    fn texts(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = Vec<String>> + Send;

    fn product() -> Option<Product> {
        match Self::KIND {
            Kind::MySql => Some(Product::MySql),
            Kind::Postgres => Some(Product::Postgres),
            Kind::Sqlite => None,
        }
    }

    /// One of three spellings: MySQL's, PostgreSQL's and SQLite's.
    fn pick<T>(mysql: T, postgres: T, sqlite: T) -> T {
        match Self::KIND {
            Kind::MySql => mysql,
            Kind::Postgres => postgres,
            Kind::Sqlite => sqlite,
        }
    }
}

macro_rules! test_db {
    ($($database:ident)*) => {$(
        impl TestDb for $database {
            const KIND: Kind = Kind::$database;

            async fn run(connection: &mut Self::Connection, sql: &str) -> sqlx::Result<()> {
                sqlx::Executor::execute(connection, sqlx::raw_sql(AssertSqlSafe(sql))).await.map(drop)
            }

            async fn texts(connection: &mut Self::Connection, sql: &str) -> Vec<String> {
                sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(connection).await.unwrap()
            }

            async fn ints(connection: &mut Self::Connection, sql: &str) -> Vec<i64> {
                let rows = sqlx::Executor::fetch_all(connection, sqlx::raw_sql(AssertSqlSafe(sql))).await;
                rows.unwrap_or_else(|error| panic!("{sql}: {error}")).iter().map(|row| row.get_unchecked(0)).collect()
            }
        }
    )*};
}

test_db!(MySql Postgres Sqlite);

pub(crate) fn through_pgbouncer<DB: TestDb>() -> bool {
    DB::KIND == Kind::Postgres && std::env::var_os("RAPIDASH_TEST_PGBOUNCER").is_some()
}

/// Whether it is Oracle's MySQL rather than MariaDB.
pub(crate) fn is_oracle<DB: TestDb>() -> bool {
    DB::KIND == Kind::MySql && std::env::var_os("RAPIDASH_TEST_MYSQLD").is_some()
}

pub(crate) async fn connect<DB: TestDb>(url: &str, connections: u32) -> Pool<DB> {
    let options =
        PoolOptions::new().max_connections(connections).acquire_timeout(Duration::from_secs(20));
    // A pooler in transaction mode cannot keep prepared statements.
    let pooled =
        DB::KIND == Kind::Postgres && std::env::var_os("RAPIDASH_TEST_PGBOUNCER").is_some();
    options
        .connect(&format!("{url}{}", if pooled { "?statement-cache-capacity=0" } else { "" }))
        .await
        .unwrap()
}

/// Makes an empty database on `server`, and returns its URL.
pub(crate) async fn create_on<DB: TestDb>(server: &Server) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let name = format!("test_{}", NEXT.fetch_add(1, Relaxed));
    let admin = connect::<DB>(&server.url(), 1).await;
    DB::run(&mut admin.acquire().await.unwrap(), &format!("CREATE DATABASE {name}")).await.unwrap();
    admin.close().await;
    server.database_url(&name)
}
