//! The end of a run: once faults have stopped, doubts must clear and hits resume.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::plan::LEASE;
use super::process::Process;
use super::run::Cluster;
use super::table::TABLE;
use crate::cluster::Mode;

/// How many times, two leases apart, the entries are read before they must all be hits.
const RECOVERY: u32 = 25;

/// A process's poll, its upkeep and its relay, which run for as long as it does.
const STANDING_TASKS: usize = 3;

impl Cluster {
    /// Waits until nothing is in doubt, from when even unacknowledged commits must be seen.
    pub(super) async fn settle(&self) {
        let world = &self.world;
        for tasks in [&self.clients, &world.commits] {
            tasks.close();
            // Fills what a late commit is about to make stale.
            while timeout(LEASE, tasks.wait()).await.is_err() {
                self.read_everything(&self.living()).await;
            }
        }
        let unannounced = world.history.lock().unannounced();
        if unannounced > 0 {
            let busy = |process: &Arc<Process>| {
                process.cluster.tasks.stopped.is_cancelled()
                    || process.cluster.tasks.tracker.len() > STANDING_TASKS
            };
            while self.living().iter().any(busy) {
                sleep(LEASE / 4).await;
            }
            sleep(LEASE).await;
            world.tally.lock().insert("unannounced commit", unannounced as u64);
            world.history.lock().settle(&world.schema);
        }
        trace!(world, "settled");
    }

    pub(super) async fn recover(&self) {
        let world = &self.world;
        for _ in 0..RECOVERY {
            let living = self.living();
            self.read_everything(&living).await;
            sleep(Duration::from_millis(1)).await;
            let hits = self.read_everything(&living).await;
            // Only its owner can read `memory://`.
            if hits.contains(&true) && (world.plan.private || !hits.contains(&false)) {
                return;
            }
            if let Some(process) = living.first() {
                let repair = async {
                    if process.cluster.view().state.tables[TABLE].mode != Mode::On {
                        drop(process.cluster.set_mode(TABLE, Mode::On).await);
                    }
                    // Entries must recover while they are being written, too.
                    if !world.plan.private {
                        process.write().await;
                    }
                };
                process.host.dead.run_until_cancelled(repair).await;
            }
            sleep(LEASE * 2).await;
        }
        world.fail("hits do not resume".to_owned());
    }

    pub(super) async fn drain_log(&self) {
        for _ in 0..RECOVERY {
            if self.world.database.server.lock().log.is_empty() {
                return;
            }
            sleep(LEASE / 2).await;
        }
        self.world.fail("records stay in the change log".to_owned());
    }

    /// For each process, whether the cache answered everything.
    async fn read_everything(&self, processes: &[Arc<Process>]) -> Vec<bool> {
        let reads = processes.iter().map(|process| {
            process.host.dead.run_until_cancelled(async {
                let mut hit = true;
                for &index in &process.indexes {
                    hit &= process.read(&process.keys(index)).await;
                }
                hit
            })
        });
        join_all(reads).await.into_iter().flatten().collect()
    }
}
