//! Runs a write inside a session.

use std::sync::Arc;

use super::session::{PendingReadBack, Session, interrupted};
use crate::database::{Adapter, Sink};
use crate::engine::{Engine, Registered};
use crate::write::Write;
use crate::{ErrorKind, Result};

impl<DB: Adapter> Session<DB> {
    /// Returns the number of rows written, and gives `stored` those that were not deleted.
    pub(crate) async fn write(
        &mut self,
        engine: &Engine<DB>,
        registered: &Arc<Registered>,
        write: Write<'_>,
        stored: Option<Sink<'_>>,
    ) -> Result<u64> {
        write.check(registered)?;
        if self.lent.is_some() || self.has_other_path != Some(false) {
            self.ready(engine).await?;
            self.check_name(engine, &registered.table).await?;
        }
        // An update takes over the rows of its struct that have yet to be read back.
        let continues = matches!(write, Write::Update(..)) && self.failure().is_none();
        let pending =
            self.pending.take_if(|it| continues && Arc::ptr_eq(&it.registered, registered));
        match pending {
            Some(_) => self.failure = Some(interrupted()),
            None => self.begin_work(engine).await?,
        }
        let is_first = self.footprint.changes.is_empty();
        let mut writer = self.writer(engine, registered, write.verbs(), stored).await?;
        writer.pending = pending.map(|it| it.filters).unwrap_or_default();
        let written = writer.run(write, is_first).await;
        let filters = writer.pending;
        if !filters.is_empty() {
            self.pending = Some(PendingReadBack { registered: registered.clone(), filters });
        }
        self.failure =
            written.as_ref().err().filter(|error| error.kind() != ErrorKind::NotFound).cloned();
        if self.failure.as_ref().is_some_and(|error| error.kind() == ErrorKind::Database) {
            engine.watch.check_soon();
        }
        written
    }
}
