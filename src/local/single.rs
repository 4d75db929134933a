//! The cache for one thread.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;
use std::time::Duration;

use foldhash::fast::RandomState;

use super::rules::{Callbacks, Departures};
use super::shard::{Shard, Write};
use super::{Local, LocalStats};
use crate::clock::{Clock, nanos};

/// A [`LocalCache`](super::LocalCache) without locks, which shares its values by `Rc`. Built by
/// [`Local::build_single_thread`].
///
/// No other thread can reach it, so the first insert after each purge interval does the purge.
pub struct SingleThreadCache<K, V, S = RandomState> {
    shard: Shard<K, Rc<V>>,
    hasher: S,
    callbacks: Callbacks<K, V>,
    clock: Clock,
    purge_interval: u64,
    purged_at: u64,
}

impl<K: Hash + Eq, V, S: BuildHasher> Local<K, V, S> {
    /// A cache for one thread, with no locks and a single shard.
    pub fn build_single_thread(self) -> SingleThreadCache<K, V, S> {
        let Self { settings, callbacks, hasher } = self;
        SingleThreadCache {
            shard: settings.shard(settings.capacity),
            hasher,
            callbacks,
            purge_interval: nanos(settings.purge_interval()),
            purged_at: settings.timing.clock.ticks(),
            clock: settings.timing.clock,
        }
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> SingleThreadCache<K, V, S> {
    #[inline]
    fn with<R>(
        &mut self,
        work: impl FnOnce(&mut Shard<K, Rc<V>>, &mut Departures<K, Rc<V>>) -> R,
    ) -> R {
        let mut departed = Departures::new();
        let result = work(&mut self.shard, &mut departed);
        self.callbacks.announce(&departed);
        result
    }

    /// The live value of `key`. The policy and the statistics count this as a read.
    #[inline]
    pub fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<Rc<V>>
    where
        K: Borrow<Q>,
    {
        let hash = self.hasher.hash_one(key);
        self.with(|shard, departed| shard.get(hash, key, departed))
    }

    /// As [`get`](Self::get), but a copy of the value.
    pub fn get_cloned<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        V: Clone,
    {
        self.get(key).map(Rc::unwrap_or_clone)
    }

    /// The live value of `key`, unseen by the policy, the statistics and the entry's TTL.
    pub fn peek<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.shard.peek(self.hasher.hash_one(key), key).map(Rc::as_ref)
    }

    /// Whether [`peek`](Self::peek) would find a value.
    pub fn contains<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.peek(key).is_some()
    }

    /// How long `key` has left, or `None` if it has no live value. An entry that never expires has
    /// [`Duration::MAX`].
    pub fn remaining_ttl<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Duration>
    where
        K: Borrow<Q>,
    {
        self.shard.remaining_ttl(self.hasher.hash_one(key), key)
    }

    /// Stores a `V` or an `Rc<V>` for the cache's TTL.
    pub fn insert(&mut self, key: K, value: impl Into<Rc<V>>) {
        self.store(key, value.into(), None);
    }

    /// Stores a value for `ttl` from now, plus the cache's jitter.
    pub fn insert_with_ttl(&mut self, key: K, value: impl Into<Rc<V>>, ttl: Duration) {
        self.store(key, value.into(), Some(ttl));
    }

    fn store(&mut self, key: K, value: Rc<V>, ttl: Option<Duration>) {
        if self.clock.ticks().saturating_sub(self.purged_at) >= self.purge_interval {
            self.purge();
        }
        let (hash, weight) = (self.hasher.hash_one(&key), self.callbacks.weigh(&key, &value));
        let write = Write { hash, key, value, weight, ttl };
        self.with(|shard, departed| shard.insert(write, departed));
    }

    /// The value of `key`, computed and stored if there is none.
    pub fn get_or_insert_with<Q>(&mut self, key: &Q, compute: impl FnOnce() -> V) -> Rc<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.get(key).unwrap_or_else(|| {
            let value = Rc::new(compute());
            self.store(key.to_owned(), value.clone(), None);
            value
        })
    }

    /// Removes `key`, and returns its value if that was live.
    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<Rc<V>>
    where
        K: Borrow<Q>,
    {
        let hash = self.hasher.hash_one(key);
        self.with(|shard, departed| shard.remove(hash, key, departed))
    }

    /// Removes the entries that `keep` refuses.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) {
        self.with(|shard, departed| shard.retain(|key, value| keep(key, value), departed));
    }

    /// Removes every entry.
    pub fn clear(&mut self) {
        self.with(Shard::clear);
    }

    /// Drops the expired entries now.
    pub fn purge(&mut self) {
        self.purged_at = self.clock.ticks();
        let mut next = Some(0);
        while let Some(from) = next {
            next = self.with(|shard, departed| shard.purge(from, departed));
        }
    }

    /// The live entries, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.shard.iter().map(|(key, value)| (key, value.as_ref()))
    }

    /// How many entries are held, including expired ones that are yet to be purged.
    pub fn len(&self) -> usize {
        self.shard.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The total weight of the entries that [`len`](Self::len) counts.
    pub fn weight(&self) -> u64 {
        self.shard.weight()
    }

    /// What the cache has done since it was built.
    pub fn stats(&self) -> LocalStats {
        self.shard.stats()
    }
}

impl<K, V, S> fmt::Debug for SingleThreadCache<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SingleThreadCache").field("len", &self.shard.len()).finish_non_exhaustive()
    }
}
