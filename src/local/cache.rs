//! The cache that threads share.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::flight::{Flights, Outcome};
use super::purger::{Purge, Scheduled};
use super::rules::{Callbacks, Departures};
use super::shard::{Shard, Write};
use super::{Local, LocalStats};

/// A bounded, synchronous cache, built by [`Local`]. Clones share their entries.
pub struct LocalCache<K, V, S = RandomState>(Arc<Shared<K, V, S>>);

struct Shared<K, V, S> {
    parts: Box<[LockedShard<K, V>]>,
    hasher: S,
    callbacks: Callbacks<K, V>,
    _purge: Scheduled,
}

/// Aligned so that no two locks share a cache line.
#[repr(align(128))]
struct LockedShard<K, V>(Mutex<State<K, V>>);

struct State<K, V> {
    shard: Shard<K, Arc<V>>,
    flights: Flights<K, V>,
}

impl<K, V, S> Shared<K, V, S> {
    #[inline]
    fn part(&self, hash: u64) -> &LockedShard<K, V> {
        // Mixed, so that a weak hasher still spreads and a shard's keys share none of the bits that
        // its table uses.
        let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        &self.parts[((mixed * self.parts.len() as u64) >> 32) as usize]
    }

    /// Works under a shard's lock, then announces and drops what left.
    #[inline]
    fn with<R>(
        &self,
        part: &LockedShard<K, V>,
        work: impl FnOnce(&mut State<K, V>, &mut Departures<K, Arc<V>>) -> R,
    ) -> R {
        let mut departed = Departures::new();
        let result = work(&mut part.0.lock(), &mut departed);
        self.callbacks.announce(&departed);
        result
    }
}

impl<K, V, S> Purge for Shared<K, V, S> {
    fn purge(&self) {
        for part in &self.parts {
            let mut next = Some(0);
            while let Some(from) = next {
                next = self.with(part, |state, departed| state.shard.purge(from, departed));
            }
        }
    }
}

/// Releases a computation's waiters if it unwinds.
struct Computing<'a, K, V> {
    part: &'a LockedShard<K, V>,
    hash: u64,
    outcome: Outcome<V>,
}

impl<K, V> Drop for Computing<'_, K, V> {
    fn drop(&mut self) {
        if self.outcome.get().is_none() {
            self.part.0.lock().flights.finish(self.hash, &self.outcome);
            self.outcome.get_or_init(|| None);
        }
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> Local<K, V, S> {
    /// A cache that threads can share.
    pub fn build(self) -> LocalCache<K, V, S>
    where
        K: Send + 'static,
        V: Send + Sync + 'static,
        S: Send + Sync + 'static,
    {
        let state = |share| State { shard: self.settings.shard(share), flights: Flights::new() };
        let parts = self.shares().map(|share| LockedShard(Mutex::new(state(share)))).collect();
        LocalCache(Arc::new_cyclic(|shared: &Weak<Shared<K, V, S>>| Shared {
            parts,
            hasher: self.hasher,
            callbacks: self.callbacks,
            _purge: Scheduled::new(shared.clone(), self.settings.purge_interval()),
        }))
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> LocalCache<K, V, S> {
    /// The live value of `key`. The policy and the statistics count this as a read.
    #[inline]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        let hash = self.0.hasher.hash_one(key);
        self.0.with(self.0.part(hash), |state, departed| state.shard.get(hash, key, departed))
    }

    /// As [`get`](Self::get), but a copy of the value.
    pub fn get_cloned<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        V: Clone,
    {
        self.get(key).map(Arc::unwrap_or_clone)
    }

    /// The live value of `key`, unseen by the policy, the statistics and the entry's TTL.
    pub fn peek<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        let hash = self.0.hasher.hash_one(key);
        self.0.part(hash).0.lock().shard.peek(hash, key).cloned()
    }

    /// Whether [`peek`](Self::peek) would find a value.
    pub fn contains<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.remaining_ttl(key).is_some()
    }

    /// How long `key` has left, or `None` if it has no live value. An entry that never expires has
    /// [`Duration::MAX`].
    pub fn remaining_ttl<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Duration>
    where
        K: Borrow<Q>,
    {
        let hash = self.0.hasher.hash_one(key);
        self.0.part(hash).0.lock().shard.remaining_ttl(hash, key)
    }

    /// Stores a `V` or an `Arc<V>` for the cache's TTL.
    pub fn insert(&self, key: K, value: impl Into<Arc<V>>) {
        self.store(self.prepare(key, value.into(), None));
    }

    /// Stores a value for `ttl` from now, plus the cache's jitter.
    pub fn insert_with_ttl(&self, key: K, value: impl Into<Arc<V>>, ttl: Duration) {
        self.store(self.prepare(key, value.into(), Some(ttl)));
    }

    fn prepare(&self, key: K, value: Arc<V>, ttl: Option<Duration>) -> Write<K, Arc<V>> {
        let (hash, weight) = (self.0.hasher.hash_one(&key), self.0.callbacks.weigh(&key, &value));
        Write { hash, key, value, weight, ttl }
    }

    fn store(&self, write: Write<K, Arc<V>>) {
        self.0.with(self.0.part(write.hash), |state, departed| {
            state.flights.supersede(write.hash, &write.key);
            state.shard.insert(write, departed);
        });
    }

    /// The value of `key`, computed and stored if there is none.
    ///
    /// One caller at a time computes a key, with no lock held, and the others block for its value.
    /// If it panics, one of them takes over. If the key is inserted or removed meanwhile, or
    /// [`retain`](Self::retain) or [`clear`](Self::clear) runs, the value goes to its own caller
    /// alone and is not stored. `compute` must not wait for its own key.
    pub fn get_or_insert_with<Q>(&self, key: &Q, compute: impl FnOnce() -> V) -> Arc<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.get(key) {
            return value;
        }
        let hash = self.0.hasher.hash_one(key);
        let part = self.0.part(hash);
        let computing = loop {
            let mut state = part.0.lock();
            if let Some(value) = state.shard.peek(hash, key) {
                return value.clone();
            }
            let Some(outcome) = state.flights.find(hash, key) else {
                break Computing { part, hash, outcome: state.flights.start(hash, key.to_owned()) };
            };
            drop(state);
            if let Some(value) = outcome.wait() {
                return value.clone();
            }
        };
        let value = Arc::new(compute());
        let mut write = Some(self.prepare(key.to_owned(), value.clone(), None));
        self.0.with(part, |state, departed| {
            let is_current = state.flights.finish(hash, &computing.outcome);
            if let Some(write) = write.take_if(|_| is_current) {
                state.shard.insert(write, departed);
            }
            computing.outcome.get_or_init(|| is_current.then(|| value.clone()));
        });
        value
    }

    /// Removes `key`, and returns its value if that was live.
    pub fn remove<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        let hash = self.0.hasher.hash_one(key);
        self.0.with(self.0.part(hash), |state, departed| {
            state.flights.supersede(hash, key);
            state.shard.remove(hash, key, departed)
        })
    }
}

impl<K, V, S> LocalCache<K, V, S> {
    /// Removes the entries that `keep` refuses. It runs under a shard's lock, so it must not call
    /// this cache.
    pub fn retain(&self, mut keep: impl FnMut(&K, &V) -> bool) {
        for part in &self.0.parts {
            self.0.with(part, |state, departed| {
                // A value still being computed may be one that `keep` would refuse.
                state.flights.supersede_all();
                state.shard.retain(|key, value| keep(key, value), departed);
            });
        }
    }

    /// Removes every entry, a shard at a time.
    pub fn clear(&self) {
        for part in &self.0.parts {
            self.0.with(part, |state, departed| {
                state.flights.supersede_all();
                state.shard.clear(departed);
            });
        }
    }

    /// Drops the expired entries now, without waiting for the background purge.
    pub fn purge(&self) {
        self.0.purge();
    }

    /// The live entries, in no order. Each shard is copied as it is reached, so the loop's body may
    /// call the cache.
    pub fn iter(&self) -> impl Iterator<Item = (K, Arc<V>)>
    where
        K: Clone,
    {
        self.0.parts.iter().flat_map(|part| {
            let state = part.0.lock();
            state.shard.iter().map(|(key, value)| (key.clone(), value.clone())).collect::<Vec<_>>()
        })
    }

    /// How many entries are held, including expired ones that are yet to be purged.
    pub fn len(&self) -> usize {
        self.0.parts.iter().map(|part| part.0.lock().shard.len()).sum()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The total weight of the entries that [`len`](Self::len) counts.
    pub fn weight(&self) -> u64 {
        self.0.parts.iter().map(|part| part.0.lock().shard.weight()).sum()
    }

    /// What the cache has done since it was built.
    pub fn stats(&self) -> LocalStats {
        let each = self.0.parts.iter().map(|part| part.0.lock().shard.stats());
        each.fold(LocalStats::default(), LocalStats::plus)
    }
}

impl<K, V, S> Clone for LocalCache<K, V, S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V, S> fmt::Debug for LocalCache<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalCache").field("shards", &self.0.parts.len()).finish_non_exhaustive()
    }
}
