//! Queues of residents, linked through one vector that is indexed by slot.

use super::{Id, Slot};

#[derive(Clone, Copy, Default)]
pub(super) struct Member {
    pub(super) id: Id,
    pub(super) weight: u64,
    pub(super) queue: usize,
}

#[derive(Clone, Copy, Default)]
struct Node {
    member: Member,
    older: usize,
    newer: usize,
}

/// `N` rings, whose sentinels are the first `N` nodes. A slot is in one ring at most.
pub(super) struct Queues<const N: usize> {
    nodes: Vec<Node>,
    weights: [u64; N],
}

impl<const N: usize> Queues<N> {
    pub(super) fn new() -> Self {
        let sentinel = |queue| Node { older: queue, newer: queue, ..Node::default() };
        Self { nodes: (0..N).map(sentinel).collect(), weights: [0; N] }
    }

    pub(super) fn weight(&self, queue: usize) -> u64 {
        self.weights[queue]
    }

    pub(super) fn total(&self) -> u64 {
        self.weights.iter().sum()
    }

    pub(super) fn queue_of(&self, slot: Slot) -> usize {
        self.nodes[N + slot].member.queue
    }

    /// Makes `id` the newest of `queue`.
    pub(super) fn push(&mut self, queue: usize, id: Id, weight: u64) {
        let (at, older) = (N + id.slot, self.nodes[queue].older);
        if at >= self.nodes.len() {
            self.nodes.resize(at + 1, Node::default());
        }
        self.nodes[at] = Node { member: Member { id, weight, queue }, older, newer: queue };
        self.nodes[older].newer = at;
        self.nodes[queue].older = at;
        self.weights[queue] += weight;
    }

    pub(super) fn remove(&mut self, slot: Slot) -> Member {
        let Node { member, older, newer } = self.nodes[N + slot];
        self.nodes[older].newer = newer;
        self.nodes[newer].older = older;
        self.weights[member.queue] -= member.weight;
        member
    }

    /// Moves a member of any queue to the newest end of `queue`.
    pub(super) fn promote(&mut self, queue: usize, slot: Slot) {
        let member = self.remove(slot);
        self.push(queue, member.id, member.weight);
    }

    /// Takes the oldest member of a queue that has one.
    pub(super) fn pop(&mut self, queue: usize) -> Member {
        self.remove(self.nodes[queue].newer - N)
    }
}
