//! Checks that a transaction's connection reads and names things as the cache does.
//!
//! It comes from the application's pool, and may be lent for raw SQL, so it can have any settings.

use super::session::Session;
use crate::cluster::View;
use crate::coherence::Changes;
use crate::database::{Adapter, SessionState};
use crate::engine::Engine;
use crate::schema::Table;
use crate::schema::catalog::SessionSettings;
use crate::schema::sql_type::{Class, Dialect};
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
    pub(super) fn note(
        &mut self,
        found: &SessionSettings,
        expected: &SessionSettings,
        dialect: Dialect,
    ) {
        self.text |= found.text != expected.text;
        self.formats |= found.formats != expected.formats;
        self.local_time |= dialect == Dialect::MySql && !found.formats.is_empty();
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
            changes.widen();
        } else if self.local_time {
            let has_timestamp_key = |table: &&str| {
                let mut columns = view.indexes_of(table).iter().flat_map(|index| &index.columns);
                columns.any(|column| column.class == Class::Timestamp { zoned: true })
            };
            let tables = changes.tables().filter(has_timestamp_key).map(str::to_owned);
            tables.collect::<Vec<_>>().iter().for_each(|table| changes.write_all(table));
        }
        !(self.text || self.formats)
    }
}

impl<DB: Adapter> Session<DB> {
    /// Takes the state in which raw SQL has left the connection.
    pub(super) fn note_state(&mut self, engine: &Engine<DB>, state: &SessionState) {
        self.deviation.note(&state.settings, &engine.registry.load().settings, DB::DIALECT);
        // A temporary table comes first on any path.
        self.has_other_path =
            Some(state.search_path != engine.search_path || state.search_path.contains("pg_temp"));
    }

    /// Fails if raw SQL in this transaction would mean another table by the struct's name.
    pub(crate) async fn check_name(&mut self, engine: &Engine<DB>, table: &Table) -> Result<()> {
        if let (Some(connection), None) = (&mut self.connection, self.has_other_path) {
            let state = connection.session().await?;
            self.note_state(engine, &state);
        }
        let (Some(connection), Some(true), None) =
            (&mut self.connection, self.has_other_path, table.def.schema)
        else {
            return Ok(());
        };
        let schemas = DB::schemas_of(connection, &[table.def.table]).await?;
        match schemas.first().filter(|&schema| *schema != table.name.schema) {
            None => Ok(()),
            Some(schema) => {
                let message = format!(
                    "{} is bound to {}, but in this transaction that name means a table in {schema}; \
                     build a cache for each schema, or name one with #[rapidash(schema = \"…\")]",
                    table.def.name, table.name
                );
                Err(Error::new(ErrorKind::Usage, message))
            }
        }
    }
}
