//! The counts of a run.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use crate::history::{Cause, Commit, Route};

/// How many findings are described. The rest are only counted.
const EXAMPLES: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// Keys looked up. An `IN` counts once for each, as it does in `hits`.
    pub(crate) reads: u64,
    pub(crate) hits: u64,
    /// Writes whose commits returned.
    pub(crate) routes: BTreeMap<Route, u64>,
    /// The same writes.
    pub(crate) causes: BTreeMap<Cause, u64>,
    /// Invalidations of a whole table, by their reason. Each hides whatever was stale.
    pub(crate) whole_tables: BTreeMap<String, u64>,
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

    pub(super) fn count_write(&mut self, commit: &Commit) {
        *self.routes.entry(commit.route).or_default() += 1;
        *self.causes.entry(commit.cause).or_default() += 1;
    }

    /// Why the run fails, if it should have had writes of all these routes and causes.
    pub(crate) fn failure(&self, routes: &[Route], causes: &[Cause]) -> Option<String> {
        if self.stale + self.dirty + self.lost + self.errors > 0 {
            return Some("the promise was not kept".to_owned());
        }
        let routes = routes.iter().filter(|route| !self.routes.contains_key(route));
        let causes = causes.iter().filter(|cause| !self.causes.contains_key(cause));
        let mut lacking = Vec::from_iter((self.hits == 0).then(|| "hits".to_owned()));
        lacking.extend(routes.map(|route| format!("{route:?} writes")));
        lacking.extend(causes.map(|cause| format!("{cause:?} writes")));
        (!lacking.is_empty())
            .then(|| format!("a run without {} proves too little", lacking.join(" or ")))
    }

    /// What was written, and how often that emptied the cache.
    pub(crate) fn writes(&self) -> String {
        let Self { routes, causes, whole_tables, .. } = self;
        let whole: u64 = whole_tables.values().sum();
        format!(
            "writes: {routes:?} by {causes:?}; whole-table invalidations: {whole} {whole_tables:?}"
        )
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.reads += other.reads;
        self.hits += other.hits;
        add_counts(&mut self.routes, other.routes);
        add_counts(&mut self.causes, other.causes);
        add_counts(&mut self.whole_tables, other.whole_tables);
        self.stale += other.stale;
        self.dirty += other.dirty;
        self.lost += other.lost;
        self.errors += other.errors;
        self.excused += other.excused;
        self.orphans += other.orphans;
        self.examples.extend(other.examples);
    }
}

fn add_counts<K: Ord>(total: &mut BTreeMap<K, u64>, more: BTreeMap<K, u64>) {
    for (key, count) in more {
        *total.entry(key).or_default() += count;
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
