//! First-level tables of any size, by an integer and by a string.

use rapidash::Model;
use rapidash::prelude::*;
use rapidash_testkit::{Product, Server};
use sqlx::{AssertSqlSafe, PgPool, Postgres};

pub(crate) const SMALL: i64 = 100_000;
pub(crate) const LARGE: i64 = 10 * SMALL;

/// Its ids have gaps, so they are hashed, which takes more memory than consecutive ones.
#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "items", unique(shelf, slot), index(price))]
pub(crate) struct ById {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
    pub(crate) shelf: i32,
    pub(crate) slot: i32,
    pub(crate) price: i64,
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "named_items", index(price))]
pub(crate) struct ByName {
    #[rapidash(primary_key)]
    pub(crate) name: String,
    pub(crate) price: i64,
}

/// The key of the row with this number, from 1. Keys are scattered, so the rows come unsorted.
pub(crate) fn id(row: i64) -> i64 {
    row * 2_654_435_761 % 4_294_967_296
}

pub(crate) fn name(row: i64) -> String {
    format!("item-{}", id(row))
}

/// A database of its own, in which each table has this many rows.
pub(crate) async fn seeded(rows: i64) -> (Server, PgPool) {
    let server = Server::start(Product::Postgres);
    let pool = PgPool::connect(&server.url()).await.unwrap();
    rapidash::migrate(&pool).await.unwrap();
    let script = format!(
        "CREATE TABLE items (
             id BIGINT NOT NULL, shelf INT NOT NULL, slot INT NOT NULL, price BIGINT NOT NULL);
         INSERT INTO items SELECT n * 2654435761 % 4294967296, n / 20, n % 20, n * 7919 % 10007
         FROM generate_series(1::bigint, {rows}) AS n;
         ALTER TABLE items ADD PRIMARY KEY (id), ADD UNIQUE (shelf, slot);
         CREATE TABLE named_items (name TEXT COLLATE \"C\" NOT NULL, price BIGINT NOT NULL);
         INSERT INTO named_items SELECT 'item-' || id, price FROM items;
         ALTER TABLE named_items ADD PRIMARY KEY (name)"
    );
    sqlx::raw_sql(AssertSqlSafe(script)).execute(&pool).await.unwrap();
    (server, pool)
}

pub(crate) async fn warm_up<T: Model>(pool: &PgPool) -> Cache<Postgres> {
    let builder = Cache::builder(pool.clone()).sole_writer().read_only::<T>();
    tokio::spawn(builder.warm_up()).await.unwrap().unwrap()
}
