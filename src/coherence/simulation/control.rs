//! The control table and the change log, as one process reaches them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::database::{Server, broken};
use super::plan::LEASE;
use super::process::Host;
use super::world::{STORES, World};
use crate::Result;
use crate::change_log::{Page, RecordId};
use crate::cluster::state::{Health, Phase, State};
use crate::cluster::{Control, Reading, Renewal};
use crate::ids::{DatabaseId, Epoch, Revision, TransactionId};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct ControlTable(pub(super) Arc<Host>);

impl ControlTable {
    /// The last leg of a call, or its first.
    async fn travel(&self) -> Result<()> {
        let (host, world) = (&self.0, &self.0.world);
        if world.chance(world.plan.slow_control) {
            tokio::time::sleep(world.long_time().min(TIMEOUT)).await;
        }
        host.stumble();
        host.awake().await;
        if host.is_cut(None) || world.chance(world.plan.control_loss) {
            return Err(broken());
        }
        Ok(())
    }

    async fn query<T>(&self, query: impl FnOnce(&Server) -> T) -> Result<T> {
        self.travel().await?;
        if !self.0.id.is_multiple_of(2) && self.0.world.chance(self.0.world.plan.missed_polls) {
            return Err(broken());
        }
        let answer = query(&self.0.world.database.server.lock());
        self.travel().await.map(|()| answer)
    }

    /// It runs to its end even if the caller has given up.
    async fn execute<T: Send + 'static>(
        &self,
        slow: f64,
        statement: impl FnOnce(&World, &mut Server) -> T + Send + 'static,
    ) -> Result<T> {
        self.travel().await?;
        let world = self.0.world.clone();
        let running = tokio::spawn(async move {
            world.delay(slow).await;
            let _writing = world.database.write_lock.lock().await;
            statement(&world, &mut world.database.server.lock())
        });
        let answer = tokio::time::timeout(TIMEOUT, running).await.map_err(|_| broken())?;
        self.travel().await.map(|()| answer.unwrap())
    }
}

impl Control for ControlTable {
    fn read(&self, known: Option<Revision>) -> BoxFuture<'_, Result<Reading>> {
        Box::pin(self.query(move |server| Reading {
            recovery: 0,
            read_only: false,
            revision: server.revision,
            state: if server.revision == known { String::new() } else { server.json.clone() },
            epochs: server.epochs.clone(),
            now_ms: self.0.world.now().as_millis() as u64 + server.clock_ahead_ms,
            database: DatabaseId { place: 1, incarnation: server.incarnation },
        }))
    }

    fn swap(
        &self,
        from: Option<Revision>,
        to: Revision,
        json: String,
    ) -> BoxFuture<'_, Result<bool>> {
        let process = self.0.id;
        Box::pin(self.execute(self.0.world.plan.slow_control, move |world, server| {
            if server.revision != from {
                return false;
            }
            let state: State = serde_json::from_str(&json).unwrap();
            trace!(world, "p{process} stores {}", describe(&state));
            let unmarked = starts_reading(&server.state, &state);
            if unmarked {
                world.history.lock().lose_mark(world.now(), None);
            }
            if unmarked || indexes(&state) > indexes(&server.state) {
                world.stirred.notify_waiters();
            }
            (server.revision, server.json, server.state) = (Some(to), json, state);
            true
        }))
    }

    fn renew<'a>(&'a self, epochs: &'a [Renewal]) -> BoxFuture<'a, Result<()>> {
        let (process, epochs) = (self.0.id, epochs.to_vec());
        Box::pin(self.execute(self.0.world.plan.slow_control, move |world, server| {
            trace!(world, "p{process} renews {epochs:?}");
            server.epochs.extend(epochs);
        }))
    }

    fn read_log(&self) -> BoxFuture<'_, Result<Page>> {
        let (host, world, plan) = (&self.0, &self.0.world, &self.0.world.plan.log);
        Box::pin(async move {
            world.delay(plan.slow_read).await;
            self.travel().await?;
            if world.chance(plan.unreadable) {
                trace!(world, "p{} cannot read the log", host.id);
                world.count("unreadable log");
                return Err(broken());
            }
            let page = world.database.server.lock().log.page(plan.page);
            let ids = page.records.iter().map(|record| record.id.id);
            trace!(world, "p{} finds records {:?}", host.id, Vec::from_iter(ids));
            if page.has_more {
                world.count("backlog");
            }
            host.has_records.store(!page.records.is_empty(), Relaxed);
            if !page.records.is_empty() {
                world.relaying.notify_waiters();
                if world.chance(plan.cut_relay) {
                    let until = world.now() + LEASE;
                    host.cuts.lock().extend((0..STORES.len()).map(|store| (Some(store), until)));
                }
            }
            self.travel().await.map(|()| page)
        })
    }

    fn trim_log<'a>(&'a self, records: &'a [RecordId]) -> BoxFuture<'a, Result<()>> {
        let (process, world, records) = (self.0.id, &self.0.world, records.to_vec());
        Box::pin(async move {
            if world.chance(world.plan.log.failed_trim) {
                world.count("failed trim");
                return Err(broken());
            }
            let trim = move |world: &World, server: &mut Server| {
                trace!(
                    world,
                    "p{process} trims {:?}",
                    Vec::from_iter(records.iter().map(|it| it.id))
                );
                server.log.delete(&records);
                world.relaying.notify_waiters();
            };
            self.execute(world.plan.log.late_trim, trim).await
        })
    }

    fn is_open(&self, transaction: TransactionId) -> BoxFuture<'_, Result<bool>> {
        Box::pin(self.query(move |server| server.open.contains(&(transaction.0 as u16))))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

fn indexes(state: &State) -> usize {
    state.tables.values().map(|table| table.indexes.len()).sum()
}

/// Whether entries are about to be read that an earlier writer had no reason to mark.
fn starts_reading(old: &State, new: &State) -> bool {
    let read = |state: &State| -> Vec<Epoch> {
        let servers = state.servers.values().filter(|server| server.health == Health::Up);
        let indexes = state.tables.values().flat_map(|table| &table.indexes);
        let indexes = indexes.filter(|index| index.phase == Phase::Active);
        servers.map(|server| server.epoch).chain(indexes.map(|index| index.epoch)).collect()
    };
    let before = read(old);
    old.ring != new.ring || read(new).iter().any(|epoch| !before.contains(epoch))
}

fn describe(state: &State) -> String {
    let servers: Vec<_> = state.servers.iter().map(|(name, s)| (name, s.health)).collect();
    let other = state.change.as_ref().map(|change| change.other.vnodes().collect::<Vec<_>>());
    let tables = state.tables.values().map(|table| {
        let indexes = table.indexes.iter();
        let indexes = indexes.map(|index| (index.columns.first().map(|c| &c.name), index.phase));
        format!("{:?} {:?}", table.mode, indexes.collect::<Vec<_>>())
    });
    let (ring, tables) = (state.ring.vnodes().collect::<Vec<_>>(), tables.collect::<String>());
    format!("{servers:?}, reading {ring:?}, also marking {other:?}, {tables}")
}
