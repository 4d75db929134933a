//! Transactions over rows and last-level values.

mod commit;
mod deviation;
mod lend;
mod open;
mod recover;
mod retry;
mod session;
mod write;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub use commit::{Committed, Deferred};

use self::session::Session;
use crate::cache::{Cache, Shared};
use crate::database::{Backend, Isolation};
use crate::engine::Hooks;
use crate::invalidation::Writes;
use crate::last_level::{Checkpoint, Key, Keyspace, StagedWrites, Staging, Values};
use crate::observe::{Lane, Trace};
use crate::schema::Table;
use crate::write::LostRows;
use crate::{Error, ErrorKind, Result};

/// A transaction. Dropping it rolls back.
///
/// It sends `BEGIN` only when it first needs the database, and it sees its own writes. After a
/// statement has failed, or a write was cancelled, it can only roll back, wholly or to a savepoint.
pub struct Transaction<DB: Backend> {
    pub(crate) shared: Arc<Shared<DB>>,
    pub(crate) session: Session<DB>,
    /// Why it no longer reads the second level, if it does not.
    pub(crate) bypass: Option<&'static str>,
    /// What earlier attempts conflicted on, until it is locked.
    pub(crate) to_lock: LostRows,
    /// Empty once the transaction has ended.
    pub(crate) trace: Trace,
    /// Drawn on demand, if there is no trace to give one.
    id: OnceLock<String>,
    staged: StagedWrites,
    hooks: Hooks,
    savepoints: Vec<Savepoint>,
}

/// A point in a transaction to roll back to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Savepoint {
    number: u64,
    reads: usize,
    values: Checkpoint,
}

impl<DB: Backend> Cache<DB> {
    /// Starts a READ COMMITTED transaction, **also on MySQL**, whose own default is REPEATABLE READ.
    ///
    /// # Errors
    ///
    /// None today: the database is not asked until a statement needs it.
    #[expect(clippy::unused_async, reason = "it reads like sqlx's `begin`")]
    pub async fn begin(&self) -> Result<Transaction<DB>> {
        Ok(Transaction::new(self, Isolation::ReadCommitted))
    }

    /// Starts a transaction at this level. Above READ COMMITTED, it reads only from the database.
    ///
    /// # Errors
    ///
    /// As for [`begin`](Self::begin).
    #[expect(clippy::unused_async, reason = "it reads like sqlx's `begin`")]
    pub async fn begin_with(&self, isolation: Isolation) -> Result<Transaction<DB>> {
        Ok(Transaction::new(self, isolation))
    }

    /// Takes over a transaction that sqlx began, whatever it has written. Its commit invalidates the
    /// rows that it changed in followed tables, and any other cached table whole.
    ///
    /// # Errors
    ///
    /// None today.
    pub fn adopt_sqlx(
        &self,
        transaction: sqlx::Transaction<'static, DB>,
    ) -> Result<Transaction<DB>> {
        self.adopt(transaction, Writes::anything())
    }

    /// Takes over a transaction that sqlx began, and in which it has made `writes`. Its level is
    /// not known, so it reads only from the database.
    ///
    /// # Errors
    ///
    /// If `writes` names an unknown table. The transaction is then rolled back.
    pub fn adopt(
        &self,
        transaction: sqlx::Transaction<'static, DB>,
        writes: Writes,
    ) -> Result<Transaction<DB>> {
        let engine = &self.0.engine;
        let mut adopted = Transaction::new(self, Isolation::default());
        adopted.session = Session::new(None, Some(engine.database.adopt(transaction)));
        adopted.session.assume(engine, &writes)?;
        Ok(adopted)
    }
}

impl<DB: Backend> Transaction<DB> {
    pub(crate) fn new(cache: &Cache<DB>, isolation: Isolation) -> Self {
        let trace = Trace::begin(&cache.0.engine.cluster.observer);
        trace.call("begin").end(&Ok(()));
        Self {
            trace,
            shared: cache.0.clone(),
            session: Session::new(Some(isolation), None),
            bypass: None,
            to_lock: LostRows::default(),
            id: OnceLock::new(),
            staged: StagedWrites::default(),
            hooks: Hooks::default(),
            savepoints: Vec::new(),
        }
    }

    /// Its name in the access log, in `tracing` events and in [`Touched`](crate::Touched):
    /// 24 random bits for the
    /// process, and a count. It suits finding a transaction in logs, but is no unique key.
    pub fn id(&self) -> &str {
        self.trace.id().unwrap_or_else(|| self.id.get_or_init(Trace::new_id))
    }

    /// Lends the sqlx connection for any SQL that does not end the transaction. The commit invalidates
    /// the rows that it changed in followed tables, and any other cached table whole.
    ///
    /// # Errors
    ///
    /// If the transaction has failed, or a row that it has read has changed since.
    pub async fn sqlx(&mut self) -> Result<&mut DB::Connection> {
        self.connection(Writes::anything()).await
    }

    /// Lends the sqlx connection, for joins and raw SQL. `writes` says what that SQL will write.
    /// It must not end the transaction.
    ///
    /// # Errors
    ///
    /// If `writes` names an unknown table, or the transaction has failed.
    pub async fn connection(&mut self, writes: Writes) -> Result<&mut DB::Connection> {
        self.trace.called("lend", self.session.lend(&self.shared.engine, writes)).await
    }

    /// The keyspace as this transaction sees it.
    pub fn keyspace<'a, K: Key + ?Sized, V>(
        &'a mut self,
        keyspace: &'a Keyspace<K, V>,
    ) -> Staging<'a, K, V> {
        Staging { keyspace, staged: &mut self.staged, trace: &self.trace }
    }

    /// Adds hooks for this transaction alone. They run after the cache's.
    pub fn add_hooks(&mut self, hooks: Hooks) {
        self.hooks.extend(hooks);
    }

    /// Marks a point to roll back to, for rows and last-level values alike.
    ///
    /// # Errors
    ///
    /// If the transaction has failed, or the database does.
    pub async fn savepoint(&mut self) -> Result<Savepoint> {
        // Unique in the process, so that another transaction's savepoint is never taken for ours.
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Relaxed);
        let reads = self
            .trace
            .called("savepoint", self.session.savepoint(&self.shared.engine, number))
            .await?;
        let savepoint = Savepoint { number, reads, values: self.staged.checkpoint() };
        self.savepoints.push(savepoint);
        Ok(savepoint)
    }

    /// Undoes all that was done since `savepoint`, a failed statement too. The savepoint stays.
    ///
    /// # Errors
    ///
    /// If the savepoint is gone, as after a deadlock on MySQL, which ends the whole transaction.
    pub async fn rollback_to(&mut self, savepoint: Savepoint) -> Result<()> {
        self.savepoints.truncate(self.depth_of(savepoint)? + 1);
        self.staged.truncate(savepoint.values);
        let rolled_back = self.session.roll_back_to(savepoint.number, savepoint.reads);
        self.trace.called("rollback_to", rolled_back).await
    }

    /// Keeps all that was done since `savepoint`, and forgets it and any later ones.
    ///
    /// # Errors
    ///
    /// If the savepoint is gone, or the transaction has failed.
    pub async fn release(&mut self, savepoint: Savepoint) -> Result<()> {
        let depth = self.depth_of(savepoint)?;
        let released = self.session.release(&self.shared.engine, savepoint.number, depth == 0);
        self.trace.called("release", released).await?;
        self.savepoints.truncate(depth);
        Ok(())
    }

    fn depth_of(&self, savepoint: Savepoint) -> Result<usize> {
        self.savepoints.iter().rposition(|open| *open == savepoint).ok_or_else(|| {
            Error::new(
                ErrorKind::Usage,
                "the savepoint was released or rolled past, or is another transaction's",
            )
        })
    }

    /// Rolls back, and waits until that is done.
    ///
    /// # Errors
    ///
    /// If the connection fails, which rolls back too.
    pub async fn rollback(mut self) -> Result<()> {
        if self.session.connection.is_none() {
            return Ok(());
        }
        let rollback = self.start_rollback();
        self.shared
            .engine
            .cluster
            .tasks
            .tracker
            .spawn(rollback)
            .await
            .map_err(Error::stopped("the rollback"))?
    }

    fn start_rollback(&mut self) -> impl Future<Output = Result<()>> + use<DB> {
        let (session, engine) = (self.take_session(), self.shared.engine.clone());
        let trace = std::mem::take(&mut self.trace);
        async move { trace.called("rollback", session.roll_back(&engine)).await }
    }

    /// Locks what earlier attempts lost on in `table`, and checks that its name still means it.
    pub(crate) async fn before_reading(&mut self, table: &Table) -> Result<()> {
        let engine = &self.shared.engine;
        for lock in self.to_lock.take_locks(table) {
            self.session.begun(engine).await?.execute(lock).await?;
        }
        self.session.check_name(engine, table).await
    }

    fn take_session(&mut self) -> Session<DB> {
        std::mem::replace(&mut self.session, Session::new(None, None))
    }

    fn values(&mut self) -> Values<'_> {
        Values::new(&self.shared.values, Some(&mut self.staged), self.trace.clone())
    }

    crate::last_level::methods!(mut);
}

impl<DB: Backend> Drop for Transaction<DB> {
    fn drop(&mut self) {
        if self.session.needs_roll_back() {
            let rollback = self.start_rollback();
            self.shared.engine.cluster.tasks.spawn(async move { drop(rollback.await) });
        }
        let step = self.trace.call("rollback");
        if self.session.connection.is_some() {
            // It is sent as the connection goes back to its pool.
            self.trace.trip(Lane::Db, "rollback").with(|draft| draft.outcome("queued"));
        }
        step.end(&Ok(()));
    }
}

impl<DB: Backend> std::fmt::Debug for Transaction<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (begun, failure) = (self.session.connection.is_some(), self.session.failure());
        f.debug_struct("Transaction")
            .field("begun", &begun)
            .field("failure", &failure)
            .finish_non_exhaustive()
    }
}
