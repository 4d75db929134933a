//! The first pass over a history: all but the reads.

use std::collections::HashMap;

use super::Tally;
use crate::history::{Commit, Event, LEASE, Stamp, Time};

#[derive(Default)]
pub(crate) struct Commits {
    pub(super) called: HashMap<Stamp, Commit>,
    pub(super) acknowledged: HashMap<Stamp, Time>,
    /// When each began and ended.
    pub(super) syncs: Vec<(Time, Time)>,
    pub(super) tally: Tally,
}

impl Commits {
    pub(crate) fn note(&mut self, event: Event) {
        match event {
            Event::Committing(commit) => {
                self.called.insert(commit.stamp, commit);
            }
            Event::Acknowledged { stamp, at } => {
                self.acknowledged.insert(stamp, at);
            }
            Event::Synced { began, ended } => self.syncs.push((began, ended)),
            Event::WholeTables(reason, count) => {
                *self.tally.whole_tables.entry(reason).or_default() += count;
            }
            Event::Hits(hits) => self.tally.hits += hits,
            Event::Error(error) => self.tally.error(error),
            Event::Read(_) => {}
        }
    }
}

/// When a write that is left to the change log must be seen.
pub(super) struct RelayBound {
    /// When each `sync` began, with the first end of it or of a later one. Ascending.
    syncs: Vec<(Time, Time)>,
}

impl RelayBound {
    pub(super) fn new(mut syncs: Vec<(Time, Time)>) -> Self {
        syncs.sort_unstable();
        for at in (1..syncs.len()).rev() {
            syncs[at - 1].1 = syncs[at - 1].1.min(syncs[at].1);
        }
        Self { syncs }
    }

    /// A lease after it had `landed`, or at the end of any process's `sync` that began after that.
    pub(super) fn due(&self, landed: Time) -> Time {
        let next = self.syncs.get(self.syncs.partition_point(|&(began, _)| began < landed));
        next.map_or(Time::MAX, |&(_, ended)| ended).min(landed + LEASE.as_nanos() as Time)
    }
}
