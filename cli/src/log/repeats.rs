//! Finds N+1 patterns: one statement, many times over, where one call could have served.

use std::cmp::Reverse;
use std::collections::HashMap;

use rapidash::observe::{Lane, Step};
use serde::Serialize;

use super::advice;
use super::summary::MAX_STATEMENTS;

const MIN_RUN: u64 = 5;

/// A longer pause ends a run, unless it is within a transaction.
const MAX_PAUSE_US: u64 = 50_000;

/// At this many, the older half of the runs are ended, which bounds memory.
const MAX_OPEN: usize = 50_000;

/// The runs of one statement.
#[derive(Serialize)]
pub(super) struct Repeat {
    sql: String,
    /// `transaction` or `task`, for the longest run.
    within: &'static str,
    longest: u64,
    /// Where the longest run starts.
    line: u64,
    runs: u64,
    /// Of all the runs, as is `us`.
    count: u64,
    us: u64,
    advice: &'static str,
}

struct Run {
    line: u64,
    advice: &'static str,
    count: u64,
    us: u64,
    last_tx: String,
    last_end: u64,
    spans_transactions: bool,
}

#[derive(Default)]
pub(super) struct Repeats {
    /// By process, task and statement.
    open: HashMap<(String, String, String), Run>,
    found: HashMap<String, Repeat>,
}

impl Repeats {
    pub(super) fn add(&mut self, line: u64, step: &Step) {
        let counts = match (step.from, step.to) {
            // The first level makes no round trip to save.
            (Lane::App, _) => !(step.level == "first" && step.outcome == "hit"),
            // Only the trip of a write has its SQL. One of many rows is a batch already.
            (_, Lane::Db) => {
                matches!(&*step.command, "insert" | "update" | "delete") && step.count <= Some(1)
            }
            _ => false,
        };
        if !counts || step.sql.is_empty() {
            return;
        }
        let process = step.tx.split('-').next().unwrap_or_default();
        let key = (process.to_owned(), step.task.clone(), step.sql.clone());
        let is_over =
            |run: &Run| run.last_tx != step.tx && step.at.abs_diff(run.last_end) > MAX_PAUSE_US;
        if self.open.get(&key).is_some_and(is_over)
            && let Some(run) = self.open.remove(&key)
        {
            self.close(key.2.clone(), &run);
        }
        let run = self.open.entry(key).or_insert_with(|| Run {
            line,
            advice: advice::for_repeat(&step.command),
            count: 0,
            us: 0,
            last_tx: step.tx.clone(),
            last_end: 0,
            spans_transactions: false,
        });
        run.spans_transactions |= run.last_tx != step.tx;
        run.last_tx.clone_from(&step.tx);
        run.last_end = step.at.saturating_add(step.us);
        (run.count, run.us) = (run.count + 1, run.us.saturating_add(step.us));
        if self.open.len() >= MAX_OPEN {
            self.keep_newest(MAX_OPEN / 2);
        }
    }

    /// The most repeated first.
    pub(super) fn finish(mut self) -> Vec<Repeat> {
        self.keep_newest(0);
        let mut found: Vec<_> = self.found.into_values().collect();
        found.sort_by_key(|repeat| (Reverse(repeat.count), repeat.line));
        found
    }

    fn keep_newest(&mut self, kept: usize) {
        let mut runs: Vec<_> = self.open.drain().collect();
        runs.sort_by_key(|(_, run)| (run.last_end, run.line));
        self.open.extend(runs.split_off(runs.len().saturating_sub(kept)));
        runs.into_iter().for_each(|((.., sql), run)| self.close(sql, &run));
    }

    fn close(&mut self, sql: String, run: &Run) {
        let has_room = self.found.len() < MAX_STATEMENTS || self.found.contains_key(&sql);
        if run.count < MIN_RUN || !has_room {
            return;
        }
        let repeat = self.found.entry(sql).or_insert_with_key(|sql| Repeat {
            sql: sql.clone(),
            within: "",
            longest: 0,
            line: 0,
            runs: 0,
            count: 0,
            us: 0,
            advice: run.advice,
        });
        if run.count > repeat.longest {
            (repeat.longest, repeat.line) = (run.count, run.line);
            repeat.within = if run.spans_transactions { "task" } else { "transaction" };
        }
        (repeat.runs, repeat.count) = (repeat.runs + 1, repeat.count + run.count);
        repeat.us = repeat.us.saturating_add(run.us);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_runs_end_the_older_half_and_keep_its_findings() {
        let mut step = crate::log::missed_select();
        let mut repeats = Repeats::default();
        step.sql = "first".into();
        (0..MIN_RUN).for_each(|line| repeats.add(line, &step));
        for n in 1..MAX_OPEN as u64 {
            (step.sql, step.at) = (n.to_string(), n);
            repeats.add(MIN_RUN + n, &step);
        }
        assert_eq!((repeats.open.len(), repeats.found["first"].count), (MAX_OPEN / 2, MIN_RUN));
    }
}
