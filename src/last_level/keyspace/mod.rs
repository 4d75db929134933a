//! Typed keyspaces: local, remote, or a local tier over a remote one.

mod atomic;
mod background;
mod builder;
mod cached;
mod failover;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod key;
mod load;
mod load_end;
mod loaders;
mod local_tier;
mod record;
mod remote_tier;
mod settings;
#[cfg(test)]
mod simulation;
mod slot;
mod staging;
mod stats;
mod tags;
mod tiers;

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub use atomic::{Found, Version};
pub use builder::KeyspaceBuilder;
pub use cached::Cached;
pub use key::Key;
pub use loaders::Loader;
pub use staging::Staging;
pub use stats::KeyspaceStats;

use self::record::{Record, until};
use self::tiers::Tiers;
use crate::Result;
use crate::routing::Accept;

type Tagger<K> = Arc<dyn Fn(&K) -> Vec<String> + Send + Sync>;

/// Values of one type under one name. It is cheap to clone and to share.
///
/// A server that cannot be reached makes a read a miss, and a write an
/// [`Unavailable`](crate::ErrorKind::Unavailable) error.
///
/// ```
/// # #[tokio::main] async fn main() -> rapidash::Result<()> {
/// use std::time::Duration;
/// use rapidash::Keyspace;
///
/// let lengths = Keyspace::<str, usize>::builder("lengths").ttl(Duration::from_secs(30)).build();
/// let length = lengths.get_or_load("eu", || async { Ok::<_, std::io::Error>(2) }).await?;
/// assert_eq!(*length, 2);
/// # Ok(()) }
/// ```
pub struct Keyspace<K: Key + ?Sized, V> {
    tiers: Arc<Tiers<V>>,
    loaders: Arc<[Loader<K, V>]>,
    tagger: Option<Tagger<K>>,
}

impl<K: Key + ?Sized, V: Send + Sync + 'static> Keyspace<K, V> {
    /// Starts setting up a keyspace. Those with one name on the same servers share their entries.
    pub fn builder(name: &str) -> KeyspaceBuilder<K, V> {
        KeyspaceBuilder::new(name)
    }

    fn tags_of(&self, key: &K) -> Vec<String> {
        self.tagger.as_ref().map_or_else(Vec::new, |tags| tags(key))
    }

    fn fresh(&self, record: Option<Record<V>>, now: u64) -> Option<Record<V>> {
        record.filter(|record| record.value.is_some() && self.tiers.is_fresh(record, now))
    }

    async fn fresh_record(&self, key: &K, accept: Accept) -> Result<Option<Record<V>>> {
        let record = self.tiers.look(&[&key.text()], accept).await?.records.pop().flatten();
        Ok(self.fresh(record, self.tiers.now()))
    }

    /// The key's fresh value. It calls no loader.
    ///
    /// # Errors
    ///
    /// Only if the keyspace is on a cache that has no servers.
    pub async fn get(&self, key: &K) -> Result<Option<Arc<V>>> {
        Ok(self.fresh_record(key, Accept::Copies).await?.and_then(|record| record.value))
    }

    /// The fresh values of `keys`, in their order, in one round trip to each server.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item = impl Borrow<K>>,
    ) -> impl Future<Output = Result<Vec<Option<Arc<V>>>>> + Send {
        let keys: Vec<_> = keys.into_iter().map(|key| key.borrow().text().into_owned()).collect();
        async move {
            let keys: Vec<_> = keys.iter().map(String::as_str).collect();
            let records = self.tiers.look(&keys, Accept::Copies).await?.records;
            let now = self.tiers.now();
            Ok(records.into_iter().map(|record| self.fresh(record, now)?.value).collect())
        }
    }

    /// How much longer the key's value is fresh.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    pub async fn remaining_ttl(&self, key: &K) -> Result<Option<Duration>> {
        let tiers = &self.tiers;
        let Some(record) = self.fresh_record(key, Accept::Latest).await? else { return Ok(None) };
        // With no servers, reads may have renewed the entry.
        let only_tier = tiers.local_tier.values.as_ref().filter(|_| tiers.remote_tier.is_none());
        let left = only_tier.and_then(|local| local.remaining_ttl(&*key.text()));
        let renewed = left.map(|left| left.saturating_sub(tiers.settings.stale_for));
        Ok(renewed.or(Some(until(tiers.now(), record.fresh_until))))
    }

    /// Stores a value, and keeps any load of its key that is under way from storing its own.
    pub fn set(&self, key: &K, value: V) -> Set<'_, V> {
        self.set_many([(key, value)])
    }

    /// Stores several values, in one round trip to each server.
    pub fn set_many(&self, entries: impl IntoIterator<Item = (impl Borrow<K>, V)>) -> Set<'_, V> {
        let entries = entries.into_iter().map(|(key, value)| {
            (key.borrow().text().into_owned(), self.tags_of(key.borrow()), value)
        });
        Set { tiers: &self.tiers, entries: entries.collect(), ttl: None }
    }

    /// Deletes a key and its failover copy, and keeps any load of it that is under way from storing.
    ///
    /// # Errors
    ///
    /// If its server did not confirm that.
    pub async fn delete(&self, key: &K) -> Result<()> {
        self.delete_many([key]).await
    }

    /// Deletes several keys, in one round trip to each server.
    ///
    /// # Errors
    ///
    /// As for [`delete`](Self::delete).
    pub fn delete_many(
        &self,
        keys: impl IntoIterator<Item = impl Borrow<K>>,
    ) -> impl Future<Output = Result<()>> + Send {
        let deletes = keys.into_iter().map(|key| (key.borrow().text().into_owned(), None));
        self.tiers.write(deletes.collect())
    }

    /// Invalidates every entry of this keyspace that has the tag.
    ///
    /// # Errors
    ///
    /// As for [`delete`](Self::delete).
    pub async fn invalidate_tag(&self, tag: &str) -> Result<()> {
        self.tiers.counters.called("invalidate", tag, self.tiers.invalidate(Some(tag))).await
    }

    /// Invalidates every entry, but no counter or lock. With servers it takes half a second.
    ///
    /// # Errors
    ///
    /// If any server did not confirm that.
    pub async fn clear(&self) -> Result<()> {
        self.tiers.counters.called("invalidate", "*", self.tiers.invalidate(None)).await
    }

    /// The keys and values in the local tier, as they are now.
    pub fn local_entries(&self) -> Vec<(String, Arc<V>)> {
        let entries = self.tiers.local_tier.values.iter().flat_map(|local| local.iter());
        entries.filter_map(|(key, record)| Some((key.to_string(), record.value.clone()?))).collect()
    }

    /// Counts of what it has done.
    pub fn stats(&self) -> KeyspaceStats {
        self.tiers.counters.snapshot()
    }
}

/// A write to a keyspace that has yet to be awaited.
#[must_use = "nothing is stored until this is awaited"]
pub struct Set<'a, V> {
    tiers: &'a Tiers<V>,
    entries: Vec<(String, Vec<String>, V)>,
    ttl: Option<Duration>,
}

impl<V> Set<'_, V> {
    /// Keeps it fresh this long, rather than for the keyspace's TTL.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Gives it a tag, beside those of its key.
    pub fn tag(mut self, tag: &str) -> Self {
        self.entries.iter_mut().for_each(|(_, tags, _)| tags.push(tag.to_owned()));
        self
    }
}

impl<'a, V: Send + Sync + 'static> IntoFuture for Set<'a, V> {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'a, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        let record = |(key, tags, value)| {
            (key, Some(self.tiers.record(Some(Arc::new(value)), self.ttl, tags)))
        };
        Box::pin(self.tiers.write(self.entries.into_iter().map(record).collect()))
    }
}

impl<K: Key + ?Sized, V> Clone for Keyspace<K, V> {
    fn clone(&self) -> Self {
        let Self { tiers, loaders, tagger } = self;
        Self { tiers: tiers.clone(), loaders: loaders.clone(), tagger: tagger.clone() }
    }
}

impl<K: Key + ?Sized, V> std::fmt::Debug for Keyspace<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Keyspace").field(&self.tiers.local_tier.scope).finish()
    }
}

impl<V> std::fmt::Debug for Set<'_, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Set").field("ttl", &self.ttl).finish_non_exhaustive()
    }
}
