//! Bursts of overlapping faults, with calm between them.

mod replicated;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use rapidash::ErrorKind;
use rapidash_testkit::{Mode, Server};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Result;
use crate::rig::{Node, Rig};
use crate::tables::Database;
use crate::worker::Role;

/// Longer than a mark lives.
const LONG_STOP: Duration = Duration::from_secs(12);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    KillWriter,
    StopWorker,
    StopServer,
    CrashServer,
    RestoreSnapshot,
    Delay,
    Cut,
    Refuse,
    BlackHole,
    ChangeRing,
    Failover,
    MigrateSlot,
}

/// Dealt like cards, so that even a short run meets many kinds.
const DECK: [Fault; 8] = [
    Fault::StopWorker,
    Fault::StopServer,
    Fault::CrashServer,
    Fault::Delay,
    Fault::Cut,
    Fault::Refuse,
    Fault::BlackHole,
    Fault::ChangeRing,
];

/// Injects faults until `end`, undoes each, and counts them.
pub(crate) async fn inject<DB: Database>(
    rig: &Rig<DB>,
    mut rng: Rng,
    end: Instant,
) -> Result<BTreeMap<Fault, u32>> {
    if let Some(servers) = &rig.replicated {
        return replicated::inject(rig, servers, rng, end).await;
    }
    let (mut deck, mut counts, mut calm) = (Vec::new(), BTreeMap::new(), 1000);
    for round in 1.. {
        sleep_until(end.min(Instant::now() + Duration::from_millis(calm))).await;
        if Instant::now() >= end {
            break;
        }
        if deck.is_empty() {
            deck = [&DECK, rig.store.faults()].concat();
            rng.shuffle(&mut deck);
        }
        let mut burst = deck.split_off(deck.len().saturating_sub(3));
        burst.push(Fault::KillWriter);
        // Each fault has a server to itself, so that none undoes another.
        let mut nodes: Vec<_> = rig.nodes.iter().collect();
        rng.shuffle(&mut nodes);
        let strikes =
            burst.iter().zip(nodes).map(|(&f, node)| strike(rig, f, node, rng.fork(), end));
        for (struck, &fault) in join_all(strikes).await.into_iter().zip(&burst) {
            *counts.entry(fault).or_default() += u32::from(struck?);
        }
        // A fenced server needs about five seconds to be read again.
        calm = if round % 2 == 0 { rng.u64(6000..8000) } else { rng.u64(300..1500) };
    }
    Ok(counts)
}

/// Returns whether the fault took place.
async fn strike<DB: Database>(
    rig: &Rig<DB>,
    fault: Fault,
    node: &Node,
    mut rng: Rng,
    end: Instant,
) -> Result<bool> {
    let seat = rng.usize(..rig.crew.roles.len());
    // From well within the timeout to two leases.
    let (proxy, length) = (node.proxy(seat), Duration::from_millis(rng.u64(50..2000)));
    sleep(Duration::from_millis(rng.u64(..500))).await;
    match fault {
        Fault::KillWriter => kill_writer(rig, rng, length / 2).await?,
        Fault::StopWorker => {
            let long = rng.u8(..5) == 0 && Instant::now() + LONG_STOP * 2 < end;
            stop_worker(rig, seat, if long { LONG_STOP } else { length }).await?;
        }
        Fault::StopServer => {
            node.server.freeze();
            sleep(length).await;
            node.server.thaw();
        }
        Fault::CrashServer => {
            node.crash();
            sleep(length).await;
            node.server.restart();
        }
        Fault::RestoreSnapshot => {
            save(&node.server).await?;
            sleep(length).await;
            // At once, so that little but its identity gives it away.
            node.crash();
            node.server.restart();
        }
        Fault::Delay => {
            proxy.set_delay(Duration::from_millis(rng.u64(5..400)));
            sleep(length).await;
            proxy.set_delay(Duration::ZERO);
        }
        Fault::Cut => {
            for _ in 0..10 {
                proxy.cut();
                sleep(length / 10).await;
            }
        }
        Fault::Refuse | Fault::BlackHole => {
            proxy.set_mode(if fault == Fault::Refuse { Mode::Refuse } else { Mode::BlackHole });
            sleep(length).await;
            // Otherwise what the black hole held arrives late.
            if rng.bool() {
                proxy.cut();
            }
            proxy.set_mode(Mode::Pass);
        }
        Fault::ChangeRing => return change_ring(rig, node).await,
        Fault::Failover | Fault::MigrateSlot => {
            return Err(format!("{fault:?} needs a replicated store").into());
        }
    }
    Ok(true)
}

async fn kill_writer<DB: Database>(rig: &Rig<DB>, mut rng: Rng, after: Duration) -> Result<()> {
    let roles = &rig.crew.roles;
    let writers: Vec<_> = (0..roles.len()).filter(|&s| roles[s] != Role::Reader).collect();
    sleep(after).await;
    rig.crew.kill_and_replace(writers[rng.usize(..writers.len())])
}

async fn stop_worker<DB: Database>(rig: &Rig<DB>, seat: usize, length: Duration) -> Result<()> {
    rig.crew.signal(seat, Signal::STOP)?;
    sleep(length).await;
    rig.crew.signal(seat, Signal::CONT)
}

async fn save(server: &Server) -> Result<()> {
    loop {
        match server.command("SAVE") {
            reply if reply.starts_with("+OK") => return Ok(()),
            // For a replica that has just returned.
            reply if reply.contains("already in progress") => {
                sleep(Duration::from_millis(50)).await
            }
            reply => return Err(format!("Redis did not save: {reply}").into()),
        }
    }
}

/// Removes `node` if the ring has it and can spare it, and otherwise adds a server.
async fn change_ring<DB: Database>(rig: &Rig<DB>, node: &Node) -> Result<bool> {
    let ring = rig.cache.status().servers;
    let is_member = |url: &String| ring.iter().any(|server| server.name == *url);
    if is_member(&node.url()) && ring.len() > 2 {
        rig.cache.remove_server(&node.url()).await?;
        return Ok(true);
    }
    let spare = [node].into_iter().chain(&rig.nodes).map(Node::url).find(|url| !is_member(url));
    match rig.cache.add_server(&spare.ok_or("no server is spare")?).await {
        // Another fault has it down.
        Err(error) if error.kind() == ErrorKind::Unavailable => Ok(false),
        added => Ok(added.map(|()| true)?),
    }
}
