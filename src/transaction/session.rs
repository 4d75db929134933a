//! A transaction's side in the database: its connection, its savepoints and its end.

use std::sync::Arc;

use super::deviation::Deviation;
use super::open::OpenTransaction;
use crate::change_log::{EVERY_TABLE, Reason};
use crate::cluster::Uptime;
use crate::coherence::{Committer, Outcome};
use crate::database::{Adapter, Connection, Isolation, Sink};
use crate::engine::{Engine, Registered};
use crate::query::ast::{Expr, Select};
use crate::schema::catalog::Verbs;
use crate::write::{Footprint, PrimaryKeys, Writer};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Session<DB: sqlx::Database> {
    /// `None` until the first statement that needs a transaction.
    pub(crate) connection: Option<Connection<DB>>,
    /// `None` if it is not known.
    isolation: Option<Isolation>,
    pub(crate) footprint: Footprint,
    pub(super) lent: Option<Lent>,
    pub(super) pending: Option<PendingReadBack>,
    /// Why it cannot commit, if no statement's failure says so.
    pub(super) failure: Option<Error>,
    pub(super) deviation: Deviation,
    /// Whether raw SQL runs under another search path than warm-up's. `None` until that is known.
    pub(super) has_other_path: Option<bool>,
    /// It takes its own records from the change log. Any other has them relayed after its commit.
    takes_records: bool,
    /// Raw SQL may have written, whatever was declared.
    pub(super) ran_raw_sql: bool,
}

/// What is to be read again when the connection comes back.
#[derive(Default)]
pub(super) struct Lent {
    pub(super) updated: Vec<(Arc<Registered>, PrimaryKeys)>,
    pub(super) inserted: Vec<(Arc<Registered>, Select)>,
}

/// Rows that a run of updates has written. They are read back before anything else is done.
#[derive(Clone)]
pub(super) struct PendingReadBack {
    pub(super) registered: Arc<Registered>,
    /// Each selects one row by its primary key.
    pub(super) filters: Vec<Expr>,
}

/// The failure that is set during a write, and cleared at its end, so a cancelled one leaves it set.
pub(super) fn interrupted() -> Error {
    Error::new(ErrorKind::Aborted, "a write was cancelled half-way")
}

impl<DB: Adapter> Session<DB> {
    pub(crate) fn new(isolation: Option<Isolation>, connection: Option<Connection<DB>>) -> Self {
        let mut footprint = Footprint::default();
        if isolation != Some(Isolation::ReadCommitted) {
            footprint.changes.distrust_rows();
        }
        Self {
            has_other_path: connection.is_none().then_some(false),
            takes_records: false,
            ran_raw_sql: connection.is_some(),
            connection,
            isolation,
            footprint,
            lent: None,
            pending: None,
            failure: None,
            deviation: Deviation::default(),
        }
    }

    /// Whether each of its reads sees all that was committed before, as the cache does.
    pub(crate) fn reads_latest(&self) -> bool {
        self.isolation == Some(Isolation::ReadCommitted)
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        self.connection
            .as_ref()
            .and_then(|connection| connection.failure.as_ref())
            .or(self.failure.as_ref())
    }

    /// Finishes what earlier calls left open, and fails if the transaction can only roll back.
    pub(crate) async fn ready(&mut self, engine: &Engine<DB>) -> Result<()> {
        if let Some(connection) = &mut self.connection {
            connection.settle().await;
        }
        if let Some(failure) = self.failure() {
            let kind =
                if failure.is_retryable() { ErrorKind::Conflict } else { ErrorKind::Aborted };
            return Err(Error::caused(kind, "the transaction can only roll back", failure.clone()));
        }
        if self.lent.is_some() {
            Box::pin(self.take_back(engine)).await?;
        }
        if let Some(pending) = self.pending.clone() {
            Box::pin(self.read_back(engine, pending)).await?;
        }
        Ok(())
    }

    /// If this is cancelled, the rows stay pending, and the transaction sound.
    async fn read_back(&mut self, engine: &Engine<DB>, pending: PendingReadBack) -> Result<()> {
        let mut writer = self.writer(engine, &pending.registered, Verbs::UPDATE, None).await?;
        writer.read_back(Expr::Or(pending.filters)).await?;
        self.pending = None;
        Ok(())
    }

    pub(super) async fn writer<'a, 's: 'a>(
        &'a mut self,
        engine: &'a Engine<DB>,
        registered: &'a Registered,
        verbs: Verbs,
        stored: Option<Sink<'s>>,
    ) -> Result<Writer<'a, DB>> {
        let connection = self.connection.as_mut().ok_or_else(interrupted)?;
        Writer::new(engine, registered, connection, &mut self.footprint, verbs, stored).await
    }

    /// The connection, inside its transaction.
    pub(crate) async fn begun(&mut self, engine: &Engine<DB>) -> Result<&mut Connection<DB>> {
        self.ready(engine).await?;
        self.connect(engine).await
    }

    /// The same for work that must not be left half done: the transaction fails unless that work
    /// clears `failure` at its end.
    pub(super) async fn begin_work(&mut self, engine: &Engine<DB>) -> Result<()> {
        self.ready(engine).await?;
        self.failure = Some(interrupted());
        self.connect(engine).await.map(drop)
    }

    async fn connect(&mut self, engine: &Engine<DB>) -> Result<&mut Connection<DB>> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let isolation = self.isolation.unwrap_or_default();
                // At a stricter level, taking them would conflict with other writers' records.
                self.takes_records =
                    self.reads_latest() && !engine.registry.load().followed.is_empty();
                let begun = engine.database.begin(isolation, self.takes_records).await;
                begun.inspect_err(|error| self.failure = Some(error.clone()))?
            }
        };
        Ok(self.connection.insert(connection))
    }

    /// Returns the read set's checkpoint.
    pub(crate) async fn savepoint(&mut self, engine: &Engine<DB>, number: u64) -> Result<usize> {
        self.begun(engine).await?.command(&format!("SAVEPOINT rapidash_{number}")).await?;
        Ok(self.footprint.reads.savepoint())
    }

    pub(crate) async fn release(
        &mut self,
        engine: &Engine<DB>,
        number: u64,
        outermost: bool,
    ) -> Result<()> {
        self.begun(engine).await?.command(&format!("RELEASE SAVEPOINT rapidash_{number}")).await?;
        if outermost {
            self.footprint.reads.release_savepoints();
        }
        Ok(())
    }

    /// Also recovers from a failure since the savepoint, unless that ended the whole transaction.
    pub(crate) async fn roll_back_to(&mut self, number: u64, checkpoint: usize) -> Result<()> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        self.failure.get_or_insert_with(interrupted);
        if let Err(error) =
            connection.command(&format!("ROLLBACK TO SAVEPOINT rapidash_{number}")).await
        {
            return Err(self.failure().cloned().unwrap_or(error));
        }
        let was_lent = self.lent.is_some();
        (connection.failure, self.failure, self.lent, self.pending) = (None, None, None, None);
        // Locks that were taken since are gone. A search path that was set since may not be.
        self.footprint.foreign_indexes = Default::default();
        self.has_other_path = self.has_other_path.filter(|_| !was_lent);
        self.footprint.reads.roll_back(checkpoint, |table| self.footprint.changes.covers(table));
        // The entries stay noted, since invalidating too many does no harm.
        self.footprint.changes.distrust_rows();
        Ok(())
    }

    /// Commits a session that is [`ready`](Self::ready), and returns when the changes will be seen
    /// everywhere. The future must run to its end.
    pub(crate) async fn commit(mut self, engine: &Engine<DB>) -> Result<Uptime> {
        let reads_latest = self.reads_latest();
        let Some(connection) = self.connection else { return Ok(Uptime::ZERO) };
        let (deviation, saves_times) = (self.deviation, self.footprint.saves_local_times);
        let (registry, changes) = (engine.registry.load_full(), &mut self.footprint.changes);
        let has_records =
            !registry.followed.is_empty() && (self.ran_raw_sql || !changes.is_empty());
        let takes_records = has_records && self.takes_records;
        let mut open = OpenTransaction {
            connection,
            engine,
            reads_latest,
            takes_records,
            deviation,
            saves_times,
        };
        if changes.is_empty() && !has_records {
            if self.isolation.is_none() {
                // An adopted transaction may have failed before we had it.
                open.prepare().await?;
            }
            return match open.commit().await {
                Outcome::Committed => Ok(Uptime::ZERO),
                Outcome::RolledBack(error) => Err(error),
                Outcome::Ended(error) | Outcome::Unknown(error) => {
                    Err(Error::unknown_outcome(error))
                }
            };
        }
        let used = self.footprint.dependencies;
        if used.is_some_and(|used| !Arc::ptr_eq(&used, &registry.dependencies)) {
            changes.write_all(EVERY_TABLE, Reason::SchemaChange);
        }
        if has_records {
            // Only the records can show that nothing changed a row after it was read back.
            if !takes_records || registry.has_deferred_triggers && changes.covers(EVERY_TABLE) {
                changes.distrust_rows();
            }
            changes.leave_to_log(&registry.followed);
        }
        let visible = engine.invalidator.commit(self.footprint.changes, open).await?;
        match has_records && !takes_records {
            true => Ok(visible.max(Box::pin(engine.invalidator.sync()).await)),
            false => Ok(visible),
        }
    }

    pub(crate) async fn roll_back(mut self, engine: &Engine<DB>) -> Result<()> {
        let escaped = self.has_escaped().await;
        let ended = match self.connection.take() {
            Some(connection) => connection.end(false).await,
            None => Ok(()),
        };
        if escaped && !self.footprint.changes.is_empty() {
            self.footprint.changes.widen(Reason::Declared);
            engine
                .cluster
                .env
                .sleep_until(engine.invalidator.invalidate(self.footprint.changes).await?)
                .await;
        }
        ended
    }

    /// Whether dropping it is not enough to roll it back.
    pub(crate) fn needs_roll_back(&self) -> bool {
        self.lent.is_some()
    }
}
