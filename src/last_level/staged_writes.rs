//! A transaction's last-level writes, until it commits.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{BoxFuture, join, join_all};

use super::lock::Lock;
use super::one_off::{Change, OneOffStore};
use crate::Result;

/// Writes in order, so that a savepoint can cut the list.
pub(super) struct Log<T> {
    writes: Vec<(String, T)>,
    /// Each key's last write.
    latest: BTreeMap<String, usize>,
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self { writes: Vec::new(), latest: BTreeMap::new() }
    }
}

impl<T> Log<T> {
    pub(super) fn get(&self, key: &str) -> Option<&T> {
        self.latest.get(key).map(|&position| &self.writes[position].1)
    }

    pub(super) fn push(&mut self, key: String, write: T) {
        self.latest.insert(key.clone(), self.writes.len());
        self.writes.push((key, write));
    }

    fn truncate(&mut self, len: usize) {
        if len < self.writes.len() {
            self.writes.truncate(len);
            self.latest = self.writes.iter().map(|(key, _)| key.clone()).zip(0..).collect();
        }
    }

    /// The last write to each key, by key.
    fn outcome(&self) -> Vec<&(String, T)> {
        self.latest.values().map(|&position| &self.writes[position]).collect()
    }
}

/// A write to a keyspace. `read` is the version that the transaction saw, if that is to be checked.
pub(super) trait StagedEntry: Any + Send + Sync {
    /// Locks the key and fails with a conflict if it has changed, before the database commits.
    fn check(&self, read: u64) -> BoxFuture<'_, Result<Option<Lock>>>;

    /// Unless the commit is `certain`, the key is deleted. Tells whether the write took effect.
    fn apply(&self, read: Option<u64>, certain: bool) -> BoxFuture<'_, Result<bool>>;
}

#[derive(Default)]
pub(crate) struct StagedWrites {
    pub(super) one_off: Log<Change>,
    /// These three go by a keyspace's name, a colon, the key, a space and where it is kept.
    pub(super) keyspaces: Log<Arc<dyn StagedEntry>>,
    pub(super) versions: foldhash::HashMap<String, u64>,
    pub(super) locks: foldhash::HashMap<String, Lock>,
}

/// How many writes of each kind there were at a savepoint.
pub(crate) type Checkpoint = (usize, usize);

impl StagedWrites {
    /// Whether it has nothing to write or release.
    pub(crate) fn is_empty(&self) -> bool {
        self.checkpoint() == (0, 0) && self.locks.is_empty()
    }

    pub(crate) fn checkpoint(&self) -> Checkpoint {
        (self.one_off.writes.len(), self.keyspaces.writes.len())
    }

    pub(crate) fn truncate(&mut self, (one_off, staged): Checkpoint) {
        self.one_off.truncate(one_off);
        self.keyspaces.truncate(staged);
    }

    /// `false` for an `add` of a key that the transaction has given a value.
    pub(super) fn push(&mut self, key: String, change: Change) -> bool {
        let change = match (change, self.one_off.get(&key)) {
            // The server still has the value that this transaction deleted.
            (Change::Add(bytes, ttl), Some(Change::Delete)) => Change::Set(bytes, ttl),
            (Change::Add(..), Some(_)) => return false,
            (change, _) => change,
        };
        self.one_off.push(key, change);
        true
    }

    pub(crate) fn keys(&self) -> Vec<String> {
        let one_off = self.one_off.outcome().into_iter().map(|(key, _)| key);
        let staged =
            self.keyspaces.outcome().into_iter().filter_map(|(key, _)| key.rsplit_once(' '));
        one_off.cloned().chain(staged.map(|(key, _)| key.to_owned())).collect()
    }

    /// Takes its locks in the keys' order, so that two transactions cannot wait for each other.
    pub(crate) async fn check(&mut self) -> Result<()> {
        for (key, staged) in self.keyspaces.outcome() {
            if let Some(&read) = self.versions.get(key) {
                self.locks.extend(staged.check(read).await?.map(|lock| (key.clone(), lock)));
            }
        }
        Ok(())
    }

    /// Tells whether every write took effect. Unless the commit is `certain`, either the old values
    /// or the new ones are wrong, so the keys are deleted.
    pub(crate) async fn apply(&self, store: &OneOffStore, certain: bool) -> Result<bool> {
        let change = |(key, change): &(String, Change)| {
            (key.clone(), if certain { change.clone() } else { Change::Delete })
        };
        let one_off: Vec<_> = self.one_off.outcome().into_iter().map(change).collect();
        let mut staged = Vec::new();
        for (key, write) in self.keyspaces.outcome() {
            staged.push(write.apply(self.versions.get(key).copied(), certain));
        }
        let (one_off, staged) = join(store.apply(&one_off), join_all(staged)).await;
        let applied = [one_off?, staged.into_iter().collect::<Result<_>>()?];
        Ok(applied.iter().flatten().all(|&applied| applied))
    }

    pub(crate) async fn unlock(self) {
        join_all(self.locks.into_values().map(Lock::release).collect::<Vec<_>>()).await;
    }
}
