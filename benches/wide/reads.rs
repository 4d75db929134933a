//! Times any lookup as a hit or a miss, and any update by its key.

use rapidash::{Assignment, Query};

use crate::plain::{Bound, Database, Row, Sql};
use crate::rig::Rig;
use crate::support::measure::{Load, Outcome};
use crate::timing::{Deck, compare, compare_then, side};

/// One way to look rows up by the numbers of their keys, in the library and in SQL.
pub(crate) struct Lookup<T: Row> {
    pub(crate) table: &'static str,
    pub(crate) query: fn(&[i64]) -> Query<T>,
    pub(crate) condition: &'static str,
    pub(crate) values: fn(&[i64]) -> Vec<Bound>,
    pub(crate) rows_per_key: usize,
}

/// The keys of a call, which start over when they run out.
pub(crate) fn hand(keys: &[i64], size: usize, call: usize) -> &[i64] {
    &keys[call % (keys.len() / size) * size..][..size]
}

impl<T: Row> Lookup<T> {
    pub(crate) fn select(&self, twin: &str, keys: &[i64]) -> Sql {
        let text = format!("SELECT * FROM {twin}{} WHERE {}", self.table, self.condition);
        Sql(text, (self.values)(keys))
    }

    /// Adds one to the twin's `visits`.
    pub(crate) fn visit(&self, keys: &[i64]) -> Sql {
        let Self { table, condition, .. } = self;
        let text = format!("UPDATE plain_{table} SET visits = visits + 1 WHERE {condition}");
        Sql(text, (self.values)(keys))
    }

    /// Panics unless the cache, its table and the twin agree. It leaves the entries filled.
    pub(crate) async fn check<DB: Database>(&self, rig: &Rig<DB>, keys: &[i64], size: usize) {
        let sorted = |rows: Vec<T>| {
            let mut rows: Vec<_> = rows.iter().map(|row| format!("{row:?}")).collect();
            rows.sort();
            rows
        };
        for keys in keys.chunks(size) {
            let cached = sorted((self.query)(keys).fetch_all(&rig.cache).await.unwrap());
            for twin in ["", "plain_"] {
                let stored = sorted(rig.select(self.select(twin, keys)).await);
                assert!(cached == stored, "the cache differs from {twin}{}", self.table);
            }
        }
    }

    /// Looks up `size` keys at a time, wherever they are answered.
    pub(crate) async fn time<DB: Database>(
        &'static self,
        rig: &'static Rig<DB>,
        keys: &'static [i64],
        size: usize,
        load: Load,
    ) -> Outcome {
        let (rows, before) = (size * self.rows_per_key, rig.cache.stats());
        let ours = side(move |call| async move {
            let query = (self.query)(hand(keys, size, call));
            assert_eq!(query.fetch_all(&rig.cache).await.unwrap().len(), rows);
        });
        let baseline = side(move |call| async move {
            let sql = self.select("plain_", hand(keys, size, call));
            assert_eq!(rig.select::<T>(sql).await.len(), rows);
        });
        let is_filled = || {
            let stats = rig.cache.stats() - before;
            stats.fills >= stats.misses
        };
        let outcome = compare_then(load, ours, baseline, &is_filled).await;
        self.check(rig, &keys[..keys.len().min(size.max(20))], size).await;
        outcome
    }

    pub(crate) async fn hit<DB: Database>(
        &'static self,
        rig: &'static Rig<DB>,
        keys: &'static [i64],
        size: usize,
        load: Load,
    ) -> Outcome {
        self.fill(rig, keys, size).await;
        let before = rig.cache.stats();
        let outcome = self.time(rig, keys, size, load).await;
        let stats = rig.cache.stats() - before;
        assert!(stats.hit_rate() == 1.0, "{} did not only hit: {stats:?}", self.table);
        outcome
    }

    pub(crate) async fn miss<DB: Database>(
        &'static self,
        rig: &'static Rig<DB>,
        deck: &mut Deck,
        size: usize,
        load: Load,
    ) -> Outcome {
        let (keys, before) = (deck.deal(size * load.total() as usize), rig.cache.stats());
        let outcome = self.time(rig, keys, size, load).await;
        assert_eq!((rig.cache.stats() - before).misses, keys.len() as u64);
        outcome
    }

    /// Updates one row in each transaction.
    pub(crate) async fn update<DB: Database>(
        &'static self,
        rig: &'static Rig<DB>,
        keys: &'static [i64],
        visit: fn() -> Assignment<T>,
        load: Load,
    ) -> Outcome {
        let ours = side(move |call| async move {
            let mut tx = rig.cache.begin().await.unwrap();
            let update = (self.query)(hand(keys, 1, call)).update().set(visit());
            assert_eq!(update.execute(&mut tx).await.unwrap(), 1);
            tx.commit().await.unwrap();
        });
        let baseline = side(move |call| async move {
            assert_eq!(rig.write(vec![self.visit(hand(keys, 1, call))]).await, 1);
        });
        let outcome = compare(load, ours, baseline).await;
        self.check(rig, keys, 1).await;
        outcome
    }

    /// Reads the keys until all of them hit, since entries are filled in the background.
    pub(crate) async fn fill<DB: Database>(&self, rig: &Rig<DB>, keys: &[i64], size: usize) {
        for _ in 0..50 {
            let before = rig.cache.stats();
            for keys in keys.chunks(size) {
                (self.query)(keys).fetch_all(&rig.cache).await.unwrap();
            }
            if (rig.cache.stats() - before).hit_rate() == 1.0 {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        panic!("{} cannot be filled", self.table);
    }
}

pub(crate) fn one(keys: &[i64]) -> Vec<Bound> {
    vec![Bound::Int(keys[0])]
}

pub(crate) fn any_of(keys: &[i64]) -> Vec<Bound> {
    vec![Bound::AnyOf(keys.to_vec())]
}
