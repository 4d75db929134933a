//! A bounded cache in this process's memory, which needs no database, server or async runtime.

// A `Shard` holds the entries and all the logic, and asks its policy what to evict. `LocalCache`
// puts several behind locks, and `SingleThreadCache` owns one.

mod builder;
mod cache;
mod flight;
mod policy;
mod purger;
mod rules;
mod shard;
mod single;
#[cfg(test)]
mod tests;

pub use builder::Local;
pub use cache::LocalCache;
pub use policy::Policy;
pub(crate) use rules::clamp_share;
pub use rules::{Cause, Expiry};
pub use single::SingleThreadCache;

/// What a local cache has done since it was built.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalStats {
    /// Reads that found a live entry. `peek` and `contains` are not counted.
    pub hits: u64,
    /// Reads that found none.
    pub misses: u64,
    /// Values written, whether or not they were kept.
    pub inserts: u64,
    /// Entries that left, or were refused, for lack of room.
    pub evictions: u64,
    /// Entries that were found past their time and dropped.
    pub expirations: u64,
}

impl LocalStats {
    fn plus(self, other: Self) -> Self {
        Self {
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            inserts: self.inserts + other.inserts,
            evictions: self.evictions + other.evictions,
            expirations: self.expirations + other.expirations,
        }
    }
}
