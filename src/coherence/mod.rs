//! Fill leases and marks: the protocol that keeps second-level entries from going stale.
//!
//! [`EntryReader`] reads and fills entries, and [`Invalidator`] tells every process of a write. They
//! reach the database only through [`Loader`] and [`Committer`], so that a simulation can run this
//! very code. `docs/consistency.md` gives the argument.

mod changes;
mod cold;
mod commit;
mod entry;
mod fill;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod lookup;
mod marks;
mod read;
mod relay;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
pub(crate) mod verify;

pub(crate) use changes::{Changes, WriteThrough};
pub(crate) use cold::Coldness;
pub(crate) use commit::{Committer, Invalidator, Outcome, Prepared};
pub(crate) use lookup::{EntryResult, Loaded, Loader, Lookup, Ttl};
pub(crate) use read::EntryReader;
