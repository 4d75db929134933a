//! A keyspace inside a transaction.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tracing::Span;

use super::record::{Record, version_of};
use super::{Key, Keyspace};
use crate::engine::Locking;
use crate::last_level::lock::Lock;
use crate::last_level::staged_writes::{StagedEntry, StagedWrites};
use crate::observe::Trace;
use crate::{Error, ErrorKind, Result};

/// How long a transaction that dies keeps a key locked.
const LOCK_TTL: Duration = Duration::from_secs(30);

/// Nothing detects deadlocks among these locks, so a wait that is this long becomes a conflict.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// A keyspace as one transaction sees it. Writes are read back, applied after the database commits,
/// and dropped on rollback.
///
/// With optimistic locking, the commit is a [`Conflict`](ErrorKind::Conflict) if a key that was read
/// and then written has changed in between. With pessimistic locking, each key is locked when it is
/// first used, and waiting a second for it is a conflict.
pub struct Staging<'a, K: Key + ?Sized, V> {
    pub(crate) keyspace: &'a Keyspace<K, V>,
    pub(crate) staged: &'a mut StagedWrites,
    pub(crate) trace: &'a Trace,
}

struct Write<K: Key + ?Sized, V> {
    keyspace: Keyspace<K, V>,
    key: K::Owned,
    value: Option<Arc<V>>,
}

async fn lock<K: Key + ?Sized, V: Send + Sync + 'static>(
    keyspace: &Keyspace<K, V>,
    key: &K,
) -> Result<Lock> {
    let conflict = |error| Error::caused(ErrorKind::Conflict, "a last-level key is in use", error);
    let locked = keyspace.lock(key, LOCK_TTL, LOCK_WAIT).await;
    locked.map_err(|error| if error.kind() == ErrorKind::Locked { conflict(error) } else { error })
}

impl<K: Key + ?Sized, V: Send + Sync + 'static> Staging<'_, K, V> {
    /// Takes the key's lock if it must, and returns its name among the staged writes.
    async fn enter(&mut self, key: &K) -> Result<String> {
        let tiers = &self.keyspace.tiers;
        let remote = tiers.remote_tier.as_ref().map(|tier| tier.remote.identity());
        let home = remote.unwrap_or(tiers.local_tier.sender);
        let name = format!("{}{} {home:x}", tiers.local_tier.scope, key.text());
        if tiers.settings.locking == Locking::Pessimistic && !self.staged.locks.contains_key(&name)
        {
            let locked = self.trace.called("lock", lock(self.keyspace, key)).await?;
            self.staged.locks.insert(name.clone(), locked);
        }
        Ok(name)
    }

    /// The value that this transaction has written, or else the server's.
    ///
    /// # Errors
    ///
    /// If a pessimistic lock cannot be had, or the key was written as another type.
    pub async fn get(&mut self, key: &K) -> Result<Option<Arc<V>>> {
        let name = self.enter(key).await?;
        if let Some(staged) = self.staged.keyspaces.get(&name) {
            let write = (&**staged as &dyn Any).downcast_ref::<Write<K, V>>();
            let message = "this transaction wrote the key as another type";
            let write = write.ok_or_else(|| Error::conversion(message))?;
            self.log("get", key, write.value.as_deref());
            return Ok(write.value.clone());
        }
        let read = self.keyspace.get_versioned(key);
        let (value, version) = self.trace.clone().run(Span::none(), read).await?;
        if self.keyspace.tiers.settings.locking == Locking::Optimistic {
            self.staged.versions.entry(name).or_insert(version.0);
        }
        Ok(value)
    }

    /// Stores a value when the transaction commits.
    ///
    /// # Errors
    ///
    /// If a pessimistic lock cannot be had, the value cannot be stored, or a write that is made at
    /// once fails.
    pub async fn set(&mut self, key: &K, value: V) -> Result<()> {
        self.write(key, Some(value.into())).await
    }

    /// Deletes a key when the transaction commits.
    ///
    /// # Errors
    ///
    /// As for [`set`](Self::set).
    pub async fn delete(&mut self, key: &K) -> Result<()> {
        self.write(key, None).await
    }

    /// A call that went no further than the transaction.
    fn log(&self, command: &str, key: &K, value: Option<&V>) {
        let (tiers, key) = (&self.keyspace.tiers, key.text());
        let call = tiers.counters.within(self.trace).call(command);
        tiers.counters.about(call, [&*key].into_iter()).with(|draft| {
            draft.outcome("staged");
            tiers.show(draft, [value].into_iter());
        });
    }

    async fn write(&mut self, key: &K, value: Option<Arc<V>>) -> Result<()> {
        let name = self.enter(key).await?;
        let tiers = &self.keyspace.tiers;
        // Found now, while the transaction can still roll back.
        if let Some(remote_tier) = tiers.remote_tier.as_ref().filter(|_| value.is_some()) {
            remote_tier.check(&tiers.record(value.clone(), None, self.keyspace.tags_of(key)))?;
        }
        let write = Write { keyspace: self.keyspace.clone(), key: key.to_owned(), value };
        let command = if write.value.is_some() { "set" } else { "delete" };
        if tiers.settings.write_at_once {
            return self.trace.called(command, write.apply(None, true)).await.map(drop);
        }
        self.log(command, key, write.value.as_deref());
        self.staged.keyspaces.push(name, Arc::new(write));
        Ok(())
    }
}

impl<K: Key + ?Sized, V: Send + Sync + 'static> StagedEntry for Write<K, V> {
    fn check(&self, read: u64) -> BoxFuture<'_, Result<Option<Lock>>> {
        Box::pin(async move {
            let key = std::borrow::Borrow::<K>::borrow(&self.key);
            let lock = match lock(&self.keyspace, key).await {
                // An outage of the cache must not keep the database from committing.
                Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(None),
                lock => lock?,
            };
            if self.keyspace.get_versioned(key).await?.1.0 == read {
                return Ok(Some(lock));
            }
            let _ = lock.release().await;
            let message = "a last-level key has changed since it was read; read it again and retry";
            Err(Error::new(ErrorKind::Conflict, message))
        })
    }

    fn apply(&self, read: Option<u64>, certain: bool) -> BoxFuture<'_, Result<bool>> {
        Box::pin(async move {
            let (tiers, key) = (&self.keyspace.tiers, std::borrow::Borrow::<K>::borrow(&self.key));
            let value = self.value.clone().filter(|_| certain);
            let record =
                value.map(|value| tiers.record(Some(value), None, self.keyspace.tags_of(key)));
            let (Some(read), Some(record)) = (read, &record) else {
                return tiers.put(&[(key.text().into_owned(), record)]).await.map(|()| true);
            };
            // A writer outside any transaction may have come since the check. Then neither value is right.
            let if_unchanged =
                |it: Option<&Record<V>>| (version_of(it) == read).then(|| record.clone());
            let swapped = tiers.modify(&key.text(), if_unchanged).await?;
            if !swapped {
                tiers.put(&[(key.text().into_owned(), None)]).await?;
            }
            Ok(swapped)
        })
    }
}

impl<K: Key + ?Sized, V> std::fmt::Debug for Staging<'_, K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Staging").field(self.keyspace).finish()
    }
}
