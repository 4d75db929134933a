//! Answers a query from index entries.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::load::{EntryLoader, Requester};
use super::plan::{Entries, Plan};
use super::verify;
use crate::cluster::Mode;
use crate::coherence::{Changes, EntryResult, Loaded, Lookup};
use crate::database::{Adapter, Sink, Statement};
use crate::engine::{Engine, Registered};
use crate::observe::Served;
use crate::query::ast::Select;
use crate::query::evaluate::{arrange, matches, page_end};
use crate::query::prove::Reason;
use crate::routing::Accept;
use crate::schema::{Table, Value};
use crate::{ErrorKind, Result};

/// Why the pool answers a read whose entries could not be loaded on a reserved connection.
pub(crate) const NOT_LOADED: &str = "not_loaded";

/// What came of a read.
#[derive(Clone, Copy)]
pub(crate) struct ReadOutcome {
    /// The position of the index that it used.
    pub(crate) index: Option<usize>,
    pub(crate) by: AnsweredBy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AnsweredBy {
    /// With the worst of how its entries were answered.
    Cache(Served),
    /// Why the database must run the query.
    Database(&'static str),
}

impl ReadOutcome {
    pub(crate) fn refused(reason: &'static str) -> Self {
        Self { index: None, by: AnsweredBy::Database(reason) }
    }
}

/// Gives `sink` the query's rows, or nothing if the database must answer.
/// A transaction passes its `changes`.
pub(crate) async fn read<DB: Adapter>(
    engine: &Arc<Engine<DB>>,
    registered: &Arc<Registered>,
    select: &Select,
    changes: Option<&Changes>,
    requester: Requester,
    sink: Sink<'_>,
) -> Result<ReadOutcome> {
    let table = &registered.table;
    let plan = match Plan::new(table, select) {
        Ok(plan) => plan,
        Err(reason) => return Ok(ReadOutcome::refused(reason.label())),
    };
    let (entries, view) = (&plan.entries, engine.cluster.view());
    let spec = &table.indexes[entries.index].spec;
    let outcome = |by| Ok(ReadOutcome { index: Some(entries.index), by });
    let refuse = |reason| outcome(AnsweredBy::Database(reason));
    let Some(index) = view.index(spec.id).filter(|index| index.is_read()) else {
        return refuse(Reason::NotServed.label());
    };
    if changes.is_some_and(|changes| changes.affects(spec, &entries.keys)) {
        return refuse("own_write");
    }
    // A transaction may write from what it reads, and would conflict until a stale copy expired.
    let accept = if changes.is_none() { Accept::Copies } else { Accept::Latest };
    let lookup = Lookup { accept, ..lookup(registered, entries) };
    let mut loader = EntryLoader::new(engine, registered, entries, requester);
    let answers = engine.entries.read(&view, &lookup, &mut loader).await;
    let (warnings, subject) = (&engine.cluster.observer.warnings, &registered.not_loaded);
    let answers = match answers {
        Ok(answers) => answers,
        Err(error) => {
            // A crowd is no fault, and a bad query gets its error from the pool.
            if error.kind() != ErrorKind::Conversion && !error.is_pool_timeout()
                || engine.database.reserved.failure().is_some()
            {
                warnings.raise(subject, error);
                engine.watch.check_soon();
            }
            return refuse(NOT_LOADED);
        }
    };
    if answers.iter().any(|answer| answer.served != Served::Hit) {
        warnings.clear(subject);
    }

    let share = if index.mode == Mode::Shadow { 1.0 } else { registered.options.verify };
    verify::sample(engine, registered, entries, &answers, share);
    if index.mode == Mode::Shadow {
        return refuse("shadow");
    }
    match deliver(table, select, &plan, &answers, sink) {
        Some(delivered) => delivered?,
        None if answers.iter().all(|answer| matches!(answer.loaded, Loaded::Rows(_))) => {
            return refuse("comparison");
        }
        None => return refuse("too_large"),
    }
    outcome(AnsweredBy::Cache(
        answers.iter().map(|answer| answer.served).max().unwrap_or(Served::Hit),
    ))
}

fn lookup<'a>(registered: &'a Registered, entries: &'a Entries) -> Lookup<'a> {
    let table = &registered.table;
    Lookup {
        index: table.indexes[entries.index].spec.id,
        keys: &entries.keys,
        shape: &table.shape,
        ttl: registered.ttl(),
        meters: registered.meters(Some(entries.index)),
        coldness: &registered.coldness[entries.index],
        accept: Accept::Latest,
    }
}

/// `None`, before any row is given, if an entry is too large or damaged or cannot be evaluated.
fn deliver(
    table: &Table,
    select: &Select,
    plan: &Plan<'_>,
    answers: &[EntryResult],
    sink: Sink<'_>,
) -> Option<Result<()>> {
    let opened = answers.iter().map(|answer| match &answer.loaded {
        Loaded::Rows(payload) => table.shape.open(payload),
        Loaded::TooLarge | Loaded::Incomplete => None,
    });
    let opened: SmallVec<[_; 1]> = opened.collect::<Option<_>>()?;
    let mut values = Vec::with_capacity(table.columns.len() * answers.len());
    opened.iter().try_for_each(|rows| rows.read_into(&mut values))?;

    let count = values.len() / table.columns.len();
    let order = if count > 1 { select.total_order(table) } else { Vec::new() };
    let whole = select.offset == 0 && count <= page_end(select);
    if whole && order.is_empty() && plan.rest().next().is_none() {
        return Some(values.chunks_exact(table.columns.len()).try_for_each(sink));
    }
    let mut rows = Vec::with_capacity(count);
    for row in values.chunks_exact(table.columns.len()) {
        if plan
            .rest()
            .try_fold(true, |keep, filter| Some(keep && matches(filter, table, row).ok()?))?
        {
            rows.push(row);
        }
    }
    arrange(&mut rows, |row| *row, &order, select, table).ok()?;
    Some(rows.into_iter().try_for_each(sink))
}

/// Fills every entry that holds one of the query's rows. Returns the number of those rows.
pub(crate) async fn preload<DB: Adapter>(
    engine: &Arc<Engine<DB>>,
    registered: &Registered,
    select: &Select,
) -> Result<u64> {
    const BATCH: usize = 2048;
    let table = &registered.table;
    let keyed = (0..table.indexes.len()).filter(|&index| table.can_share(&table.indexes[index]));
    let (mut all, mut count): (Vec<_>, _) = (keyed.map(Entries::new).collect(), 0);
    let mut collect = |row: &[Value<'_>]| {
        count += 1;
        for entries in &mut all {
            let values: Vec<_> =
                table.indexes[entries.index].fields.iter().map(|&field| &row[field]).collect();
            entries.add(table, &values);
        }
        Ok(())
    };
    // These rows were read before any lease was taken, so they only say which entries to load.
    let mut connection = engine.connection_for(registered, select, Duration::ZERO).await?;
    connection.fetch(Statement::select(table, select), &mut collect).await?;
    drop(connection);
    for entries in &all {
        for start in (0..entries.keys.len()).step_by(BATCH) {
            let entries = &entries.part(start..entries.keys.len().min(start + BATCH));
            let mut loader = EntryLoader::new(engine, registered, entries, Requester::Preload);
            engine
                .entries
                .read(
                    &engine.cluster.valid_view().await?,
                    &lookup(registered, entries),
                    &mut loader,
                )
                .await?;
        }
    }
    engine.entries.fills.wait().await;
    Ok(count)
}
