//! Conditional writes, counters and locks on a keyspace's keys.

use std::sync::Arc;
use std::time::Duration;

use super::record::{Record, version_of};
use super::{Key, Keyspace};
use crate::last_level::lock::{Backoff, Lock};
use crate::last_level::routed_key::{RoutedKey, confirmed, name_of};
use crate::routing::Accept;
use crate::routing::keys::ItemKind;
use crate::store::{Op, Reply};
use crate::{Error, ErrorKind, Result};

/// A counter is stored as this plus its value, since Memcached's own cannot go below zero.
const COUNTER_ZERO: u64 = 1 << 62;
const MAX_STEP: u64 = 1 << 60;

/// `None` if the counter has left its range.
fn count_in(reply: &Reply) -> Option<i64> {
    let Reply::Found(digits, _) = reply else { return None };
    let stored: u64 = str::from_utf8(digits).ok()?.trim().parse().ok()?;
    stored.checked_signed_diff(COUNTER_ZERO).filter(|count| count.unsigned_abs() < COUNTER_ZERO)
}

/// Names one write of a key, or its absence, for [`Keyspace::compare_and_swap`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Version(pub(super) u64);

/// What [`Keyspace::get_or_lock`] found.
#[derive(Debug)]
pub enum Found<V> {
    /// The key's value.
    Value(Arc<V>),
    /// There is none, and this caller is to make it: set the key, then release the lock.
    Locked(Lock),
}

/// The writes here fail with [`Unavailable`](ErrorKind::Unavailable) if the key's server does not answer.
impl<K: Key + ?Sized, V: Send + Sync + 'static> Keyspace<K, V> {
    /// The key's fresh value and its version, from the server rather than a local copy.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    pub async fn get_versioned(&self, key: &K) -> Result<(Option<Arc<V>>, Version)> {
        let record = self.fresh_record(key, Accept::Latest).await?;
        let version = Version(version_of(record.as_ref()));
        Ok((record.and_then(|record| record.value), version))
    }

    /// Stores the value if the key still has this version, and tells whether it did.
    ///
    /// # Errors
    ///
    /// If the value cannot be stored.
    pub async fn compare_and_swap(&self, key: &K, version: Version, value: V) -> Result<bool> {
        let record = self.tiers.record(Some(value.into()), None, self.tags_of(key));
        let key = &key.text();
        let swap =
            self.tiers.modify(key, |it| (version_of(it) == version.0).then(|| record.clone()));
        self.tiers.counters.called(if version.0 == 0 { "add" } else { "swap" }, key, swap).await
    }

    /// Stores the value unless the key has a fresh one, and tells whether it did.
    ///
    /// # Errors
    ///
    /// As for [`compare_and_swap`](Self::compare_and_swap).
    pub async fn add(&self, key: &K, value: V) -> Result<bool> {
        self.compare_and_swap(key, Version(0), value).await
    }

    /// Keeps the key's value fresh for `ttl` from now. `false` if it has none.
    ///
    /// # Errors
    ///
    /// As for [`compare_and_swap`](Self::compare_and_swap).
    pub async fn touch(&self, key: &K, ttl: Duration) -> Result<bool> {
        let renewed = |old: &Record<V>| Record {
            version: old.version,
            ..self.tiers.record(old.value.clone(), Some(ttl), old.tags.clone())
        };
        let key = &key.text();
        let touch = self.tiers.modify(key, |current| current.map(renewed));
        self.tiers.counters.called("touch", key, touch).await
    }

    /// Adds to the key's counter in one atomic step, and returns its new value. A counter is apart
    /// from the key's value. It starts at 0, and ends one TTL after it was first used.
    ///
    /// # Errors
    ///
    /// [`Usage`](ErrorKind::Usage) if the keyspace has no servers, or `by` is beyond ±2^60.
    pub async fn increment(&self, key: &K, by: i64) -> Result<i64> {
        let Some(remote_tier) = &self.tiers.remote_tier else {
            let message =
                "counters live on servers; give the keyspace a remote, which may be memory://";
            return Err(Error::new(ErrorKind::Usage, message));
        };
        if by.unsigned_abs() > MAX_STEP {
            return Err(Error::new(ErrorKind::Usage, "a counter moves by at most 2^60 at a time"));
        }
        let (router, name) = (remote_tier.remote.router(), key.text());
        let RoutedKey { server, key } =
            &RoutedKey::of(&router, ItemKind::Counter, &name_of(&remote_tier.scope, &name))?;
        let increment =
            Op::Increment { key, by, initial: COUNTER_ZERO, ttl: self.tiers.settings.ttl };
        let sent = async {
            match router.send_one(*server, increment).await {
                // The server is well, and the counter at its end.
                Ok(Reply::Failed(why)) if why.contains("overflow") => Ok(Reply::Refused),
                reply => confirmed(&router, *server, reply),
            }
        };
        let reply = self.tiers.counters.called("increment", &name, sent).await?;
        let message = "the counter has left its range of ±2^62; count under another key";
        count_in(&reply).ok_or_else(|| Error::conversion(message))
    }

    /// Takes the key's lock; see [`Remote::lock`](crate::Remote::lock). It keeps out other lockers
    /// and transactions, but not plain writes.
    ///
    /// # Errors
    ///
    /// Also [`Locked`](ErrorKind::Locked), if another owner still has it after `wait`.
    pub async fn lock(&self, key: &K, ttl: Duration, wait: Duration) -> Result<Lock> {
        self.tiers.locks().lock_in(&self.tiers.local_tier.scope, &key.text(), ttl, wait).await
    }

    /// The key's lock that [`Lock::into_token`] gave this token for, perhaps in another process.
    pub fn resume_lock(&self, key: &K, token: &str) -> Lock {
        self.tiers.locks().resume_lock_in(&self.tiers.local_tier.scope, &key.text(), token)
    }

    /// The key's value, or else its lock. While another caller has the lock, it waits for either.
    ///
    /// # Errors
    ///
    /// As for [`lock`](Self::lock).
    pub async fn get_or_lock(&self, key: &K, ttl: Duration, wait: Duration) -> Result<Found<V>> {
        let mut backoff = Backoff::new(wait);
        loop {
            if let Some(value) = self.get(key).await? {
                return Ok(Found::Value(value));
            }
            match self.lock(key, ttl, Duration::ZERO).await {
                // Its last owner may have set the key since we looked.
                Ok(lock) => {
                    return Ok(self.get(key).await?.map_or(Found::Locked(lock), Found::Value));
                }
                Err(error) if error.kind() == ErrorKind::Locked && backoff.pause().await => {}
                Err(error) => return Err(error),
            }
        }
    }
}
