//! What the records of the change log say.
//!
//! Triggers write a record for the rows that each statement changes, in the writer's own
//! transaction. `database::change_log` has their SQL, and `coherence::relay` passes them on.

mod header;
mod logged;
mod reason;
mod values;

use std::sync::Arc;

pub(crate) use header::{Encoding, Header, RecordedColumn};
pub(crate) use logged::{Logged, LoggedTable};
pub(crate) use reason::Reason;

/// Stands for all tables at once, for a write that may have changed any. No table has this name,
/// since theirs hold a dot.
pub(crate) const EVERY_TABLE: &str = "*";

/// Past this many entries in one transaction, or in one reading of the log, a table is invalidated whole.
pub(crate) const MAX_ENTRIES: usize = 50_000;

/// The most records that one poll reads. More are a backlog.
pub(crate) const PAGE: usize = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RecordId {
    /// Shared by the records of one transaction, where the database can tell.
    pub(crate) writer: i64,
    pub(crate) id: i64,
}

#[derive(Debug, Clone)]
pub(crate) struct LogRecord {
    pub(crate) id: RecordId,
    /// By the database's clock.
    pub(crate) written_ms: u64,
    /// `None` for a format that this build does not know.
    pub(crate) header: Option<Arc<Header>>,
    pub(crate) values: String,
}

/// The committed records that were in the log at one moment, up to a [`PAGE`].
#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) records: Vec<LogRecord>,
    pub(crate) has_more: bool,
}
