//! Counters, gauges and histograms. Each keeps its own value, and also feeds the `metrics` crate.

use std::any::Any;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Key, Label, Level, Metadata, Recorder, Unit};
use parking_lot::RwLock;

use super::names::Metric;
use super::{Histogram, Measure, Metrics, Sample};

/// Past this many label sets, new tables, keyspaces and servers are counted together.
const MAX_SERIES: usize = 10_000;
const OVERFLOW: &str = "other";

/// Bounds double from 16 µs to about 8 s.
const FIRST_BOUND: u32 = 4;
const BOUNDS: usize = 20;

static METADATA: Metadata<'static> = Metadata::new("rapidash", Level::INFO, None);

pub(super) trait Series: Any + Send + Sync {
    fn register(recorder: &dyn Recorder, key: &Key, help: &'static str) -> Self
    where
        Self: Sized;

    fn measure(&self) -> Measure;
}

pub(crate) struct Meter(AtomicU64, metrics::Counter);

impl Meter {
    #[inline]
    pub(crate) fn add(&self, n: usize) {
        if n > 0 {
            self.0.fetch_add(n as u64, Relaxed);
            self.1.increment(n as u64);
        }
    }
}

impl Series for Meter {
    fn register(recorder: &dyn Recorder, key: &Key, help: &'static str) -> Self {
        recorder.describe_counter(key.name_shared(), None, help.into());
        Self(AtomicU64::new(0), recorder.register_counter(key, &METADATA))
    }

    fn measure(&self) -> Measure {
        Measure::Counter(self.0.load(Relaxed))
    }
}

pub(crate) struct Gauge(AtomicU64, metrics::Gauge);

impl Gauge {
    pub(crate) fn set(&self, n: usize) {
        self.0.store(n as u64, Relaxed);
        self.1.set(n as f64);
    }
}

impl Series for Gauge {
    fn register(recorder: &dyn Recorder, key: &Key, help: &'static str) -> Self {
        recorder.describe_gauge(key.name_shared(), None, help.into());
        Self(AtomicU64::new(0), recorder.register_gauge(key, &METADATA))
    }

    fn measure(&self) -> Measure {
        Measure::Gauge(self.0.load(Relaxed))
    }
}

pub(crate) struct Timer {
    /// The last has no bound.
    buckets: [AtomicU64; BOUNDS + 1],
    micros: AtomicU64,
    facade: metrics::Histogram,
}

impl Timer {
    #[inline]
    pub(crate) fn record(&self, took: Duration) {
        let micros = took.as_micros() as u64;
        let bits = u64::BITS - micros.saturating_sub(1).leading_zeros();
        self.buckets[(bits.saturating_sub(FIRST_BOUND) as usize).min(BOUNDS)].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
        self.facade.record(took);
    }
}

impl Series for Timer {
    fn register(recorder: &dyn Recorder, key: &Key, help: &'static str) -> Self {
        recorder.describe_histogram(key.name_shared(), Some(Unit::Seconds), help.into());
        let facade = recorder.register_histogram(key, &METADATA);
        Self { buckets: Default::default(), micros: AtomicU64::new(0), facade }
    }

    fn measure(&self) -> Measure {
        let (mut buckets, mut count) = (Vec::new(), 0);
        for (bucket, power) in self.buckets.iter().zip(FIRST_BOUND..) {
            count += bucket.load(Relaxed);
            buckets.push((Duration::from_micros(1 << power), count));
        }
        buckets.truncate(BOUNDS);
        let sum = Duration::from_micros(self.micros.load(Relaxed));
        Measure::Histogram(Histogram { buckets, count, sum })
    }
}

struct Entry {
    /// As it was when it was registered.
    sample: Sample,
    series: Arc<dyn Series>,
}

/// Series by the hash of their name and labels, so that finding one allocates nothing.
#[derive(Default)]
pub(super) struct Meters {
    entries: RwLock<foldhash::HashMap<u64, Arc<Entry>>>,
    hasher: foldhash::quality::RandomState,
}

impl Meters {
    pub(super) fn get<S: Series, const N: usize>(
        &self,
        metric: &Metric<N>,
        mut values: [&str; N],
    ) -> Arc<S> {
        let id = |values: &[&str; N]| self.hasher.hash_one((metric.name, values));
        let cast =
            |entry: &Arc<Entry>| (entry.series.clone() as Arc<dyn Any + Send + Sync>).downcast();
        let all = self.entries.read();
        if all.len() >= MAX_SERIES && !all.contains_key(&id(&values)) {
            for (value, label) in values.iter_mut().zip(metric.labels) {
                if matches!(label, "table" | "index" | "server") {
                    *value = OVERFLOW;
                }
            }
        }
        if let Some(Ok(series)) = all.get(&id(&values)).map(cast) {
            return series;
        }
        // The recorder may be slow, or ask for a snapshot.
        drop(all);
        let labels: Vec<_> = metric.labels.into_iter().zip(values.map(str::to_owned)).collect();
        let key = labels.iter().map(|(label, value)| Label::new(*label, value.clone()));
        let key = Key::from_parts(metric.name, key.collect::<Vec<_>>());
        let series =
            Arc::new(metrics::with_recorder(|recorder| S::register(recorder, &key, metric.help)));
        let Metric { name, help, .. } = *metric;
        let sample = Sample { name, help, labels, measure: series.measure() };
        let entry = Arc::new(Entry { sample, series: series.clone() });
        cast(self.entries.write().entry(id(&values)).or_insert(entry)).unwrap_or(series)
    }

    pub(super) fn snapshot(&self) -> Metrics {
        let sample = |it: Arc<Entry>| Sample { measure: it.series.measure(), ..it.sample.clone() };
        let entries: Vec<_> = self.entries.read().values().cloned().collect();
        let mut samples: Vec<_> = entries.into_iter().map(sample).collect();
        samples.sort_by(|a, b| (a.name, &a.labels).cmp(&(b.name, &b.labels)));
        Metrics { samples }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::names::{DATABASE_SECONDS, HITS};

    #[test]
    fn label_sets_are_bounded_and_no_count_is_lost() {
        let meters = Meters::default();
        for n in 0..2 * MAX_SERIES {
            meters.get::<Meter, _>(HITS, [&n.to_string(), "local", "last"]).add(1);
        }
        let metrics = meters.snapshot();
        assert_eq!(metrics.samples.len(), MAX_SERIES + 1);
        assert_eq!(metrics.sum(HITS.name, &[("level", "last")]), 2 * MAX_SERIES as u64);
        assert_eq!(metrics.sum(HITS.name, &[("table", OVERFLOW)]), MAX_SERIES as u64);
    }

    #[test]
    fn a_duration_on_a_bound_is_within_it() {
        let timer = Meters::default().get::<Timer, _>(DATABASE_SECONDS, []);
        [0, 16, 17, 32, 60_000_000]
            .map(Duration::from_micros)
            .into_iter()
            .for_each(|took| timer.record(took));
        let Measure::Histogram(histogram) = timer.measure() else { panic!("not a histogram") };
        let micros = Duration::from_micros;
        assert_eq!(histogram.buckets[..2], [(micros(16), 2), (micros(32), 4)]);
        assert_eq!((histogram.buckets[BOUNDS - 1].1, histogram.count), (4, 5));
        assert_eq!(histogram.sum, micros(60_000_065));
    }
}
