//! The hashes of keys that were lately evicted, oldest first.

use hashlink::LinkedHashMap;

use super::queues::Member;

#[derive(Default)]
pub(super) struct Ghosts {
    weights: LinkedHashMap<u64, u64>,
    weight: u64,
}

impl Ghosts {
    /// What they weighed as residents.
    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    pub(super) fn push(&mut self, evicted: Member) {
        self.weight += evicted.weight;
        // Two keys may share a hash.
        self.weight -= self.weights.insert(evicted.id.hash, evicted.weight).unwrap_or(0);
    }

    /// Forgets a hash, and tells whether it was here.
    pub(super) fn take(&mut self, hash: u64) -> bool {
        self.weights.remove(&hash).inspect(|weight| self.weight -= weight).is_some()
    }

    /// Forgets the oldest until the rest weigh at most `limit`.
    pub(super) fn trim(&mut self, limit: u64) {
        while self.weight > limit
            && let Some((_, weight)) = self.weights.pop_front()
        {
            self.weight -= weight;
        }
    }
}
