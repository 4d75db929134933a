//! Least recently used.

use super::queues::Queues;
use super::{Evictor, Id, Slot};

const ALL: usize = 0;

pub(super) struct Lru {
    capacity: u64,
    queues: Queues<1>,
}

impl Lru {
    pub(super) fn new(capacity: u64) -> Self {
        Self { capacity, queues: Queues::new() }
    }
}

impl Evictor for Lru {
    fn admit(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        while self.queues.total() + weight > self.capacity {
            victims.push(self.queues.pop(ALL).id.slot);
        }
        self.queues.push(ALL, id, weight);
    }

    fn update(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        self.forget(id);
        self.admit(id, weight, victims);
    }

    fn touch(&mut self, id: Id) {
        self.queues.promote(ALL, id.slot);
    }

    fn forget(&mut self, id: Id) {
        self.queues.remove(id.slot);
    }
}
