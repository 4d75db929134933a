//! A local cache's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;

use super::rules::{Callbacks, Listener, Timing, Weigher, clamp_share};
use super::shard::Shard;
use super::{Cause, Expiry, Policy};
use crate::Clock;

/// Leaves room for the policies to add up residents and ghosts without overflow.
const MAX_CAPACITY: u64 = u64::MAX / 8;
const MAX_SHARDS: u64 = 1024;
/// The least capacity that earns a shard. Keys spread unevenly over small shards, and an entry has
/// to fit in one.
const COUNT_PER_SHARD: u64 = 1 << 10;
const WEIGHT_PER_SHARD: u64 = 1 << 22;

/// Builds a [`LocalCache`](super::LocalCache) or a [`SingleThreadCache`](super::SingleThreadCache).
/// Settings out of range are brought into it.
///
/// ```
/// use std::time::Duration;
/// use rapidash::local::{Local, LocalCache};
///
/// let names: LocalCache<u32, String> = Local::new(10_000).ttl(Duration::from_secs(60)).build();
/// names.insert(7, "Ada".to_owned());
/// assert_eq!(names.get_cloned(&7).as_deref(), Some("Ada"));
/// ```
#[must_use]
pub struct Local<K, V, S = RandomState> {
    pub(super) settings: Settings,
    pub(super) callbacks: Callbacks<K, V>,
    pub(super) hasher: S,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Settings {
    pub(super) capacity: u64,
    policy: Policy,
    shards: Option<usize>,
    purge_interval: Option<Duration>,
    pub(super) timing: Timing,
}

impl Settings {
    pub(super) fn shard<K, P: Clone>(&self, capacity: u64) -> Shard<K, P> {
        Shard::new(self.policy, capacity, self.timing.clone())
    }

    pub(super) fn purge_interval(&self) -> Duration {
        let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
        self.purge_interval.unwrap_or(self.timing.ttl.unwrap_or(minute).clamp(second, minute))
    }
}

impl<K, V> Local<K, V> {
    /// A cache of at most `capacity` entries, or of that total weight once it has a
    /// [`weigher`](Self::weigher). A capacity of zero keeps nothing.
    pub fn new(capacity: u64) -> Self {
        Self {
            settings: Settings { capacity: capacity.min(MAX_CAPACITY), ..Settings::default() },
            callbacks: Callbacks { weigher: None, listener: None },
            hasher: RandomState::default(),
        }
    }
}

impl<K, V, S> Local<K, V, S> {
    /// Bounds the cache by total weight. Each value is weighed once, as it is inserted, and counts
    /// for at least 1. One that is too heavy for its [shard](Self::shards) is not kept.
    pub fn weigher(mut self, weigher: impl Fn(&K, &V) -> u64 + Send + Sync + 'static) -> Self {
        self.callbacks.weigher = Some(Arc::new(weigher));
        self
    }

    /// How the cache chooses what to evict.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// How many locks share the keys, each with an equal part of the capacity: from 1 to 1,024, and
    /// no more than the capacity. The default is one for each 1,024 entries or 4,194,304 of weight,
    /// up to four for each core.
    pub fn shards(mut self, shards: usize) -> Self {
        self.settings.shards = Some(shards);
        self
    }

    /// Hashes keys with this instead of a randomly seeded foldhash.
    pub fn hasher<S2>(self, hasher: S2) -> Local<K, V, S2> {
        Local { settings: self.settings, callbacks: self.callbacks, hasher }
    }

    /// How long entries live unless they are given their own TTL. By default they do not expire.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.timing.ttl = Some(ttl);
        self
    }

    /// Lengthens every TTL by a random part of itself, up to `share` (from 0 to 1), so that entries
    /// written together do not expire together.
    pub fn jitter(mut self, share: f64) -> Self {
        self.settings.timing.jitter = clamp_share(share);
        self
    }

    /// What starts an entry's TTL.
    pub fn expiry(mut self, expiry: Expiry) -> Self {
        self.settings.timing.expiry = expiry;
        self
    }

    /// How often expired entries are dropped: from a millisecond to a year. The default is the TTL,
    /// kept between a second and a minute. No read returns an expired entry, purged or not.
    pub fn purge_interval(mut self, interval: Duration) -> Self {
        let year = Duration::from_secs(365 * 24 * 60 * 60);
        self.settings.purge_interval = Some(interval.clamp(Duration::from_millis(1), year));
        self
    }

    /// Calls `listener` once for each value that leaves, except when the cache itself is dropped.
    /// It runs with no lock held, on the thread that caused the departure, which may be the one
    /// that purges all caches.
    pub fn on_evict(mut self, listener: impl Fn(&K, &V, Cause) + Send + Sync + 'static) -> Self {
        self.callbacks.listener = Some(Arc::new(listener));
        self
    }

    /// The time that entries age by.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.settings.timing.clock = clock;
        self
    }

    /// The same cache for values that may wrap a `V`. Those that do not weigh 1, and the listener is not told of them.
    pub(crate) fn around<W>(self, inner: fn(&W) -> Option<&V>) -> Local<K, W, S>
    where
        K: 'static,
        V: 'static,
        W: 'static,
    {
        let weigher = self.callbacks.weigher.map(|weigher| -> Weigher<K, W> {
            Arc::new(move |key, outer| inner(outer).map_or(1, |value| weigher(key, value)))
        });
        let listener = self.callbacks.listener.map(|listener| -> Listener<K, W> {
            Arc::new(move |key, outer, cause| {
                if let Some(value) = inner(outer) {
                    listener(key, value, cause);
                }
            })
        });
        let callbacks = Callbacks { weigher, listener };
        Local { settings: self.settings, callbacks, hasher: self.hasher }
    }

    /// Each shard's capacity. They add up to the whole.
    pub(super) fn shares(&self) -> impl Iterator<Item = u64> {
        let capacity = self.settings.capacity;
        let by_capacity = || {
            let least =
                self.callbacks.weigher.as_ref().map_or(COUNT_PER_SHARD, |_| WEIGHT_PER_SHARD);
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            (capacity / least).min(4 * cores as u64)
        };
        let wanted = self.settings.shards.map_or_else(by_capacity, |shards| shards as u64);
        let shards = wanted.min(capacity).clamp(1, MAX_SHARDS);
        (0..shards).map(move |shard| capacity / shards + u64::from(shard < capacity % shards))
    }
}

impl<K, V, S: Clone> Clone for Local<K, V, S> {
    fn clone(&self) -> Self {
        let Callbacks { weigher, listener } = &self.callbacks;
        let callbacks = Callbacks { weigher: weigher.clone(), listener: listener.clone() };
        Self { settings: self.settings.clone(), callbacks, hasher: self.hasher.clone() }
    }
}

impl<K, V, S> fmt::Debug for Local<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Local").field("settings", &self.settings).finish_non_exhaustive()
    }
}
