//! Where one cache or remote reports to.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::log::Sink;
use super::meters::Meters;
use super::names::{self, Metric};
use super::warnings::Warnings;
use super::{AccessLog, Gauge, Meter, Metrics, Secrets, Timer};
use crate::Result;

#[derive(Default)]
pub(crate) struct Observer {
    meters: Meters,
    pub(super) log: Option<Sink>,
    pub(crate) secrets: ArcSwap<Secrets>,
    pub(crate) warnings: Warnings,
}

impl Observer {
    pub(crate) fn new(log: Option<&AccessLog>) -> Result<Arc<Self>> {
        let mut observer = Self::default();
        let dropped = observer.counter(names::LOG_DROPPED, []);
        observer.log = log.map(|log| log.open(dropped)).transpose()?;
        Ok(Arc::new(observer))
    }

    /// It takes a lock, so hits keep what it returns.
    pub(crate) fn counter<const N: usize>(&self, of: &Metric<N>, labels: [&str; N]) -> Arc<Meter> {
        self.meters.get(of, labels)
    }

    pub(crate) fn gauge<const N: usize>(&self, of: &Metric<N>, labels: [&str; N]) -> Arc<Gauge> {
        self.meters.get(of, labels)
    }

    pub(crate) fn timer<const N: usize>(&self, of: &Metric<N>, labels: [&str; N]) -> Arc<Timer> {
        self.meters.get(of, labels)
    }

    pub(crate) fn metrics(&self) -> Metrics {
        self.meters.snapshot()
    }

    /// Waits for the log's lines so far to be written.
    pub(crate) async fn flush(&self) {
        if let Some(log) = &self.log {
            log.flush().await;
        }
    }
}

/// How a read was answered. Later variants are worse.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Served {
    Hit,
    #[default]
    Miss,
    /// With the reason, in one word.
    Bypass(&'static str),
}

/// Counts the reads of one index, or of one of a keyspace's tiers.
pub(crate) struct ReadMeters {
    observer: Arc<Observer>,
    pub(crate) table: String,
    pub(crate) index: String,
    pub(super) level: &'static str,
    pub(crate) hits: Arc<Meter>,
    pub(crate) misses: Arc<Meter>,
}

impl ReadMeters {
    pub(crate) fn new(
        observer: &Arc<Observer>,
        table: &str,
        index: &str,
        level: &'static str,
    ) -> Self {
        Self {
            hits: observer.counter(names::HITS, [table, index, level]),
            misses: observer.counter(names::MISSES, [table, index, level]),
            observer: observer.clone(),
            table: table.to_owned(),
            index: index.to_owned(),
            level,
        }
    }

    pub(crate) fn bypass(&self, reason: &str, reads: usize) {
        let labels = [&*self.table, &self.index, self.level, reason];
        self.observer.counter(names::BYPASSES, labels).add(reads);
    }

    /// Another of the index's counters.
    pub(crate) fn counter(&self, of: &Metric<2>) -> Arc<Meter> {
        self.observer.counter(of, [&self.table, &self.index])
    }
}
