//! Counts, times and logs the statements that are sent for the application.

use std::sync::Arc;
use std::time::Instant;

use super::{BLOCK, Statement};
use crate::observe::{Lane, Meter, Observer, Pending, Timer, Trace, names};
use crate::{Error, Result};

pub(super) struct Reporter {
    queries: Arc<Meter>,
    overhead: Arc<Meter>,
    seconds: Arc<Timer>,
}

/// A statement that is under way.
pub(super) struct Report {
    reporter: Arc<Reporter>,
    started: Instant,
    step: Pending,
}

impl Reporter {
    pub(super) fn new(observer: &Observer) -> Arc<Self> {
        Arc::new(Self {
            queries: observer.counter(names::STATEMENTS, ["query"]),
            overhead: observer.counter(names::STATEMENTS, ["transaction"]),
            seconds: observer.timer(names::DATABASE_SECONDS, []),
        })
    }

    pub(super) fn start(self: &Arc<Self>, statement: &Statement) -> Report {
        if statement.overhead { &self.overhead } else { &self.queries }.add(1);
        let mut step = Trace::current().trip(Lane::Db, "");
        step.with(|draft| {
            // Of several commands, the last is what the others prepare for.
            let last = statement.text.rsplit("; ").next().filter(|_| statement.unprepared);
            let text = last.unwrap_or(&statement.text).trim_start_matches(BLOCK);
            let verb = text.split(' ').next().unwrap_or_default();
            draft.step.command = match verb {
                "SELECT" if statement.overhead => "prepare".to_owned(),
                _ => verb.to_lowercase(),
            };
            statement.describe(draft);
        });
        Report { reporter: self.clone(), started: Instant::now(), step }
    }
}

impl Report {
    /// `rows` is how many it returned or wrote.
    pub(super) fn end(mut self, rows: Result<u64, &Error>) {
        self.reporter.seconds.record(self.started.elapsed());
        self.step.with(|draft| {
            draft.step.count = rows.ok().filter(|&rows| rows > 0);
            draft.result(rows.err());
        });
    }
}
