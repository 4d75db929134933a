//! The time that last-level entries and hot keys age by.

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

    /// The same to within some milliseconds, at a fraction of the cost.
    #[inline]
    pub(crate) fn rough_ticks(&self) -> u64 {
        #[cfg(target_os = "linux")]
        if self.0.is_none() {
            return last_interrupt();
        }
        self.ticks()
    }

    /// Whether `deadline`, in ticks, is still ahead. Cheaper than reading them while it is far off.
    #[inline]
    pub(crate) fn is_before(&self, deadline: u64) -> bool {
        /// Interrupts are at most 10 ms apart, but a busy host can hold up a virtual machine's.
        const LAG: u64 = 250_000_000;
        self.rough_ticks().saturating_add(LAG) < deadline || self.ticks() < deadline
    }

    /// Milliseconds since 1970, for times that other processes read.
    #[inline]
    pub(crate) fn unix_ms(&self) -> u64 {
        self.0.as_ref().map_or_else(|| nanos(unix_time()), |now| now.load(Relaxed)) / 1_000_000
    }
}

/// The system's ticks, as the kernel noted them at its last interrupt.
#[cfg(target_os = "linux")]
#[inline]
fn last_interrupt() -> u64 {
    static OFFSET: LazyLock<u64> = LazyLock::new(|| {
        let coarse = coarse();
        Clock::default().ticks().wrapping_sub(coarse)
    });
    #[inline]
    fn coarse() -> u64 {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
    OFFSET.wrapping_add(coarse())
}

pub(crate) fn unix_micros() -> u64 {
    unix_time().as_micros() as u64
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
