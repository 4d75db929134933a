//! The states that one row went through, and which of them a read may show.

use std::collections::HashMap;

use crate::history::{Index, Row, Stamp, Time};

#[derive(Debug, Clone, Copy)]
pub(super) struct State {
    pub(super) row: Option<Row>,
    /// When its commit was called.
    pub(super) committing: Time,
    /// When that returned. Never, for a killed writer.
    pub(super) acknowledged: Option<Time>,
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
    /// For each state, the first acknowledgement of it or of a later one. Ascending.
    due: Vec<Time>,
}

impl State {
    fn matches(&self, lookup: Lookup) -> bool {
        self.row.is_some_and(|row| row.key(lookup.index) == lookup.key)
    }
}

impl Timeline {
    pub(super) fn new(mut states: Vec<State>) -> Self {
        states.insert(0, State { row: None, committing: 0, acknowledged: Some(0) });
        let stamps =
            states.iter().enumerate().filter_map(|(at, state)| Some((state.row?.stamp, at)));
        let mut due = vec![Time::MAX; states.len() + 1];
        for (at, state) in states.iter().enumerate().rev() {
            due[at] = due[at + 1].min(state.acknowledged.unwrap_or(Time::MAX));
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

        // A killed writer can leave an entry behind, but only until another commit writes to it.
        let missed = self.states[seen..=oldest_allowed].windows(2);
        let mut missed = missed.filter(|step| step.iter().any(|state| state.matches(lookup)));
        let first = self.states[seen + 1];
        match missed.find(|step| step[1].acknowledged.is_some_and(|at| at < lookup.began)) {
            Some(step) => Verdict::Stale(step[1]),
            None if first.acknowledged.is_none() => Verdict::Excused,
            None => Verdict::Stale(first),
        }
    }
}
