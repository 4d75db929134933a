//! The counts of a run.

use std::fmt;
use std::ops::AddAssign;

/// How many findings are described. The rest are only counted.
const EXAMPLES: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// Keys looked up. An `IN` counts once for each, as it does in `hits`.
    pub(crate) reads: u64,
    pub(crate) hits: u64,
    pub(crate) writes: u64,
    pub(crate) stale: u64,
    pub(crate) dirty: u64,
    pub(crate) lost: u64,
    pub(crate) errors: u64,
    /// Entries that were out of date only by the commit of a killed writer.
    pub(crate) excused: u64,
    /// Commits that landed although their writer never saw them return.
    pub(crate) orphans: u64,
    pub(crate) examples: Vec<String>,
}

impl Tally {
    pub(crate) fn describe(&mut self, finding: fmt::Arguments<'_>) {
        if self.examples.len() < EXAMPLES {
            self.examples.push(finding.to_string());
        }
    }

    pub(crate) fn error(&mut self, error: impl fmt::Display) {
        self.errors += 1;
        self.describe(format_args!("error: {error}"));
    }

    pub(crate) fn failure(&self) -> Option<&'static str> {
        if self.stale + self.dirty + self.lost + self.errors > 0 {
            Some("the promise was not kept")
        } else if self.hits == 0 || self.writes == 0 {
            Some("a run without hits or without writes proves nothing")
        } else {
            None
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.reads += other.reads;
        self.hits += other.hits;
        self.writes += other.writes;
        self.stale += other.stale;
        self.dirty += other.dirty;
        self.lost += other.lost;
        self.errors += other.errors;
        self.excused += other.excused;
        self.orphans += other.orphans;
        self.examples.extend(other.examples);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { reads, hits, stale, dirty, lost, errors, .. } = self;
        write!(
            f,
            "reads={reads} hits={hits} stale={stale} dirty={dirty} lost={lost} errors={errors}"
        )
    }
}
