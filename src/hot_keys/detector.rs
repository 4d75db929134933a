//! Counts a sample of reads, and tells which keys are hot.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use super::meters::Meters;
use super::ranking::{Entry, Ranking};
use super::sketch::{HotSet, Sketch};
use super::{HotKey, HotKeyOptions, Point, Report, Source, Trend, hash};
use crate::{Clock, Error, ErrorKind, Result};

/// The automatic threshold is this share of all reads,
const HOT_SHARE: f64 = 0.01;
/// but no fewer reads than this, which no server would notice.
const FEWEST_READS: u64 = 1000;

/// Finds the most read keys in fixed memory. It needs no runtime, and no reader ever waits in it.
///
/// ```
/// use rapidash::hot_keys::{Detector, HotKeyOptions};
///
/// let detector = Detector::new(HotKeyOptions::default().sample(1).threshold(3))?;
/// let hot: Vec<_> = ["a", "b", "a", "a"].iter().map(|key| detector.record(key)).collect();
/// assert_eq!(hot, [false, false, false, true]);
/// assert_eq!(detector.report().keys[0].key, "a");
/// # Ok::<(), rapidash::Error>(())
/// ```
pub struct Detector {
    pub(super) options: HotKeyOptions,
    pub(super) clock: Clock,
    /// Set for a cache's or a remote's own detector.
    pub(super) meters: Option<Meters>,
    /// A read is counted if a random number is at most this.
    cutoff: u32,
    window: u64,
    hot: HotSet,
    sketch: Sketch,
    counting: Counting,
}

/// What sampled reads write, on other cache lines than what every read loads.
#[repr(align(128))]
struct Counting {
    /// Sampled reads in this window.
    reads: AtomicU64,
    window_end: AtomicU64,
    /// At most the ranking's own, so that most keys need not look there.
    floor: AtomicU32,
    ranking: Mutex<Ranking>,
}

impl Detector {
    /// A detector that has seen nothing. It has no use for the options' policies.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) if the options have a [`fault`](HotKeyOptions::fault).
    pub fn new(options: HotKeyOptions) -> Result<Self> {
        Self::with_clock(options, Clock::default())
    }

    /// The same, with windows that pass by this clock.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn with_clock(options: HotKeyOptions, clock: Clock) -> Result<Self> {
        if let Some(fault) = options.fault() {
            return Err(Error::new(ErrorKind::Config, fault));
        }
        let window = options.window.as_nanos() as u64;
        let counting = Counting {
            reads: AtomicU64::new(0),
            window_end: clock.ticks().saturating_add(window).into(),
            floor: AtomicU32::new(0),
            ranking: Mutex::new(Ranking::new(options.top, options.history)),
        };
        Ok(Self {
            cutoff: u32::MAX / options.sample,
            window,
            hot: HotSet::new(options.top),
            sketch: Sketch::new(options.error_rate),
            counting,
            options,
            clock,
            meters: None,
        })
    }

    /// Notes a read of `key`, and tells whether the key is hot.
    #[inline]
    pub fn record(&self, key: impl AsRef<[u8]>) -> bool {
        let key = key.as_ref();
        if fastrand::u32(..) <= self.cutoff {
            self.count(key);
        }
        !self.hot.is_empty() && self.hot.contains(hash(key))
    }

    #[inline]
    pub(crate) fn meter(&self, note: impl FnOnce(&Meters)) {
        if let Some(meters) = &self.meters {
            note(meters);
        }
    }

    #[cold]
    fn count(&self, key: &[u8]) {
        let (counting, hash, now) = (&self.counting, hash(key), self.clock.rough_ticks());
        if now >= counting.window_end.load(Relaxed)
            && let Some(mut ranking) = counting.ranking.try_lock()
        {
            self.catch_up(&mut ranking, now);
        }
        counting.reads.fetch_add(1, Relaxed);
        self.meter(|meters| meters.accesses.add(self.options.sample as usize));
        let count = self.sketch.add(hash);
        // Whoever finds the ranking busy moves on. The sketch has the read, and the next one brings it.
        if count > counting.floor.load(Relaxed)
            && let Some(mut ranking) = counting.ranking.try_lock()
        {
            self.rank(&mut ranking, hash, key, count, now);
        }
    }

    fn rank(&self, ranking: &mut Ranking, hash: u64, key: &[u8], count: u32, now: u64) {
        if !ranking.entries.contains_key(&hash) {
            if ranking.admit(hash, key, count, now).is_some_and(|left| left.hot) {
                self.publish(ranking);
            }
            self.counting.floor.store(ranking.floor(), Relaxed);
        }
        let threshold = self.threshold(self.total(ranking));
        let Some(entry) = ranking.entries.get_mut(&hash) else { return };
        (entry.count, entry.last_seen) = (count, now);
        if !entry.hot && u64::from(count) >= threshold {
            entry.hot = true;
            self.hot.insert(hash);
            self.meter(|meters| meters.hot.set(ranking.hot().count()));
        }
    }

    fn total(&self, ranking: &Ranking) -> u64 {
        ranking.carried.saturating_add(self.counting.reads.load(Relaxed))
    }

    /// In sampled reads, as `total` is.
    fn threshold(&self, total: u64) -> u64 {
        let sampled = |reads: u64| reads.div_ceil(self.options.sample.into());
        let automatic = || sampled(FEWEST_READS).max((total as f64 * HOT_SHARE) as u64);
        self.options.threshold.map_or_else(automatic, sampled)
    }

    /// Ends the windows that have passed.
    fn catch_up(&self, ranking: &mut Ranking, now: u64) {
        let (counting, decay) = (&self.counting, self.options.decay);
        let first_end = counting.window_end.load(Relaxed);
        let Some(overdue) = now.checked_sub(first_end) else { return };
        let passed = overdue / self.window + 1;
        let end = |window: u64| first_end.saturating_add(window.saturating_mul(self.window));
        // Idle windows that the series would not keep are taken in one step with the first.
        let skipped = passed.saturating_sub(self.options.history as u64 + 1);
        for window in skipped..passed {
            let factor = if window == skipped { decay.powf(skipped as f64 + 1.0) } else { decay };
            let threshold = self.threshold(self.total(ranking));
            ranking.turn(end(window), counting.reads.swap(0, Relaxed), threshold, factor);
        }
        self.sketch.scale(decay.powf(passed as f64));
        counting.window_end.store(end(passed), Relaxed);
        counting.floor.store(ranking.floor(), Relaxed);
        self.publish(ranking);
    }

    fn publish(&self, ranking: &Ranking) {
        self.hot.replace(ranking.hot());
        self.meter(|meters| meters.hot.set(ranking.hot().count()));
    }

    /// The most read keys as of now.
    pub fn report(&self) -> Report {
        self.report_named(|key| (Source::Value, String::from_utf8_lossy(key).into_owned()))
    }

    /// Ends the windows that have passed without a read.
    pub(crate) fn tick(&self) {
        drop(self.current());
    }

    /// The ranking once past windows have ended, and the time.
    fn current(&self) -> (MutexGuard<'_, Ranking>, u64) {
        let (mut ranking, now) = (self.counting.ranking.lock(), self.clock.ticks());
        self.catch_up(&mut ranking, now);
        (ranking, now)
    }

    pub(crate) fn report_named(&self, name: impl Fn(&[u8]) -> (Source, String)) -> Report {
        let (ranking, now) = self.current();

        let wall = Duration::from_millis(self.clock.unix_ms());
        let time = |ticks: u64| {
            let age = Duration::from_nanos(now.saturating_sub(ticks));
            SystemTime::UNIX_EPOCH + wall.saturating_sub(age)
        };
        let reads = |sampled: u64| sampled.saturating_mul(self.options.sample.into());
        let point = |end, sampled| Point { end: time(end), reads: reads(sampled) };
        let describe = |(entry, rank): (&Entry, usize)| {
            let (source, key) = name(&entry.key);
            let windows = ranking.series.iter().rev().zip(entry.series.iter().rev()).rev();
            let series: Vec<_> = windows.map(|(&(end, _), &own)| point(end, own.into())).collect();
            HotKey {
                key,
                source,
                count: reads(entry.count.into()),
                rank,
                hot: entry.hot,
                first_seen: time(entry.first_seen),
                last_seen: time(entry.last_seen),
                trend: Trend::of(&series),
                series,
            }
        };
        let mut entries: Vec<_> = ranking.entries.values().collect();
        entries.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.key.cmp(&b.key)));
        let total = self.total(&ranking);
        Report {
            keys: entries.into_iter().zip(1..).map(describe).collect(),
            total: reads(total),
            threshold: reads(self.threshold(total)),
            series: ranking.series.iter().map(|&(end, all)| point(end, all)).collect(),
        }
    }
}

impl std::fmt::Debug for Detector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Detector").field("options", &self.options).finish_non_exhaustive()
    }
}
