//! A write in plain sqlx, as code from before the cache would have it.
//!
//! The table's triggers record it, and the router's sync layer holds the answer back until every
//! instance sees it.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use rapidash::Backend;
use sqlx::Pool;

use crate::error::{Error, Result};
use crate::shop::Shared;

const TOP_UP: i64 = 1000;

/// Only a service with several kinds of database needs this trait.
pub(crate) trait PlainSql: Backend {
    /// Returns the number of users that it found.
    fn top_up(pool: &Pool<Self>, id: i64) -> impl Future<Output = sqlx::Result<u64>> + Send;
}

macro_rules! plain_sql {
    ($database:ty, $sql:literal) => {
        impl PlainSql for $database {
            async fn top_up(pool: &Pool<Self>, id: i64) -> sqlx::Result<u64> {
                Ok(sqlx::query($sql).bind(TOP_UP).bind(id).execute(pool).await?.rows_affected())
            }
        }
    };
}

plain_sql!(sqlx::MySql, "UPDATE users SET balance = balance + ? WHERE id = ?");
plain_sql!(sqlx::Postgres, "UPDATE users SET balance = balance + $1 WHERE id = $2");
plain_sql!(sqlx::Sqlite, "UPDATE users SET balance = balance + ? WHERE id = ?");

pub(crate) async fn create<DB: PlainSql>(
    State(shop): Shared<DB>,
    Path(id): Path<i64>,
) -> Result<StatusCode> {
    match DB::top_up(&shop.pool, id).await.map_err(rapidash::Error::from)? {
        0 => Err(Error::NoSuchUser),
        _ => Ok(StatusCode::CREATED),
    }
}
