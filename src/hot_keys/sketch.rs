//! The two tables that readers touch. Both are plain atomics.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

/// With four rows, an estimate is within the error rate 98 times in 100.
const ROWS: usize = 4;

/// A count-min sketch.
pub(super) struct Sketch {
    counters: Box<[AtomicU32]>,
    width: usize,
}

impl Sketch {
    pub(super) fn new(error_rate: f64) -> Self {
        let width = ((std::f64::consts::E / error_rate) as usize).next_power_of_two();
        Self { counters: (0..ROWS * width).map(|_| AtomicU32::new(0)).collect(), width }
    }

    /// Counts a key once, and returns its estimate. Only its lowest counters rise, which keeps rare
    /// keys from inflating others. Two threads that count one key at the same instant count it once.
    pub(super) fn add(&self, hash: u64) -> u32 {
        let step = (hash >> 32) as usize | 1;
        let counters: [_; ROWS] = std::array::from_fn(|row| {
            let column = (hash as usize).wrapping_add(row.wrapping_mul(step)) & (self.width - 1);
            &self.counters[row * self.width + column]
        });
        let lowest = counters.iter().fold(u32::MAX, |lowest, it| lowest.min(it.load(Relaxed)));
        let estimate = lowest.saturating_add(1);
        for counter in counters.into_iter().filter(|counter| counter.load(Relaxed) < estimate) {
            counter.store(estimate, Relaxed);
        }
        estimate
    }

    pub(super) fn scale(&self, factor: f64) {
        for counter in &self.counters {
            counter.store(scaled(counter.load(Relaxed), factor), Relaxed);
        }
    }
}

pub(super) fn scaled(count: u32, factor: f64) -> u32 {
    (f64::from(count) * factor) as u32
}

/// The hashes of the hot keys, by open addressing. It has one writer at a time.
pub(super) struct HotSet {
    slots: Box<[AtomicU64]>,
    /// The longest probe that any of them takes. Zero while there are none.
    reach: AtomicUsize,
}

impl HotSet {
    pub(super) fn new(capacity: usize) -> Self {
        let slots = (0..(8 * capacity).next_power_of_two()).map(|_| AtomicU64::new(0)).collect();
        Self { slots, reach: AtomicUsize::new(0) }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.reach.load(Relaxed) == 0
    }

    #[inline]
    fn probe(&self, hash: u64, reach: usize) -> impl Iterator<Item = &AtomicU64> {
        let (start, mask) = ((hash >> 32) as usize, self.slots.len() - 1);
        (0..reach).map(move |step| &self.slots[start.wrapping_add(step) & mask])
    }

    /// It never stops early: with hot and cold keys mixed, that branch could not be predicted.
    #[inline]
    pub(super) fn contains(&self, hash: u64) -> bool {
        let slots = self.probe(hash, self.reach.load(Relaxed));
        slots.fold(false, |found, slot| found | (slot.load(Relaxed) == hash | 1))
    }

    pub(super) fn insert(&self, hash: u64) {
        let mut slots = self.probe(hash, self.slots.len()).zip(1..);
        if let Some((free, reach)) = slots.find(|(slot, _)| slot.load(Relaxed) == 0) {
            free.store(hash | 1, Relaxed);
            self.reach.fetch_max(reach, Relaxed);
        }
    }

    /// A reader may meanwhile take a hot key for a cold one, which only costs it a request.
    pub(super) fn replace(&self, hashes: impl Iterator<Item = u64>) {
        self.reach.store(0, Relaxed);
        self.slots.iter().for_each(|slot| slot.store(0, Relaxed));
        hashes.for_each(|hash| self.insert(hash));
    }
}
