//! Holds a history against the ledger. Only the writes are kept in memory.

mod tally;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::{BTreeSet, HashMap, HashSet};

pub(crate) use tally::Tally;
use timeline::{Lookup, State, Timeline, Verdict};

use crate::history::{Event, Index, Read, Row, Stamp, Time};

/// The first pass over a history: all but the reads.
#[derive(Default)]
pub(crate) struct Commits {
    called: HashMap<Stamp, (Time, Option<i64>)>,
    acknowledged: HashMap<Stamp, Time>,
    tally: Tally,
}

impl Commits {
    pub(crate) fn note(&mut self, event: Event) {
        match event {
            Event::Committing { stamp, at, increments } => {
                self.called.insert(stamp, (at, increments));
            }
            Event::Acknowledged { stamp, at } => {
                self.acknowledged.insert(stamp, at);
            }
            Event::Hits(hits) => self.tally.hits += hits,
            Event::Error(error) => self.tally.error(error),
            Event::Read(_) => {}
        }
    }
}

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
        let Commits { mut called, mut acknowledged, mut tally } = commits;
        tally.writes = acknowledged.len() as u64;
        called.insert(0, (0, None));
        acknowledged.insert(0, 0);

        let mut states = HashMap::<_, Vec<_>>::new();
        let mut holders = HashMap::<_, BTreeSet<_>>::new();
        for &(row, deleted) in ledger {
            let Some(&(committing, _)) = called.get(&row.stamp) else {
                tally.dirty += 1;
                tally.describe(format_args!("dirty: {row:?} landed without a call of commit"));
                continue;
            };
            states.entry(row.id).or_default().push(State {
                row: (!deleted).then_some(row),
                committing,
                acknowledged: acknowledged.get(&row.stamp).copied(),
            });
            for index in Index::ALL {
                holders.entry((index, row.key(index))).or_default().insert(row.id);
            }
        }
        let timelines =
            states.into_iter().map(|(id, states)| (id, Timeline::new(states))).collect();
        let mut checker = Self { timelines, holders, excused: HashSet::new(), tally };

        let landed: HashSet<_> = ledger.iter().map(|(row, _)| row.stamp).collect();
        // A killed writer's increment counts too, or it could make up for one that was lost.
        let mut counters = HashMap::new();
        for (stamp, (_, increments)) in called {
            match (landed.contains(&stamp), acknowledged.contains_key(&stamp)) {
                (true, returned) => {
                    checker.tally.orphans += u64::from(!returned);
                    if let Some(id) = increments {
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
