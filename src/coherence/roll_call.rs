//! Moves the ring to a process's list of servers, once no running process has the ring's own list.
//!
//! A process whose list differs starts a roll call, and repeats it each lease. Any process that has
//! the ring's list answers by deleting it. Each server set is settled on its own.

use std::collections::BTreeSet;

use super::env::{Env, Instant};
use super::node::Node;
use super::probe::Probes;
use super::route::{occupant, servers_of};
use super::state::{RollCall, State};
use super::view::View;
use crate::Result;

const SUBJECT: &str = "this process's list of servers";

/// How many calls must go unanswered. They are counted rather than timed, since nobody can answer
/// while the control table cannot be written.
pub(super) const CALLS: u32 = 3;
/// In leases: how long after one roll call the next may start.
const PAUSE: u32 = 4;
/// In leases: the age at which a build without roll calls renews its indexes. That drops the roll
/// call from the state, so ageing the indexes makes such a build answer too.
pub(super) const ANSWERING_AGE: u64 = 21;

/// This process's part in roll calls.
#[derive(Default)]
pub(super) struct Caller {
    /// The sets that it lists, or left out when it booted. Later ones are not its business.
    sets: BTreeSet<String>,
    paused_until: Instant,
}

struct Round<'a> {
    env: &'a Env,
    view: &'a View,
    now: Instant,
    own: &'a [String],
    sets: BTreeSet<String>,
    may_call: bool,
    probes: Probes,
}

impl Node {
    /// At boot: takes the first step, and returns whether this process awaits a roll call.
    pub(super) async fn present_list(&self) -> Result<bool> {
        let view = self.view();
        let seats = self.configured.iter().chain(&view.state.configured);
        self.caller.lock().sets = seats.map(|seat| occupant(seat).0.to_owned()).collect();
        self.follow_list().await?;
        Ok(!self.configured.is_empty() && !self.view().state.roll_calls.is_empty())
    }

    /// Answers, starts, repeats or ends roll calls, as they are due.
    pub(super) async fn follow_list(&self) -> Result<()> {
        let (view, own) = (self.view(), &self.configured);
        let differs = *own != view.state.configured;
        if own.is_empty() || !differs && view.state.roll_calls.is_empty() {
            self.observer.warnings.clear(SUBJECT);
            return Ok(());
        }
        let probes = match differs {
            true => self.probe(own.iter().chain(&view.state.wanted)).await,
            false => Probes::default(),
        };
        let (view, now) = (&*self.view(), self.env.now());
        let (sets, may_call) = {
            let caller = self.caller.lock();
            (caller.sets.clone(), now >= caller.paused_until)
        };
        let round = Round { env: &self.env, view, now, own, sets, may_call, probes };

        let mut state = view.state.clone();
        round.step(&mut state);
        if state != view.state {
            self.update(|state| round.step(state)).await?;
        }
        if !state.roll_calls.is_empty() {
            self.caller.lock().paused_until = now + view.lease() * PAUSE;
        }
        let obstacle = round.obstacle(&self.view().state);
        self.observer.warnings.track(SUBJECT, &obstacle.map_or(Ok(()), Err));
        Ok(())
    }
}

fn in_set(seats: &[String], set: &str) -> Vec<String> {
    seats.iter().filter(|seat| occupant(seat).0 == set).cloned().collect()
}

impl Round<'_> {
    /// This process's seats in a set, unless they are the ones that the ring was given.
    fn differing(&self, state: &State, set: &str) -> Option<Vec<String>> {
        let (own, listed) = (in_set(self.own, set), in_set(&state.configured, set));
        let merged = self.probes.merged(&own, &state.wanted);
        (own != listed && merged != listed).then_some(merged)
    }

    /// One of the seats' servers that is not in the ring, and did not answer.
    fn silent<'a>(&self, state: &State, seats: &'a [String]) -> Option<&'a str> {
        let is_silent = |name: &&str| {
            !state.servers.contains_key(*name) && self.probes.identity(name).is_none()
        };
        servers_of(seats).into_iter().find(is_silent)
    }

    fn step(&self, state: &mut State) {
        let mut calls = std::mem::take(&mut state.roll_calls);
        calls.retain(|set, _| self.differing(state, set).is_some());
        for set in &self.sets {
            let Some(seats) = self.differing(state, set) else { continue };
            let unanswered = match calls.get(set) {
                // A new set takes nothing from anyone.
                _ if in_set(&state.wanted, set).is_empty() => CALLS,
                _ if self.silent(state, &seats).is_some() => continue,
                Some(call) if self.has_stood(call.step) => call.unanswered.saturating_add(1),
                None if self.may_call => 0,
                _ => continue,
            };
            if unanswered < CALLS {
                calls.insert(set.clone(), RollCall { unanswered, step: self.env.random() });
                self.age_indexes(state);
                continue;
            }
            calls.remove(set);
            for list in [&mut state.configured, &mut state.wanted] {
                list.retain(|seat| occupant(seat).0 != set);
                list.extend_from_slice(&seats);
                list.sort();
            }
        }
        state.roll_calls = calls;
    }

    fn has_stood(&self, step: u64) -> bool {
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
            let seats = self.differing(state, set).filter(|it| !it.is_empty() && *it != ring)?;
            let [own, ring] = [&seats, &ring].map(|it| Vec::from_iter(servers_of(it)).join(", "));
            let until = match self.silent(state, &seats) {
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
