//! Least frequently used, with ties broken by recency.

use std::collections::BTreeMap;

use super::{Evictor, Id, Slot};

/// The lowest is evicted first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    uses: u64,
    last_use: u64,
}

#[derive(Default)]
pub(super) struct Lfu {
    capacity: u64,
    /// Slot and weight.
    order: BTreeMap<Rank, (Slot, u64)>,
    /// By slot.
    ranks: Vec<Rank>,
    now: u64,
    weight: u64,
}

impl Lfu {
    pub(super) fn new(capacity: u64) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Done before the newcomer is ranked, or it would always be its own victim.
    fn make_room(&mut self, needed: u64, victims: &mut Vec<Slot>) {
        while self.weight + needed > self.capacity
            && let Some((_, (slot, weight))) = self.order.pop_first()
        {
            self.weight -= weight;
            victims.push(slot);
        }
    }

    fn rank(&mut self, slot: Slot, uses: u64, weight: u64) {
        if slot >= self.ranks.len() {
            self.ranks.resize(slot + 1, Rank::default());
        }
        self.now += 1;
        self.ranks[slot] = Rank { uses, last_use: self.now };
        self.order.insert(self.ranks[slot], (slot, weight));
        self.weight += weight;
    }

    /// Returns the entry's uses and weight.
    fn unrank(&mut self, slot: Slot) -> (u64, u64) {
        let weight = self.order.remove(&self.ranks[slot]).map_or(0, |(_, weight)| weight);
        self.weight -= weight;
        (self.ranks[slot].uses, weight)
    }
}

impl Evictor for Lfu {
    fn admit(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        self.make_room(weight, victims);
        self.rank(id.slot, 1, weight);
    }

    fn update(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        let (uses, _) = self.unrank(id.slot);
        self.make_room(weight, victims);
        self.rank(id.slot, uses + 1, weight);
    }

    fn touch(&mut self, id: Id) {
        let (uses, weight) = self.unrank(id.slot);
        self.rank(id.slot, uses + 1, weight);
    }

    fn forget(&mut self, id: Id) {
        self.unrank(id.slot);
    }
}
