//! Random writes, each checked for its count of rows and, on a hostile pool, for its tenant.

use super::generate::{Condition, Search};
use super::hostile::TENANT;
use super::oracle::Oracle;
use super::sample::{Live, Mapped, NAMES, NewLive};
use super::{ROWS, Trial};
use crate::support::*;

/// More than a hostile pool has connections and leftovers.
const ATTEMPTS: usize = 20;

impl<DB: Oracle> Trial<DB> {
    pub(super) async fn write(&mut self) {
        self.roll_back_bystander().await;
        let cache = self.cache.clone();
        let missing = ROWS.saturating_sub(Live::query().count(&cache).await.unwrap());
        if missing > 0 {
            let new: Vec<_> = (0..missing).map(|_| self.random.row()).collect();
            self.apply(&new, missing, async || cache.insert_many(new.clone()).await).await;
        }

        if self.world.is_followed && self.hostile.is_none() && self.random.below(2) == 0 {
            return self.write_in_plain_sql().await;
        }
        let search = self.target();
        let (query, matched) =
            (Live::search(&search), DB::select(&self.world.pool, "live", &search).await);
        let count = matched.len() as u64;
        match (self.random.below(5), matched.first()) {
            (0, _) => {
                self.apply(&search, count, async || query.clone().delete().execute(&cache).await)
                    .await;
            }
            (1, Some(row)) => {
                let new = NewLive { id: row.id, ..self.random.row() };
                self.apply(&new, 1, async || cache.upsert(new.clone(), Live::ID).await.map(|_| 1))
                    .await;
            }
            _ => {
                let update = (0..=self.random.below(3))
                    .fold(query.update(), |update, _| update.set(self.random.assignment()));
                self.apply(&search, count, async || update.clone().execute(&cache).await).await;
            }
        }
        self.begin_bystander().await;
    }

    /// Gives rows the values that others had when the first level's table was filled.
    async fn write_in_plain_sql(&mut self) {
        let mut id = async |table| {
            let ids = self.world.ints(&format!("SELECT id FROM {table} ORDER BY id")).await;
            ids.get(self.random.below(ids.len().max(1))).copied().unwrap_or(0)
        };
        let (id, other) = (id("live").await, id("frozen").await);
        let column = NAMES[1 + self.random.below(NAMES.len() - 1)];
        let set =
            format!("UPDATE live SET {column} = (SELECT {column} FROM frozen WHERE id = {other})");
        let sql = match self.random.below(4) {
            0 => format!(
                "DELETE FROM live WHERE id IN ({id}, {other}); INSERT INTO live SELECT * FROM frozen WHERE id = {other}"
            ),
            1 => format!("{set} WHERE id % 7 = {}", id % 7),
            _ => format!("{set} WHERE id = {id}"),
        };
        self.world.sql(&sql).await;
        self.cache.sync().await.unwrap();
    }

    fn target(&mut self) -> Search {
        if self.random.below(2) == 0 {
            let limit = Some(1 + self.random.below(4) as u64);
            let search = Search { limit, ..self.random.search(true) };
            // A write means what its own session makes of it, which the oracle cannot tell.
            let by_session = search.conditions.iter().any(Condition::depends_on_session);
            if !(by_session && self.hostile.is_some() && DB::KIND == Kind::MySql) {
                return search;
            }
        }
        Search::all(vec![Condition::In(0, self.random.values(0))])
    }

    /// A write may be refused for a leftover transaction, as with sqlx, but then it changes nothing.
    async fn apply(
        &mut self,
        input: &impl std::fmt::Debug,
        rows: u64,
        write: impl AsyncFn() -> rapidash::Result<u64>,
    ) {
        if self.hostile.is_none() {
            return assert_eq!(write().await.unwrap(), rows, "{input:?}");
        }
        for _ in 0..ATTEMPTS {
            self.tenant += 1;
            let outcome = TENANT.scope(self.tenant, write()).await;
            let tenants = self.world.ints("SELECT COALESCE(tenant, 0) FROM audit").await;
            match outcome {
                Ok(written) => {
                    let expected = (rows, vec![self.tenant; rows as usize]);
                    assert_eq!((written, tenants), expected, "rows and tenants of {input:?}");
                    return self.world.sql("DELETE FROM audit").await;
                }
                Err(error) => {
                    assert!(is_for_leftover(&error) && tenants.is_empty(), "{input:?}: {error:?}");
                    self.refused += 1;
                }
            }
        }
        panic!("never written: {input:?}");
    }

    /// Leaves changes uncommitted, for READ UNCOMMITTED to find.
    async fn begin_bystander(&mut self) {
        if self.hostile.is_some() && DB::KIND == Kind::MySql {
            let mut bystander = self.world.pool.begin().await.unwrap();
            let sql = "UPDATE live SET small = 99 LIMIT 10; UPDATE frozen SET small = 99 LIMIT 10";
            DB::run(&mut bystander, sql).await.unwrap();
            self.bystander = Some(bystander);
        }
    }

    async fn roll_back_bystander(&mut self) {
        if let Some(bystander) = self.bystander.take() {
            bystander.rollback().await.unwrap();
        }
    }

    /// Copies the second level's table into the first level's.
    pub(super) async fn freeze(&mut self) {
        self.roll_back_bystander().await;
        self.world.sql("DELETE FROM frozen; INSERT INTO frozen SELECT * FROM live").await;
        match self.world.is_followed {
            true => self.cache.sync().await.unwrap(),
            false => self.cache.invalidate(Writes::table::<super::Frozen>()).await.unwrap(),
        }
        self.begin_bystander().await;
    }
}

/// sqlx fails alike when it begins on SQLite inside another transaction.
fn is_for_leftover(error: &rapidash::Error) -> bool {
    format!("{error:?}").contains("cannot start a transaction within a transaction")
}
