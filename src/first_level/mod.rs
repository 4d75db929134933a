//! The first level: read-only tables, held whole in memory as immutable snapshots.

mod any_snapshot;
mod hashed;
mod indexes;
mod integers;
mod rows;
mod search;
mod select;
mod snapshot;
mod snapshot_cell;
mod tree;

pub(crate) use any_snapshot::{AnySnapshot, not_first_level};
pub(crate) use indexes::Found;
pub use snapshot::Snapshot;
pub(crate) use snapshot_cell::{SnapshotCell, TableSource};
