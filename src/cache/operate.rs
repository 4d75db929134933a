//! Operating a running cache: its state, its servers, its tables' modes, and invalidation.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Cache;
use crate::change_log::Reason;
use crate::cluster::{Cluster, Health, Mode, servers};
use crate::coherence::Changes;
use crate::database::Backend;
use crate::engine::{Level, ModelId};
use crate::invalidation::{self, Writes};
use crate::observe::{Metrics, Stats, Trace};
use crate::query::Query;
use crate::schema::Model;
use crate::second_level;
use crate::store::{Address, BreakerState, Server};
use crate::{Error, ErrorKind, Result};

/// The state that processes share, as this one last read it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether that reading is recent enough to serve hits by.
    pub current: bool,
    /// The cache servers, by name.
    pub servers: Vec<ServerStatus>,
    /// The mode of each cached table, by `schema.table`.
    pub tables: BTreeMap<String, Mode>,
    /// The change log, if any table is followed.
    pub change_log: Option<ChangeLogStatus>,
    /// What keeps this process from serving from the cache, each with its cause. Each was logged
    /// once, when it began.
    pub warnings: Vec<String>,
}

/// The records that have yet to be passed on to the cache servers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChangeLogStatus {
    /// How many there are, up to the 20,000 that one poll reads.
    pub records: usize,
    /// There are more, or the log cannot be read. Nothing is hit meanwhile.
    pub has_backlog: bool,
    /// The age of the oldest.
    pub lag: Duration,
}

impl ChangeLogStatus {
    pub(crate) fn of(cluster: &Cluster) -> Option<Self> {
        let view = cluster.view();
        let status = view.unrelayed().map(|it| Self {
            records: it.ids.len(),
            has_backlog: it.is_partial,
            lag: it.lag,
        });
        cluster.reads_log.load(SeqCst).then(|| status.unwrap_or_default())
    }
}

/// One cache server.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Its URL, without credentials.
    pub name: String,
    /// Whether its rows are trusted.
    pub health: Health,
    /// This process's circuit breaker for it.
    pub breaker: BreakerState,
}

impl<DB: Backend> Cache<DB> {
    /// Counts of what this cache has done.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.metrics(), self.0.engine.cluster.clients.round_trips())
    }

    /// Every metric, with its labels: the counts by table, index and server, latencies and states.
    pub fn metrics(&self) -> Metrics {
        self.remote().metrics()
    }

    /// The servers' health, the tables' modes, and whatever keeps the cache from serving.
    pub fn status(&self) -> Status {
        let cluster = &self.0.engine.cluster;
        let view = cluster.view();
        let servers = view.servers.iter().enumerate().map(|(at, entry)| ServerStatus {
            name: entry.name.clone(),
            health: view.health(at),
            breaker: entry.client.as_deref().map_or(BreakerState::Open, Server::breaker_state),
        });
        let tables = view.modes().map(|(table, mode)| (table.to_owned(), mode)).collect();
        Status {
            current: view.is_valid(cluster.env.now()),
            servers: servers.collect(),
            tables,
            change_log: ChangeLogStatus::of(cluster),
            warnings: cluster.observer.warnings.list(),
        }
    }

    /// Adds a server to the ring of every process, and returns once it is read, after about three
    /// leases. Only the keys that move to it are lost. Another name for a server that is in the ring
    /// stands for that server.
    ///
    /// # Errors
    ///
    /// If the URL is wrong, the server does not answer, or the control table cannot be written.
    pub async fn add_server(&self, url: &str) -> Result<()> {
        self.add_server_to("", url, 1).await
    }

    /// The same for a [server set](crate::Builder::server_set), `""` for the main one, and with a
    /// [weight](crate::Builder::weight). A server that is already there takes the new weight.
    ///
    /// # Errors
    ///
    /// As for [`add_server`](Self::add_server).
    pub async fn add_server_to(&self, set: &str, url: &str, weight: u32) -> Result<()> {
        self.0.servers.add(&self.0.engine.cluster, Address::parse(url)?, set, weight).await
    }

    /// Takes a server out of the ring of every process, and returns once it can be shut down.
    ///
    /// # Errors
    ///
    /// If it is not in the ring or is the last of a set, or the control table cannot be written.
    pub async fn remove_server(&self, url: &str) -> Result<()> {
        servers::remove(&self.0.engine.cluster, &Address::parse(url)?, None).await
    }

    /// Takes a server out of one [server set](crate::Builder::server_set), `""` for the main one,
    /// and leaves it in any others.
    ///
    /// # Errors
    ///
    /// If it is not in that set or is its last, or the control table cannot be written.
    pub async fn remove_server_from(&self, set: &str, url: &str) -> Result<()> {
        servers::remove(&self.0.engine.cluster, &Address::parse(url)?, Some(set)).await
    }

    /// Switches `T`'s table to `mode` in every process, and returns once they have all followed.
    /// Its entries start afresh.
    ///
    /// # Errors
    ///
    /// If `T` is not cached, or the control table cannot be written.
    pub async fn set_mode<T: Model>(&self, mode: Mode) -> Result<()> {
        let registered = self.0.engine.registered(ModelId::of::<T>())?;
        if registered.level == Level::Database {
            let message = format!("{} is registered as uncached, so it has no mode", T::DEF.name);
            return Err(Error::new(ErrorKind::Usage, message));
        }
        self.0.engine.cluster.set_mode(&registered.table.id, mode).await
    }

    /// Fills every second-level entry that holds one of the query's rows, and counts those rows.
    ///
    /// # Errors
    ///
    /// If `T` is not registered as `read_write`, or the database fails.
    pub async fn preload<T: Model>(&self, query: Query<T>) -> Result<u64> {
        let registered = self.0.engine.registered(ModelId::of::<T>())?;
        if registered.level != Level::Second {
            let message =
                format!("only read_write tables are preloaded, and {} is not one", T::DEF.name);
            return Err(Error::new(ErrorKind::Usage, message));
        }
        self.called("preload", second_level::preload(&self.0.engine, &registered, &query.select))
            .await
    }

    /// Returns once every process sees all that was committed to followed tables before the call
    /// by writers that went around the library. It takes a few round trips, and never more than a lease.
    ///
    /// # Errors
    ///
    /// None today: if a server cannot be reached, it waits for the lease to pass.
    pub async fn sync(&self) -> Result<()> {
        self.wait_for_sync().await;
        Ok(())
    }

    pub(crate) async fn wait_for_sync(&self) {
        let engine = &self.0.engine;
        let synced = async {
            engine.cluster.env.sleep_until(engine.invalidator.sync().await).await;
            Ok(())
        };
        let _ = self.called("sync", synced).await;
    }

    /// After a write that went around the library: invalidates whole the tables that `writes` names
    /// and those that it can reach. First-level tables reload. It takes one lease.
    ///
    /// # Errors
    ///
    /// If a table is unknown, or the control table cannot be written.
    pub async fn invalidate(&self, writes: Writes) -> Result<()> {
        let mut changes = Changes::default();
        writes.record_whole(&self.0.engine.registry.load(), &mut changes, Reason::Requested)?;
        self.announce(changes).await
    }

    /// After a write that went around the library: invalidates the entries that hold these rows.
    /// Pass a changed row both as it was and as it is, so that its old keys are found too.
    ///
    /// # Errors
    ///
    /// If `T` is not registered, or neither the cache nor the control table can be reached.
    pub fn invalidate_rows<'r, T: Model>(
        &self,
        rows: impl IntoIterator<Item = &'r T>,
    ) -> impl Future<Output = Result<()>> + Send {
        let engine = &self.0.engine;
        let changes = engine.registry.load().get(ModelId::of::<T>()).map(|registered| {
            let rows = &mut rows.into_iter().map(T::values);
            invalidation::changes_of_rows(&engine.cluster.view(), &registered.table, rows)
        });
        async move { self.announce(changes?).await }
    }

    /// After a write that went around the library: invalidates the entries that the query reads, and
    /// all that hold the rows which it selects now. It cannot know keys that rows no longer have.
    ///
    /// # Errors
    ///
    /// As for [`invalidate_rows`](Self::invalidate_rows), or the database's own.
    pub async fn invalidate_query<T: Model>(&self, query: Query<T>) -> Result<()> {
        let registered = self.0.engine.registered(ModelId::of::<T>())?;
        let changes = invalidation::changes_of_query(&self.0.engine, &registered, &query.select);
        self.announce(changes.await?).await
    }

    async fn announce(&self, changes: Changes) -> Result<()> {
        let cluster = &self.0.engine.cluster;
        let announced = async {
            cluster.env.sleep_until(self.0.engine.invalidator.invalidate(changes).await?).await;
            Ok(())
        };
        self.called("invalidate", announced).await
    }

    async fn called<T>(&self, command: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        Trace::begin(&self.0.engine.cluster.observer).called(command, work).await
    }

    /// Removes this database's rows and values from the cache servers, and nobody else's keys.
    /// First-level tables reload.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) if a server could not be purged. Its rows are
    /// invalidated even so, but its last-level values stay.
    pub async fn flush(&self) -> Result<()> {
        self.called("flush", self.0.engine.cluster.flush()).await
    }

    /// Reads the catalog now rather than at the next periodic check, as after a migration.
    ///
    /// # Errors
    ///
    /// [`Schema`](ErrorKind::Schema) with what warm-up would now report. The cache stays correct,
    /// by leaving the affected tables to the database or invalidating them whole.
    pub async fn check_schema(&self) -> Result<()> {
        self.0.engine.check_schema().await
    }

    /// Stops the background work, and waits for commits that are under way and for the access log.
    /// Call it before the process exits. The pool stays open.
    pub async fn close(&self) {
        self.0.engine.cluster.close().await;
        self.remote().flush_log().await;
    }
}
