//! Sums up a log in one pass and in bounded memory, for `--json` and for the page.

use std::cmp::Reverse;
use std::collections::HashMap;

use rapidash::observe::{Lane, Step};
use serde::Serialize;

use super::advice;
use super::input::Skipped;
use super::repeats::{Repeat, Repeats};

const SLOWEST: usize = 10;

/// The most entries in a list of statements. The totals count the rest too.
pub(super) const MAX_STATEMENTS: usize = 10_000;

#[derive(Default, Serialize)]
pub(super) struct Summary {
    pub(super) steps: u64,
    skipped: Skipped,
    /// Steps that the library had no room to write.
    dropped: u64,
    failed: u64,
    /// In microseconds since 1970.
    start: Option<u64>,
    end: Option<u64>,
    calls: Traffic,
    cache: Traffic,
    database: Traffic,
    reads: Reads,
    slowest: Vec<Slow>,
    not_served: Vec<NotServed>,
    repeats: Vec<Repeat>,
}

#[derive(Default, Serialize)]
struct Traffic {
    count: u64,
    us: u64,
}

/// A query counts once, and a read of values once for each key.
#[derive(Default, Serialize)]
struct Reads {
    hit: u64,
    stale: u64,
    miss: u64,
    bypass: u64,
    hit_rate: Option<f64>,
}

#[derive(Serialize)]
struct Slow {
    line: u64,
    us: u64,
    tx: String,
    from: Lane,
    to: Lane,
    command: String,
    outcome: String,
    table: String,
    sql: String,
    key: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Query {
    table: String,
    sql: String,
    outcome: &'static str,
    reason: String,
}

#[derive(Serialize)]
struct NotServed {
    #[serde(flatten)]
    query: Query,
    count: u64,
    us: u64,
    /// Of the first one.
    line: u64,
    why: &'static str,
    advice: &'static str,
}

#[derive(Default)]
pub(super) struct Tally {
    summary: Summary,
    not_served: HashMap<Query, NotServed>,
    repeats: Repeats,
}

/// Numbers come from the log, so they may be anything.
fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

impl Tally {
    pub(super) fn add(&mut self, line: u64, step: &Step) {
        let summary = &mut self.summary;
        summary.steps += 1;
        summary.start = Some(summary.start.map_or(step.at, |start| start.min(step.at)));
        summary.end = summary.end.max(Some(step.at.saturating_add(step.us)));
        if step.command == "dropped" {
            return add(&mut summary.dropped, step.count.unwrap_or(0));
        }
        summary.failed += u64::from(step.outcome == "failed");
        let traffic = match (step.from, step.to) {
            (Lane::App, _) => Some(&mut summary.calls),
            (_, Lane::Cache) => Some(&mut summary.cache),
            (_, Lane::Db) => Some(&mut summary.database),
            _ => None,
        };
        if let Some(traffic) = traffic {
            traffic.count += 1;
            add(&mut traffic.us, step.us);
        }
        if step.from == Lane::App {
            self.add_read(line, step);
        }
        self.rank(line, step);
        self.repeats.add(line, step);
    }

    fn add_read(&mut self, line: u64, step: &Step) {
        let each = if step.level == "last" { step.count.unwrap_or(1) } else { 1 };
        let count = |outcome: &str| match step.outcomes.get(outcome) {
            Some(&keys) => keys,
            None if step.outcome == outcome => each,
            None => 0,
        };
        let [hit, stale, miss, bypass] = ["hit", "stale", "miss", "bypass"].map(count);
        let reads = &mut self.summary.reads;
        add(&mut reads.hit, hit);
        add(&mut reads.stale, stale);
        add(&mut reads.miss, miss);
        add(&mut reads.bypass, bypass);
        let (outcome, count) = match (miss, bypass) {
            (0, 0) => return,
            (_, 0) => ("miss", miss),
            _ => ("bypass", bypass),
        };
        let (table, sql, reason) = (step.table.clone(), step.sql.clone(), step.reason.clone());
        let query = Query { table, sql, outcome, reason };
        if self.not_served.len() < MAX_STATEMENTS || self.not_served.contains_key(&query) {
            let group = self.not_served.entry(query).or_insert_with_key(|query| {
                let (why, advice) = advice::explain(step);
                NotServed { query: query.clone(), count: 0, us: 0, line, why, advice }
            });
            add(&mut group.count, count);
            add(&mut group.us, step.us);
        }
    }

    fn rank(&mut self, line: u64, step: &Step) {
        let slowest = &mut self.summary.slowest;
        let place = slowest.partition_point(|slow| slow.us >= step.us);
        if place < SLOWEST {
            let Step { us, tx, from, to, command, outcome, table, sql, keys, .. } = step.clone();
            let key = keys.into_iter().next().unwrap_or_default();
            slowest
                .insert(place, Slow { line, us, tx, from, to, command, outcome, table, sql, key });
            slowest.truncate(SLOWEST);
        }
    }

    pub(super) fn finish(self, skipped: Skipped) -> Summary {
        let mut summary = Summary { skipped, repeats: self.repeats.finish(), ..self.summary };
        let Reads { hit, stale, miss, bypass, .. } = summary.reads;
        let all: f64 = [hit, stale, miss, bypass].map(|count| count as f64).iter().sum();
        summary.reads.hit_rate = (all > 0.0).then(|| hit as f64 / all);
        summary.not_served = self.not_served.into_values().collect();
        summary.not_served.sort_by_key(|group| (Reverse(group.us), group.line));
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_statements_end_but_totals_go_on() {
        let mut step = crate::log::missed_select();
        let mut tally = Tally::default();
        for statement in 0..=MAX_STATEMENTS {
            step.sql = statement.to_string();
            (0..5).for_each(|line| tally.add(line, &step));
        }
        let summary = tally.finish(Skipped::default());
        assert_eq!([summary.not_served.len(), summary.repeats.len()], [MAX_STATEMENTS; 2]);
        assert_eq!(summary.reads.miss, 5 * (MAX_STATEMENTS as u64 + 1));
    }
}
