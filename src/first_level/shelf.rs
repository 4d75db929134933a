//! Holds a table's current snapshot, and loads a new one when its epoch changes.
//!
//! The struct's type is erased here, so that loading is not compiled anew for each one.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::held::{Held, not_first_level};
use super::rows::Rows;
use super::snapshot::Indexed;
use crate::coherence::View;
use crate::database::{Adapter, Statement};
use crate::engine::registry::ModelId;
use crate::engine::{Engine, Registered};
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

pub(crate) struct Shelf {
    /// With the epochs that it was loaded under.
    current: ArcSwapOption<(u64, Erased)>,
    loading: tokio::sync::Mutex<()>,
    start: fn(Arc<Table>) -> Box<dyn Load>,
}

impl Shelf {
    pub(crate) fn new<T: Model>() -> Self {
        Self {
            current: ArcSwapOption::empty(),
            loading: tokio::sync::Mutex::default(),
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
        let view = engine.node.glance();
        let matching = Self::of(registered)?.matching(registered, &view);
        Ok(matching.filter(|_| view.is_valid(engine.node.env.now())))
    }

    /// The current snapshot. The work goes on if the caller gives up, so that callers with short
    /// deadlines cannot keep a large table from ever loading.
    pub(crate) async fn reload<DB: Adapter>(
        engine: Arc<Engine<DB>>,
        model: ModelId,
    ) -> Result<Erased> {
        let span = tracing::debug_span!("rapidash.reload", table = model.def.table);
        let reloaded = tokio::spawn(Trace::join(&engine.node.observer).run(span, async move {
            let registered = engine.registry.load().get(model)?.clone();
            let (shelf, node) = (Self::of(&registered)?, &engine.node);
            if registered.outdated {
                let message = format!(
                    "{} no longer matches its table; Cache::check_schema says how",
                    model.def.name
                );
                return Err(Error::new(ErrorKind::Schema, message));
            }
            // A load is only as good as writers' knowledge that there are snapshots.
            let view = node
                .wait_until(|view| {
                    view.index(registered.whole.id).is_some_and(|index| index.active)
                })
                .await?;
            if let Some(snapshot) = shelf.matching(&registered, &view) {
                return Ok(snapshot);
            }
            let _loading = shelf.loading.lock().await;
            let latest = node.view();
            match shelf
                .matching(&registered, &view)
                .or_else(|| shelf.matching(&registered, &latest))
            {
                Some(snapshot) => Ok(snapshot),
                None => {
                    let stamp = [latest, view].iter().find_map(|view| {
                        view.index(registered.whole.id).filter(|index| index.active)
                    });
                    shelf.load(&engine, &registered, stamp.map_or(0, |index| index.stamp)).await
                }
            }
        }));
        reloaded.await.map_err(Error::stopped(LOADING))?
    }

    async fn load<DB: Adapter>(
        &self,
        engine: &Engine<DB>,
        registered: &Registered,
        stamp: u64,
    ) -> Result<Erased> {
        let mut rows = (self.start)(registered.table.clone());
        let everything = Statement::select(&registered.table, &Select::default());
        engine.database.reader().await?.fetch(everything, &mut |values| rows.add(values)).await?;
        let indexed = tokio::task::spawn_blocking(move || rows.index())
            .await
            .map_err(Error::stopped(LOADING))?;
        self.current.store(Some(Arc::new((stamp, indexed.clone()))));
        engine.node.observer.counter(names::TABLE_LOADS, [&registered.table.id]).add(1);
        Ok(indexed)
    }
}
