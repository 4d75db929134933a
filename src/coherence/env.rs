//! Time and chance, which a simulation replaces.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A reading of [`Env::now`].
pub(crate) type Instant = Duration;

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
    pub(crate) fn now(&self) -> Instant {
        self.origin.map_or_else(boot_time, |origin| origin.elapsed())
    }

    pub(crate) async fn sleep_until(&self, deadline: Instant) {
        while let Some(rest) = deadline.checked_sub(self.now()).filter(|rest| !rest.is_zero()) {
            tokio::time::sleep(rest).await;
        }
    }

    /// Never repeats within a process, and between processes only by chance.
    pub(crate) fn random(&self) -> u64 {
        mix(self.counter.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed))
    }

    /// For a `BIGINT` column. It leaves room for an operator's `epoch + 1`.
    pub(crate) fn random_epoch(&self) -> i64 {
        (self.random() >> 2) as i64
    }
}

#[cfg(unix)]
#[inline]
fn boot_time() -> Instant {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(unix))]
fn boot_time() -> Instant {
    Duration::ZERO
}

/// SplitMix64's finalizer. Rings and stamps depend on it, so it is part of the stored format.
#[inline]
pub(super) fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// One number that changes when either of two does.
#[inline]
pub(super) fn combine(a: u64, b: u64) -> u64 {
    mix(mix(a).wrapping_add(b))
}
