//! What the cache reports about itself.

mod counter;
mod stats;

pub(crate) use counter::{Counter, counters};
pub(crate) use stats::Counters;
pub use stats::Stats;
