//! Moves the ring to a process's list of servers, once no running process has the ring's own list.
//!
//! A process whose list differs starts a roll call, and repeats it each lease. Any process that has
//! the ring's list answers by deleting it. Each server set is settled on its own.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::clients::Probes;
use super::env::{Env, Uptime};
use super::phases::ANSWERING_AGE;
use super::poll::Cluster;
use super::state::{RollCall, State};
use super::view::View;
use crate::Result;
use crate::ids::Step;
use crate::routing::sets::{servers_of, set_and_server};

const SUBJECT: &str = "this process's list of servers";

/// How many calls must go unanswered. They are counted rather than timed, since nobody can answer
/// while the control table cannot be written.
pub(super) const CALLS: u32 = 3;
/// In leases: how long after one roll call the next may start.
const PAUSE: u32 = 4;

/// This process's part in roll calls.
pub(super) struct RollCaller {
    own: Vec<String>,
    /// The sets that it lists, or left out when it booted. It ignores sets that are added later.
    sets: BTreeSet<String>,
    paused_until: Mutex<Uptime>,
}

struct Round<'a> {
    env: &'a Env,
    view: &'a View,
    now: Uptime,
    own: &'a [String],
    sets: &'a BTreeSet<String>,
    may_call: bool,
    probes: Probes,
}

impl RollCaller {
    pub(super) fn new(own: Vec<String>, view: &View) -> Self {
        let vnodes = own.iter().chain(&view.state.configured);
        let sets = vnodes.map(|vnode| set_and_server(vnode).0.to_owned()).collect();
        Self { own, sets, paused_until: Mutex::default() }
    }

    /// Answers, starts, repeats or ends roll calls, as they are due.
    pub(super) async fn take_turn(&self, cluster: &Cluster) -> Result<()> {
        let (view, own) = (cluster.view(), &self.own);
        let differs = *own != view.state.configured;
        if own.is_empty() || !differs && view.state.roll_calls.is_empty() {
            cluster.observer.warnings.clear(SUBJECT);
            return Ok(());
        }
        let probes = match differs {
            true => cluster.clients.probe(own.iter().chain(&view.state.wanted)).await,
            false => Probes::default(),
        };
        let (view, now) = (&*cluster.view(), cluster.env.now());
        let (sets, may_call) = (&self.sets, now >= *self.paused_until.lock());
        let round = Round { env: &cluster.env, view, now, own, sets, may_call, probes };

        let mut state = view.state.clone();
        round.step(&mut state);
        if state != view.state {
            cluster.update(|state| round.step(state)).await?;
        }
        if !state.roll_calls.is_empty() {
            *self.paused_until.lock() = now + view.lease() * PAUSE;
        }
        let obstacle = round.obstacle(&cluster.view().state);
        cluster.observer.warnings.track(SUBJECT, &obstacle.map_or(Ok(()), Err));
        Ok(())
    }
}

fn in_set(vnodes: &[String], set: &str) -> Vec<String> {
    vnodes.iter().filter(|vnode| set_and_server(vnode).0 == set).cloned().collect()
}

impl Round<'_> {
    /// This process's virtual nodes in a set, unless they are the ones that the ring was given.
    fn differing(&self, state: &State, set: &str) -> Option<Vec<String>> {
        let (own, listed) = (in_set(self.own, set), in_set(&state.configured, set));
        let merged = self.probes.merged(&own, &state.wanted);
        (own != listed && merged != listed).then_some(merged)
    }

    /// One of their servers that is not in the ring, and did not answer.
    fn silent<'a>(&self, state: &State, vnodes: &'a [String]) -> Option<&'a str> {
        let is_silent = |name: &&str| {
            !state.servers.contains_key(*name) && self.probes.identity(name).is_none()
        };
        servers_of(vnodes).into_iter().find(is_silent)
    }

    fn step(&self, state: &mut State) {
        let mut calls = std::mem::take(&mut state.roll_calls);
        calls.retain(|set, _| self.differing(state, set).is_some());
        for set in self.sets {
            let Some(vnodes) = self.differing(state, set) else { continue };
            let unanswered = match calls.get(set) {
                // A new set takes nothing from anyone.
                _ if in_set(&state.wanted, set).is_empty() => CALLS,
                _ if self.silent(state, &vnodes).is_some() => continue,
                Some(call) if self.has_stood(call.step) => call.unanswered.saturating_add(1),
                None if self.may_call => 0,
                _ => continue,
            };
            if unanswered < CALLS {
                calls.insert(set.clone(), RollCall { unanswered, step: Step(self.env.random()) });
                self.age_indexes(state);
                continue;
            }
            calls.remove(set);
            for list in [&mut state.configured, &mut state.wanted] {
                list.retain(|vnode| set_and_server(vnode).0 != set);
                list.extend_from_slice(&vnodes);
                list.sort();
            }
        }
        state.roll_calls = calls;
    }

    fn has_stood(&self, step: Step) -> bool {
        self.view.seen.get(&step).is_some_and(|&seen| self.now >= seen + self.view.lease())
    }

    fn age_indexes(&self, state: &mut State) {
        let aged = self.view.shared_ms(self.now).saturating_sub(ANSWERING_AGE * state.lease_ms);
        for index in state.tables.values_mut().flat_map(|table| &mut table.indexes) {
            index.seen_ms = index.seen_ms.min(aged);
        }
    }

    /// Why the ring lacks servers that this process lists.
    fn obstacle(&self, state: &State) -> Option<String> {
        self.sets.iter().find_map(|set| {
            let ring = in_set(&state.wanted, set);
            let vnodes = self.differing(state, set).filter(|it| !it.is_empty() && *it != ring)?;
            let [own, ring] = [&vnodes, &ring].map(|it| Vec::from_iter(servers_of(it)).join(", "));
            let until = match self.silent(state, &vnodes) {
                Some(name) => {
                    let cause = self.probes.error(name).map(|error| format!(" ({error})"));
                    format!("until {name} answers{}", cause.unwrap_or_default())
                }
                None => "while a running process lists that".to_owned(),
            };
            Some(format!("it has {own}, but the ring stays on {ring} {until}"))
        })
    }
}
