//! Holds a table's current snapshot, and loads a new one when its epoch changes.
//!
//! The struct's type is erased here, so that loading is not compiled anew for each one.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;

use super::any_snapshot::AnySnapshot;
use super::rows::Rows;
use super::snapshot::Indexed;
use crate::cluster::{Cluster, View};
use crate::database::{Adapter, Connection, Connections, Statement};
use crate::ids::{IndexId, Stamp};
use crate::observe::{Trace, names};
use crate::query::ast::Select;
use crate::schema::{Model, Table, Value};
use crate::{Error, Result};

const LOADING: &str = "loading a first-level table";

type Erased = Arc<dyn AnySnapshot>;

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

pub(crate) struct SnapshotCell {
    /// With the epochs that it was loaded under.
    current: ArcSwapOption<(Stamp, Erased)>,
    loads: Mutex<Loads>,
    start: fn(Arc<Table>) -> Box<dyn Load>,
}

impl SnapshotCell {
    pub(crate) fn new<T: Model>() -> Self {
        Self {
            current: ArcSwapOption::empty(),
            loads: Mutex::default(),
            start: |table| Box::new(Rows::<T>::new(table)),
        }
    }

    /// The last snapshot, however old.
    pub(crate) fn last(&self) -> Option<Erased> {
        Some(self.current.load().as_ref()?.1.clone())
    }

    /// The snapshot, if it is the one that `view` calls for.
    #[inline]
    pub(crate) fn matching(&self, index: IndexId, view: &View) -> Option<Erased> {
        let (wanted, current) = (view.snapshot_stamp(index)?, self.current.load());
        current.as_deref().filter(|(stamp, _)| *stamp == wanted).map(|it| it.1.clone())
    }

    /// The current snapshot. The work goes on if the caller gives up, so that callers with short
    /// deadlines cannot keep a large table from ever loading.
    pub(crate) async fn reload<DB: Adapter>(
        self: &Arc<Self>,
        source: Arc<TableSource<DB>>,
    ) -> Result<Erased> {
        let TableSource { cluster, database, index, .. } = &*source;
        let asked = self.loads.lock().started;
        let valid = tokio::time::timeout(database.acquire_timeout(), cluster.valid_view());
        valid.await.map_err(|_| sqlx::Error::PoolTimedOut)??;
        // A load is only as good as writers' knowledge that there are snapshots.
        let stamp = |view: &View| view.snapshot_stamp(*index);
        let view = cluster.wait_until(|view| stamp(view).is_some()).await?;
        loop {
            let load = {
                let (loads, latest) = (&mut *self.loads.lock(), cluster.view());
                let matching = |view: &View| self.matching(*index, view);
                if let Some(snapshot) = matching(&view).or_else(|| matching(&latest)) {
                    return Ok(snapshot);
                }
                let running = loads.running.get_or_insert_with(|| {
                    let stamp = stamp(&latest).or(stamp(&view)).unwrap_or_default();
                    loads.started += 1;
                    let outcome = self.clone().spawn_load(source.clone(), stamp).shared();
                    RunningLoad { number: loads.started, stamp, outcome }
                });
                running.clone()
            };
            let snapshot = load.outcome.await?;
            // One that began earlier, and under other epochs, may have missed a write.
            if load.number > asked || Some(load.stamp) == stamp(&view) {
                return Ok(snapshot);
            }
        }
    }

    fn spawn_load<DB: Adapter>(
        self: Arc<Self>,
        source: Arc<TableSource<DB>>,
        stamp: Stamp,
    ) -> BoxFuture<'static, Result<Erased>> {
        let span = tracing::debug_span!("rapidash.reload", table = source.table.def.table);
        let task = tokio::spawn(Trace::join(&source.cluster.observer).run(span, async move {
            // A field's conversion is the application's code.
            let loaded = AssertUnwindSafe(self.load(&source, stamp)).catch_unwind().await;
            let loaded =
                loaded.unwrap_or_else(|_| Err(Error::conversion(format!("{LOADING} panicked"))));
            let subject = format!("{} cannot be loaded", source.table.id);
            source.cluster.observer.warnings.track(&subject, &loaded);
            self.loads.lock().running = None;
            loaded
        }));
        Box::pin(async { task.await.map_err(Error::stopped(LOADING))? })
    }

    async fn load<DB: Adapter>(&self, source: &TableSource<DB>, stamp: Stamp) -> Result<Erased> {
        let TableSource { cluster, database, table, .. } = source;
        let scan = |connection: Connection<DB>| async move {
            let mut rows = (self.start)(table.clone());
            let everything = Statement::select(table, &Select::default());
            database.reported(connection).fetch(everything, &mut |values| rows.add(values)).await?;
            Ok(rows)
        };
        let rows = database.on_primary(cluster, scan).await?;
        let indexed = tokio::task::spawn_blocking(move || rows.index()).await;
        let indexed = indexed.map_err(Error::stopped(LOADING))?;
        self.current.store(Some(Arc::new((stamp, indexed.clone()))));
        cluster.observer.counter(names::TABLE_LOADS, [&table.id]).add(1);
        Ok(indexed)
    }
}

/// Where a table is loaded from.
pub(crate) struct TableSource<DB: sqlx::Database> {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) database: Arc<Connections<DB>>,
    pub(crate) table: Arc<Table>,
    /// The index that stands for the whole table.
    pub(crate) index: IndexId,
}
