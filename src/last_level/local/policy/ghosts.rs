//! The hashes of keys that were lately evicted, oldest first.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::queues::Member;

#[derive(Default)]
pub(super) struct Ghosts {
    /// Hash and weight, by age.
    order: BTreeMap<u64, (u64, u64)>,
    ages: HashMap<u64, u64>,
    pushed: u64,
    weight: u64,
}

impl Ghosts {
    /// What they weighed as residents.
    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    pub(super) fn push(&mut self, evicted: Member) {
        // Two keys may share a hash.
        self.take(evicted.id.hash);
        self.pushed += 1;
        self.order.insert(self.pushed, (evicted.id.hash, evicted.weight));
        self.ages.insert(evicted.id.hash, self.pushed);
        self.weight += evicted.weight;
    }

    /// Forgets a hash, and tells whether it was here.
    pub(super) fn take(&mut self, hash: u64) -> bool {
        let ghost = self.ages.remove(&hash).and_then(|age| self.order.remove(&age));
        ghost.inspect(|(_, weight)| self.weight -= weight).is_some()
    }

    /// Forgets the oldest until the rest weigh at most `limit`.
    pub(super) fn trim(&mut self, limit: u64) {
        while self.weight > limit
            && let Some((_, (hash, weight))) = self.order.pop_first()
        {
            self.ages.remove(&hash);
            self.weight -= weight;
        }
    }
}
