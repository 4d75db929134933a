//! Finds the keys that are read most, and keeps them from overloading their servers.
//!
//! A [`Cache`](crate::Cache) and a [`Remote`](crate::Remote) do both already, as their
//! [`HotKeyOptions`] say. For other traffic, a [`Detector`] only counts, a [`Shield`] stands before
//! any source of values, and `HotKeyConnection` wraps a connection of the `redis` crate.

mod copies;
mod detector;
mod meters;
pub(crate) mod names;
mod options;
mod ranking;
#[cfg(feature = "redis")]
mod redis;
mod report;
mod shield;
mod sketch;
pub(crate) mod split;

pub use detector::Detector;
pub use options::{HotKeyOptions, Keys, LocalCopy};
pub use report::{HotKey, Point, Report, Source, Trend};
pub(crate) use shield::HotRead;
pub use shield::Shield;

#[cfg(feature = "redis")]
pub use self::redis::HotKeyConnection;

/// The same in every run, so that a seeded test can be replayed.
#[inline]
fn hash(key: &[u8]) -> u64 {
    use std::hash::{BuildHasher, Hasher};
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    hasher.write(key);
    hasher.finish()
}
