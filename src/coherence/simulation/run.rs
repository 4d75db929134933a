//! One run: processes boot, clients work under faults, and then everything must recover.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::plan::LEASE;
use super::process::Process;
use super::table::Key;
use super::world::{Tally, World};
use crate::observe::names;

pub(super) struct Report {
    pub(super) failure: Option<String>,
    pub(super) is_followed: bool,
    pub(super) tally: Tally,
    pub(super) trace: String,
}

pub(super) fn run(seed: u64, traced: bool) -> Report {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let world = Arc::new(World::new(seed, traced));
        trace!(world, "{:?}", world.plan);
        let (processes, clients, down_until) = Default::default();
        let cluster = Arc::new(Cluster { world: world.clone(), processes, clients, down_until });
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
        let relayed = |process: &Arc<Process>| {
            process.cluster.observer.metrics().sum(names::RELAYED.name, &[])
        };
        tally.insert("relayed record", cluster.processes.lock().iter().map(relayed).sum());
        let is_followed = world.plan.log.is_followed;
        let trace = world.trace.as_ref().map(|trace| trace.lock().clone()).unwrap_or_default();
        Report { failure: world.failure.lock().take(), is_followed, tally, trace }
    })
}

pub(super) struct Cluster {
    pub(super) world: Arc<World>,
    processes: Mutex<Vec<Arc<Process>>>,
    pub(super) clients: TaskTracker,
    /// No process boots before then.
    pub(super) down_until: Mutex<Duration>,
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
        for _ in 0..plan.log.outside_writers {
            self.clients.spawn(self.clone().write_outside());
        }
        if plan.log.sync_beside_relay > 0.0 {
            tokio::spawn(self.clone().sync_beside_relays());
        }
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
        self.drain_log().await;
    }

    async fn boot(&self) -> Arc<Process> {
        loop {
            let outage = self.down_until.lock().saturating_sub(self.world.now());
            if !outage.is_zero() {
                sleep(outage).await;
            }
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
            for writes in if self.world.plan.log.only_outside { [0.0; 2] } else { [0.1, 0.6] } {
                let client = self.clone().client(process.clone(), writes);
                process.host.spawn(self.clients.track_future(client));
            }
            process.host.dead.cancelled().await;
            process.cluster.tasks.stopped.cancel();
            process.cluster.tasks.abandoned.cancel();
            process = self.boot().await;
            if self.world.plan.log.is_followed {
                self.catch_up(&process);
            }
        }
    }

    /// A new process's first calls must show what was written before it was there.
    fn catch_up(self: &Arc<Self>, process: &Arc<Process>) {
        let plan = &self.world.plan.log;
        if self.world.chance(plan.sync.max(plan.sync_beside_relay)) {
            self.start_sync(process.clone());
        }
        for &index in &process.indexes {
            let reader = process.clone();
            process.host.spawn(async move { _ = reader.read(&reader.keys(index)).await });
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
}
