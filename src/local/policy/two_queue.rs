//! 2Q, with sizes measured in weight.

use super::ghosts::Ghosts;
use super::queues::Queues;
use super::{Evictor, Id, Slot};

/// In order of writing. Reads do not count here, since they often come in one burst.
const TRIAL: usize = 0;
/// In order of use.
const MAIN: usize = 1;

pub(super) struct TwoQueue {
    capacity: u64,
    queues: Queues<2>,
    /// Keys evicted from the trial queue, up to half the capacity.
    ghosts: Ghosts,
}

impl TwoQueue {
    pub(super) fn new(capacity: u64) -> Self {
        Self { capacity, queues: Queues::new(), ghosts: Ghosts::default() }
    }

    fn enter(&mut self, queue: usize, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        while self.queues.total() + weight > self.capacity {
            let trial_is_full = self.queues.weight(TRIAL) > self.capacity / 4;
            let from = if trial_is_full || self.queues.weight(MAIN) == 0 { TRIAL } else { MAIN };
            let victim = self.queues.pop(from);
            if from == TRIAL {
                self.ghosts.push(victim);
            }
            victims.push(victim.id.slot);
        }
        self.ghosts.trim(self.capacity / 2);
        self.queues.push(queue, id, weight);
    }
}

impl Evictor for TwoQueue {
    fn admit(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        let queue = if self.ghosts.take(id.hash) { MAIN } else { TRIAL };
        self.enter(queue, id, weight, victims);
    }

    fn update(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        let queue = self.queues.remove(id.slot).queue;
        self.enter(queue, id, weight, victims);
    }

    fn touch(&mut self, id: Id) {
        if self.queues.queue_of(id.slot) == MAIN {
            self.queues.promote(MAIN, id.slot);
        }
    }

    fn forget(&mut self, id: Id) {
        self.queues.remove(id.slot);
    }
}
