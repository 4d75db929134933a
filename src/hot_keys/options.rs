//! What counts as hot, and what is done about it.

use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

/// Settings for finding hot keys, and the policies for them. The defaults keep every promise.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct HotKeyOptions {
    /// By how much the sketch may overstate a count, as a share of all reads. The default is 0.0005,
    /// which takes 128 KiB; half the error takes twice the memory.
    pub error_rate: f64,
    /// How many keys are followed and reported. No others can be hot. The default is 100.
    pub top: usize,
    /// How often counts decay and the time series gains a point. The default is ten seconds.
    pub window: Duration,
    /// The share of each count that outlasts a window. The default is 0.5.
    pub decay: f64,
    /// The count from which a key is hot. By default that is 1% of all reads, and at least 1,000.
    pub threshold: Option<u64>,
    /// One read in this many is counted, at random. The default is 16.
    pub sample: u32,
    /// How many windows the time series keeps. The default is 30.
    pub history: usize,
    /// Whether concurrent reads of a hot key share a request. They do by default.
    pub share_reads: bool,
    /// The keys to copy into this process while they are hot. The first match counts.
    pub local_copies: Vec<(Keys, LocalCopy)>,
    /// The values to read from this many servers while they are hot. The first match counts.
    pub splits: Vec<(Keys, usize)>,
}

impl Default for HotKeyOptions {
    fn default() -> Self {
        Self {
            error_rate: 0.0005,
            top: 100,
            window: Duration::from_secs(10),
            decay: 0.5,
            threshold: None,
            sample: 16,
            history: 30,
            share_reads: true,
            local_copies: Vec::new(),
            splits: Vec::new(),
        }
    }
}

impl HotKeyOptions {
    /// Sets the sketch's error rate, from 0.00001 to 0.1.
    pub fn error_rate(self, error_rate: f64) -> Self {
        Self { error_rate, ..self }
    }

    /// Sets how many keys are followed, from 1 to 10,000.
    pub fn top(self, top: usize) -> Self {
        Self { top, ..self }
    }

    /// Sets how often counts decay, from 10 ms to an hour.
    pub fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// Sets the share of each count that outlasts a window, from 0 to below 1.
    pub fn decay(self, decay: f64) -> Self {
        Self { decay, ..self }
    }

    /// Makes a key hot from this count, whatever its share of all reads.
    pub fn threshold(self, count: u64) -> Self {
        Self { threshold: Some(count), ..self }
    }

    /// Counts one read in this many, from 1 to 1,024.
    pub fn sample(self, sample: u32) -> Self {
        Self { sample, ..self }
    }

    /// Sets how many windows the time series keeps, from 2 to 1,000.
    pub fn history(self, history: usize) -> Self {
        Self { history, ..self }
    }

    /// Sets whether concurrent reads of a hot key share a request.
    pub fn share_reads(self, share_reads: bool) -> Self {
        Self { share_reads, ..self }
    }

    /// Answers reads of these keys from a copy in this process while they are hot.
    ///
    /// **A read may then miss another process's write for up to [`LocalCopy::ttl`].** That holds for
    /// rows too, and is the one setting that lets a row be stale. This process's own writes drop its
    /// copies, and transactions never read one.
    pub fn local_copy(mut self, keys: Keys, copy: LocalCopy) -> Self {
        self.local_copies.push((keys, copy));
        self
    }

    /// Spreads reads of these values over this many servers, from 2 to 64, while they are hot.
    ///
    /// Every process that writes them must have the same policy. Each write then takes a second round
    /// trip, hot or not, to delete the copies. Rows cannot be split.
    pub fn split(mut self, keys: Keys, servers: usize) -> Self {
        self.splits.push((keys, servers));
        self
    }

    /// What is wrong with these settings, if anything.
    pub fn fault(&self) -> Option<String> {
        let copies =
            |holds: fn(&LocalCopy) -> bool| self.local_copies.iter().all(|it| holds(&it.1));
        let window_fits = (Duration::from_millis(10)..=HOUR).contains(&self.window);
        let ttls_fit = copies(|copy| (Duration::from_millis(1)..=HOUR).contains(&copy.ttl));
        let jitters_fit = copies(|copy| (0.0..1.0).contains(&copy.jitter));
        let capacities_fit = copies(|copy| (1..=100_000).contains(&copy.capacity));
        let refreshes_fit = copies(|copy| copy.refresh_ahead < copy.ttl);
        let splits_fit = self.splits.iter().all(|(_, servers)| (2..=64).contains(servers));
        let rules = [
            ((0.000_01..=0.1).contains(&self.error_rate), "error_rate must be from 0.00001 to 0.1"),
            ((1..=10_000).contains(&self.top), "top must be from 1 to 10000"),
            (window_fits, "window must be from 10 ms to an hour"),
            ((0.0..1.0).contains(&self.decay), "decay must be from 0 to below 1"),
            (self.threshold != Some(0), "threshold must be at least 1"),
            ((1..=1024).contains(&self.sample), "sample must be from 1 to 1024"),
            ((2..=1000).contains(&self.history), "history must be from 2 to 1000"),
            (ttls_fit, "a local copy's ttl must be from 1 ms to an hour"),
            (jitters_fit, "a local copy's jitter must be from 0 to below 1"),
            (capacities_fit, "a local copy's capacity must be from 1 to 100000"),
            (refreshes_fit, "a local copy's refresh_ahead must be shorter than its ttl"),
            (splits_fit, "a split must be over 2 to 64 servers"),
            (
                !self.splits.iter().any(|(keys, _)| matches!(keys, Keys::Table(_) | Keys::Rows(_))),
                "rows cannot be split, as a commit marks only one server; split values, or give the rows a local copy",
            ),
        ];
        rules.iter().find(|(holds, _)| !holds).map(|(_, fault)| format!("hot keys: {fault}"))
    }
}

/// The keys that a policy applies to. They are named as in the report, and in a pattern `*` stands for
/// any text and `?` for one byte.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keys {
    /// One value. A keyspace's entry is named `keyspace:key`.
    Key(String),
    /// The values that match a pattern. It never matches rows.
    Pattern(String),
    /// Every entry of a keyspace.
    Keyspace(String),
    /// Every second-level entry of a table, named with or without its schema.
    Table(String),
    /// The second-level entries that match a pattern, such as `*.users:id:*`.
    Rows(String),
}

impl Keys {
    /// See [`Keys::Key`].
    pub fn key(key: impl Into<String>) -> Self {
        Self::Key(key.into())
    }

    /// See [`Keys::Pattern`].
    pub fn pattern(pattern: impl Into<String>) -> Self {
        Self::Pattern(pattern.into())
    }

    /// See [`Keys::Keyspace`].
    pub fn keyspace(name: impl Into<String>) -> Self {
        Self::Keyspace(name.into())
    }

    /// See [`Keys::Table`].
    pub fn table(name: impl Into<String>) -> Self {
        Self::Table(name.into())
    }

    /// See [`Keys::Rows`].
    pub fn rows(pattern: impl Into<String>) -> Self {
        Self::Rows(pattern.into())
    }
}

/// How copies of hot keys are kept in this process.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct LocalCopy {
    /// The longest that a copy is used, from when it was asked for. This bounds its staleness.
    pub ttl: Duration,
    /// The most that is taken off `ttl` at random, as a share of it. The default is 0.1.
    pub jitter: f64,
    /// The most copies. The default is 1,000.
    pub capacity: usize,
    /// This close to a copy's end, one reader renews it while the others still use it. The default is
    /// a fifth of `ttl`.
    pub refresh_ahead: Duration,
}

impl LocalCopy {
    /// Copies that may miss other processes' writes for this long, from 1 ms to an hour.
    pub fn stale_for_up_to(ttl: Duration) -> Self {
        Self { ttl, jitter: 0.1, capacity: 1000, refresh_ahead: ttl / 5 }
    }

    /// Sets the share of the TTL that may be taken off, from 0 to below 1.
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// Sets the most copies, from 1 to 100,000.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Sets how long before its end a copy is renewed. Zero turns that off.
    pub fn refresh_ahead(self, refresh_ahead: Duration) -> Self {
        Self { refresh_ahead, ..self }
    }
}
