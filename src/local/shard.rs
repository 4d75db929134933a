//! The entries of a cache, or of a part of one. It has no lock, and never calls the listener.

use std::mem;
use std::time::Duration;

use hashbrown::{Equivalent, HashTable};
use slab::Slab;

use super::policy::{Evictor, Id, Slot};
use super::rules::{Departures, Lifetime, Timing};
use super::{Cause, Expiry, LocalStats, Policy};

/// How many slots one step of a purge visits, which bounds how long it holds up readers.
const PURGE_STEP: usize = 1024;

/// A value on its way in, hashed and weighed before any lock is taken.
pub(super) struct Write<K, P> {
    pub(super) hash: u64,
    pub(super) key: K,
    pub(super) value: P,
    pub(super) weight: u64,
    pub(super) ttl: Option<Duration>,
}

struct Entry<K, P> {
    hash: u64,
    key: K,
    value: P,
    weight: u64,
    life: Lifetime,
}

/// `P` is the pointer that values are shared by.
pub(super) struct Shard<K, P> {
    index: HashTable<Slot>,
    /// An entry stays in its slot for life, so the policy can name it by that.
    slots: Slab<Entry<K, P>>,
    evictor: Box<dyn Evictor>,
    /// Kept between inserts for its allocation.
    victims: Vec<Slot>,
    policy: Policy,
    capacity: u64,
    timing: Timing,
    /// How many entries have a deadline. With none, a purge has nothing to look for.
    finite: usize,
    weight: u64,
    stats: LocalStats,
}

impl<K, P: Clone> Shard<K, P> {
    pub(super) fn new(policy: Policy, capacity: u64, timing: Timing) -> Self {
        Self {
            index: HashTable::new(),
            slots: Slab::new(),
            evictor: policy.evictor(capacity),
            victims: Vec::new(),
            policy,
            capacity,
            timing,
            finite: 0,
            weight: 0,
            stats: LocalStats::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.index.len()
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    pub(super) fn stats(&self) -> LocalStats {
        self.stats
    }

    #[inline]
    fn find<Q: Equivalent<K> + ?Sized>(&self, hash: u64, key: &Q) -> Option<(Slot, &Entry<K, P>)> {
        let is_it = |entry: &Entry<K, P>| entry.hash == hash && key.equivalent(&entry.key);
        let &slot = self.index.find(hash, |&slot| self.slots.get(slot).is_some_and(is_it))?;
        Some((slot, self.slots.get(slot)?))
    }

    #[inline]
    pub(super) fn get<Q: Equivalent<K> + ?Sized>(
        &mut self,
        hash: u64,
        key: &Q,
        departed: &mut Departures<K, P>,
    ) -> Option<P> {
        if let Some((slot, _)) = self.find(hash, key) {
            let entry = self.slots.get_mut(slot)?;
            if entry.life.read(&self.timing) {
                self.evictor.touch(Id { slot, hash });
                self.stats.hits += 1;
                return Some(entry.value.clone());
            }
            self.discard(slot, Cause::Expired, departed);
        }
        self.stats.misses += 1;
        None
    }

    pub(super) fn peek<Q: Equivalent<K> + ?Sized>(&self, hash: u64, key: &Q) -> Option<&P> {
        let (_, entry) = self.find(hash, key)?;
        (!entry.life.is_over(&self.timing.clock)).then_some(&entry.value)
    }

    pub(super) fn remaining_ttl<Q: Equivalent<K> + ?Sized>(
        &self,
        hash: u64,
        key: &Q,
    ) -> Option<Duration> {
        self.find(hash, key)?.1.life.remaining(&self.timing.clock)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, &P)> {
        let now = self.timing.clock.ticks();
        let live = self.slots.iter().filter(move |(_, entry)| !entry.life.is_over_at(now));
        live.map(|(_, entry)| (&entry.key, &entry.value))
    }

    pub(super) fn insert(&mut self, write: Write<K, P>, departed: &mut Departures<K, P>)
    where
        K: Eq,
    {
        let Write { hash, key, value, weight, ttl } = write;
        self.stats.inserts += 1;
        let mut old = self.find(hash, &key).map(|(slot, entry)| (slot, entry.life));
        if let Some((slot, _)) = old.take_if(|(_, life)| life.is_over(&self.timing.clock)) {
            self.discard(slot, Cause::Expired, departed);
        }
        if weight > self.capacity {
            // The old value is out of date even though the new one is not kept.
            if let Some((slot, _)) = old {
                self.discard(slot, Cause::Replaced, departed);
            }
            self.stats.evictions += 1;
            return departed.push((key, value, Cause::Capacity));
        }
        let life = match (old, ttl, self.timing.expiry) {
            (Some((_, life)), None, Expiry::AfterCreate) => life,
            _ => self.timing.begin(ttl),
        };
        let entry = Entry { hash, key, value, weight, life };
        self.weight += weight;
        self.finite += usize::from(life.is_finite());
        if let Some((slot, _)) = old {
            let replaced = mem::replace(&mut self.slots[slot], entry);
            self.retire(replaced, Cause::Replaced, departed);
            self.evictor.update(Id { slot, hash }, weight, &mut self.victims);
        } else {
            let slot = self.place(entry);
            self.evictor.admit(Id { slot, hash }, weight, &mut self.victims);
        }
        let mut victims = mem::take(&mut self.victims);
        victims.drain(..).for_each(|slot| self.vacate(slot, Cause::Capacity, departed));
        self.victims = victims;
    }

    pub(super) fn remove<Q: Equivalent<K> + ?Sized>(
        &mut self,
        hash: u64,
        key: &Q,
        departed: &mut Departures<K, P>,
    ) -> Option<P> {
        let (slot, entry) = self.find(hash, key)?;
        let live = (!entry.life.is_over(&self.timing.clock)).then(|| entry.value.clone());
        self.discard(slot, if live.is_some() { Cause::Removed } else { Cause::Expired }, departed);
        live
    }

    pub(super) fn retain(
        &mut self,
        mut keep: impl FnMut(&K, &P) -> bool,
        departed: &mut Departures<K, P>,
    ) {
        let now = self.timing.clock.ticks();
        for slot in 0..self.slots.capacity() {
            let Some(entry) = self.slots.get(slot) else { continue };
            if entry.life.is_over_at(now) {
                self.discard(slot, Cause::Expired, departed);
            } else if !keep(&entry.key, &entry.value) {
                self.discard(slot, Cause::Removed, departed);
            }
        }
    }

    /// Gives back the memory too, and forgets what the policy has learnt.
    pub(super) fn clear(&mut self, departed: &mut Departures<K, P>) {
        let now = self.timing.clock.ticks();
        for (_, entry) in mem::take(&mut self.slots) {
            let cause = if entry.life.is_over_at(now) { Cause::Expired } else { Cause::Cleared };
            self.retire(entry, cause, departed);
        }
        let empty = Self::new(self.policy, self.capacity, self.timing.clone());
        *self = Self { stats: self.stats, ..empty };
    }

    /// Drops the expired entries of a run of slots, and returns where the next run starts.
    pub(super) fn purge(&mut self, from: Slot, departed: &mut Departures<K, P>) -> Option<Slot> {
        if self.finite == 0 {
            return None;
        }
        let (now, end) = (self.timing.clock.ticks(), self.slots.capacity().min(from + PURGE_STEP));
        for slot in from..end {
            if self.slots.get(slot).is_some_and(|entry| entry.life.is_over_at(now)) {
                self.discard(slot, Cause::Expired, departed);
            }
        }
        (end < self.slots.capacity()).then_some(end)
    }

    fn place(&mut self, entry: Entry<K, P>) -> Slot {
        let (hash, slot) = (entry.hash, self.slots.insert(entry));
        self.index.insert_unique(hash, slot, |&slot| self.slots[slot].hash);
        slot
    }

    /// Takes out an entry that the policy still counts.
    fn discard(&mut self, slot: Slot, cause: Cause, departed: &mut Departures<K, P>) {
        if let Some(entry) = self.slots.get(slot) {
            self.evictor.forget(Id { slot, hash: entry.hash });
        }
        self.vacate(slot, cause, departed);
    }

    fn vacate(&mut self, slot: Slot, cause: Cause, departed: &mut Departures<K, P>) {
        let Some(entry) = self.slots.try_remove(slot) else { return };
        if let Ok(indexed) = self.index.find_entry(entry.hash, |&other| other == slot) {
            indexed.remove();
        }
        // The policy knows nothing of time, and its victim may have been dead already.
        let was_dead = cause == Cause::Capacity && entry.life.is_over(&self.timing.clock);
        self.retire(entry, if was_dead { Cause::Expired } else { cause }, departed);
    }

    fn retire(&mut self, entry: Entry<K, P>, cause: Cause, departed: &mut Departures<K, P>) {
        self.weight -= entry.weight;
        self.finite -= usize::from(entry.life.is_finite());
        self.stats.evictions += u64::from(cause == Cause::Capacity);
        self.stats.expirations += u64::from(cause == Cause::Expired);
        departed.push((entry.key, entry.value, cause));
    }
}
