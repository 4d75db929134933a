//! What differs between the databases, and the baselines in plain sqlx.

use rapidash::Backend;
use rapidash_testkit::Product;
use sqlx::{AssertSqlSafe, MySql, Pool, Postgres};

use crate::models::{NewUserLogin, UserLogin};

/// The baselines use `plain_logins`, a twin of `user_logins` with no triggers.
/// Each write is `BEGIN`, one prepared statement and `COMMIT`.
pub(crate) trait Database: Backend {
    const LABEL: &str;
    const PRODUCT: Product;
    const SERIAL: &str;
    const TIMESTAMP: &str;

    fn script(pool: &Pool<Self>, sql: String) -> impl Future<Output = ()>;

    /// All of the cached table, by id.
    fn logins(pool: &Pool<Self>) -> impl Future<Output = Vec<UserLogin>>;

    fn select(pool: &Pool<Self>, id: i64) -> impl Future<Output = UserLogin> + Send;

    fn insert(pool: &Pool<Self>, row: NewUserLogin) -> impl Future<Output = ()> + Send;

    fn update(pool: &Pool<Self>, id: i64) -> impl Future<Output = ()> + Send;

    /// The same update of the cached table.
    fn update_outside(pool: &Pool<Self>, id: i64) -> impl Future<Output = ()> + Send;

    /// The same, in a transaction that the caller has.
    fn update_on(connection: &mut Self::Connection, id: i64) -> impl Future<Output = ()> + Send;

    fn delete(pool: &Pool<Self>, id: i64) -> impl Future<Output = ()> + Send;
}

macro_rules! write_one {
    ($pool:expr, $query:expr) => {{
        let mut tx = $pool.begin().await.unwrap();
        assert_eq!($query.execute(&mut *tx).await.unwrap().rows_affected(), 1);
        tx.commit().await.unwrap();
    }};
}

macro_rules! database {
    ($db:ident, $label:literal, $serial:literal, $timestamp:literal, $one:literal, $six:literal) => {
        impl Database for $db {
            const LABEL: &str = $label;
            const PRODUCT: Product = Product::$db;
            const SERIAL: &str = $serial;
            const TIMESTAMP: &str = $timestamp;

            async fn script(pool: &Pool<Self>, sql: String) {
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await.unwrap();
            }

            async fn logins(pool: &Pool<Self>) -> Vec<UserLogin> {
                let sql = "SELECT * FROM user_logins ORDER BY id";
                sqlx::query_as(sql).fetch_all(pool).await.unwrap()
            }

            async fn select(pool: &Pool<Self>, id: i64) -> UserLogin {
                let sql = concat!("SELECT * FROM plain_logins WHERE id = ", $one);
                sqlx::query_as(sql).bind(id).fetch_one(pool).await.unwrap()
            }

            async fn insert(pool: &Pool<Self>, row: NewUserLogin) {
                let sql = concat!(
                    "INSERT INTO plain_logins ",
                    "(user_id, user_session_id, name, visits, created_at, updated_at) VALUES ",
                    $six
                );
                let query = sqlx::query(sql).bind(row.user_id).bind(row.user_session_id);
                let query = query.bind(row.name).bind(row.visits);
                write_one!(pool, query.bind(row.created_at).bind(row.updated_at));
            }

            async fn update(pool: &Pool<Self>, id: i64) {
                let sql = concat!("UPDATE plain_logins SET visits = visits + 1 WHERE id = ", $one);
                write_one!(pool, sqlx::query(sql).bind(id));
            }

            async fn update_outside(pool: &Pool<Self>, id: i64) {
                let sql = concat!("UPDATE user_logins SET visits = visits + 1 WHERE id = ", $one);
                write_one!(pool, sqlx::query(sql).bind(id));
            }

            async fn update_on(connection: &mut Self::Connection, id: i64) {
                let sql = concat!("UPDATE user_logins SET visits = visits + 1 WHERE id = ", $one);
                let done = sqlx::query(sql).bind(id).execute(connection).await;
                assert_eq!(done.unwrap().rows_affected(), 1);
            }

            async fn delete(pool: &Pool<Self>, id: i64) {
                let sql = concat!("DELETE FROM plain_logins WHERE id = ", $one);
                write_one!(pool, sqlx::query(sql).bind(id));
            }
        }
    };
}

database!(MySql, "mysql", "BIGINT AUTO_INCREMENT", "DATETIME", "?", "(?, ?, ?, ?, ?, ?)");
database!(Postgres, "postgres", "BIGSERIAL", "TIMESTAMP", "$1", "($1, $2, $3, $4, $5, $6)");
