//! Writers that go around the library, and the syncs that may follow them.

use std::sync::Arc;

use tokio::time::sleep;

use super::database::Transaction;
use super::plan::LEASE;
use super::process::{Host, Process};
use super::run::Cluster;
use super::table::Key;

impl Cluster {
    pub(super) async fn write_outside(self: Arc<Self>) {
        let (world, host) = (&self.world, Host::new(&self.world));
        loop {
            sleep(world.up_to(world.plan.rest * 2)).await;
            if !world.is_faulty() {
                return;
            }
            if let Some(keys) = self.commit_outside(&host).await {
                let outage = self.living().is_empty();
                world.count(if outage { "write in an outage" } else { "outside write" });
                self.clients.spawn(self.clone().probe_after_lease(keys));
                if !outage && world.chance(world.plan.log.sync) {
                    self.start_sync(world.pick(&self.living()));
                }
            }
        }
    }

    /// Returns the entries of the rows that it wrote, unless it rolled back.
    async fn commit_outside(&self, host: &Arc<Host>) -> Option<Vec<Key>> {
        let (world, plan) = (&host.world, &host.world.plan.log);
        let mut transaction = Transaction::begin(host).await;
        if world.chance(plan.other_table) {
            transaction.write_other_table();
        }
        for id in transaction.choose_rows(0) {
            transaction.update(id).await;
        }
        // It may have waited for a late commit's locks, and would cover up what that left stale.
        if !world.is_faulty() {
            return None;
        }
        // Fills what the commit is about to make stale.
        let (write, living) = (transaction.to_write(), self.living());
        if !living.is_empty() && (plan.only_outside || world.chance(0.3)) {
            world.pick(&living).probe(&write.keys);
            sleep(world.up_to(world.plan.step * 3)).await;
        }
        world.delay(plan.long_open).await;
        if world.chance(plan.rollback) {
            trace!(world, "t{} rolls back", transaction.id);
            world.count("outside rollback");
            return None;
        }
        let keys = transaction.land(write.clone()).then(|| write.keys.clone())?;
        world.history.lock().leave_to_log(write.id);
        Some(keys)
    }

    /// Reads at the very moment from which the write must be seen.
    async fn probe_after_lease(self: Arc<Self>, keys: Vec<Key>) {
        sleep(LEASE).await;
        self.living().iter().for_each(|process| process.probe(&keys));
    }

    pub(super) fn start_sync(self: &Arc<Self>, process: Arc<Process>) {
        let (cluster, host) = (self.clone(), process.host.clone());
        host.spawn(self.clients.track_future(async move {
            let keys = process.sync().await;
            cluster.living().iter().for_each(|process| process.probe(&keys));
        }));
    }

    /// Syncs while another process relays, or just after, and at times in a process that is new.
    pub(super) async fn sync_beside_relays(self: Arc<Self>) {
        let world = &self.world;
        while world.is_faulty() {
            world.relaying.notified().await;
            sleep(world.up_to(world.plan.step)).await;
            let living = self.living();
            if living.is_empty() || !world.chance(world.plan.log.sync_beside_relay) {
                continue;
            }
            match world.pick(&living) {
                process if world.chance(0.25) => process.host.kill(),
                process => self.start_sync(process),
            }
        }
    }
}

impl Process {
    /// Starts to read those of these sorted entries whose indexes it has.
    fn probe(self: &Arc<Self>, keys: &[Key]) {
        let by_index = keys.chunk_by(|a, b| a.0 == b.0);
        for keys in by_index.filter(|keys| self.indexes.contains(&keys[0].0)) {
            let (reader, keys) = (self.clone(), keys.to_vec());
            self.host.spawn(async move { _ = reader.read(&keys).await });
        }
    }

    /// Returns the entries of the last write that it vouches for.
    async fn sync(&self) -> Vec<Key> {
        let world = &self.host.world;
        self.host.awake().await;
        let (writes, began) = (world.history.lock().logged_writes(), world.now());
        trace!(world, "p{} syncs", self.host.id);
        self.cluster.env.sleep_until(self.invalidator.sync().await).await;
        trace!(world, "p{} has synced from {} ms", self.host.id, began.as_millis());
        world.count(if world.now() - began < LEASE / 2 { "quick sync" } else { "slow sync" });
        world.history.lock().acknowledge_logged(writes)
    }
}
