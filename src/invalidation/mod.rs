//! Turns what was written into the entries and tables to invalidate, whoever reports it.
//!
//! A statement, a cascade and an outside writer all give [`RowChange`]s to a [`ChangeRecorder`].
//! The keys gather in `Changes`, which `coherence::Invalidator` then sends to the servers.

mod declared;
mod outside;
mod recorder;

pub use declared::Writes;
pub(crate) use declared::{Target, is_view};
pub(crate) use outside::{changes_of_query, changes_of_rows};
pub(crate) use recorder::{ChangeRecorder, RowChange};
