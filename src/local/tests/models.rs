//! Each policy's exact order of eviction, against lists that are searched from end to end.

use super::{Cause, Heard, Policy};

/// Keys and weights, oldest first.
#[derive(Default)]
struct List(Vec<(u64, u64)>);

impl List {
    fn weight(&self) -> u64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    fn take(&mut self, key: u64) -> Option<(u64, u64)> {
        self.0.iter().position(|&(other, _)| other == key).map(|at| self.0.remove(at))
    }
}

/// LRU and LFU use `once` alone.
#[derive(Default)]
struct Model {
    policy: Policy,
    capacity: u64,
    once: List,
    again: List,
    once_ghosts: List,
    again_ghosts: List,
    uses: Vec<u64>,
    target: u64,
}

impl Model {
    fn weight(&self) -> u64 {
        self.once.weight() + self.again.weight()
    }

    fn read(&mut self, key: u64) -> bool {
        self.uses[key as usize] += 1;
        if self.policy == Policy::TwoQueue && self.once.0.iter().any(|entry| entry.0 == key) {
            return true;
        }
        let Some(entry) = self.remove(key) else { return false };
        match self.policy {
            Policy::Lru | Policy::Lfu => self.once.0.push(entry),
            _ => self.again.0.push(entry),
        }
        true
    }

    fn remove(&mut self, key: u64) -> Option<(u64, u64)> {
        self.once.take(key).or_else(|| self.again.take(key))
    }

    /// Returns the keys evicted.
    fn write(&mut self, key: u64, weight: u64) -> Vec<u64> {
        let (was_once, was_again) = (self.once.take(key).is_some(), self.again.take(key).is_some());
        let uses = &mut self.uses[key as usize];
        *uses = if was_once { *uses + 1 } else { 1 };
        let (b1, b2) = (self.once_ghosts.weight(), self.again_ghosts.weight());
        let in_b1 = self.once_ghosts.take(key).is_some();
        let in_b2 = self.again_ghosts.take(key).is_some();
        if in_b1 {
            self.target = self.capacity.min(self.target + weight * (b2 / b1).max(1));
        } else if in_b2 {
            self.target = self.target.saturating_sub(weight * (b1 / b2).max(1));
        }
        let mut evicted = Vec::new();
        while self.weight() + weight > self.capacity {
            evicted.push(self.evict(in_b2));
        }
        let again = was_again || in_b1 || in_b2 || (was_once && self.policy == Policy::Arc);
        if again { &mut self.again } else { &mut self.once }.0.push((key, weight));
        while self.once_ghosts.weight() > self.room_for_once_ghosts() {
            self.once_ghosts.0.remove(0);
        }
        while self.weight() + self.once_ghosts.weight() + self.again_ghosts.weight()
            > 2 * self.capacity
        {
            self.again_ghosts.0.remove(0);
        }
        evicted
    }

    fn room_for_once_ghosts(&self) -> u64 {
        match self.policy {
            Policy::TwoQueue => self.capacity / 2,
            Policy::Arc => self.capacity - self.once.weight(),
            _ => 0,
        }
    }

    fn evict(&mut self, in_b2: bool) -> u64 {
        let once = self.once.weight();
        let from_once = self.again.0.is_empty()
            || match self.policy {
                Policy::TwoQueue => once > self.capacity / 4,
                _ => once > self.target || (in_b2 && once > 0 && once == self.target),
            };
        if !from_once {
            let victim = self.again.0.remove(0);
            self.again_ghosts.0.extend((self.policy == Policy::Arc).then_some(victim));
            return victim.0;
        }
        let uses = |&at: &usize| self.uses[self.once.0[at].0 as usize];
        let rarest = (0..self.once.0.len()).min_by_key(uses).unwrap();
        let victim = self.once.0.remove(if self.policy == Policy::Lfu { rarest } else { 0 });
        self.once_ghosts.0.push(victim);
        victim.0
    }
}

fn agrees_with_its_model(policy: Policy) {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let capacity = random.u64(1..=20);
        let heaviest = if seed % 2 == 0 { 1 } else { random.u64(1..=capacity) };
        let (heard, mut model) = (Heard::default(), model(policy, capacity));
        let local = heard.local(capacity).policy(policy).weigher(|_, &weight| weight);
        let mut cache = local.build_single_thread();
        for step in 0..600 {
            let key = random.u64(..3 * capacity).min(random.u64(..3 * capacity));
            let mut expected = Vec::new();
            match random.u8(..20) {
                0 => assert_eq!(cache.remove(&key).is_some(), model.remove(key).is_some()),
                1 => assert_eq!(cache.peek(&key).is_some(), cache.iter().any(|(k, _)| *k == key)),
                2..10 => assert_eq!(cache.get(&key).is_some(), model.read(key), "seed {seed}"),
                _ => {
                    let weight = random.u64(1..=heaviest);
                    cache.insert(key, weight);
                    expected = model.write(key, weight);
                }
            }
            let evicted = heard.take().into_iter().filter(|gone| gone.2 == Cause::Capacity);
            let evicted: Vec<_> = evicted.map(|gone| gone.0).collect();
            assert_eq!(
                (evicted, cache.weight()),
                (expected, model.weight()),
                "seed {seed}, step {step}"
            );
        }
    }
}

fn model(policy: Policy, capacity: u64) -> Model {
    Model { policy, capacity, uses: vec![0; 3 * capacity as usize], ..Model::default() }
}

#[test]
fn lru_agrees_with_its_model() {
    agrees_with_its_model(Policy::Lru);
}

#[test]
fn lfu_agrees_with_its_model() {
    agrees_with_its_model(Policy::Lfu);
}

#[test]
fn two_queue_agrees_with_its_model() {
    agrees_with_its_model(Policy::TwoQueue);
}

#[test]
fn arc_agrees_with_its_model() {
    agrees_with_its_model(Policy::Arc);
}
