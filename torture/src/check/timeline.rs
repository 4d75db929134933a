//! The states that one row went through, and which of them a read may show.

use std::collections::HashMap;

use super::commits::RelayBound;
use crate::history::{Commit, Index, Route, Row, Stamp, Time};

#[derive(Debug, Clone, Copy)]
pub(super) struct State {
    pub(super) row: Option<Row>,
    pub(super) route: Route,
    /// When its commit was called.
    pub(super) committing: Time,
    /// When it must be seen. A killed writer's may have no such time.
    pub(super) due: Option<Time>,
}

/// One key of a read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lookup {
    pub(super) index: Index,
    pub(super) key: i64,
    pub(super) began: Time,
    pub(super) ended: Time,
    /// Whether all writers had ended, so that only the last state will do.
    pub(super) at_rest: bool,
}

#[derive(Debug)]
pub(super) enum Verdict {
    Fresh,
    Excused,
    /// With the state that should have replaced what was shown.
    Stale(State),
    Dirty,
}

pub(super) struct Timeline {
    states: Vec<State>,
    by_stamp: HashMap<Stamp, usize>,
    /// For each state, the first time that it or a later one is due. Ascending.
    due: Vec<Time>,
}

impl State {
    pub(super) const INITIAL: Self =
        Self { row: None, route: Route::Builder, committing: 0, due: Some(0) };

    /// What a commit that `returned`, or never did, leaves of a deleted row.
    pub(super) fn new(commit: &Commit, returned: Option<Time>, bound: &RelayBound) -> Self {
        let due = returned.map(|at| if commit.route.is_outside() { bound.due(at) } else { at });
        Self { row: None, route: commit.route, committing: commit.at, due }
    }

    fn matches(&self, lookup: Lookup) -> bool {
        self.row.is_some_and(|row| row.key(lookup.index) == lookup.key)
    }
}

impl Timeline {
    pub(super) fn new(mut states: Vec<State>, bound: &RelayBound) -> Self {
        states.insert(0, State::INITIAL);
        // A writer that was killed or stopped has landed by the time that the next has the lock.
        for next in 1..states.len() {
            let latest = bound.due(states[next].committing);
            let state = &mut states[next - 1];
            if state.route.is_relayed() {
                state.due = Some(state.due.map_or(latest, |due| due.min(latest)));
            }
        }
        let stamps =
            states.iter().enumerate().filter_map(|(at, state)| Some((state.row?.stamp, at)));
        let mut due = vec![Time::MAX; states.len() + 1];
        for (at, state) in states.iter().enumerate().rev() {
            due[at] = due[at + 1].min(state.due.unwrap_or(Time::MAX));
        }
        Self { by_stamp: stamps.collect(), due, states }
    }

    pub(super) fn last(&self) -> Option<Row> {
        self.states.last()?.row
    }

    /// Judges a lookup that showed this row as `shown`, or left it out.
    pub(super) fn judge(&self, lookup: Lookup, shown: Option<&Row>) -> Verdict {
        let oldest_allowed = if lookup.at_rest {
            self.states.len() - 1
        } else {
            self.due.partition_point(|&due| due < lookup.began).saturating_sub(1)
        };
        // A row's commits are called in order, as each holds the lock that the next one needs.
        let possible = self.states.partition_point(|state| state.committing <= lookup.ended);
        let possible = &self.states[..possible];
        let seen = match shown {
            Some(row) => self.by_stamp.get(&row.stamp).copied().filter(|&at| {
                possible.get(at).is_some_and(|s| s.row == Some(*row) && s.matches(lookup))
            }),
            None => possible.iter().rposition(|state| !state.matches(lookup)),
        };
        let Some(seen) = seen else { return Verdict::Dirty };
        if seen >= oldest_allowed {
            return Verdict::Fresh;
        }

        // Whatever left an entry behind, it goes once another commit that writes to it is due.
        let missed = self.states[seen..=oldest_allowed].windows(2);
        let mut missed = missed.filter(|step| step.iter().any(|state| state.matches(lookup)));
        let first = self.states[seen + 1];
        match missed.find(|step| step[1].due.is_some_and(|at| at < lookup.began)) {
            Some(step) => Verdict::Stale(step[1]),
            // Later commits to the row know nothing of the keys that a relayed write took from it.
            None if first.route.is_relayed() && !lookup.at_rest => Verdict::Fresh,
            // A killed writer's mark may be lost, but a record in the change log never is.
            None if first.due.is_none() && !first.route.is_relayed() => Verdict::Excused,
            None => Verdict::Stale(first),
        }
    }
}
