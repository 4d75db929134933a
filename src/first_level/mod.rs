//! The first level: read-only tables, held whole in memory as immutable snapshots.

mod dense;
mod hashed;
mod rows;
mod search;
mod shelf;
mod snapshot;
mod tree;

pub(crate) use shelf::Shelf;
pub use snapshot::Snapshot;
