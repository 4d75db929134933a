//! What the cache reports about itself.

mod stats;

pub(crate) use stats::Counters;
pub use stats::Stats;
