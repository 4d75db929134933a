//! Counts of what a keyspace has done.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Result;
use crate::observe::{Meter, Observer, Pending, Trace, counts, names};

counts! {
    /// What one [`Keyspace`](crate::Keyspace) has done in this process. Subtract two for the time between.
    KeyspaceStats {
        /// Keys that were fresh in the local tier.
        local_hits,
        /// Keys that were fresh on a server.
        remote_hits,
        /// Keys that no tier had.
        misses,
        /// Answers that were stale, or failover copies.
        stale,
        /// Calls of a loader, each for one key or many.
        loads,
        /// Those that failed, panicked or timed out.
        load_failures,
    }
}

/// This keyspace's own count, and the metric that it shares with others of its name.
pub(super) struct Counter(AtomicU64, Arc<Meter>);

impl Counter {
    #[inline]
    pub(super) fn add(&self, n: usize) {
        if n > 0 {
            self.0.fetch_add(n as u64, Relaxed);
            self.1.add(n);
        }
    }
}

pub(super) struct Counters {
    observer: Arc<Observer>,
    name: String,
    pub(super) local_hits: Counter,
    pub(super) remote_hits: Counter,
    pub(super) misses: Counter,
    pub(super) stale: Counter,
    pub(super) loads: Counter,
    pub(super) load_failures: Counter,
}

impl Counters {
    pub(super) fn new(observer: Arc<Observer>, name: String, has_remote: bool) -> Self {
        let counter = |meter| Counter(AtomicU64::new(0), meter);
        let reads = |metric, tier| counter(observer.counter(metric, [&name, tier, "last"]));
        let other = |metric| counter(observer.counter(metric, [&name]));
        Self {
            local_hits: reads(names::HITS, "local"),
            remote_hits: reads(names::HITS, "remote"),
            misses: reads(names::MISSES, if has_remote { "remote" } else { "local" }),
            stale: other(names::STALE),
            loads: other(names::LOADS),
            load_failures: other(names::LOAD_FAILURES),
            observer,
            name,
        }
    }

    #[inline]
    pub(super) fn trace(&self) -> Trace {
        Trace::join(&self.observer)
    }

    pub(super) fn span(&self) -> tracing::Span {
        tracing::debug_span!("rapidash.keyspace", name = self.name)
    }

    /// Runs `work` as one call from the application.
    pub(super) async fn called<T>(
        &self,
        command: &str,
        key: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let trace = self.trace();
        let step = self.about(trace.call(command), [key].into_iter());
        let result = trace.run(self.span(), work).await;
        step.end(&result);
        result
    }

    /// The keyspace's part in a transaction.
    pub(super) fn within(&self, trace: &Trace) -> Trace {
        trace.clone().within(&self.observer)
    }

    /// Says that a step is about these keys of this keyspace.
    #[inline]
    pub(super) fn about<'a>(
        &self,
        mut step: Pending,
        keys: impl ExactSizeIterator<Item = &'a str>,
    ) -> Pending {
        step.with(|draft| {
            (draft.step.table, draft.step.level) = (self.name.clone(), "last".to_owned());
            draft.keys(keys);
        });
        step
    }

    pub(super) fn snapshot(&self) -> KeyspaceStats {
        KeyspaceStats {
            local_hits: self.local_hits.0.load(Relaxed),
            remote_hits: self.remote_hits.0.load(Relaxed),
            misses: self.misses.0.load(Relaxed),
            stale: self.stale.0.load(Relaxed),
            loads: self.loads.0.load(Relaxed),
            load_failures: self.load_failures.0.load(Relaxed),
        }
    }
}
