//! What has been committed and promised, and so what a read may return.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::plan::LEASE;
use super::table::{Key, Row, Rows, Schema, select};
use crate::coherence::marks::MARK_TTL;

/// A transaction from the moment that it is asked to commit.
pub(super) struct Write {
    pub(super) id: u16,
    pub(super) keys: Vec<Key>,
    pub(super) began: Duration,
    pub(super) writer_died: CancellationToken,
}

#[derive(Clone)]
struct Landed {
    write: Arc<Write>,
    version: usize,
    at: Duration,
}

pub(super) struct History {
    /// The table after each commit.
    versions: Vec<Rows>,
    /// For each entry, the oldest version that a read which starts now may show.
    floors: BTreeMap<Key, usize>,
    unannounced: BTreeMap<u16, Landed>,
    /// The commits that left records in the change log, and how many of them must be seen by now.
    logged: Vec<Landed>,
    logged_due: usize,
    /// When the mark on a stored key, or on any key, may have been lost.
    losses: Vec<(Duration, Option<String>)>,
    jumps: Vec<Duration>,
}

impl History {
    pub(super) fn new() -> Self {
        Self {
            versions: vec![Rows::default()],
            floors: BTreeMap::new(),
            unannounced: BTreeMap::new(),
            logged: Vec::new(),
            logged_due: 0,
            losses: Vec::new(),
            jumps: Vec::new(),
        }
    }

    pub(super) fn rows(&self) -> Rows {
        self.versions[self.versions.len() - 1]
    }

    pub(super) fn land(&mut self, write: Arc<Write>, rows: Rows, at: Duration, is_logged: bool) {
        let landed = Landed { write, version: self.versions.len(), at };
        self.logged.extend(is_logged.then(|| landed.clone()));
        self.unannounced.insert(landed.write.id, landed);
        self.versions.push(rows);
    }

    /// Its writer announces nothing, so only its records say when it must be seen.
    pub(super) fn leave_to_log(&mut self, id: u16) {
        self.unannounced.remove(&id);
    }

    pub(super) fn logged_writes(&self) -> usize {
        self.logged.len()
    }

    /// The first so many commits that left records must be seen. Returns the last one's entries.
    pub(super) fn acknowledge_logged(&mut self, writes: usize) -> Vec<Key> {
        while self.logged_due < writes {
            let Landed { write, version, .. } = self.logged[self.logged_due].clone();
            write.keys.iter().for_each(|&key| self.raise(key, version));
            self.logged_due += 1;
        }
        self.logged[..writes].last().map(|landed| landed.write.keys.clone()).unwrap_or_default()
    }

    /// The writer was told that every process sees its commit. False if it never landed.
    pub(super) fn acknowledge(&mut self, id: u16) -> bool {
        let Some(landed) = self.unannounced.remove(&id) else { return false };
        landed.write.keys.iter().for_each(|&key| self.raise(key, landed.version));
        true
    }

    pub(super) fn lose_mark(&mut self, at: Duration, key: Option<&str>) {
        self.losses.push((at, key.map(str::to_owned)));
    }

    /// The shared clock has jumped, so marks look expired until every process has polled.
    pub(super) fn lose_clock(&mut self, at: Duration) {
        self.jumps.push(at);
    }

    pub(super) fn unannounced(&self) -> usize {
        self.unannounced.len()
    }

    /// From now on, reads must also show the commits that were never acknowledged, except where
    /// the writer died and its mark was lost before its commit landed.
    pub(super) fn settle(&mut self, schema: &Schema) {
        for Landed { write, version, at } in std::mem::take(&mut self.unannounced).into_values() {
            // A writer's idea of the time can lag by as long as a poll may take.
            let expired = at - write.began > MARK_TTL - LEASE * 3
                || self.jumps.iter().any(|&jump| jump <= at && write.began <= jump + LEASE);
            for &key in &write.keys {
                let lost = self.losses.iter().any(|(time, stored)| {
                    (write.began..=at).contains(time)
                        && stored.as_ref().is_none_or(|stored| stored.ends_with(schema.key(key)))
                });
                if !(write.writer_died.is_cancelled() && (lost || expired)) {
                    self.raise(key, version);
                }
            }
        }
    }

    fn raise(&mut self, key: Key, version: usize) {
        let floor = self.floors.entry(key).or_default();
        *floor = version.max(*floor);
    }

    /// A commit that left records must be seen a lease later, whatever became of its writer.
    pub(super) fn floor(&mut self, key: Key, now: Duration) -> usize {
        self.acknowledge_logged(self.logged.partition_point(|landed| landed.at + LEASE <= now));
        self.floors.get(&key).copied().unwrap_or(0)
    }

    /// What is wrong with `rows`, as the answer to a read that began when the floor was `floor`.
    pub(super) fn judge(&self, key: Key, floor: usize, rows: &[Row]) -> Option<String> {
        match self.versions.iter().rposition(|version| select(version, key) == rows) {
            Some(version) if version >= floor => None,
            Some(_) => {
                Some(format!("stale: {rows:?}, not {:?}", select(&self.versions[floor], key)))
            }
            None => Some(format!("never committed: {rows:?}")),
        }
    }
}
