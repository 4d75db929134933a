//! What the cache reports about itself: metrics, and a log of every step.
//!
//! [`Cache::metrics`](crate::Cache::metrics) and [`Cache::stats`](crate::Cache::stats) are always
//! on. An [`AccessLog`] is off until it is given to a builder. `docs/observing.md` lists every
//! metric, and `docs/access-log.md` describes the log.

mod draw;
mod log;
mod meters;
pub(crate) mod names;
mod observer;
mod secrets;
mod snapshot;
mod stats;
mod step;
mod trace;
mod values;
mod warnings;

#[doc(hidden)]
pub use draw::printable;
pub use log::AccessLog;
pub(crate) use meters::{Gauge, Meter, Timer};
pub(crate) use observer::{Observer, ReadMeters, Served};
pub(crate) use secrets::Secrets;
pub use snapshot::{Histogram, Measure, Metrics, Sample};
pub use stats::Stats;
pub(crate) use stats::counts;
pub use step::{Lane, NotAStep, Step};
pub(crate) use trace::{Draft, Pending, Trace};
