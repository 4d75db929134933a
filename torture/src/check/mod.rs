//! Holds a history against the ledger. Only the writes are kept in memory.

mod commits;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::{BTreeSet, HashMap, HashSet};

pub(crate) use commits::Commits;
use commits::RelayBound;
pub(crate) use tally::Tally;
use timeline::{Lookup, State, Timeline, Verdict};

use crate::history::{Index, Read, Row};

/// The second pass.
pub(crate) struct Checker {
    timelines: HashMap<i64, Timeline>,
    /// The ids of the rows that ever had a key.
    holders: HashMap<(Index, i64), BTreeSet<i64>>,
    excused: HashSet<(Index, i64)>,
    tally: Tally,
}

impl Checker {
    /// `ledger` has each change in order, with whether it is a deletion; stamp 0 is the initial
    /// data. `table` is what the database holds at the end.
    pub(crate) fn new(commits: Commits, ledger: &[(Row, bool)], table: &[Row]) -> Self {
        let Commits { called, acknowledged, syncs, mut tally } = commits;
        let bound = RelayBound::new(syncs);

        let mut states = HashMap::<_, Vec<_>>::new();
        let mut holders = HashMap::<_, BTreeSet<_>>::new();
        for &(row, deleted) in ledger {
            let state = match called.get(&row.stamp) {
                Some(commit) => State::new(commit, acknowledged.get(&row.stamp).copied(), &bound),
                None if row.stamp == 0 => State::INITIAL,
                None => {
                    tally.dirty += 1;
                    tally.describe(format_args!("dirty: {row:?} landed without a call of commit"));
                    continue;
                }
            };
            let state = State { row: (!deleted).then_some(row), ..state };
            states.entry(row.id).or_default().push(state);
            for index in Index::ALL {
                holders.entry((index, row.key(index))).or_default().insert(row.id);
            }
        }
        let timelines =
            states.into_iter().map(|(id, states)| (id, Timeline::new(states, &bound))).collect();
        let mut checker = Self { timelines, holders, excused: HashSet::new(), tally };

        let landed: HashSet<_> = ledger.iter().map(|(row, _)| row.stamp).collect();
        // A killed writer's increment counts too, or it could make up for one that was lost.
        let mut counters = HashMap::new();
        for (stamp, commit) in called {
            match (landed.contains(&stamp), acknowledged.contains_key(&stamp)) {
                (true, returned) => {
                    match returned {
                        true => checker.tally.count_write(&commit),
                        false => checker.tally.orphans += 1,
                    }
                    if let Some(id) = commit.increments {
                        *counters.entry(id).or_default() += 1;
                    }
                }
                (false, true) => {
                    checker.tally.lost += 1;
                    checker.tally.describe(format_args!("lost: write {stamp} never landed"));
                }
                (false, false) => {}
            }
        }
        checker.check_table(table, &counters);
        checker
    }

    fn check_table(&mut self, table: &[Row], counters: &HashMap<i64, i64>) {
        let table: HashMap<_, _> = table.iter().map(|row| (row.id, *row)).collect();
        for (id, timeline) in &self.timelines {
            let (row, last) = (table.get(id).copied(), timeline.last());
            let increments = counters.get(id).copied().unwrap_or(0);
            let missing = increments.abs_diff(row.map_or(0, |row| row.counter));
            if missing > 0 || row != last {
                self.tally.lost += missing.max(1);
                self.tally.describe(format_args!(
                    "lost: {row:?} remains of {increments} increments and the last write {last:?}"
                ));
            }
        }
    }

    pub(crate) fn read(&mut self, read: &Read) {
        self.tally.reads += read.keys.len() as u64;
        self.judge(read, false);
    }

    /// Checks a read that was made after all writers had ended.
    pub(crate) fn sweep(&mut self, read: &Read) {
        self.judge(read, true);
    }

    pub(crate) fn finish(self) -> Tally {
        Tally { excused: self.excused.len() as u64, ..self.tally }
    }

    fn judge(&mut self, read: &Read, at_rest: bool) {
        let Read { index, began, ended, .. } = *read;
        for row in read.rows.iter().filter(|row| !read.keys.contains(&row.key(index))) {
            self.tally.dirty += 1;
            self.tally.describe(format_args!("dirty: {row:?} was not asked for in {read:?}"));
        }
        // The promise is for each key on its own.
        for &key in &read.keys {
            let lookup = Lookup { index, key, began, ended, at_rest };
            let shown: Vec<_> = read.rows.iter().filter(|row| row.key(index) == key).collect();
            let holders = self.holders.get(&(index, key)).into_iter().flatten();
            let left_out = holders.filter(|&&id| shown.iter().all(|row| row.id != id));
            let rows = shown.iter().map(|&row| (row.id, Some(row)));
            for (id, row) in rows.chain(left_out.map(|&id| (id, None))) {
                let timeline = self.timelines.get(&id);
                match timeline.map_or(Verdict::Dirty, |timeline| timeline.judge(lookup, row)) {
                    Verdict::Fresh => continue,
                    Verdict::Excused => {
                        self.excused.insert((index, key));
                        continue;
                    }
                    Verdict::Stale(missed) => {
                        self.tally.stale += 1;
                        self.tally.describe(format_args!(
                            "stale: {lookup:?} showed row {id} as {row:?}, and missed {missed:?}"
                        ));
                    }
                    Verdict::Dirty => {
                        self.tally.dirty += 1;
                        self.tally.describe(format_args!("dirty: {lookup:?} showed {row:?}"));
                    }
                }
                break;
            }
        }
    }
}
