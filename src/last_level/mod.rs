//! The last level: any serde value, by key.

mod closed;
mod keyspace;
pub(crate) mod local;
mod lock;
mod notices;
mod one_off;
mod put;
mod remote;
mod routed_key;
mod stash;
mod values;

#[cfg(any(test, fuzzing))]
pub(crate) use keyspace::fuzzing;
pub use keyspace::{
    Cached, Found, Key, Keyspace, KeyspaceBuilder, KeyspaceStats, Loader, Set, Staging, Version,
};
pub use lock::Lock;
pub(crate) use one_off::{Change, OneOffStore, Pins};
pub use put::Put;
pub use remote::{Remote, RemoteBuilder};
pub(crate) use stash::{Stash, StashMark};
pub(crate) use values::{Values, methods};

/// The nearest number from 0 to 1, and 0 for NaN.
fn share(share: f64) -> f64 {
    if share > 0.0 { share.min(1.0) } else { 0.0 }
}
