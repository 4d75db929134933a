//! Every metric's value at one moment.

use std::time::Duration;

/// The values of all metrics, as the `metrics` crate's recorder has been given them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// By name, and then by labels.
    pub samples: Vec<Sample>,
}

/// One metric with one set of labels.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// Such as `rapidash_hits_total`.
    pub name: &'static str,
    /// What it measures.
    pub help: &'static str,
    /// Each label's name and value.
    pub labels: Vec<(&'static str, String)>,
    /// Its value.
    pub measure: Measure,
}

/// A metric's value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Measure {
    /// A count that only rises.
    Counter(u64),
    /// A present state.
    Gauge(u64),
    /// Durations.
    Histogram(Histogram),
}

/// How long some things took.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Histogram {
    /// Rising bounds, each with how many took no longer than it.
    pub buckets: Vec<(Duration, u64)>,
    /// How many there were.
    pub count: u64,
    /// How long they took together.
    pub sum: Duration,
}

impl Metrics {
    /// The total of the samples with this name and at least these labels. A histogram counts as the
    /// number of its durations.
    ///
    /// ```
    /// # let metrics = rapidash::observe::Metrics::default();
    /// let hits = metrics.sum("rapidash_hits_total", &[("table", "public.users")]);
    /// # assert_eq!(hits, 0);
    /// ```
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let is_wanted = |sample: &&Sample| {
            sample.name == name && labels.iter().all(|&(key, value)| sample.label(key) == value)
        };
        let amount = |sample: &Sample| match &sample.measure {
            Measure::Counter(n) | Measure::Gauge(n) => *n,
            Measure::Histogram(histogram) => histogram.count,
        };
        self.samples.iter().filter(is_wanted).map(amount).sum()
    }
}

impl Sample {
    /// The value of a label, which is empty if the sample has no such label.
    pub fn label(&self, name: &str) -> &str {
        self.labels.iter().find(|label| label.0 == name).map_or("", |label| &label.1)
    }
}
