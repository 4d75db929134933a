//! Moves servers, indexes and the ring through their phases. Any process may take the next step,
//! and a compare-and-swap lets only one do so.

use std::collections::BTreeMap;
use std::time::Duration;

use super::clients::Probes;
use super::control::Reading;
use super::env::{Env, Uptime};
use super::member::{DeclaredIndex, Member};
use super::state::{Health, IndexState, Mode, Phase, RingChange, ServerState, State, TableState};
use super::view::View;
use crate::ids::{Epoch, Step};
use crate::routing::keys::FORMAT;
use crate::routing::sets::{is_in_process, servers_of};

/// In leases: how long a fenced server must answer every writer before it returns.
const QUIET: u32 = 3;
/// How often the owner of a `memory://` store shows that it is alive, and when it is taken for dead.
const OWNER_BEAT: u64 = 2;
const OWNER_GONE: u64 = 5;
/// How often a process renews its indexes, and when one that nobody renews retires.
const INDEX_BEAT: u64 = 30;
pub(super) const INDEX_UNUSED: u64 = 60;
/// The age at which a build without roll calls renews its indexes. That drops the roll call from the
/// state, so ageing the indexes makes such a build answer too.
pub(super) const ANSWERING_AGE: u64 = 21;

// Or a roll call's ageing of the indexes would be undone before it is seen.
const _: () = assert!(INDEX_BEAT > ANSWERING_AGE);

const DEFAULT_LEASE: Duration = Duration::from_secs(1);

/// What decides, at one moment, which steps are due.
pub(super) struct Phases<'a> {
    env: &'a Env,
    pub(super) now: Uptime,
    now_ms: u64,
    lease_ms: u64,
    seen: &'a BTreeMap<Step, Uptime>,
    probes: Probes,
}

/// The state for an empty control table. No view exists yet, so nothing needs its phases.
pub(super) fn first_state(env: &Env, member: &Member, probes: Probes, reading: &Reading) -> State {
    let lease_ms = member.lease.unwrap_or(DEFAULT_LEASE).as_millis() as u64;
    let vnodes = probes.merged(&member.vnodes, &[]);
    let mut state = State {
        format: FORMAT,
        lease_ms,
        place: reading.database.place,
        incarnation: reading.database.incarnation,
        recovery: Some(reading.recovery),
        namespace: env.random(),
        epoch: Epoch(env.random()),
        configured: vnodes.clone(),
        wanted: vnodes,
        ..State::default()
    };
    state.ring = state.ring.changed_to(&state.wanted, || env.random());
    let (now, now_ms, seen) = (env.now(), reading.now_ms, &BTreeMap::new());
    let phases = Phases { env, now, now_ms, lease_ms, seen, probes };
    phases.add_servers(&mut state);
    phases.declare(&mut state, member, Phase::Active);
    state
}

impl<'a> Phases<'a> {
    pub(super) fn new(env: &'a Env, view: &'a View, probes: Probes) -> Self {
        let (now, lease_ms) = (env.now(), view.state.lease_ms);
        Self { env, now, now_ms: view.shared_ms(now), lease_ms, seen: &view.seen, probes }
    }

    fn new_step(&self) -> Step {
        Step(self.env.random())
    }

    fn new_epoch(&self) -> Epoch {
        Epoch(self.env.random())
    }

    /// Whether this process has seen the step for so many leases.
    fn has_stood(&self, step: Step, leases: u32) -> bool {
        let wait = Duration::from_millis(self.lease_ms) * leases;
        self.seen.get(&step).is_some_and(|&seen| self.now >= seen + wait)
    }

    fn is_older(&self, time_ms: u64, leases: u64) -> bool {
        self.now_ms.saturating_sub(time_ms) > leases * self.lease_ms
    }

    /// `is_writer` tells whether this process has written lately.
    pub(super) fn server(&self, name: &str, server: &mut ServerState, is_writer: bool) {
        let Some(identity) = self.probes.identity(name) else {
            // Not reaching a server is harmless until there is something to write. A writer keeps
            // it from returning, only for its next write to fence it again.
            let is_returning = server.health == Health::Warming
                || server.health == Health::Fenced && self.has_stood(server.step, 1);
            if is_writer && is_returning {
                server.fence(self.env);
            }
            return;
        };
        if is_in_process(name) {
            let ours = server.identity.is_none_or(|owner| owner == identity);
            if !ours && !self.is_older(server.seen_ms, OWNER_GONE) {
                return;
            }
            if self.is_older(server.seen_ms, OWNER_BEAT) || server.identity.is_none() {
                server.seen_ms = self.now_ms;
            }
        }
        match (server.identity.replace(identity), server.health) {
            // Nobody reads a server without an identity, so there is no view that must expire first.
            (None, _) => (server.health, server.step) = (Health::Warming, self.new_step()),
            (Some(known), _) if known != identity => server.fence(self.env),
            (_, Health::Fenced) if self.has_stood(server.step, QUIET) => {
                (server.health, server.step) = (Health::Warming, self.new_step());
            }
            (_, Health::Warming) if self.has_stood(server.step, 1) => {
                (server.health, server.epoch) = (Health::Up, self.new_epoch());
            }
            _ => {}
        }
    }

    /// Mark on both rings, then read the new one, then stop marking the old one.
    pub(super) fn ring(&self, state: &mut State) {
        match &mut state.change {
            None if !state.ring.vnodes().eq(&state.wanted) => {
                let other = state.ring.changed_to(&state.wanted, || self.env.random());
                state.change = Some(RingChange { other, switched: false, step: self.new_step() });
                self.add_servers(state);
            }
            Some(change) if !change.switched && self.has_stood(change.step, 1) => {
                std::mem::swap(&mut state.ring, &mut change.other);
                (change.switched, change.step) = (true, self.new_step());
            }
            Some(change) if self.has_stood(change.step, 1) => {
                state.change = None;
                let in_ring = servers_of(state.ring.vnodes());
                state.servers.retain(|name, _| in_ring.contains(name.as_str()));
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
                epoch: self.new_epoch(),
                outage: self.new_step(),
                step: self.new_step(),
                seen_ms: self.now_ms,
            });
        }
    }

    pub(super) fn declare(&self, state: &mut State, member: &Member, first_phase: Phase) {
        for DeclaredIndex { index: spec, mode } in &*member.indexes.lock() {
            let new_table = || TableState {
                mode: *mode,
                epoch: self.new_epoch(),
                indexes: Vec::new(),
                fingerprint: None,
            };
            let table = state.tables.entry(spec.table.clone()).or_insert_with(new_table);
            if table.mode == Mode::Off && !spec.columns.is_empty() {
                continue;
            }
            let (epoch, step) = (self.new_epoch(), self.new_step());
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

    pub(super) fn indexes(&self, table: &mut TableState) {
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
