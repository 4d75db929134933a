//! Changes to the shared state that a process asks for, and waits to take effect everywhere.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;

use super::control::Renewal;
use super::env::Uptime;
use super::poll::Cluster;
use super::state::{Health, Mode, Phase, State};
use super::view::View;
use crate::change_log::{EVERY_TABLE, Reason};
use crate::ids::{Epoch, TableEpoch};
use crate::observe::names;
use crate::routing::sets::is_in_process;
use crate::schema::key::IndexSpec;
use crate::{Error, ErrorKind, Result};

/// In leases: how long a change of phases may take before the wait for it is an error.
const PATIENCE: u32 = 20;

/// How long `close` waits for commits and their retries.
const CLOSE_GRACE: Duration = Duration::from_secs(10);

impl Cluster {
    pub(crate) fn new_epochs<'a>(&self, tables: impl Iterator<Item = &'a str>) -> Vec<Renewal> {
        let mut epochs: Vec<_> =
            tables.map(|table| (table.to_owned(), TableEpoch(self.env.random_bigint()))).collect();
        epochs.sort();
        epochs
    }

    /// Tells the metrics and the log of tables that have been invalidated whole.
    pub(crate) fn report_whole(&self, tables: &[(&str, Reason)]) {
        for &(table, reason) in tables {
            let (label, cause) = reason.describe();
            self.observer.counter(names::TABLE_INVALIDATIONS, [table, label]).add(1);
            if reason.is_routine() {
                tracing::info!(table, reason = label, "a whole table was invalidated, as {cause}");
            } else {
                tracing::warn!(table, reason = label, "a whole table was invalidated, as {cause}");
            }
        }
    }

    /// Fences a server. This process's view shows that, or a later state, once it returns.
    pub(crate) async fn fence(&self, name: &str, cause: &str) -> Result<()> {
        // The change is made again after a lost race, and only the last one counts.
        let is_ours = AtomicBool::new(false);
        self.health.fence_causes.lock().insert(name.to_owned(), cause.to_owned());
        let fenced = self.update(|state| {
            let server = state.servers.get_mut(name).filter(|s| s.health != Health::Fenced);
            is_ours.store(server.map(|server| server.fence(&self.env)).is_some(), Relaxed);
        });
        let fenced = fenced.await;
        self.health.fence_causes.lock().remove(name);
        fenced?;
        if is_ours.into_inner() {
            self.observer.counter(names::FENCES, [name]).add(1);
        }
        Ok(())
    }

    pub(crate) async fn wait_until(&self, done: impl Fn(&View) -> bool) -> Result<Arc<View>> {
        let deadline = self.env.now() + self.view().lease() * PATIENCE;
        loop {
            let view = self.valid_view().await?;
            if done(&view) {
                return Ok(view);
            }
            if self.env.now() > deadline || self.tasks.stopped.is_cancelled() {
                let message = "the change did not take effect; is the cache closed, or the control table not writable?";
                return Err(Error::new(ErrorKind::Database, message));
            }
            tokio::time::sleep(view.lease() / 20).await;
        }
    }

    pub(super) fn indexes_are_active(&self, view: &View) -> bool {
        let off = |spec: &IndexSpec| {
            !spec.columns.is_empty()
                && view.state.tables.get(&spec.table).is_some_and(|t| t.mode == Mode::Off)
        };
        let active =
            |spec: &IndexSpec| view.stored_index(spec.id).is_some_and(|index| index.active);
        self.member.as_ref().is_none_or(|member| {
            member.indexes.lock().iter().all(|it| active(&it.index) || off(&it.index))
        })
    }

    pub(crate) async fn set_mode(&self, table: &str, mode: Mode) -> Result<()> {
        let view = self
            .update(|state| {
                if let Some(table) = state.tables.get_mut(table).filter(|table| table.mode != mode)
                {
                    // Entries from shadow mode may have missed writers that went around the library.
                    (table.mode, table.epoch) = (mode, Epoch(self.env.random()));
                }
            })
            .await?;
        tokio::time::sleep(view.lease()).await;
        self.wait_until(|view| {
            let mut indexes =
                view.state.tables.get(table).into_iter().flat_map(|table| &table.indexes);
            indexes.all(|index| index.phase == Phase::Active) && self.indexes_are_active(view)
        })
        .await
        .map(drop)
    }

    /// Changes the ring's virtual nodes, and waits until the ring has followed.
    pub(crate) async fn change_servers(&self, change: impl Fn(&mut Vec<String>)) -> Result<()> {
        self.update(|state| {
            change(&mut state.wanted);
            state.wanted.sort();
            state.wanted.dedup();
        })
        .await?;
        self.wait_until(|view| view.ring_is_settled()).await.map(drop)
    }

    /// Drops indexes whose columns no longer exist. Nobody can read those, so they need no phases.
    pub(crate) async fn drop_indexes(&self, gone: &[Arc<IndexSpec>]) -> Result<()> {
        let drop_all = |state: &mut State| {
            for spec in gone {
                if let Some(table) = state.tables.get_mut(&spec.table) {
                    table.indexes.retain(|index| !index.is(spec));
                }
            }
        };
        self.update(drop_all).await.map(drop)
    }

    /// Renews the tables' epochs, and returns when every process will have seen them.
    pub(crate) async fn renew(&self, tables: &[(&str, Reason)]) -> Result<Uptime> {
        let epochs = self.new_epochs(tables.iter().map(|it| it.0));
        self.control.renew(&epochs).await?;
        self.report_whole(tables);
        Ok(self.env.now() + self.view().lease())
    }

    /// Invalidates the tables whose fingerprints are not the stored ones, since they may have changed
    /// with no record. Returns whether there were any.
    pub(crate) async fn store_fingerprints(&self, found: &[(String, Option<u64>)]) -> Result<bool> {
        let stored = |state: &State, table: &str| Some(state.tables.get(table)?.fingerprint);
        let view = self.refresh().await?;
        let changed =
            found.iter().filter(|it| stored(&view.state, &it.0).is_some_and(|old| old != it.1));
        let changed: Vec<_> = changed.collect();
        if changed.is_empty() {
            return Ok(false);
        }
        self.update(|state| {
            for (table, fingerprint) in &changed {
                if let Some(table) =
                    state.tables.get_mut(table).filter(|it| it.fingerprint != *fingerprint)
                {
                    (table.fingerprint, table.epoch) = (*fingerprint, Epoch(self.env.random()));
                }
            }
        })
        .await?;
        let were_followed = changed.iter().filter(|it| stored(&view.state, &it.0) != Some(None));
        self.report_whole(&Vec::from_iter(were_followed.map(|it| (&*it.0, Reason::SchemaChange))));
        Ok(true)
    }

    /// Deletes this database's items from every server, and reloads its first level.
    pub(crate) async fn flush(&self) -> Result<()> {
        let view = self.valid_view().await?;
        let prefix = &view.prefix;
        let purges = view.servers.iter().map(|entry| async move {
            let purged = async { entry.client.clone()?.purge(prefix).await }.await;
            purged.map_err(|error| {
                Error::caused(ErrorKind::Unavailable, format!("flushing {}", entry.name), error)
            })
        });
        let purged = join_all(purges).await;
        // Last, since it also covers the servers that could not be purged.
        self.env.sleep_until(self.renew(&[(EVERY_TABLE, Reason::Requested)]).await?).await;
        purged.into_iter().collect()
    }

    /// Whether the database has restarted or been cloned, and no member has noticed yet.
    pub(crate) async fn database_has_moved(&self) -> Result<bool> {
        let view = self.refresh().await?;
        Ok(!view.state.is_about(&self.control.read(view.revision).await?))
    }

    /// Stops reading the cache, lets commits finish, and hands `memory://` to the next process.
    pub(crate) async fn close(&self) {
        self.tasks.stopped.cancel();
        self.tasks.tracker.close();
        if tokio::time::timeout(CLOSE_GRACE, self.tasks.tracker.wait()).await.is_err() {
            tracing::error!(
                "closing with commits that could not be confirmed; their rows may be stale until their TTL"
            );
        }
        self.tasks.abandoned.cancel();
        let (view, mut owned) = (self.view(), Vec::new());
        for server in view.servers.iter().filter(|server| is_in_process(&server.name)) {
            owned.extend(self.clients.identify(&server.name).await);
        }
        // A stopped process's views expire at once, so this ends its own reading first.
        let handed_over = self.update(|state| {
            for server in state
                .servers
                .values_mut()
                .filter(|s| s.identity.is_some_and(|id| owned.contains(&id)))
            {
                server.fence(&self.env);
                server.identity = None;
            }
        });
        if let Err(error) = handed_over.await {
            tracing::debug!(%error, "closing without the control table");
        }
        self.control.close().await;
    }
}
