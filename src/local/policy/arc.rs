//! The adaptive replacement cache, with sizes measured in weight.

use super::ghosts::Ghosts;
use super::queues::Queues;
use super::{Evictor, Id, Slot};

/// Keys used once.
const RECENT: usize = 0;
/// Keys used again.
const FREQUENT: usize = 1;

pub(super) struct Adaptive {
    capacity: u64,
    /// The weight that the recent queue is allowed when something has to go.
    target: u64,
    queues: Queues<2>,
    /// What each queue has evicted.
    ghosts: [Ghosts; 2],
}

impl Adaptive {
    pub(super) fn new(capacity: u64) -> Self {
        Self { capacity, target: 0, queues: Queues::new(), ghosts: Default::default() }
    }

    fn make_room(&mut self, needed: u64, recent_loses_ties: bool, victims: &mut Vec<Slot>) {
        while self.queues.total() + needed > self.capacity {
            let recent = self.queues.weight(RECENT);
            let is_over = recent > self.target || (recent_loses_ties && recent == self.target);
            let from_recent = (recent > 0 && is_over) || self.queues.weight(FREQUENT) == 0;
            let from = if from_recent { RECENT } else { FREQUENT };
            let victim = self.queues.pop(from);
            self.ghosts[from].push(victim);
            victims.push(victim.id.slot);
        }
    }

    /// The recent queue and its ghosts stay within the capacity, and everything within twice that.
    fn enter(&mut self, queue: usize, id: Id, weight: u64) {
        self.queues.push(queue, id, weight);
        self.ghosts[RECENT].trim(self.capacity - self.queues.weight(RECENT));
        let others = self.queues.total() + self.ghosts[RECENT].weight();
        self.ghosts[FREQUENT].trim(2 * self.capacity - others);
    }
}

impl Evictor for Adaptive {
    fn admit(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        let (recent, frequent) = (self.ghosts[RECENT].weight(), self.ghosts[FREQUENT].weight());
        // A return to the shorter list of ghosts is rarer, and so says more.
        let step = |own: u64, other: u64| (other / own).max(1).saturating_mul(weight);
        let ghost_of = [RECENT, FREQUENT].into_iter().find(|&of| self.ghosts[of].take(id.hash));
        self.target = match ghost_of {
            Some(RECENT) => self.target.saturating_add(step(recent, frequent)).min(self.capacity),
            Some(_) => self.target.saturating_sub(step(frequent, recent)),
            None => self.target,
        };
        self.make_room(weight, ghost_of == Some(FREQUENT), victims);
        self.enter(if ghost_of.is_some() { FREQUENT } else { RECENT }, id, weight);
    }

    fn update(&mut self, id: Id, weight: u64, victims: &mut Vec<Slot>) {
        self.forget(id);
        self.make_room(weight, false, victims);
        self.enter(FREQUENT, id, weight);
    }

    fn touch(&mut self, id: Id) {
        self.queues.promote(FREQUENT, id.slot);
    }

    fn forget(&mut self, id: Id) {
        self.queues.remove(id.slot);
    }
}
