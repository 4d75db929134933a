//! The default policy, which leaves the choice to a `quick_cache` of ids and weights.

use std::hash::{Hash, Hasher};

use foldhash::fast::FixedState;
use quick_cache::unsync::Cache;
use quick_cache::{Lifecycle, Weighter};

use super::{Evictor, Id, Slot};

/// Hashes without its slot, since `quick_cache` knows a returning key by the hash alone.
impl Hash for Id {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

struct Hooks;

impl Weighter<Id, u64> for Hooks {
    #[inline]
    fn weight(&self, _: &Id, weight: &u64) -> u64 {
        *weight
    }
}

impl Lifecycle<Id, u64> for Hooks {
    type RequestState = Vec<Slot>;

    fn on_evict(&self, victims: &mut Vec<Slot>, id: Id, _: u64) {
        victims.push(id.slot);
    }
}

/// `quick_cache` counts an entry's reads up to this, and lowers the count only during a write.
const COUNTED_READS: u64 = 2;

pub(super) struct Quick {
    cache: Cache<Id, u64, Hooks, FixedState, Hooks>,
    /// By slot: what lies above `floor` is the reads passed on since the last write. Further ones
    /// would change nothing, so hot keys skip a second lookup.
    reads: Vec<u64>,
    floor: u64,
}

impl Quick {
    pub(super) fn new(capacity: u64) -> Self {
        let cache = Cache::with(capacity, Hooks, FixedState::default(), Hooks);
        Self { cache, reads: Vec::new(), floor: 0 }
    }
}

impl Evictor for Quick {
    fn admit(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        if id.slot >= self.reads.len() {
            self.reads.resize(id.slot + 1, 0);
        }
        self.floor += COUNTED_READS;
        self.cache.insert_with_lifecycle(id, weight, victims);
    }

    fn update(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        self.admit(id, weight, victims);
        // The weight that was replaced is reported as an eviction too.
        victims.retain(|&slot| slot != id.slot);
        if !self.cache.contains_key(&id) {
            victims.push(id.slot);
        }
    }

    fn touch(&mut self, id: Id) {
        let reads = &mut self.reads[id.slot];
        if *reads < self.floor + COUNTED_READS {
            *reads = self.floor.max(*reads) + 1;
            // Unlike `get`, this marks the entry without an atomic write.
            self.cache.get_mut(&id);
        }
    }

    fn forget(&mut self, id: Id) {
        self.cache.remove(&id);
    }
}
