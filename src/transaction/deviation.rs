//! Checks that a transaction's connection reads rows as the cache does.
//!
//! It comes from the application's pool, and may be lent for raw SQL, so it can have any settings.

use crate::change_log::Reason;
use crate::cluster::View;
use crate::coherence::Changes;
use crate::database::Adapter;
use crate::engine::Engine;
use crate::schema::catalog::SessionSettings;
use crate::schema::sql_type::Class;
use crate::{Error, ErrorKind, Result};

/// How a transaction's session has differed from the cache's, whenever it was looked at.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Deviation {
    text: bool,
    formats: bool,
    /// MySQL's `TIMESTAMP`s were not in UTC, which is what keys hold.
    local_time: bool,
}

impl Deviation {
    pub(super) fn note<DB: Adapter>(&mut self, engine: &Engine<DB>, found: &SessionSettings) {
        let expected = &engine.registry.load().settings;
        self.text |= found.text != expected.text;
        self.formats |= found.formats != expected.formats;
        self.local_time |=
            engine.database.capabilities.local_timestamps && !found.formats.is_empty();
    }

    /// A `TIMESTAMP` that a hit gave in one time zone would be stored as a time in another.
    pub(super) fn refuse_saved_times(self) -> Result<()> {
        let message = "this connection's time_zone is not the one that the pool opens connections with, so \
                       saving a struct would shift its TIMESTAMP; set the zone only in after_connect";
        if self.formats { Err(Error::new(ErrorKind::Config, message)) } else { Ok(()) }
    }

    /// Invalidates whole the tables whose keys may have been misread, and tells whether rows were
    /// read as everyone reads them.
    pub(super) fn apply(self, changes: &mut Changes, view: &View) -> bool {
        if self.text {
            changes.widen(Reason::Session);
        } else if self.local_time {
            let has_timestamp_key = |table: &&str| {
                let mut columns = view.indexes_of(table).iter().flat_map(|index| &index.columns);
                columns.any(|column| column.class == Class::Timestamp { zoned: true })
            };
            let tables = changes.tables().filter(has_timestamp_key).map(str::to_owned);
            tables
                .collect::<Vec<_>>()
                .iter()
                .for_each(|table| changes.write_all(table, Reason::Session));
        }
        !(self.text || self.formats)
    }
}
