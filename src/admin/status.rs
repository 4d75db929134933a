//! The shared state, for a person to read.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use serde::Serialize;

use super::{AdminClient, cause, tables};
use crate::cluster::{Health, Mode, View};
use crate::database::change_log::Recording;
use crate::database::{Backend, Connection, outline};
use crate::routing::sets::{is_in_process, set_and_server};
use crate::{ChangeLogStatus, Result};

/// All that the processes share.
#[derive(Debug, Serialize)]
pub struct Report {
    pub lease_ms: u64,
    pub ring_is_changing: bool,
    /// The database has restarted or been cloned, and no process has noticed yet.
    pub database_has_moved: bool,
    /// `None` if the database has none.
    pub change_log: Option<ChangeLogReport>,
    pub servers: Vec<ServerReport>,
    pub tables: Vec<TableReport>,
}

/// As [`ChangeLogStatus`] has it.
#[derive(Debug, Serialize)]
pub struct ChangeLogReport {
    pub records: usize,
    pub has_backlog: bool,
    pub lag_ms: u64,
}

#[derive(Debug, Serialize)]
pub struct ServerReport {
    pub name: String,
    /// `None` until the ring has begun to take it in.
    pub health: Option<Health>,
    /// Whether it answers this command. `None` for `memory://`, which cannot be asked.
    pub answers: Option<bool>,
    pub error: Option<String>,
    /// Its weight in each of its sets. The main set's name is empty.
    pub sets: BTreeMap<String, u32>,
}

#[derive(Debug, Serialize)]
pub struct TableReport {
    pub name: String,
    pub mode: Mode,
    /// Whether triggers record every write to it.
    pub followed: bool,
    /// Whether some process holds it whole in memory.
    pub first_level: bool,
    pub indexes: Vec<IndexReport>,
}

#[derive(Debug, Serialize)]
pub struct IndexReport {
    pub columns: Vec<String>,
    /// Not while it is being announced or retired.
    pub active: bool,
    pub set: String,
    pub shard_by: Option<String>,
}

impl<DB: Backend> AdminClient<DB> {
    /// Reads the state, and asks each server who it is. It changes nothing.
    pub async fn status(&self) -> Result<Report> {
        let database_has_moved = self.cluster.database_has_moved().await?;
        let view = self.cluster.view();
        let in_ring = view.vnodes().iter().map(|vnode| set_and_server(vnode).1);
        let names: BTreeSet<_> =
            view.servers.iter().map(|it| it.name.as_str()).chain(in_ring).collect();
        let change_log = ChangeLogStatus::of(&self.cluster).map(|log| ChangeLogReport {
            records: log.records,
            has_backlog: log.has_backlog,
            lag_ms: log.lag.as_millis() as u64,
        });
        let followed = self.followed().await?;
        let tables =
            view.modes().map(|(name, mode)| table(&view, name, mode, followed.contains(name)));
        Ok(Report {
            lease_ms: view.lease().as_millis() as u64,
            ring_is_changing: !view.ring_is_settled(),
            database_has_moved,
            change_log,
            servers: join_all(names.into_iter().map(|name| self.server(&view, name))).await,
            tables: tables.collect(),
        })
    }

    /// By `schema.table`.
    async fn followed(&self) -> Result<BTreeSet<String>> {
        let connection = &mut Connection::acquire(&self.pool).await?;
        let log = tables::log_name(&DB::describe_server(connection).await?.schema);
        let (_, all) = outline::tables(connection).await?;
        let catalog = tables::read_catalog(connection, &self.cached_in_each_schema(&all)).await?;
        let recording = Recording::read(connection, &log, &catalog, &[]).await?;
        Ok(recording.followed(&catalog).into_keys().collect())
    }

    async fn server(&self, view: &View, name: &str) -> ServerReport {
        let mut sets = BTreeMap::new();
        let vnodes = view.vnodes().iter().map(|vnode| set_and_server(vnode));
        for (set, _) in vnodes.filter(|&(_, server)| server == name) {
            *sets.entry(set.to_owned()).or_default() += 1;
        }
        let answer = match is_in_process(name) {
            true => None,
            false => Some(self.cluster.clients.identify(name).await),
        };
        ServerReport {
            name: name.to_owned(),
            health: view.state.servers.get(name).map(|it| it.health),
            answers: answer.as_ref().map(Result::is_ok),
            error: answer.and_then(Result::err).as_ref().map(cause),
            sets,
        }
    }
}

fn table(view: &View, name: &str, mode: Mode, followed: bool) -> TableReport {
    let (whole, keyed): (Vec<_>, Vec<_>) =
        view.indexes_of(name).iter().partition(|spec| spec.columns.is_empty());
    let indexes = keyed.into_iter().map(|spec| IndexReport {
        columns: spec.columns.iter().map(|column| column.name.clone()).collect(),
        active: view.stored_index(spec.id).is_some_and(|index| index.active),
        set: spec.route.set.clone(),
        shard_by: spec.route.shard.and_then(|at| Some(spec.columns.get(at)?.name.clone())),
    });
    let first_level = !whole.is_empty();
    TableReport { name: name.to_owned(), mode, followed, first_level, indexes: indexes.collect() }
}
