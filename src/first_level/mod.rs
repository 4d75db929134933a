//! The first level: read-only tables, held whole in memory as immutable snapshots.

mod dense;
mod hashed;
mod held;
mod indexes;
mod integers;
mod rows;
mod search;
mod select;
mod shelf;
mod snapshot;
mod tree;

pub(crate) use held::Held;
pub(crate) use indexes::Found;
pub(crate) use shelf::Shelf;
pub use snapshot::Snapshot;
