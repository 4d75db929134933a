//! Sends a read to the level that can answer it.

use std::sync::Arc;

use super::{Executor, On};
use crate::coherence::Mode;
use crate::database::{Backend, Connection, Sink};
use crate::engine::registry::ModelId;
use crate::engine::{Level, Locking, Registered};
use crate::first_level::{Shelf, Snapshot};
use crate::query::ast::{Lock, Select};
use crate::schema::{Model, Value};
use crate::second_level::{self, ReadSet};
use crate::{Error, ErrorKind, Result};

/// A read that is ready to run.
pub(super) struct Route<'a, DB: Backend> {
    on: Executor<'a, DB>,
    pub(super) registered: Arc<Registered>,
    /// The highest level that may answer.
    pub(super) level: Level,
    /// Whether the caller gets rows that it may write back.
    wants_rows: bool,
}

/// Records rows in a transaction's read set, where conflicts are to be detected.
pub(super) struct Witness<'a> {
    reads: Option<&'a mut ReadSet>,
    registered: &'a Registered,
    locking: bool,
}

impl Witness<'_> {
    #[inline]
    pub(super) fn see(&mut self, row: &[Value<'_>]) {
        if let Some(reads) = &mut self.reads {
            reads.record(&self.registered.table, row, self.locking);
        }
    }
}

fn witness<'a>(
    reads: Option<&'a mut ReadSet>,
    registered: &'a Registered,
    select: &Select,
) -> Witness<'a> {
    let followed = registered.options.locking != Locking::None && registered.level != Level::First;
    Witness { reads: reads.filter(|_| followed), registered, locking: select.lock.is_some() }
}

impl<'a, DB: Backend> Route<'a, DB> {
    pub(super) async fn new(
        mut on: Executor<'a, DB>,
        model: ModelId,
        select: &mut Select,
        wants_rows: bool,
    ) -> Result<Self> {
        let registered = on.registered(model)?;
        let mut cached = !registered.outdated;
        match &mut on.0 {
            On::Cache(_) if select.lock.is_some() => {
                let message = "a row lock lasts until its transaction ends; run the query on one, not on the cache";
                return Err(Error::new(ErrorKind::Usage, message));
            }
            On::Cache(_) => {}
            On::Transaction(transaction) => {
                transaction.session.ready(&transaction.shared.engine).await?;
                cached &= transaction.session.reads_latest()
                    && !(transaction.bypass && registered.level == Level::Second);
                if wants_rows
                    && registered.options.locking == Locking::Pessimistic
                    && registered.level != Level::First
                {
                    select.lock.get_or_insert(Lock::UPDATE);
                }
            }
        }
        let level = if cached { registered.level } else { Level::Database };
        Ok(Self { on, registered, level, wants_rows })
    }

    /// The first-level snapshot, unless the database has to answer.
    pub(super) async fn snapshot<T: Model>(&mut self) -> Result<Option<Snapshot<T>>> {
        let (written, pinned) = match &self.on.0 {
            On::Cache(_) => (false, false),
            On::Transaction(transaction) => (
                transaction.session.changes.affects(&self.registered.whole, &[]),
                transaction.session.connection.is_some(),
            ),
        };
        let engine = self.on.engine();
        let served = engine
            .node
            .glance()
            .index(self.registered.whole.id)
            .is_some_and(|index| index.active && index.mode == Mode::On);
        if written || !served {
            return Ok(None);
        }
        match Shelf::ready(engine, &self.registered)? {
            // A reload needs a connection, and this transaction may hold the pool's last.
            None if !pinned => Shelf::reload(engine).await.map(Some),
            ready => Ok(ready),
        }
    }

    /// Gives `sink` the rows and returns `true`, unless the database has to answer.
    pub(super) async fn second_level(&mut self, select: &Select, sink: Sink<'_>) -> Result<bool> {
        let registered = &self.registered;
        match &mut self.on.0 {
            On::Cache(cache) => {
                second_level::read(&cache.0.engine, registered, select, None, None, sink).await
            }
            On::Transaction(transaction) => {
                let (engine, session) = (&transaction.shared.engine, &mut transaction.session);
                let mut witness =
                    witness(self.wants_rows.then_some(&mut session.reads), registered, select);
                let mut seen = |row: &[Value<'_>]| {
                    witness.see(row);
                    sink(row)
                };
                second_level::read(
                    engine,
                    registered,
                    select,
                    Some(&session.changes),
                    session.connection.as_mut(),
                    &mut seen,
                )
                .await
            }
        }
    }

    /// The connection for a query that the database answers. One from the pool is kept in `spare`.
    pub(super) async fn database<'s>(
        &'s mut self,
        select: &Select,
        spare: &'s mut Option<Connection<DB>>,
    ) -> Result<(&'s mut Connection<DB>, Witness<'s>)> {
        let registered = &*self.registered;
        self.on
            .engine()
            .node
            .counters
            .bypasses
            .add(usize::from(registered.level != Level::Database));
        let (engine, session) = match &mut self.on.0 {
            On::Cache(cache) => {
                return Ok((
                    spare.insert(cache.0.engine.acquire().await?),
                    witness(None, registered, select),
                ));
            }
            On::Transaction(transaction) => (&transaction.shared.engine, &mut transaction.session),
        };
        // Until it writes or locks, a READ COMMITTED transaction is no different from none.
        if select.lock.is_some() || !session.reads_latest() {
            session.begun(engine).await?;
        }
        let connection = match &mut session.connection {
            Some(connection) => connection,
            None => spare.insert(engine.acquire().await?),
        };
        Ok((connection, witness(self.wants_rows.then_some(&mut session.reads), registered, select)))
    }
}
