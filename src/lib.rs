#![doc = include_str!("../README.md")]
// What serves only one database or store is left unused in a build without it.
#![cfg_attr(
    not(all(
        feature = "mysql",
        feature = "postgres",
        feature = "sqlite",
        feature = "memcached",
        feature = "redis"
    )),
    allow(dead_code, unused_imports, unused_macros)
)]

/// For the `rapidash` command only, which pins this exact version.
#[doc(hidden)]
#[path = "admin/mod.rs"]
pub mod __admin;
mod cache;
mod change_log;
mod clock;
mod cluster;
mod coherence;
mod config;
#[cfg(feature = "axum")]
mod dashboard;
mod database;
mod engine;
mod error;
mod execute;
mod first_level;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod hot_keys;
mod ids;
mod invalidation;
mod last_level;
pub mod local;
mod lz4;
mod message_pack;
pub mod observe;
mod query;
mod routing;
mod schema;
mod second_level;
mod single_flight;
mod store;
mod suggest;
#[cfg(feature = "axum")]
mod sync_layer;
mod transaction;
mod write;

pub use cache::{Builder, Cache, ChangeLogStatus, ServerStatus, Status};
pub use clock::Clock;
pub use cluster::{Health, Mode};
pub use config::{Config, Servers};
#[cfg(feature = "axum")]
pub use dashboard::Dashboard;
pub use database::{Backend, Isolation, migrate};
pub use engine::{Effects, Hooks, Level, Locking, Mismatch, Retry, TableOptions, Touched};
pub use error::{Error, ErrorKind, Result};
pub use execute::{Executor, Explanation};
pub use first_level::Snapshot;
pub use invalidation::Writes;
pub use last_level::{
    Cached, Found, Key, Keyspace, KeyspaceBuilder, KeyspaceStats, Loader, Lock, Put, Remote,
    RemoteBuilder, Set, Staging, Version,
};
pub use observe::Stats;
pub use query::{
    Assignment, Column, Columns, Delete, Filter, IntoKey, Operand, Order, Query, Queryable, Sql,
    Update,
};
pub use rapidash_derive::{Field, Rapidash};
pub use schema::types::Element;
pub use schema::{Field, FieldType, Kind, Model, NewRow, Time, Value};
pub use store::{Breaker, BreakerState};
#[cfg(feature = "axum")]
pub use sync_layer::{SyncLayer, SyncService};
pub use transaction::{Committed, Deferred, Savepoint, Transaction};

/// What most programs need: `use rapidash::prelude::*`.
pub mod prelude {
    pub use crate::{Cache, Field, Keyspace, Queryable, Rapidash, Transaction, Writes};
}

/// For the derives' output only.
#[doc(hidden)]
pub mod __private {
    pub use crate::schema::types::support::{self, decode};
    pub use crate::schema::{FieldDef, IndexDef, ModelDef, Role};
}
