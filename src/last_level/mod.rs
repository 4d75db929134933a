//! The last level: any serde value, by key.

mod closed;
mod keyspace;
mod lock;
mod notices;
mod one_off;
mod put;
mod remote;
mod routed_key;
mod staged_writes;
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
pub(crate) use staged_writes::{Checkpoint, StagedWrites};
pub(crate) use values::{Values, methods};
