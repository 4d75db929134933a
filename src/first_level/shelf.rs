//! Holds a table's current snapshot, and loads a new one when its epoch changes.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::Snapshot;
use super::rows::Rows;
use super::snapshot::Indexed;
use crate::coherence::View;
use crate::database::{Adapter, Statement};
use crate::engine::registry::ModelId;
use crate::engine::{Engine, Registered};
use crate::observe::{Trace, names};
use crate::query::ast::Select;
use crate::schema::Model;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Shelf<T> {
    current: ArcSwapOption<Indexed<T>>,
    loading: tokio::sync::Mutex<()>,
}

impl<T: Model> Shelf<T> {
    pub(crate) fn new() -> Self {
        Self { current: ArcSwapOption::empty(), loading: tokio::sync::Mutex::default() }
    }

    #[inline]
    pub(crate) fn of(registered: &Registered) -> Result<&Self> {
        registered.shelf.as_ref().and_then(|shelf| shelf.downcast_ref()).ok_or_else(|| {
            let name = T::DEF.name;
            Error::new(
                ErrorKind::Usage,
                format!(
                    "{name} is not a first-level table; register it with .read_only::<{name}>()"
                ),
            )
        })
    }

    /// The last snapshot, however old.
    pub(crate) fn last(&self) -> Option<Snapshot<T>> {
        self.current.load_full().map(Snapshot)
    }

    /// The snapshot, if it is the one that `view` calls for.
    #[inline]
    fn matching(&self, registered: &Registered, view: &View) -> Option<Snapshot<T>> {
        let index =
            view.index(registered.whole.id).filter(|index| index.active && !registered.outdated)?;
        self.last().filter(|snapshot| snapshot.0.stamp == index.stamp)
    }

    /// The current snapshot, if having it takes no wait.
    #[inline]
    pub(crate) fn ready<DB: Adapter>(
        engine: &Engine<DB>,
        registered: &Registered,
    ) -> Result<Option<Snapshot<T>>> {
        let view = engine.node.glance();
        Ok(Self::of(registered)?
            .matching(registered, &view)
            .filter(|_| view.is_valid(engine.node.env.now())))
    }

    /// The current snapshot. The work goes on if the caller gives up, so that callers with short
    /// deadlines cannot keep a large table from ever loading.
    pub(crate) async fn reload<DB: Adapter>(engine: &Arc<Engine<DB>>) -> Result<Snapshot<T>> {
        let engine = engine.clone();
        let span = tracing::debug_span!("rapidash.reload", table = T::DEF.table);
        let reloaded = tokio::spawn(Trace::join(&engine.node.observer).run(span, async move {
            let registered = engine.registry.load().get(ModelId::of::<T>())?.clone();
            let (shelf, node) = (Self::of(&registered)?, &engine.node);
            if registered.outdated {
                let message = format!(
                    "{} no longer matches its table; Cache::check_schema says how",
                    T::DEF.name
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
        reloaded.await.map_err(stopped)?
    }

    async fn load<DB: Adapter>(
        &self,
        engine: &Engine<DB>,
        registered: &Registered,
        stamp: u64,
    ) -> Result<Snapshot<T>> {
        let mut rows = Rows::<T>::new(registered.table.clone());
        let everything = Statement::select(&registered.table, &Select::default());
        engine.database.reader().await?.fetch(everything, &mut |values| rows.push(values)).await?;
        let indexed = tokio::task::spawn_blocking(move || Arc::new(Indexed::new(rows, stamp)))
            .await
            .map_err(stopped)?;
        self.current.store(Some(indexed.clone()));
        engine.node.observer.counter(names::TABLE_LOADS, [&registered.table.id]).add(1);
        Ok(Snapshot(indexed))
    }
}

fn stopped(error: tokio::task::JoinError) -> Error {
    Error::caused(ErrorKind::Database, "loading a first-level table was stopped", error)
}
