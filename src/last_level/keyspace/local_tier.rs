//! What a keyspace holds in this process: local copies, and the loads that are under way.
//!
//! Both change under one striped lock, so that nothing read or loaded before a write is kept after it.
//!
//! Another process's write may return at any point of a load, and nothing here need hear of it. So a
//! load ends with the moment at which its answer is known to have held, and only callers who had
//! asked by then may take it.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{FutureExt, Shared};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::Cached;
use super::record::{Record, until};
use crate::last_level::lock::unique;
use crate::last_level::notices::{Listener, Notice, Subject};
use crate::local::LocalCache;
use crate::{Clock, Result};

const STRIPES: usize = 64;

pub(super) type LoadResult<V> = Result<Option<Cached<V>>>;

/// A load's answer, and when it is known to have held.
type LoadEnd<V> = Shared<oneshot::Receiver<(LoadResult<V>, Moment)>>;

/// A load that is under way.
struct Flight<V> {
    id: u64,
    end: LoadEnd<V>,
    /// Of its key.
    tags: Vec<String>,
}

/// A point in the order of one keyspace's events in this process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    number: u64,
    unix_ms: u64,
}

pub(super) struct LocalTier<V> {
    pub(super) values: Option<LocalCache<String, Record<V>>>,
    /// Where missing keys go, if they are kept apart.
    pub(super) missing: Option<LocalCache<String, Record<V>>>,
    /// Over a remote tier: a copy's typical life, and the share by which it varies either way.
    pub(super) life: Option<(Duration, f64)>,
    pub(super) scope: String,
    pub(super) sender: u64,
    clock: Clock,
    moments: AtomicU64,
    stripes: Box<[Mutex<Stripe<V>>]>,
    hasher: foldhash::fast::RandomState,
}

pub(super) struct Stripe<V> {
    writes: u64,
    flights: foldhash::HashMap<String, Flight<V>>,
}

pub(super) enum Role<'a, V: Send + Sync + 'static> {
    Leader(Lead<'a, V>),
    /// Of the load with this id.
    Follower(u64, LoadEnd<V>),
}

/// The right to load a key. Dropping it sends its followers back to try for themselves.
pub(super) struct Lead<'a, V: Send + Sync + 'static> {
    local_tier: &'a LocalTier<V>,
    key: &'a str,
    pub(super) id: u64,
    pub(super) began: Moment,
    tell: Option<oneshot::Sender<(LoadResult<V>, Moment)>>,
}

impl<V: Send + Sync + 'static> LocalTier<V> {
    pub(super) fn new(scope: String, clock: Clock) -> Self {
        let stripe = |_| Mutex::new(Stripe { writes: 0, flights: Default::default() });
        Self {
            values: None,
            missing: None,
            life: None,
            scope,
            sender: unique(),
            clock,
            moments: AtomicU64::new(0),
            stripes: (0..STRIPES).map(stripe).collect(),
            hasher: Default::default(),
        }
    }

    pub(super) fn moment(&self) -> Moment {
        Moment { number: self.moments.fetch_add(1, SeqCst), unix_ms: self.clock.unix_ms() }
    }

    fn stripe(&self, key: &str) -> MutexGuard<'_, Stripe<V>> {
        self.stripes[self.hasher.hash_one(key) as usize % STRIPES].lock()
    }

    pub(super) fn tiers(&self) -> impl Iterator<Item = &LocalCache<String, Record<V>>> {
        self.values.iter().chain(&self.missing)
    }

    #[inline]
    pub(super) fn get(&self, key: &str) -> Option<Arc<Record<V>>> {
        self.tiers().find_map(|tier| tier.get(key))
    }

    /// The stripe's lock must be held. A copy's life counts from `as_of`, when it is known to have held.
    fn put(&self, key: &str, record: Option<Record<V>>, as_of: u64) {
        let apart = self.missing.is_some() && record.as_ref().is_some_and(|it| it.value.is_none());
        let (home, other) =
            if apart { (&self.missing, &self.values) } else { (&self.values, &self.missing) };
        other.iter().for_each(|tier| drop(tier.remove(key)));
        let Some(tier) = home else { return };
        let Some(record) = record else { return drop(tier.remove(key)) };
        let life = self.life.map_or(Duration::MAX, |(typical, spread)| {
            let seconds = typical.as_secs_f64() * (1.0 + spread * (2.0 * fastrand::f64() - 1.0));
            Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
        });
        let now = self.clock.unix_ms();
        let ttl = until(now, record.expires).min(life.saturating_sub(until(as_of, now)));
        tier.insert_with_ttl(key.to_owned(), record, ttl);
    }

    /// Writes the key if `decide` says how, given what it holds. That ends any load of it.
    pub(super) fn write(
        &self,
        key: &str,
        now: u64,
        decide: impl FnOnce(&Self) -> Option<Option<Record<V>>>,
    ) -> bool {
        let mut stripe = self.stripe(key);
        let Some(record) = decide(self) else { return false };
        stripe.writes += 1;
        stripe.flights.remove(key);
        self.put(key, record, now);
        true
    }

    /// Taken before a key is read from a server, for [`copy`](Self::copy).
    pub(super) fn write_count(&self, key: &str) -> u64 {
        self.stripe(key).writes
    }

    pub(super) fn copy(&self, key: &str, record: Option<Record<V>>, writes: u64, now: u64) {
        let stripe = self.stripe(key);
        if stripe.writes == writes {
            self.put(key, record, now);
        }
    }

    pub(super) fn forget(&self, subject: Subject<'_>) {
        if let Subject::Key(key) = subject {
            self.write(key, 0, |_| Some(None));
            return;
        }
        let spared = |tags: &[String]| matches!(subject, Subject::Tag(tag) if tags.iter().all(|own| own != tag));
        for stripe in &self.stripes {
            let mut stripe = stripe.lock();
            stripe.writes += 1;
            stripe.flights.retain(|_, flight| spared(&flight.tags));
        }
        for tier in self.tiers() {
            match subject {
                Subject::Tag(_) => tier.retain(|_, record| spared(&record.tags)),
                _ => tier.clear(),
            }
        }
    }

    pub(super) fn is_loading(&self, key: &str) -> bool {
        self.stripe(key).flights.contains_key(key)
    }

    pub(super) fn lead_or_follow<'a>(&'a self, key: &'a str, tags: &[String]) -> Role<'a, V> {
        let mut stripe = self.stripe(key);
        if let Some(flight) = stripe.flights.get(key) {
            return Role::Follower(flight.id, flight.end.clone());
        }
        let ((tell, end), id) = (oneshot::channel(), unique());
        stripe
            .flights
            .insert(key.to_owned(), Flight { id, end: end.shared(), tags: tags.to_vec() });
        Role::Leader(Lead { local_tier: self, key, id, began: self.moment(), tell: Some(tell) })
    }

    /// Lets another caller lead in place of one that has stalled.
    pub(super) fn abandon(&self, key: &str, id: u64) {
        self.stripe(key).end(key, id);
    }
}

impl<V> Stripe<V> {
    fn has(&self, key: &str, id: u64) -> bool {
        self.flights.get(key).is_some_and(|flight| flight.id == id)
    }

    /// `false` if the load had been ended already.
    fn end(&mut self, key: &str, id: u64) -> bool {
        self.has(key, id) && self.flights.remove(key).is_some()
    }
}

impl<V: Send + Sync + 'static> Lead<'_, V> {
    /// Gives followers an answer that held at `as_of`, and keeps `record` unless the key was written
    /// meanwhile.
    pub(super) fn finish(
        mut self,
        record: Option<Record<V>>,
        answer: &LoadResult<V>,
        as_of: Moment,
    ) {
        let mut stripe = self.local_tier.stripe(self.key);
        let current = stripe.end(self.key, self.id);
        if current && record.is_some() {
            stripe.writes += 1;
            self.local_tier.put(self.key, record, as_of.unix_ms);
        }
        drop(stripe);
        let as_of = if current { as_of } else { self.began };
        self.tell.take().map(|followers| followers.send((answer.clone(), as_of)));
    }

    /// Whether no write in this process, and no notice, has ended the load.
    pub(super) fn is_current(&self) -> bool {
        self.local_tier.stripe(self.key).has(self.key, self.id)
    }
}

impl<V: Send + Sync + 'static> Drop for Lead<'_, V> {
    fn drop(&mut self) {
        if self.tell.is_some() {
            self.local_tier.stripe(self.key).end(self.key, self.id);
        }
    }
}

impl<V: Send + Sync + 'static> Listener for LocalTier<V> {
    fn hear(&self, notice: Option<&Notice<'_>>) {
        match notice {
            Some(notice) if notice.sender == self.sender || notice.keyspace != self.scope => {}
            Some(notice) => self.forget(notice.subject),
            None => self.forget(Subject::All),
        }
    }
}
