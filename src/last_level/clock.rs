//! The time that last-level entries age by.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

/// The system's clock by default, or one that a test moves by hand. Clones share their time.
#[derive(Debug, Clone, Default)]
pub struct Clock(Option<Arc<AtomicU64>>);

impl Clock {
    /// A clock that stands still until it is [`advance`](Self::advance)d. Cache servers still expire
    /// their items in real time.
    pub fn manual() -> Self {
        Self(Some(Arc::new(AtomicU64::new(nanos(unix_time())))))
    }

    /// Moves a manual clock forward. The system's clock is not moved.
    pub fn advance(&self, by: Duration) {
        if let Some(now) = &self.0 {
            now.store(now.load(Relaxed).saturating_add(nanos(by)), Relaxed);
        }
    }

    /// Nanoseconds from some point in this process's past. It never goes back.
    #[inline]
    pub(crate) fn ticks(&self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        self.0.as_ref().map_or_else(|| nanos(START.elapsed()), |now| now.load(Relaxed))
    }

    /// Milliseconds since 1970, for times that other processes read.
    #[inline]
    pub(crate) fn unix_ms(&self) -> u64 {
        self.0.as_ref().map_or_else(|| nanos(unix_time()), |now| now.load(Relaxed)) / 1_000_000
    }
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[inline]
pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
