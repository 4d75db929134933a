//! Joins the cluster, and runs a member's background rounds.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::select;

use super::member::Member;
use super::phases::{INDEX_UNUSED, Phases};
use super::poll::{Cluster, Settings};
use super::roll_call::{CALLS, RollCaller};
use super::state::{Health, Phase};
use super::view::View;
use crate::change_log::EVERY_TABLE;
use crate::routing::sets::{is_in_process, set_and_server};
use crate::{Error, ErrorKind, Result};

/// In leases: how long after its last write a process is expected to write again.
const WRITER_IDLE: u32 = 60;

/// Joins the other processes, and returns once this one's indexes can be read.
pub(crate) async fn join(settings: Settings, member: Member) -> Result<Arc<Cluster>> {
    let (lease, vnodes) = (member.lease, member.vnodes.clone());
    let cluster = Cluster::connect(settings, Some(member)).await?;
    let shared = cluster.view().lease();
    if lease.is_some_and(|own| own.as_millis() != shared.as_millis()) {
        let message = format!(
            "this database's processes use a lease of {shared:?}, and all must agree; leave the setting out, \
             or stop them all and delete the rows of rapidash_control"
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    // Guards against a program with default settings that is pointed at a database in service.
    if vnodes.iter().any(|it| is_in_process(it)) && uses_shared_servers(&cluster) {
        let message = "other processes share cache servers for this database, and memory:// would take those \
                       from them; give the same servers or none, or wait a minute after the last has stopped";
        return Err(Error::new(ErrorKind::Config, message));
    }
    let (has_list, caller) = (!vnodes.is_empty(), RollCaller::new(vnodes, &cluster.view()));
    caller.take_turn(&cluster).await?;
    let awaits_roll_call = has_list && !cluster.view().state.roll_calls.is_empty();
    keep_up(&cluster).await?;

    let stop_on_failure = cluster.tasks.stopped.clone().drop_guard();
    let (polled, kept) = (cluster.clone(), cluster.clone());
    cluster.tasks.spawn(async move {
        repeat(&polled, "reading the control table", || polled.refresh()).await;
    });
    cluster.tasks.spawn(async move {
        let upkeep = repeat(&kept, "writing the control table", || keep_up(&kept));
        // Apart from the upkeep, so that a slow server does not delay the answer to a roll call.
        let roll_calls = repeat(&kept, "comparing lists of servers", || caller.take_turn(&kept));
        futures_util::future::join(upkeep, roll_calls).await;
    });
    let env = &cluster.env;
    // So that a service which restarts with another list begins on the new ring.
    if awaits_roll_call {
        let soon = env.now() + shared * 2 * CALLS;
        cluster.wait_until(|view| view.state.roll_calls.is_empty() || env.now() > soon).await?;
    }
    let soon = env.now() + shared * 4;
    let is_ready = |view: &View| {
        let warming = view.state.servers.values().any(|server| server.health == Health::Warming);
        cluster.indexes_are_active(view) && (env.now() > soon || !warming && view.ring_is_settled())
    };
    cluster.wait_until(is_ready).await?;
    stop_on_failure.disarm();
    Ok(cluster)
}

fn uses_shared_servers(cluster: &Cluster) -> bool {
    let view = cluster.view();
    let unused_since =
        view.shared_ms(cluster.env.now()).saturating_sub(INDEX_UNUSED * view.state.lease_ms);
    let mut indexes = view.state.tables.values().flat_map(|table| &table.indexes);
    !view.vnodes().is_empty()
        && !view.vnodes().iter().any(|vnode| is_in_process(vnode))
        && indexes.any(|index| index.seen_ms > unused_since)
}

/// Runs `work` four times a lease, until the process stops.
async fn repeat<T, F>(cluster: &Cluster, subject: &str, work: impl Fn() -> F)
where
    F: Future<Output = Result<T>>,
{
    let rounds = async {
        loop {
            tokio::time::sleep(cluster.view().lease() / 4).await;
            cluster.observer.warnings.track(subject, &work().await);
        }
    };
    cluster.tasks.stopped.run_until_cancelled(rounds).await;
}

/// Checks every server, and takes whatever steps are due.
async fn keep_up(cluster: &Cluster) -> Result<()> {
    // Taken before the checks, so that an answer is never held against a newer state.
    let (view, Some(member)) = (cluster.view(), &cluster.member) else { return Ok(()) };
    let probes = cluster.clients.probe(view.state.servers.keys().chain(view.vnodes())).await;
    cluster.health.note_probes(&view.state, &probes);
    let (phases, mut state) = (Phases::new(&cluster.env, &view, probes), view.state.clone());
    let last_write = *member.last_write.lock();
    let is_writer = last_write.is_some_and(|at| phases.now < at + view.lease() * WRITER_IDLE);
    state.servers.iter_mut().for_each(|(name, server)| phases.server(name, server, is_writer));
    phases.ring(&mut state);
    phases.declare(&mut state, member, Phase::Announced);
    state.tables.values_mut().for_each(|table| phases.indexes(table));

    // Each table has a row, so that an outside writer's UPDATE finds it.
    let rowless = state.tables.keys().map(String::as_str).chain([EVERY_TABLE]);
    let rowless = cluster.new_epochs(rowless.filter(|table| !view.epochs.contains_key(*table)));
    if !rowless.is_empty() {
        cluster.control.renew(&rowless).await?;
    }
    if state != view.state {
        cluster.store(view.revision, &state).await?;
    } else if rowless.is_empty() {
        return Ok(());
    }
    cluster.refresh().await.map(drop)
}

/// A change that the `rapidash` command has asked for.
#[derive(Clone, Copy)]
pub(crate) enum PendingChange<'a> {
    Ring,
    Table(&'a str),
}

/// Runs `change`, and moves it through its phases in case no member is there to do so.
pub(crate) async fn see_through(
    cluster: &Cluster,
    pending: PendingChange<'_>,
    change: impl Future<Output = Result<()>>,
) -> Result<()> {
    let steps = async {
        loop {
            tokio::time::sleep(cluster.view().lease() / 4).await;
            // `change` has a deadline, and reports a control table that stays out of reach.
            if let Err(error) = advance(cluster, pending).await {
                tracing::debug!(%error, "advancing a change");
            }
        }
    };
    select(pin!(change), pin!(steps)).await.factor_first().0
}

/// Takes the next step of one change, and no other. It judges no server's health: that the command
/// cannot reach one says nothing about the members.
async fn advance(cluster: &Cluster, pending: PendingChange<'_>) -> Result<()> {
    let view = cluster.refresh().await?;
    let mut state = view.state.clone();
    let is_new = |vnode: &&String| !view.state.servers.contains_key(set_and_server(vnode).1);
    let new: Vec<_> = view.vnodes().iter().filter(is_new).collect();
    let probes = cluster.clients.probe(new).await;
    let (all_answered, phases) = (probes.all_answered(), Phases::new(&cluster.env, &view, probes));
    match pending {
        // A new server that only the command cannot reach would start out fenced.
        PendingChange::Ring if !all_answered => {}
        PendingChange::Ring => phases.ring(&mut state),
        PendingChange::Table(name) => {
            state.tables.get_mut(name).into_iter().for_each(|table| phases.indexes(table));
        }
    }
    if state != view.state {
        cluster.store(view.revision, &state).await?;
    }
    Ok(())
}
