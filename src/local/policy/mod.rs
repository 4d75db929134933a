//! Eviction policies. They see slots, hashes and weights, never keys or values.

mod arc;
mod ghosts;
mod lfu;
mod lru;
mod queues;
mod quick;
mod two_queue;

/// How a full cache chooses what to evict. A read or a write of a key is a use of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// The `quick_cache` crate's variant of CLOCK-Pro, which withstands scans and loops. It refuses
    /// an entry that weighs more than 97% of its shard.
    #[default]
    Quick,
    /// The least recently used entry.
    Lru,
    /// The least often used entry, and the least recent of those. Counts do not decay.
    Lfu,
    /// 2Q: new keys pass through a queue of a quarter of the capacity, and enter the main LRU only
    /// if they come back soon after leaving it.
    TwoQueue,
    /// ARC: one LRU for keys used once and one for the rest, sized by which has lately evicted keys
    /// that came back.
    Arc,
}

impl Policy {
    pub(super) fn evictor(self, capacity: u64) -> Box<dyn Evictor> {
        match self {
            Self::Quick => Box::new(quick::Quick::new(capacity)),
            Self::Lru => Box::new(lru::Lru::new(capacity)),
            Self::Lfu => Box::new(lfu::Lfu::new(capacity)),
            Self::TwoQueue => Box::new(two_queue::TwoQueue::new(capacity)),
            Self::Arc => Box::new(arc::Adaptive::new(capacity)),
        }
    }
}

/// An entry's position in its shard. Slots are dense, and are used again.
pub(super) type Slot = usize;

/// A resident entry. Its hash is what identifies the key once the slot is gone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Id {
    pub(super) slot: Slot,
    pub(super) hash: u64,
}

/// Keeps the residents' weight within a capacity. Every weight is from 1 to that capacity, and
/// whatever is added to `victims` is no longer resident.
pub(super) trait Evictor: Send {
    /// A key that was not resident is written.
    fn admit(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>);
    /// A resident is written again.
    fn update(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>);
    /// A resident is read.
    fn touch(&mut self, id: Id);
    /// A resident leaves for a reason of its own, which teaches the policy nothing.
    fn forget(&mut self, id: Id);
}
