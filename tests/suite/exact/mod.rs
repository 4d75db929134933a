//! Writes, cascades and values are exactly the database's, on schemas that are not tidy.

mod cascades;
mod structs;
mod upserts;
mod values;
mod writes;

use rapidash::Query;

use crate::support::*;

/// Reads until the query is a hit, and checks each answer against the database.
async fn agree<DB: TestDb, T>(cache: &Cache<DB>, query: Query<T>)
where
    T: Model + PartialEq + std::fmt::Debug,
{
    let query = query.limit(999);
    warm(cache, query.clone(), &query.bypass_cache().fetch_all(cache).await.unwrap()).await;
}

/// Runs `sql`, and caches `T` with a short lease.
async fn cached<DB: TestDb, T: Model>(world: &World<DB>, sql: &str) -> Cache<DB> {
    world.sql(sql).await;
    world.builder().lease(SHORT_LEASE).read_write::<T>().warm_up().await.unwrap()
}
