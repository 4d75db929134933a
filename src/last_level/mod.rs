//! The last level: any serde value, by key.

mod closed;
mod keyspace;
pub(crate) mod local;
mod lock;
mod notices;
mod plain;
mod put;
mod remote;
mod spot;
mod stash;
mod values;

#[cfg(any(test, fuzzing))]
pub(crate) use keyspace::fuzzing;
pub use keyspace::{
    Cached, Found, Key, Keyspace, KeyspaceBuilder, KeyspaceStats, Loader, Set, Staging, Version,
};
pub use lock::Lock;
pub use put::Put;
pub use remote::{Remote, RemoteBuilder};
pub(crate) use stash::{Stash, StashMark};
pub(crate) use values::{Change, Values, methods};

/// The nearest number from 0 to 1, and 0 for NaN.
fn share(share: f64) -> f64 {
    if share > 0.0 { share.min(1.0) } else { 0.0 }
}
