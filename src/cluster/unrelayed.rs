//! The records that a poll found in the change log.
//!
//! A record is deleted only once the cache servers have been told of it. So a view must not hit what
//! its records outdate, and may hit all else. That takes no cursor, and no order among commits.

use std::time::Duration;

use tokio::sync::OnceCell;

use super::env::Uptime;
use super::layout::Layout;
use crate::change_log::{LogRecord, Logged, PAGE, Page, Reason, RecordId};
use crate::ids::IndexId;

/// How many records of a full page a table must have, to count as part of the backlog.
const BACKLOG_SHARE: usize = PAGE / 10;

pub(crate) struct Unrelayed {
    pub(crate) ids: Vec<RecordId>,
    pub(crate) logged: Logged,
    /// The log has other records, or could not be read. Any entry may then be outdated.
    pub(crate) is_partial: bool,
    /// How long before the poll the oldest was written.
    pub(crate) lag: Duration,
    /// The indexes of which any entry may be outdated.
    outdated: foldhash::HashSet<IndexId>,
    /// Tells a snapshot that was loaded after this poll from any other.
    pub(super) salt: u64,
    /// Set once they are relayed, to the time from which every process sees them.
    pub(crate) relayed: OnceCell<Uptime>,
}

impl Unrelayed {
    /// `None` if the log is empty.
    pub(super) fn new(page: Page, layout: &Layout, now_ms: u64, salt: u64) -> Option<Self> {
        let Page { records, has_more } = page;
        if records.is_empty() && !has_more {
            return None;
        }
        let (mut logged, mut counts) =
            (Logged::default(), foldhash::HashMap::<_, usize>::default());
        let backlog = Reason::Backlog.recorded();
        // Tables that are given up anyway come first, so that none of their keys is computed.
        for LogRecord { header, values, .. } in &records {
            let Some(header) = header else { continue };
            let count = counts.entry(&header.table).or_default();
            *count += 1;
            // The tables that make up a backlog are cleared sooner whole.
            if has_more && *count == BACKLOG_SHARE || *values == backlog {
                logged.add_whole(&header.table, Reason::Backlog);
            }
        }
        for LogRecord { header, values, .. } in &records {
            logged.add(header.as_deref(), values, |table| layout.indexes_of(table));
        }
        let indexes = layout.modes().flat_map(|(table, _)| layout.indexes_of(table));
        let outdated = indexes.filter(|index| has_more || logged.outdates_index(index));
        let oldest_ms = records.iter().map(|record| record.written_ms).min().unwrap_or(now_ms);
        Some(Self {
            ids: records.iter().map(|record| record.id).collect(),
            outdated: outdated.map(|index| index.id).collect(),
            logged,
            is_partial: has_more,
            lag: Duration::from_millis(now_ms.saturating_sub(oldest_ms)),
            salt,
            relayed: OnceCell::new(),
        })
    }

    pub(super) fn outdates(&self, index: IndexId) -> bool {
        self.outdated.contains(&index)
    }
}
