//! Sends a read to the level that can answer it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::collector::Collector;
use super::{Executor, On};
use crate::database::{Backend, Connection, Statement};
use crate::engine::ModelId;
use crate::engine::{Level, Locking, Registered};
use crate::first_level::{AnySnapshot, Found};
use crate::observe::{Pending, Served, Trace};
use crate::query::ast::{Lock, Select};
use crate::query::prove::Reason;
use crate::schema::Value;
use crate::second_level::{self, AnsweredBy, NOT_LOADED, ReadOutcome, Requester};
use crate::write::ReadSet;
use crate::{Error, ErrorKind, Result};

/// A read that is ready to run.
pub(super) struct Route<'a, DB: Backend> {
    on: Executor<'a, DB>,
    model: ModelId,
    pub(super) registered: Arc<Registered>,
    /// The highest level that may answer.
    level: Level,
    /// Whether the caller gets rows that it may write back.
    wants_rows: bool,
    outcome: ReadOutcome,
    /// How much of the pool's `acquire_timeout` the cache has used up.
    waited: Duration,
    pub(super) step: Pending,
}

enum FirstLevel {
    Ready(Arc<dyn AnySnapshot>),
    /// Why the database has to answer.
    Refused(&'static str),
}

/// Records rows in a transaction's read set, where conflicts are to be detected.
pub(super) struct ReadRecorder<'a> {
    reads: Option<&'a mut ReadSet>,
    registered: &'a Registered,
    locking: bool,
}

impl ReadRecorder<'_> {
    #[inline]
    pub(super) fn see(&mut self, row: &[Value<'_>]) {
        if let Some(reads) = &mut self.reads {
            reads.record(&self.registered.table, row, self.locking);
        }
    }
}

fn recorder<'a>(
    reads: Option<&'a mut ReadSet>,
    registered: &'a Registered,
    select: &Select,
) -> ReadRecorder<'a> {
    let followed = registered.options.locking != Locking::None
        && registered.level != Level::First
        && registered.table.has_key;
    ReadRecorder { reads: reads.filter(|_| followed), registered, locking: select.lock.is_some() }
}

impl<'a, DB: Backend> Route<'a, DB> {
    pub(super) async fn new(
        mut on: Executor<'a, DB>,
        model: ModelId,
        select: &mut Select,
        wants_rows: bool,
    ) -> Result<Self> {
        let registered = on.registered(model)?;
        let mut step = Trace::current().call(if wants_rows { "select" } else { "count" });
        step.with(|draft| draft.place(registered.meters(None)));
        let mut refusal = match registered.level {
            Level::Database => Some(Reason::Uncached.label()),
            _ => registered.outdated.then_some(Reason::SchemaChanged.label()),
        };
        match &mut on.0 {
            On::Cache(_) if select.lock.is_some() => {
                let message = "a row lock lasts until its transaction ends; run the query on one, not on the cache";
                return step.check(Err(Error::new(ErrorKind::Usage, message)));
            }
            On::Cache(_) => {}
            On::Transaction(transaction) => {
                step.check(transaction.session.ready(&transaction.shared.engine).await)?;
                if transaction.session.connection.is_some() || transaction.bypass.is_some() {
                    step.check(Box::pin(transaction.before_reading(&registered.table)).await)?;
                }
                refusal = refusal
                    .or((!transaction.session.reads_latest()).then_some("isolation"))
                    .or(transaction.bypass.filter(|_| registered.level == Level::Second));
                if wants_rows
                    && registered.options.locking == Locking::Pessimistic
                    && registered.level != Level::First
                {
                    select.lock.get_or_insert(Lock::UPDATE);
                }
            }
        }
        step.with(|draft| {
            let render = if wants_rows { Statement::select } else { Statement::count };
            render(&registered.table, select).describe(draft);
        });
        let level = if refusal.is_none() { registered.level } else { Level::Database };
        let outcome = ReadOutcome::refused(refusal.unwrap_or_default());
        Ok(Self { on, model, registered, level, wants_rows, outcome, waited: Duration::ZERO, step })
    }

    /// Ends the read's step, with its number of rows and those that the log has room for.
    #[inline]
    pub(super) fn end(&mut self, rows: &dyn Collector) {
        let Self { registered, outcome, step, .. } = self;
        std::mem::take(step).with(|draft| {
            draft.place(registered.meters(outcome.index));
            draft.served(match outcome.by {
                AnsweredBy::Cache(served) => served,
                AnsweredBy::Database(reason) => Served::Bypass(reason),
            });
            draft.count(rows.count());
            let fields = 0..registered.table.columns.len();
            let row = |row| fields.clone().map(|field| rows.value(row, field)).collect();
            draft.rows(&registered.table, &mut (0..).map_while(row));
        });
    }

    /// Gives `rows` the query's and returns `true`, unless the database has to answer.
    pub(super) async fn cached(
        &mut self,
        select: &Select,
        rows: &mut dyn Collector,
    ) -> Result<bool> {
        match self.level {
            Level::First => self.first_level(select, rows).await,
            Level::Second => self.second_level(select, rows).await,
            Level::Database => Ok(false),
        }
    }

    async fn first_level(&mut self, select: &Select, rows: &mut dyn Collector) -> Result<bool> {
        let (snapshot, mut found) = (self.snapshot().await, Found::new());
        let reason = match self.step.check(snapshot)? {
            FirstLevel::Refused(reason) => reason,
            FirstLevel::Ready(snapshot) => match snapshot.search(select, &mut found) {
                Err(reason) => reason.label(),
                Ok(fields) => {
                    let index =
                        self.registered.table.indexes.iter().position(|it| it.fields == fields);
                    let meters = self.registered.meters(index);
                    let reloaded = self.outcome.by == AnsweredBy::Cache(Served::Miss);
                    if reloaded { &meters.misses } else { &meters.hits }.add(1);
                    let served = if reloaded { Served::Miss } else { Served::Hit };
                    self.outcome = ReadOutcome { index, by: AnsweredBy::Cache(served) };
                    return rows.add_from_snapshot(&*snapshot, &found).map(|()| true);
                }
            },
        };
        self.outcome = ReadOutcome::refused(reason);
        Ok(false)
    }

    async fn snapshot(&mut self) -> Result<FirstLevel> {
        let (written, pinned) = match &self.on.0 {
            On::Cache(_) => (false, false),
            On::Transaction(transaction) => (
                transaction.session.footprint.changes.affects(&self.registered.whole, &[]),
                transaction.session.connection.is_some(),
            ),
        };
        let engine = self.on.engine();
        if written || !engine.serves(self.registered.whole.id) {
            return Ok(FirstLevel::Refused(if written {
                "own_write"
            } else {
                Reason::NotServed.label()
            }));
        }
        let ready = engine.ready_snapshot(&self.registered);
        // A reload may be waiting for one of this transaction's locks.
        if ready.is_some() || pinned {
            return Ok(ready.map_or(FirstLevel::Refused("reloading"), FirstLevel::Ready));
        }
        let (cluster, started) = (&engine.cluster, Instant::now());
        let is_current = cluster.borrow_view().is_valid(cluster.env.now())
            || !cluster.last_poll_failed() && {
                let view = tokio::time::timeout(engine.database.patience(), cluster.valid_view());
                matches!(Box::pin(view).await, Ok(Ok(_)))
            };
        if !is_current {
            self.waited = started.elapsed();
            return Ok(FirstLevel::Refused("lapsed"));
        }
        self.outcome.by = AnsweredBy::Cache(Served::Miss);
        Box::pin(engine.reload_snapshot(self.model)).await.map(FirstLevel::Ready)
    }

    async fn second_level(&mut self, select: &Select, rows: &mut dyn Collector) -> Result<bool> {
        let (registered, started) = (&self.registered, Instant::now());
        let outcome = match &mut self.on.0 {
            On::Cache(cache) => {
                let mut add = |row: &[Value<'_>]| rows.add(row);
                second_level::read(
                    &cache.0.engine,
                    registered,
                    select,
                    None,
                    Requester::Reader,
                    &mut add,
                )
                .await
            }
            On::Transaction(transaction) => {
                let (engine, session) = (&transaction.shared.engine, &mut transaction.session);
                let requester = match session.connection {
                    Some(_) => Requester::Transaction,
                    None => Requester::Reader,
                };
                let mut recorder = recorder(
                    self.wants_rows.then_some(&mut session.footprint.reads),
                    registered,
                    select,
                );
                let mut seen = |row: &[Value<'_>]| {
                    recorder.see(row);
                    rows.add(row)
                };
                second_level::read(
                    engine,
                    registered,
                    select,
                    Some(&session.footprint.changes),
                    requester,
                    &mut seen,
                )
                .await
            }
        };
        self.outcome = self.step.check(outcome)?;
        if self.outcome.by == AnsweredBy::Database(NOT_LOADED) {
            self.waited = started.elapsed();
            if let On::Transaction(transaction) = &mut self.on.0 {
                transaction.bypass = Some(NOT_LOADED);
            }
        }
        Ok(matches!(self.outcome.by, AnsweredBy::Cache(_)))
    }

    /// The connection for a query that the database answers. One from the pool is kept in `pooled`.
    pub(super) async fn database<'s>(
        &'s mut self,
        select: &Select,
        pooled: &'s mut Option<Connection<DB>>,
    ) -> Result<(&'s mut Connection<DB>, ReadRecorder<'s>)> {
        let registered = &*self.registered;
        if let AnsweredBy::Database(reason) = self.outcome.by {
            registered.meters(self.outcome.index).bypass(reason, 1);
        }
        let (engine, session) = match &mut self.on.0 {
            On::Cache(cache) => {
                return Ok((
                    pooled.insert(
                        cache.0.engine.connection_for(registered, select, self.waited).await?,
                    ),
                    recorder(None, registered, select),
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
            None => pooled.insert(engine.connection_for(registered, select, self.waited).await?),
        };
        Ok((
            connection,
            recorder(self.wants_rows.then_some(&mut session.footprint.reads), registered, select),
        ))
    }
}
