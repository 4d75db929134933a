//! The last statements of a transaction, as the protocol asks for them.

use super::deviation::Deviation;
use crate::Result;
use crate::cluster::Renewal;
use crate::coherence::{Changes, Committer, Outcome, Prepared};
use crate::database::{Adapter, Connection, OwnRecords, control, prepare};
use crate::engine::Engine;

pub(super) struct OpenTransaction<'a, DB: sqlx::Database> {
    pub(super) connection: Connection<DB>,
    pub(super) engine: &'a Engine<DB>,
    pub(super) reads_latest: bool,
    pub(super) takes_records: bool,
    pub(super) deviation: Deviation,
    pub(super) saves_times: bool,
}

impl<DB: Adapter> Committer for OpenTransaction<'_, DB> {
    fn blocks_control(&self) -> bool {
        self.engine.database.capabilities.single_writer
    }

    async fn prepare(&mut self) -> Result<Prepared> {
        let control = self.reads_latest.then_some(&self.engine.control_table);
        let Engine { change_log: log, cluster, database, registry, watch, .. } = self.engine;
        if self.takes_records && registry.load().has_deferred_triggers {
            self.connection.command("SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        let view = cluster.view();
        let own = self.takes_records.then(|| OwnRecords {
            log,
            layout: &view,
            can: database.capabilities,
        });
        let prepared = prepare(&mut self.connection, control, own).await;
        // The log may have been removed.
        let (prepared, state) = prepared.inspect_err(|_| watch.check_soon())?;
        self.deviation.note(self.engine, &state.settings);
        if self.saves_times {
            self.deviation.refuse_saved_times()?;
        }
        Ok(prepared)
    }

    fn check_session(&self, changes: &mut Changes) -> bool {
        self.deviation.apply(changes, &self.engine.cluster.borrow_view())
    }

    async fn renew(&mut self, epochs: &[Renewal]) -> Result<()> {
        let mut renewal = control::renewal(DB::DIALECT, &self.engine.control_table, epochs);
        renewal.overhead = true;
        self.connection.execute(renewal).await.map(drop)
    }

    async fn commit(self) -> Outcome {
        self.connection.end(true).await.map_or_else(DB::failed_commit, |()| Outcome::Committed)
    }
}
