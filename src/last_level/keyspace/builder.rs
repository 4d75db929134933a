//! Setting a keyspace up.

use std::sync::{Arc, LazyLock, Once, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::background::Background;
use super::failover::FailoverStore;
use super::loaders::Loader;
use super::local_tier::LocalTier;
use super::record::{Codec, Record};
use super::remote_tier::RemoteTier;
use super::settings::Settings;
use super::stats::Counters;
use super::tiers::Tiers;
use super::{Key, Keyspace, Tagger};
use crate::Clock;
use crate::engine::Locking;
use crate::last_level::Remote;
use crate::last_level::routed_key::name_of;
use crate::local::{Expiry, Local, clamp_share};
use crate::observe::Observer;
use crate::routing::keys::FAILOVER;

/// For a keyspace that is given no tier at all.
const DEFAULT_CAPACITY: u64 = 10_000;

/// Settings for a [`Keyspace`]. Values out of range are brought into it.
#[must_use]
pub struct KeyspaceBuilder<K: Key + ?Sized, V> {
    name: String,
    settings: Settings,
    local: Option<Local<String, V>>,
    local_ttl: Option<(Duration, f64)>,
    missing_capacity: Option<u64>,
    remote: Option<(Remote, Codec<V>)>,
    failover: Option<(Duration, Option<Remote>, Codec<V>)>,
    locks: Option<Remote>,
    compress_above: usize,
    loaders: Vec<Loader<K, V>>,
    tagger: Option<Tagger<K>>,
}

impl<K: Key + ?Sized, V: Send + Sync + 'static> KeyspaceBuilder<K, V> {
    pub(super) fn new(name: &str) -> Self {
        let settings = Settings {
            ttl: Duration::from_secs(3600),
            jitter: 0.0,
            missing_ttl: None,
            stale_for: Duration::ZERO,
            refresh_ahead: None,
            drop_on_error: false,
            soft_timeout: Duration::ZERO,
            load_timeout: Duration::from_secs(30),
            locking: Locking::Optimistic,
            write_at_once: false,
            clock: Clock::default(),
        };
        Self {
            name: name.to_owned(),
            settings,
            local: None,
            local_ttl: None,
            missing_capacity: None,
            remote: None,
            failover: None,
            locks: None,
            compress_above: 4096,
            loaders: Vec::new(),
            tagger: None,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Keeps entries in this process, by their keys' text. The keyspace's TTL and clock replace the
    /// tier's own, and every write starts the TTL anew. Over servers, it holds copies that expire
    /// sooner and that reads do not renew. Its listener and weigher must not use the keyspace, which
    /// is locked while they run.
    pub fn local(self, local: Local<String, V>) -> Self {
        Self { local: Some(local), ..self }
    }

    /// Keeps entries on these servers.
    pub fn remote(self, remote: &Remote) -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        Self { remote: Some((remote.clone(), Codec::new())), ..self }
    }

    /// How long an entry is fresh. The default is an hour.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|settings| settings.ttl = ttl)
    }

    /// The most that is added to each TTL at random, as a share of it. The default is none.
    pub fn jitter(self, jitter: f64) -> Self {
        self.with(|settings| settings.jitter = clamp_share(jitter))
    }

    /// How long a local copy of a remote entry lives, give or take `spread` as a share of that. The
    /// default is half of the TTL, give or take 0.5.
    pub fn local_ttl(self, typical: Duration, spread: f64) -> Self {
        Self { local_ttl: Some((typical, clamp_share(spread))), ..self }
    }

    /// Remembers for this long that a loader found nothing for a key.
    pub fn cache_missing(self, ttl: Duration) -> Self {
        self.with(|settings| settings.missing_ttl = Some(ttl))
    }

    /// The same, but in a local space of their own, where they cannot push out values.
    pub fn cache_missing_apart(self, ttl: Duration, capacity: u64) -> Self {
        Self { missing_capacity: Some(capacity), ..self.cache_missing(ttl) }
    }

    /// For this long after its TTL, loading calls answer with an entry while it is loaded again.
    pub fn stale_while_revalidate(self, period: Duration) -> Self {
        self.with(|settings| settings.stale_for = period)
    }

    /// Loads an entry again when it is asked for with less than this left of its TTL.
    pub fn refresh_ahead(self, margin: Duration) -> Self {
        self.with(|settings| settings.refresh_ahead = Some(margin))
    }

    /// Drops an entry when loading it again fails. By default it is kept, and served.
    pub fn drop_on_error(self) -> Self {
        self.with(|settings| settings.drop_on_error = true)
    }

    /// How long [`Keyspace::load`] waits for a fresh value before it answers with a stale one, while
    /// the load goes on. The default is not at all.
    pub fn soft_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.soft_timeout = timeout)
    }

    /// How long a loader may take, and so how long a process that dies can keep others waiting. The
    /// default is 30 seconds.
    pub fn load_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.load_timeout = timeout.max(Duration::from_millis(1)))
    }

    /// Keeps a copy of each value for `ttl`, to serve when its loader fails. The copies go on
    /// `servers`, or else on the keyspace's own, or else in this process.
    pub fn failover(self, ttl: Duration, servers: Option<&Remote>) -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        Self { failover: Some((ttl, servers.cloned(), Codec::new())), ..self }
    }

    /// Adds a loader for [`Keyspace::load`]. Each is asked for the keys that those before it lacked.
    pub fn loader(mut self, loader: Loader<K, V>) -> Self {
        self.loaders.push(loader);
        self
    }

    /// Gives each entry the tags that this makes of its key, for [`Keyspace::invalidate_tag`].
    pub fn tags(self, tags: impl Fn(&K) -> Vec<String> + Send + Sync + 'static) -> Self {
        Self { tagger: Some(Arc::new(tags)), ..self }
    }

    /// Compresses values of more than this many bytes for the servers. The default is 4 KiB.
    pub fn compress_above(self, bytes: usize) -> Self {
        Self { compress_above: bytes, ..self }
    }

    /// Keeps locks on these servers rather than beside the entries, where they might be evicted.
    pub fn locks_on(self, servers: &Remote) -> Self {
        Self { locks: Some(servers.clone()), ..self }
    }

    /// How transactions keep from overwriting each other's entries. The default is optimistic.
    pub fn locking(self, locking: Locking) -> Self {
        self.with(|settings| settings.locking = locking)
    }

    /// Makes a transaction's writes at once, so that a rollback does not undo them.
    pub fn write_at_once(self) -> Self {
        self.with(|settings| settings.write_at_once = true)
    }

    /// The clock that entries age by.
    pub fn clock(self, clock: Clock) -> Self {
        self.with(|settings| settings.clock = clock)
    }

    /// Makes the keyspace. With no tier given, it is local and holds 10,000 entries.
    pub fn build(self) -> Keyspace<K, V> {
        let (settings, mut scope) = (self.settings, name_of("", &self.name));
        scope.push(':');
        let mut local_tier = LocalTier::new(scope.clone(), settings.clock.clone());
        let (clock, has_remote) = (|| settings.clock.clone(), self.remote.is_some());
        let local = self.local.or_else(|| (!has_remote).then(|| Local::new(DEFAULT_CAPACITY)));
        local_tier.values = local.map(|local| {
            // A copy that reads renewed would outlive its entry.
            let local = if has_remote { local.expiry(Expiry::AfterUpdate) } else { local };
            let local = local.around(|record: &Record<V>| record.value.as_deref());
            local.jitter(0.0).clock(clock()).build()
        });
        local_tier.missing = self.missing_capacity.map(|it| Local::new(it).clock(clock()).build());
        local_tier.life = has_remote.then(|| self.local_ttl.unwrap_or((settings.ttl / 2, 0.5)));

        let (sender, compress_above) = (local_tier.sender, self.compress_above);
        let remote_tier = |remote: Remote, scope: String, codec| RemoteTier {
            scope: remote.scope(&scope),
            remote,
            sender,
            codec,
            compress_above,
            generations: Default::default(),
        };
        let own = self.remote.as_ref().map(|(remote, _)| remote.clone());
        let failover = self.failover.map(|(ttl, servers, codec)| {
            let servers = servers.or(own).unwrap_or_else(Remote::in_process);
            let remote_tier = remote_tier(servers, format!("{scope}{FAILOVER}"), codec);
            FailoverStore { remote_tier, ttl }
        });
        // Those with no servers share one observer, which bounds their labels too.
        static LOCAL: LazyLock<Arc<Observer>> = LazyLock::new(Arc::default);
        let observer = self.remote.as_ref().map_or(&*LOCAL, |(remote, _)| &remote.0.observer);
        let tiers = Tiers {
            background: Background::new(observer.clone(), &self.name),
            counters: Counters::new(observer.clone(), self.name, has_remote),
            remote_tier: self.remote.map(|(remote, codec)| remote_tier(remote, scope, codec)),
            locks: self.locks.map_or_else(OnceLock::new, OnceLock::from),
            local_tier: local_tier.into(),
            failover,
            settings,
            listening: Once::new(),
        };
        Keyspace { tiers: tiers.into(), loaders: self.loaders.into(), tagger: self.tagger }
    }
}

impl<K: Key + ?Sized, V> std::fmt::Debug for KeyspaceBuilder<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyspaceBuilder")
            .field("name", &self.name)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
