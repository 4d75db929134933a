//! Moves servers, indexes and the ring through their phases. Any process may take the next step,
//! and a compare-and-swap lets only one do so.

use std::collections::BTreeMap;
use std::time::Duration;

use super::env::{Env, Instant};
use super::node::{Declared, Node};
use super::probe::Probes;
use super::roll_call::ANSWERING_AGE;
use super::route::{occupant, servers_of};
use super::state::{
    FORMAT, Health, IndexState, Mode, Phase, RingChange, ServerState, State, TableState,
};
use super::{EVERY_TABLE, Errand, Reading};
use crate::Result;

/// In leases: how long a fenced server must go without a complaint before it returns.
const QUIET: u32 = 3;
/// How often the owner of a `memory://` store shows that it is alive, and when it is taken for dead.
const OWNER_BEAT: u64 = 2;
const OWNER_GONE: u64 = 5;
/// How often a process renews its indexes, and when one that nobody renews retires.
const INDEX_BEAT: u64 = 30;
const INDEX_UNUSED: u64 = 60;
/// How long after its last write a process is expected to write again.
const WRITER_IDLE: u32 = 60;

// Or a roll call's ageing of the indexes would be undone before it is seen.
const _: () = assert!(INDEX_BEAT > ANSWERING_AGE);

struct Upkeep<'a> {
    env: &'a Env,
    now: Instant,
    now_ms: u64,
    lease_ms: u64,
    seen: &'a BTreeMap<u64, Instant>,
    probes: Probes,
    /// Whether this process has written lately.
    is_writer: bool,
    declared: Vec<Declared>,
}

impl Node {
    /// Checks every server, and takes whatever steps are due.
    pub(super) async fn keep_up(&self) -> Result<()> {
        // Taken before the checks, so that an answer is never held against a newer state.
        let view = self.view();
        let probes = self.probe(view.state.servers.keys().chain(&view.state.wanted)).await;
        self.report_probes(&view.state, &probes);
        let (now, declared) = (self.env.now(), self.declared.lock().clone());
        let (now_ms, lease_ms) = (view.shared_ms(now), view.state.lease_ms);
        let upkeep = Upkeep {
            env: &self.env,
            now,
            now_ms,
            lease_ms,
            seen: &view.seen,
            probes,
            is_writer: self
                .last_write
                .lock()
                .is_some_and(|at| now < at + view.lease() * WRITER_IDLE),
            declared,
        };

        let mut state = view.state.clone();
        state.servers.iter_mut().for_each(|(name, server)| upkeep.server(name, server));
        upkeep.ring(&mut state);
        upkeep.declare(&mut state, Phase::Announced);
        state.tables.values_mut().for_each(|table| upkeep.indexes(table));

        // Each table has a row, so that an outside writer's UPDATE finds it.
        let rowless = state.tables.keys().map(String::as_str).chain([EVERY_TABLE]);
        let rowless = self.new_epochs(rowless.filter(|table| !view.epochs.contains_key(*table)));
        if !rowless.is_empty() {
            self.control.renew(&rowless).await?;
        }
        if state != view.state {
            self.control.swap(view.revision, self.env.random_epoch(), state.to_json()?).await?;
        } else if rowless.is_empty() {
            return Ok(());
        }
        self.refresh().await.map(drop)
    }

    /// Takes the next step of a guest's own change, and no other. It judges no server's health.
    pub(super) async fn advance(&self, errand: Errand<'_>) -> Result<()> {
        let view = self.refresh().await?;
        let mut state = view.state.clone();
        let known = |seat: &&String| view.state.servers.contains_key(occupant(seat).1);
        let new: Vec<_> = view.state.wanted.iter().filter(|seat| !known(seat)).collect();
        let probes = self.probe(new).await;
        let now = self.env.now();
        let upkeep = Upkeep {
            env: &self.env,
            now,
            now_ms: view.shared_ms(now),
            lease_ms: state.lease_ms,
            seen: &view.seen,
            probes,
            is_writer: false,
            declared: Vec::new(),
        };
        match errand {
            // A new server that only the guest cannot reach would start out fenced.
            Errand::Ring if !upkeep.probes.all_answered() => {}
            Errand::Ring => upkeep.ring(&mut state),
            Errand::Table(name) => {
                state.tables.get_mut(name).into_iter().for_each(|table| upkeep.indexes(table));
            }
        }
        if state != view.state {
            self.control.swap(view.revision, self.env.random_epoch(), state.to_json()?).await?;
        }
        Ok(())
    }

    /// The state for an empty control table. No view exists yet, so nothing needs its phases.
    pub(super) async fn first_state(&self, reading: &Reading, lease: Duration) -> State {
        let (env, lease_ms) = (&self.env, lease.as_millis() as u64);
        let probes = self.probe(&self.configured).await;
        let seats = probes.merged(&self.configured, &[]);
        let (now_ms, declared) = (reading.now_ms, self.declared.lock().clone());
        let upkeep = Upkeep {
            env,
            now: env.now(),
            now_ms,
            lease_ms,
            seen: &BTreeMap::new(),
            probes,
            is_writer: false,
            declared,
        };
        let mut state = State {
            format: FORMAT,
            lease_ms,
            place: reading.place,
            incarnation: reading.incarnation,
            recovery: Some(reading.recovery),
            namespace: env.random(),
            epoch: env.random(),
            configured: seats.clone(),
            wanted: seats,
            ..State::default()
        };
        state.ring = state.ring.changed_to(&state.wanted, env);
        upkeep.add_servers(&mut state);
        upkeep.declare(&mut state, Phase::Active);
        state
    }

    /// Guards against a program with default settings that is pointed at a database in service.
    pub(super) fn would_take_a_live_ring_private(&self) -> bool {
        let view = self.view();
        let unused_since =
            view.shared_ms(self.env.now()).saturating_sub(INDEX_UNUSED * view.state.lease_ms);
        let mut indexes = view.state.tables.values().flat_map(|table| &table.indexes);
        self.configured.iter().any(|server| is_private(server))
            && !view.state.wanted.is_empty()
            && !view.state.wanted.iter().any(|server| is_private(server))
            && indexes.any(|index| index.seen_ms > unused_since)
    }
}

pub(crate) fn is_private(seat: &str) -> bool {
    occupant(seat).1.starts_with("memory:")
}

impl Upkeep<'_> {
    fn has_stood(&self, step: u64, leases: u32) -> bool {
        let wait = Duration::from_millis(self.lease_ms) * leases;
        self.seen.get(&step).is_some_and(|&seen| self.now >= seen + wait)
    }

    fn is_older(&self, time_ms: u64, leases: u64) -> bool {
        self.now_ms.saturating_sub(time_ms) > leases * self.lease_ms
    }

    fn server(&self, name: &str, server: &mut ServerState) {
        let Some(identity) = self.probes.identity(name) else {
            // Not reaching a server is harmless until there is something to write. A writer keeps
            // it from returning, only for its next write to fence it again.
            let is_returning = server.health == Health::Warming
                || server.health == Health::Fenced && self.has_stood(server.step, 1);
            if self.is_writer && is_returning {
                server.fence(self.env);
            }
            return;
        };
        if is_private(name) {
            let ours = server.identity.is_none_or(|owner| owner == identity);
            if !ours && !self.is_older(server.seen_ms, OWNER_GONE) {
                return;
            }
            if self.is_older(server.seen_ms, OWNER_BEAT) || server.identity.is_none() {
                server.seen_ms = self.now_ms;
            }
        }
        match (server.identity.replace(identity), server.health) {
            // Nobody reads a server without an identity, so there is no view to wait out.
            (None, _) => (server.health, server.step) = (Health::Warming, self.env.random()),
            (Some(known), _) if known != identity => server.fence(self.env),
            (_, Health::Fenced) if self.has_stood(server.step, QUIET) => {
                (server.health, server.step) = (Health::Warming, self.env.random());
            }
            (_, Health::Warming) if self.has_stood(server.step, 1) => {
                (server.health, server.epoch) = (Health::Up, self.env.random());
            }
            _ => {}
        }
    }

    /// Mark on both rings, then read the new one, then stop marking the old one.
    fn ring(&self, state: &mut State) {
        match &mut state.change {
            None if !state.ring.members.keys().eq(&state.wanted) => {
                let other = state.ring.changed_to(&state.wanted, self.env);
                state.change = Some(RingChange { other, switched: false, step: self.env.random() });
                self.add_servers(state);
            }
            Some(change) if !change.switched && self.has_stood(change.step, 1) => {
                std::mem::swap(&mut state.ring, &mut change.other);
                (change.switched, change.step) = (true, self.env.random());
            }
            Some(change) if self.has_stood(change.step, 1) => {
                state.change = None;
                let seated = servers_of(state.ring.members.keys());
                state.servers.retain(|name, _| seated.contains(name.as_str()));
            }
            _ => {}
        }
    }

    fn add_servers(&self, state: &mut State) {
        for name in servers_of(&state.wanted) {
            let identity = self.probes.identity(name);
            state.servers.entry(name.to_owned()).or_insert_with(|| ServerState {
                identity,
                health: if identity.is_some() { Health::Up } else { Health::Fenced },
                epoch: self.env.random(),
                outage: self.env.random(),
                step: self.env.random(),
                seen_ms: self.now_ms,
            });
        }
    }

    fn declare(&self, state: &mut State, first_phase: Phase) {
        for Declared { index: spec, mode } in &self.declared {
            let new_table =
                || TableState { mode: *mode, epoch: self.env.random(), indexes: Vec::new() };
            let table = state.tables.entry(spec.table.clone()).or_insert_with(new_table);
            if table.mode == Mode::Off && !spec.columns.is_empty() {
                continue;
            }
            let (epoch, step) = (self.env.random(), self.env.random());
            let new = IndexState {
                columns: spec.columns.clone(),
                route: spec.route.clone(),
                phase: first_phase,
                epoch,
                step,
                seen_ms: self.now_ms,
            };
            match table.indexes.iter_mut().find(|index| index.is(spec)) {
                None => table.indexes.push(new),
                Some(index) if index.phase == Phase::Retiring => *index = new,
                Some(index) if self.is_older(index.seen_ms, INDEX_BEAT) => {
                    index.seen_ms = self.now_ms
                }
                Some(_) => {}
            }
        }
    }

    fn indexes(&self, table: &mut TableState) {
        table
            .indexes
            .retain(|index| !(index.phase == Phase::Retiring && self.has_stood(index.step, 1)));
        for index in table.indexes.iter_mut().filter(|index| index.phase != Phase::Retiring) {
            // A first-level table stays listed even when it is off, since its snapshots are still read.
            let off = table.mode == Mode::Off && !index.columns.is_empty();
            if off || self.is_older(index.seen_ms, INDEX_UNUSED) {
                index.enter(Phase::Retiring, self.env);
            } else if index.phase == Phase::Announced && self.has_stood(index.step, 1) {
                index.enter(Phase::Active, self.env);
            }
        }
    }
}
