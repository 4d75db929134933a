//! Counts of what a cache has done.

use super::{Metrics, names};

/// Defines a public struct of counts that can be subtracted.
macro_rules! counts {
    ($(#[$about:meta])* $stats:ident { $($(#[$doc:meta])* $name:ident,)* }) => {
        $(#[$about])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $stats {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl std::ops::Sub for $stats {
            type Output = Self;

            fn sub(self, earlier: Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)* }
            }
        }
    };
}
pub(crate) use counts;

counts! {
    /// What one [`Cache`](crate::Cache) has done since warm-up. Subtract two for the time between.
    Stats {
        /// Second-level entries that a cache server answered.
        hits,
        /// Second-level entries that were loaded to fill the cache, or shared with such a load.
        misses,
        /// Second-level entries and whole queries that the database answered without a fill.
        bypasses,
        /// Entries stored after a miss.
        fills,
        /// Entries invalidated or written through by commits.
        invalidations,
        /// Times that a whole table was invalidated.
        table_invalidations,
        /// Times that a first-level table was loaded, warm-up included.
        table_loads,
        /// Writes refused because their row had changed since it was read.
        conflicts,
        /// Times that this process fenced a cache server.
        fences,
        /// Hits that were compared with the database.
        verified,
        /// Entries that the verifier found to differ from the database, confirmed, and repaired.
        mismatches,
        /// Last-level keys that were found.
        value_hits,
        /// Last-level keys that were not.
        value_misses,
        /// Statements that read or wrote rows for the application.
        queries,
        /// Statements that controlled transactions, such as `BEGIN` and `COMMIT`.
        transaction_statements,
        /// Batches of commands sent to cache servers, each one round trip. Health checks are left out.
        cache_round_trips,
    }
}

impl Stats {
    pub(crate) fn of(metrics: &Metrics, cache_round_trips: u64) -> Self {
        let all = |name| metrics.sum(name, &[]);
        let level = |name, level| metrics.sum(name, &[("level", level)]);
        let plain = |name| metrics.sum(name, &[("level", "last"), ("index", "")]);
        Self {
            hits: level(names::HITS.name, "second"),
            misses: level(names::MISSES.name, "second"),
            bypasses: level(names::BYPASSES.name, "first") + level(names::BYPASSES.name, "second"),
            fills: all(names::FILLS.name),
            invalidations: all(names::INVALIDATIONS.name),
            table_invalidations: all(names::TABLE_INVALIDATIONS.name),
            table_loads: all(names::TABLE_LOADS.name),
            conflicts: all(names::CONFLICTS.name),
            fences: all(names::FENCES.name),
            verified: all(names::VERIFIED.name),
            mismatches: all(names::MISMATCHES.name),
            value_hits: plain(names::HITS.name),
            value_misses: plain(names::MISSES.name),
            queries: metrics.sum(names::STATEMENTS.name, &[("kind", "query")]),
            transaction_statements: metrics.sum(names::STATEMENTS.name, &[("kind", "transaction")]),
            cache_round_trips,
        }
    }

    /// `hits` as a share of hits, misses and bypasses, from 0 to 1.
    pub fn hit_rate(&self) -> f64 {
        self.hits as f64 / (self.hits + self.misses + self.bypasses).max(1) as f64
    }
}
