//! The entries of a cache, or of a part of one. It has no lock, and never calls the listener.

use std::borrow::Borrow;
use std::mem;
use std::time::Duration;

use hashbrown::HashTable;

use super::policy::{Evictor, Id, Slot};
use super::rules::{Gone, Life, Timing};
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
    life: Life,
}

/// `P` is the pointer that values are shared by.
pub(super) struct Shard<K, P> {
    index: HashTable<Slot>,
    /// An entry stays in its slot for life, so the policy can name it by that.
    slots: Vec<Option<Entry<K, P>>>,
    free: Vec<Slot>,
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

impl<K, P> Shard<K, P> {
    pub(super) fn new(policy: Policy, capacity: u64, timing: Timing) -> Self {
        Self {
            index: HashTable::new(),
            slots: Vec::new(),
            free: Vec::new(),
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
    fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<(Slot, &Entry<K, P>)>
    where
        K: Borrow<Q>,
    {
        self.index.iter_hash(hash).find_map(|&slot| {
            let entry = self.slots[slot].as_ref()?;
            (entry.hash == hash && entry.key.borrow() == key).then_some((slot, entry))
        })
    }

    #[inline]
    pub(super) fn get<Q: Eq + ?Sized>(
        &mut self,
        hash: u64,
        key: &Q,
        gone: &mut Gone<K, P>,
    ) -> Option<P>
    where
        K: Borrow<Q>,
        P: Clone,
    {
        if let Some((slot, _)) = self.find(hash, key) {
            let entry = self.slots[slot].as_mut()?;
            if entry.life.read(&self.timing) {
                self.evictor.touch(Id { slot, hash });
                self.stats.hits += 1;
                return Some(entry.value.clone());
            }
            self.discard(slot, Cause::Expired, gone);
        }
        self.stats.misses += 1;
        None
    }

    pub(super) fn peek<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<&P>
    where
        K: Borrow<Q>,
    {
        let (_, entry) = self.find(hash, key)?;
        (!entry.life.is_over(&self.timing.clock)).then_some(&entry.value)
    }

    pub(super) fn remaining_ttl<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Duration>
    where
        K: Borrow<Q>,
    {
        self.find(hash, key)?.1.life.remaining(&self.timing.clock)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, &P)> {
        let now = self.timing.clock.ticks();
        let live = self.slots.iter().flatten().filter(move |entry| !entry.life.is_over_at(now));
        live.map(|entry| (&entry.key, &entry.value))
    }

    pub(super) fn insert(&mut self, write: Write<K, P>, gone: &mut Gone<K, P>)
    where
        K: Eq,
    {
        let Write { hash, key, value, weight, ttl } = write;
        self.stats.inserts += 1;
        let mut old = self.find(hash, &key).map(|(slot, entry)| (slot, entry.life));
        if let Some((slot, _)) = old.take_if(|(_, life)| life.is_over(&self.timing.clock)) {
            self.discard(slot, Cause::Expired, gone);
        }
        if weight > self.capacity {
            // The old value is out of date even though the new one is not kept.
            if let Some((slot, _)) = old {
                self.discard(slot, Cause::Replaced, gone);
            }
            self.stats.evictions += 1;
            return gone.push((key, value, Cause::Capacity));
        }
        let life = match (old, ttl, self.timing.expiry) {
            (Some((_, life)), None, Expiry::AfterCreate) => life,
            _ => self.timing.begin(ttl),
        };
        let entry = Entry { hash, key, value, weight, life };
        self.weight += weight;
        self.finite += usize::from(life.is_finite());
        if let Some((slot, _)) = old {
            if let Some(replaced) = self.slots[slot].replace(entry) {
                self.retire(replaced, Cause::Replaced, gone);
            }
            self.evictor.update(Id { slot, hash }, weight, &mut self.victims);
        } else {
            let slot = self.place(entry);
            self.evictor.admit(Id { slot, hash }, weight, &mut self.victims);
        }
        let mut victims = mem::take(&mut self.victims);
        victims.drain(..).for_each(|slot| self.vacate(slot, Cause::Capacity, gone));
        self.victims = victims;
    }

    pub(super) fn remove<Q: Eq + ?Sized>(
        &mut self,
        hash: u64,
        key: &Q,
        gone: &mut Gone<K, P>,
    ) -> Option<P>
    where
        K: Borrow<Q>,
        P: Clone,
    {
        let (slot, entry) = self.find(hash, key)?;
        let live = (!entry.life.is_over(&self.timing.clock)).then(|| entry.value.clone());
        self.discard(slot, if live.is_some() { Cause::Removed } else { Cause::Expired }, gone);
        live
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&K, &P) -> bool, gone: &mut Gone<K, P>) {
        let now = self.timing.clock.ticks();
        for slot in 0..self.slots.len() {
            let Some(entry) = &self.slots[slot] else { continue };
            if entry.life.is_over_at(now) {
                self.discard(slot, Cause::Expired, gone);
            } else if !keep(&entry.key, &entry.value) {
                self.discard(slot, Cause::Removed, gone);
            }
        }
    }

    /// Gives back the memory too, and forgets what the policy has learnt.
    pub(super) fn clear(&mut self, gone: &mut Gone<K, P>) {
        let now = self.timing.clock.ticks();
        for entry in mem::take(&mut self.slots).into_iter().flatten() {
            let cause = if entry.life.is_over_at(now) { Cause::Expired } else { Cause::Cleared };
            self.retire(entry, cause, gone);
        }
        let empty = Self::new(self.policy, self.capacity, self.timing.clone());
        *self = Self { stats: self.stats, ..empty };
    }

    /// Drops the expired entries of a run of slots, and returns where the next run starts.
    pub(super) fn purge(&mut self, from: Slot, gone: &mut Gone<K, P>) -> Option<Slot> {
        if self.finite == 0 {
            return None;
        }
        let (now, end) = (self.timing.clock.ticks(), self.slots.len().min(from + PURGE_STEP));
        for slot in from..end {
            if self.slots[slot].as_ref().is_some_and(|entry| entry.life.is_over_at(now)) {
                self.discard(slot, Cause::Expired, gone);
            }
        }
        (end < self.slots.len()).then_some(end)
    }

    fn place(&mut self, entry: Entry<K, P>) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let hash = self.slots[slot].insert(entry).hash;
        let rehash = |&slot: &Slot| self.slots[slot].as_ref().map_or(0, |entry| entry.hash);
        self.index.insert_unique(hash, slot, rehash);
        slot
    }

    /// Takes out an entry that the policy still counts.
    fn discard(&mut self, slot: Slot, cause: Cause, gone: &mut Gone<K, P>) {
        if let Some(entry) = &self.slots[slot] {
            self.evictor.forget(Id { slot, hash: entry.hash });
        }
        self.vacate(slot, cause, gone);
    }

    fn vacate(&mut self, slot: Slot, cause: Cause, gone: &mut Gone<K, P>) {
        let Some(entry) = self.slots[slot].take() else { return };
        if let Ok(indexed) = self.index.find_entry(entry.hash, |&other| other == slot) {
            indexed.remove();
        }
        self.free.push(slot);
        // The policy knows nothing of time, and its victim may have been dead already.
        let was_dead = cause == Cause::Capacity && entry.life.is_over(&self.timing.clock);
        self.retire(entry, if was_dead { Cause::Expired } else { cause }, gone);
    }

    fn retire(&mut self, entry: Entry<K, P>, cause: Cause, gone: &mut Gone<K, P>) {
        self.weight -= entry.weight;
        self.finite -= usize::from(entry.life.is_finite());
        self.stats.evictions += u64::from(cause == Cause::Capacity);
        self.stats.expirations += u64::from(cause == Cause::Expired);
        gone.push((entry.key, entry.value, cause));
    }
}
