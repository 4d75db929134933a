//! Time and chance, which a simulation replaces.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::routing::mix;

/// A reading of this process's own clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Uptime(Duration);

impl Uptime {
    pub(crate) const ZERO: Self = Self(Duration::ZERO);

    /// Zero if `earlier` is later.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl std::ops::Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + span)
    }
}

pub(crate) struct Env {
    /// Set when time is tokio's, which tests can pause.
    origin: Option<tokio::time::Instant>,
    counter: AtomicU64,
}

impl Env {
    pub(crate) fn system() -> Self {
        let origin = (!cfg!(unix)).then(tokio::time::Instant::now);
        Self { origin, counter: RandomState::new().hash_one(()).into() }
    }

    #[cfg(test)]
    pub(crate) fn simulated(seed: u64) -> Self {
        Self { origin: Some(tokio::time::Instant::now()), counter: mix(seed).into() }
    }

    /// A clock that keeps running while the machine is suspended, so that a view cannot outlive
    /// its lease by sleeping through it.
    #[inline]
    pub(crate) fn now(&self) -> Uptime {
        Uptime(self.origin.map_or_else(boot_time, |origin| origin.elapsed()))
    }

    pub(crate) async fn sleep_until(&self, deadline: Uptime) {
        while self.now() < deadline {
            tokio::time::sleep(deadline.since(self.now())).await;
        }
    }

    /// Never repeats within a process, and between processes only by chance.
    pub(crate) fn random(&self) -> u64 {
        mix(self.counter.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed))
    }

    /// For a `BIGINT` column. It leaves room for an operator's `epoch + 1`.
    pub(crate) fn random_bigint(&self) -> i64 {
        (self.random() >> 2) as i64
    }
}

#[cfg(unix)]
#[inline]
fn boot_time() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(unix))]
fn boot_time() -> Duration {
    Duration::ZERO
}
