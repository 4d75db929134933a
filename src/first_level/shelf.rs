//! Holds a table's current snapshot, and loads a new one when its epoch changes.
//!
//! The struct's type is erased here, so that loading is not compiled anew for each one.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;

use super::held::{Held, not_first_level};
use super::rows::Rows;
use super::snapshot::Indexed;
use crate::cluster::View;
use crate::database::{Adapter, Connection, Statement};
use crate::engine::registry::ModelId;
use crate::engine::{Engine, Registered};
use crate::ids::Stamp;
use crate::observe::{Trace, names};
use crate::query::ast::Select;
use crate::schema::{Model, Table, Value};
use crate::{Error, ErrorKind, Result};

const LOADING: &str = "loading a first-level table";

type Erased = Arc<dyn Held>;

/// Rows on their way from the database.
trait Load: Send {
    fn add(&mut self, values: &[Value<'_>]) -> Result<()>;

    fn index(self: Box<Self>) -> Erased;
}

impl<T: Model> Load for Rows<T> {
    fn add(&mut self, values: &[Value<'_>]) -> Result<()> {
        self.push(values)
    }

    fn index(self: Box<Self>) -> Erased {
        Arc::new(Indexed::new(*self))
    }
}

/// One load of a table runs at a time, and all of its waiters get its snapshot or its error.
#[derive(Default)]
struct Loads {
    started: u64,
    running: Option<RunningLoad>,
}

#[derive(Clone)]
struct RunningLoad {
    number: u64,
    stamp: Stamp,
    outcome: Shared<BoxFuture<'static, Result<Erased>>>,
}

pub(crate) struct Shelf {
    /// With the epochs that it was loaded under.
    current: ArcSwapOption<(Stamp, Erased)>,
    loads: Mutex<Loads>,
    start: fn(Arc<Table>) -> Box<dyn Load>,
}

impl Shelf {
    pub(crate) fn new<T: Model>() -> Self {
        Self {
            current: ArcSwapOption::empty(),
            loads: Mutex::default(),
            start: |table| Box::new(Rows::<T>::new(table)),
        }
    }

    #[inline]
    pub(crate) fn of(registered: &Registered) -> Result<&Self> {
        let shelf = registered.shelf.as_ref().and_then(|shelf| shelf.downcast_ref());
        shelf.ok_or_else(|| not_first_level(registered.table.def.name))
    }

    /// The last snapshot, however old.
    pub(crate) fn last(&self) -> Option<Erased> {
        Some(self.current.load().as_ref()?.1.clone())
    }

    /// The snapshot, if it is the one that `view` calls for.
    #[inline]
    fn matching(&self, registered: &Registered, view: &View) -> Option<Erased> {
        let index =
            view.index(registered.whole.id).filter(|index| index.active && !registered.outdated)?;
        let current = self.current.load();
        current.as_deref().filter(|(stamp, _)| *stamp == index.stamp).map(|it| it.1.clone())
    }

    /// The current snapshot, if having it takes no wait.
    #[inline]
    pub(crate) fn ready<DB: Adapter>(
        engine: &Engine<DB>,
        registered: &Registered,
    ) -> Result<Option<Erased>> {
        let view = engine.cluster.borrow_view();
        let matching = Self::of(registered)?.matching(registered, &view);
        Ok(matching.filter(|_| view.is_valid(engine.cluster.env.now())))
    }

    /// The current snapshot. The work goes on if the caller gives up, so that callers with short
    /// deadlines cannot keep a large table from ever loading.
    pub(crate) async fn reload<DB: Adapter>(
        engine: Arc<Engine<DB>>,
        model: ModelId,
    ) -> Result<Erased> {
        let registered = engine.registered(model)?;
        let (shelf, cluster) = (Self::of(&registered)?, &engine.cluster);
        if registered.outdated {
            let message = format!(
                "{} no longer matches its table; Cache::check_schema says how",
                model.def.name
            );
            return Err(Error::new(ErrorKind::Schema, message));
        }
        let asked = shelf.loads.lock().started;
        let valid = tokio::time::timeout(engine.database.acquire_timeout(), cluster.valid_view());
        valid.await.map_err(|_| sqlx::Error::PoolTimedOut)??;
        // A load is only as good as writers' knowledge that there are snapshots.
        let stamp =
            |view: &View| Some(view.index(registered.whole.id).filter(|it| it.active)?.stamp);
        let view = cluster.wait_until(|view| stamp(view).is_some()).await?;
        loop {
            let load = {
                let (loads, latest) = (&mut *shelf.loads.lock(), cluster.view());
                let matching = |view: &View| shelf.matching(&registered, view);
                if let Some(snapshot) = matching(&view).or_else(|| matching(&latest)) {
                    return Ok(snapshot);
                }
                let stamp = stamp(&latest).or(stamp(&view)).unwrap_or_default();
                loads.join_or_start(&engine, &registered, stamp)
            };
            let snapshot = load.outcome.await?;
            // One that began earlier, and under other epochs, may have missed a write.
            if load.number > asked || Some(load.stamp) == stamp(&view) {
                return Ok(snapshot);
            }
        }
    }

    async fn load<DB: Adapter>(
        &self,
        engine: &Engine<DB>,
        registered: &Registered,
        stamp: Stamp,
    ) -> Result<Erased> {
        let scan = |connection: Connection<DB>| async move {
            let mut rows = (self.start)(registered.table.clone());
            let everything = Statement::select(&registered.table, &Select::default());
            let mut connection = engine.database.reported(connection);
            connection.fetch(everything, &mut |values| rows.add(values)).await?;
            Ok(rows)
        };
        let rows = engine.database.on_primary(&engine.cluster, scan).await?;
        let indexed = tokio::task::spawn_blocking(move || rows.index())
            .await
            .map_err(Error::stopped(LOADING))?;
        self.current.store(Some(Arc::new((stamp, indexed.clone()))));
        engine.cluster.observer.counter(names::TABLE_LOADS, [&registered.table.id]).add(1);
        Ok(indexed)
    }
}

impl Loads {
    fn join_or_start<DB: Adapter>(
        &mut self,
        engine: &Arc<Engine<DB>>,
        registered: &Arc<Registered>,
        stamp: Stamp,
    ) -> RunningLoad {
        if let Some(running) = &self.running {
            return running.clone();
        }
        let span = tracing::debug_span!("rapidash.reload", table = registered.table.def.table);
        let trace = Trace::join(&engine.cluster.observer);
        let (engine, registered) = (engine.clone(), registered.clone());
        let task = tokio::spawn(trace.run(span, async move {
            let shelf = Shelf::of(&registered)?;
            // A field's conversion is the application's code.
            let loaded = AssertUnwindSafe(shelf.load(&engine, &registered, stamp)).catch_unwind();
            let loaded = loaded
                .await
                .unwrap_or_else(|_| Err(Error::conversion(format!("{LOADING} panicked"))));
            let subject = format!("{} cannot be loaded", registered.table.id);
            engine.cluster.observer.warnings.track(&subject, &loaded);
            shelf.loads.lock().running = None;
            loaded
        }));
        let outcome = async { task.await.map_err(Error::stopped(LOADING))? }.boxed().shared();
        self.started += 1;
        self.running.insert(RunningLoad { number: self.started, stamp, outcome }).clone()
    }
}
