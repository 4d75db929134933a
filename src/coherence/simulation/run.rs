//! One run: processes boot, clients work under faults, and then everything must recover.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::plan::LEASE;
use super::process::Process;
use super::table::{Key, TABLE};
use super::world::{Tally, World};
use crate::cluster::Mode;
use crate::observe::names;

/// How many times, two leases apart, the entries are read before they must all be hits.
const RECOVERY: u32 = 25;

/// A process's poll and its upkeep, which run for as long as it does.
const STANDING_TASKS: usize = 2;

pub(super) struct Report {
    pub(super) failure: Option<String>,
    pub(super) tally: Tally,
    pub(super) trace: String,
}

pub(super) fn run(seed: u64, traced: bool) -> Report {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let world = Arc::new(World::new(seed, traced));
        trace!(world, "{:?}", world.plan);
        let (processes, clients) = Default::default();
        let cluster = Arc::new(Cluster { world: world.clone(), processes, clients });
        if timeout(LEASE * 500, cluster.live()).await.is_err() {
            world.fail("the run does not end".to_owned());
        }
        let fences = |process: &Arc<Process>| {
            crate::Stats::of(&process.cluster.observer.metrics(), 0).fences
        };
        let mut tally = world.tally.lock().clone();
        tally.insert("fence", cluster.processes.lock().iter().map(fences).sum());
        let shared = |process: &Arc<Process>| {
            process.cluster.observer.metrics().sum(names::HOT_READS.name, &[("policy", "shared")])
        };
        tally.insert("shared request", cluster.processes.lock().iter().map(shared).sum());
        let trace = world.trace.as_ref().map(|trace| trace.lock().clone()).unwrap_or_default();
        Report { failure: world.failure.lock().take(), tally, trace }
    })
}

pub(super) struct Cluster {
    pub(super) world: Arc<World>,
    processes: Mutex<Vec<Arc<Process>>>,
    clients: TaskTracker,
}

impl Cluster {
    pub(super) fn living(&self) -> Vec<Arc<Process>> {
        let processes = self.processes.lock();
        processes.iter().filter(|process| !process.host.dead.is_cancelled()).cloned().collect()
    }

    async fn live(self: &Arc<Self>) {
        let (world, plan) = (&self.world, &self.world.plan);
        let mut first = Vec::new();
        for _ in usize::from(plan.deploys)..plan.processes {
            first.push(self.boot().await);
            // So that the processes do not poll in step.
            sleep(world.up_to(LEASE / 4)).await;
        }
        world.set_faulty(true);
        first.into_iter().for_each(|process| drop(tokio::spawn(self.clone().serve(process))));
        tokio::spawn(self.clone().disturb());
        if plan.deploys {
            let cluster = self.clone();
            tokio::spawn(async move {
                sleep(cluster.world.up_to(LEASE * 2)).await;
                let process = cluster.boot().await;
                cluster.serve(process).await;
            });
        }
        sleep(plan.length).await;
        world.set_faulty(false);
        world.stirred.notify_waiters();
        self.settle().await;
        self.recover().await;
    }

    async fn boot(&self) -> Arc<Process> {
        loop {
            if let Some(process) = Process::boot(&self.world).await {
                self.processes.lock().push(process.clone());
                return process;
            }
            sleep(LEASE / 4).await;
        }
    }

    /// Gives a process its clients, and replaces it when it dies.
    async fn serve(self: Arc<Self>, mut process: Arc<Process>) {
        loop {
            for writes in [0.1, 0.6] {
                let client = self.clone().client(process.clone(), writes);
                process.host.spawn(self.clients.track_future(client));
            }
            process.host.dead.cancelled().await;
            process.cluster.tasks.stopped.cancel();
            process.cluster.tasks.abandoned.cancel();
            process = self.boot().await;
        }
    }

    async fn client(self: Arc<Self>, process: Arc<Process>, writes: f64) {
        let (world, mut hurry) = (&self.world, 0);
        while world.is_faulty() {
            let rest = world.up_to(if hurry > 0 { world.plan.step * 3 } else { world.plan.rest });
            let stirred = timeout(rest, world.stirred.notified()).await.is_ok();
            hurry = if stirred && world.chance(0.7) { 2 } else { 0.max(hurry - 1) };
            if !world.is_faulty() {
                return;
            }
            if !world.chance(writes) {
                process.read_any().await;
            } else if let Some(keys) = process.write().await {
                self.probe(&keys);
            }
        }
    }

    /// Reads some of what was just written, since that is when a stale entry is most likely.
    fn probe(&self, keys: &[Key]) {
        let Some(&(index, _)) = keys.get(self.world.below(keys.len().max(1))) else { return };
        for process in self.living() {
            let index = if process.indexes.contains(&index) { index } else { keys[0].0 };
            let keys: Vec<_> = keys.iter().copied().filter(|key| key.0 == index).collect();
            process.host.clone().spawn(async move { _ = process.read(&keys).await });
        }
    }

    /// Waits until nothing is in doubt, from when even unacknowledged commits must be seen.
    async fn settle(&self) {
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

    async fn recover(&self) {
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
