//! A transaction's last-level writes, until it commits.

use super::Change;

#[derive(Debug, Default)]
pub(crate) struct Stash {
    /// Every write in order, so that a savepoint can cut the list.
    log: Vec<(String, Change)>,
    /// Each key's last write in `log`.
    latest: foldhash::HashMap<String, usize>,
}

impl Stash {
    pub(crate) fn is_empty(&self) -> bool {
        self.log.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.log.len()
    }

    pub(super) fn get(&self, key: &str) -> Option<&Change> {
        self.latest.get(key).map(|&position| &self.log[position].1)
    }

    /// `false` for an `add` of a key that the transaction has given a value.
    pub(super) fn push(&mut self, key: String, change: Change) -> bool {
        let change = match (change, self.get(&key)) {
            // The server still has the value that this transaction deleted.
            (Change::Add(bytes, ttl), Some(Change::Delete)) => Change::Set(bytes, ttl),
            (Change::Add(..), Some(_)) => return false,
            (change, _) => change,
        };
        self.latest.insert(key.clone(), self.log.len());
        self.log.push((key, change));
        true
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        if len < self.log.len() {
            self.log.truncate(len);
            self.latest = self
                .log
                .iter()
                .enumerate()
                .map(|(position, (key, _))| (key.clone(), position))
                .collect();
        }
    }

    /// The last write to each key.
    pub(crate) fn into_changes(self) -> Vec<(String, Change)> {
        let last = self
            .log
            .into_iter()
            .enumerate()
            .filter(|(position, (key, _))| self.latest[key] == *position);
        last.map(|(_, change)| change).collect()
    }
}
