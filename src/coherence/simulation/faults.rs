//! Faults and operators' changes, at random times.

use std::sync::Arc;

use super::plan::{Fault, LEASE};
use super::run::Cluster;
use super::table::TABLE;
use super::world::STORES;
use crate::cluster::Mode;

impl Cluster {
    pub(super) async fn disturb(self: Arc<Self>) {
        let (world, plan) = (&self.world, &self.world.plan);
        while !plan.faults.is_empty() {
            world.machines.iter().for_each(|machine| machine.lock().save());
            tokio::time::sleep(world.up_to(plan.length / 2)).await;
            if !world.is_faulty() {
                return;
            }
            self.inject(world.pick(&plan.faults));
        }
    }

    fn inject(&self, fault: Fault) {
        let (world, living) = (&self.world, self.living());
        if living.is_empty() {
            return;
        }
        let (process, store) = (world.pick(&living), world.below(world.plan.stores));
        let (host, cluster) = (process.host.clone(), process.cluster.clone());
        let until = world.now() + world.long_time();
        trace!(world, "{fault:?} (p{}, store {store}, until {} ms)", host.id, until.as_millis());
        match fault {
            Fault::Evict => world.machines[store].lock().evict_all(world),
            Fault::RestartStore => world.machines[store].lock().restart(world.random()),
            Fault::CutStore => drop(host.cuts.lock().insert(Some(store), until)),
            Fault::CutControl => drop(host.cuts.lock().insert(None, until)),
            Fault::Pause => *host.paused_until.lock() = until,
            Fault::Kill => host.kill(),
            Fault::Close => process.host.spawn(async move {
                cluster.close().await;
                host.kill();
            }),
            Fault::ChangeRing if world.plan.private => {}
            Fault::ChangeRing => {
                let name = STORES[if world.chance(0.3) { store } else { world.plan.stores }];
                // A second vnode changes the server's weight.
                let name = if world.chance(0.25) { format!("#1@{name}") } else { name.to_owned() };
                let toggle = move |names: &mut Vec<String>| {
                    if names.len() > 1 && names.contains(&name) {
                        names.retain(|other| *other != name);
                    } else {
                        names.push(name.clone());
                    }
                };
                host.spawn(async move { drop(cluster.change_servers(toggle).await) });
            }
            Fault::ChangeMode => {
                let mode = match cluster.view().state.tables[TABLE].mode {
                    Mode::On => world.pick(&[Mode::Off, Mode::Off, Mode::InvalidateOnly]),
                    _ => world.pick(&[Mode::On, Mode::On, Mode::Shadow]),
                };
                host.spawn(async move { drop(cluster.set_mode(TABLE, mode).await) });
            }
            Fault::RestartDatabase => world.database.server.lock().restart(),
            Fault::Redeploy => {
                living.iter().for_each(|process| process.host.kill());
                self.advance_clock();
            }
            Fault::Outage => {
                *self.down_until.lock() = world.now() + world.up_to(LEASE * 3);
                living.iter().for_each(|process| process.host.kill());
            }
            Fault::AdvanceClock => self.advance_clock(),
        }
    }

    fn advance_clock(&self) {
        let world = &self.world;
        world.database.server.lock().clock_ahead_ms += LEASE.as_millis() as u64 * 70;
        world.history.lock().lose_clock(world.now());
    }
}
