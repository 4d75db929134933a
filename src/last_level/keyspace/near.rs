//! What a keyspace holds in this process: local copies, and the loads that are under way.
//!
//! Both change under one striped lock, so that nothing read or loaded before a write is kept after it.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, Shared};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::Cached;
use super::record::{Record, until};
use crate::Result;
use crate::last_level::local::LocalCache;
use crate::last_level::lock::unique;
use crate::last_level::notices::{Listener, Notice, Subject};

const STRIPES: usize = 64;

pub(super) type Answer<V> = Result<Option<Cached<V>>>;
/// Ends with the answer, and whether a write beat the load.
pub(super) type Flight<V> = Shared<oneshot::Receiver<(Answer<V>, bool)>>;

pub(super) struct Near<V> {
    pub(super) values: Option<LocalCache<String, Record<V>>>,
    /// Where missing keys go, if they are kept apart.
    pub(super) missing: Option<LocalCache<String, Record<V>>>,
    /// Over a remote tier: a copy's typical life, and the share by which it varies either way.
    pub(super) life: Option<(Duration, f64)>,
    pub(super) scope: String,
    pub(super) sender: u64,
    stripes: Box<[Mutex<Stripe<V>>]>,
    hasher: foldhash::fast::RandomState,
}

pub(super) struct Stripe<V> {
    writes: u64,
    /// Each load's id, and the tags of its key.
    flights: foldhash::HashMap<String, (u64, Vec<String>, Flight<V>)>,
}

/// The right to load a key. Dropping it sends its followers back to try for themselves.
pub(super) struct Lead<'a, V: Send + Sync + 'static> {
    near: &'a Near<V>,
    key: &'a str,
    pub(super) id: u64,
    tell: Option<oneshot::Sender<(Answer<V>, bool)>>,
}

impl<V: Send + Sync + 'static> Near<V> {
    pub(super) fn new(scope: String) -> Self {
        let stripes = (0..STRIPES)
            .map(|_| Mutex::new(Stripe { writes: 0, flights: Default::default() }))
            .collect();
        Self {
            values: None,
            missing: None,
            life: None,
            scope,
            sender: unique(),
            stripes,
            hasher: Default::default(),
        }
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

    /// The stripe's lock must be held.
    fn put(&self, key: &str, record: Option<Record<V>>, now: u64) {
        let apart =
            record.as_ref().is_some_and(|record| record.value.is_none()) && self.missing.is_some();
        let (home, other) =
            if apart { (&self.missing, &self.values) } else { (&self.values, &self.missing) };
        other.iter().for_each(|tier| drop(tier.remove(key)));
        match (home, record) {
            (Some(tier), Some(record)) => {
                let life = self.life.map_or(Duration::MAX, |(typical, spread)| {
                    let seconds =
                        typical.as_secs_f64() * (1.0 + spread * (2.0 * fastrand::f64() - 1.0));
                    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
                });
                let ttl = until(now, record.expires).min(life);
                tier.insert_with_ttl(key.to_owned(), record, ttl);
            }
            (Some(tier), None) => drop(tier.remove(key)),
            (None, _) => {}
        }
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
    pub(super) fn stamp(&self, key: &str) -> u64 {
        self.stripe(key).writes
    }

    pub(super) fn copy(&self, key: &str, record: Option<Record<V>>, stamp: u64, now: u64) {
        let stripe = self.stripe(key);
        if stripe.writes == stamp {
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
            stripe.flights.retain(|_, (_, tags, _)| spared(tags));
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

    pub(super) fn lead_or_follow<'a>(
        &'a self,
        key: &'a str,
        tags: &[String],
    ) -> Result<Lead<'a, V>, Flight<V>> {
        let mut stripe = self.stripe(key);
        if let Some((.., flight)) = stripe.flights.get(key) {
            return Err(flight.clone());
        }
        let ((tell, flight), id) = (oneshot::channel(), unique());
        stripe.flights.insert(key.to_owned(), (id, tags.to_vec(), flight.shared()));
        Ok(Lead { near: self, key, id, tell: Some(tell) })
    }
}

impl<V: Send + Sync + 'static> Lead<'_, V> {
    /// Gives followers the answer, and keeps `record` unless the key was written meanwhile.
    pub(super) fn finish(mut self, record: Option<Record<V>>, answer: &Answer<V>, now: u64) {
        let mut stripe = self.near.stripe(self.key);
        let current = self.end(&mut stripe);
        if current && record.is_some() {
            stripe.writes += 1;
            self.near.put(self.key, record, now);
        }
        drop(stripe);
        self.tell.take().map(|followers| followers.send((answer.clone(), !current)));
    }

    /// Ends a load that a write on the server has beaten.
    pub(super) fn give_way(self, answer: &Answer<V>) {
        self.end(&mut self.near.stripe(self.key));
        self.finish(None, answer, 0);
    }

    fn end(&self, stripe: &mut Stripe<V>) -> bool {
        stripe.flights.get(self.key).is_some_and(|(id, ..)| *id == self.id)
            && stripe.flights.remove(self.key).is_some()
    }

    /// Whether no write has ended the load.
    pub(super) fn is_current(&self) -> bool {
        self.near.stripe(self.key).flights.get(self.key).is_some_and(|(id, ..)| *id == self.id)
    }
}

impl<V: Send + Sync + 'static> Drop for Lead<'_, V> {
    fn drop(&mut self) {
        if self.tell.is_some() {
            self.end(&mut self.near.stripe(self.key));
        }
    }
}

impl<V: Send + Sync + 'static> Listener for Near<V> {
    fn hear(&self, notice: Option<&Notice<'_>>) {
        match notice {
            Some(notice) if notice.sender == self.sender || notice.keyspace != self.scope => {}
            Some(notice) => self.forget(notice.subject),
            None => self.forget(Subject::All),
        }
    }
}
