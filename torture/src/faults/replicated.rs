//! Faults for a cluster or a Sentinel set. Any one of them fences the whole store, so they come
//! one at a time, each amid faults of the workers.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rapidash_testkit::Server;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Fault, kill_writer, save, stop_worker};
use crate::Result;
use crate::rig::{Replicated, Rig};
use crate::tables::Database;

/// Dealt from the end, so that even a short run meets a failover.
const DECK: [Fault; 4] =
    [Fault::CrashServer, Fault::RestoreSnapshot, Fault::StopServer, Fault::Failover];

pub(super) async fn inject<DB: Database>(
    rig: &Rig<DB>,
    servers: &Replicated,
    mut rng: Rng,
    end: Instant,
) -> Result<BTreeMap<Fault, u32>> {
    let (mut deck, mut counts, mut calm) = (DECK.to_vec(), BTreeMap::new(), 2000);
    loop {
        sleep_until(end.min(Instant::now() + Duration::from_millis(calm))).await;
        if Instant::now() >= end {
            return Ok(counts);
        }
        let primaries = servers.settled_primaries();
        // At the end of a calm, when the moving keys are being hit.
        if let Replicated::Cluster(cluster) = servers {
            for slot in cluster.busy_slots(20) {
                cluster.migrate(slot, || std::thread::sleep(Duration::from_millis(5)));
                *counts.entry(Fault::MigrateSlot).or_default() += 1;
            }
        }
        if deck.is_empty() {
            deck = DECK.to_vec();
            rng.shuffle(&mut deck);
        }
        let fault = deck.pop().ok_or("the deck is empty")?;
        let primary = primaries[rng.usize(..primaries.len())];
        // The longer ones outlast the servers' patience, and so cause a failover.
        let length = Duration::from_millis(rng.u64(300..3500));
        // Each runs to its end, or a worker would stay stopped.
        let (killed, stopped, struck) = tokio::join!(
            kill_writer(rig, rng.fork(), length / 2),
            stop_worker(rig, rng.usize(..rig.crew.roles.len()), length / 2),
            strike(servers, fault, primary, length),
        );
        killed.and(stopped).and(struck)?;
        for fault in [Fault::KillWriter, Fault::StopWorker, fault] {
            *counts.entry(fault).or_default() += 1;
        }
        calm = rng.u64(6000..8000);
    }
}

async fn strike(
    servers: &Replicated,
    fault: Fault,
    primary: &Server,
    length: Duration,
) -> Result<()> {
    match fault {
        Fault::Failover => servers.depose(primary),
        Fault::StopServer => {
            primary.freeze();
            sleep(length).await;
            primary.thaw();
        }
        Fault::CrashServer => {
            primary.kill();
            sleep(length).await;
            primary.restart();
        }
        Fault::RestoreSnapshot => {
            save(primary).await?;
            sleep(length).await;
            primary.restart();
        }
        _ => return Err(format!("{fault:?} is not for a replicated store").into()),
    }
    Ok(())
}
