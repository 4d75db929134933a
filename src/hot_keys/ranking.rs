//! The most read keys, and their past. Counts here are of sampled reads.

use std::collections::VecDeque;

use super::sketch::scaled;

/// Longer keys are reported by their start, so that memory stays fixed.
const MAX_NAME: usize = 256;

pub(super) struct Ranking {
    pub(super) entries: foldhash::HashMap<u64, Entry>,
    /// When each past window ended, and its reads of all keys.
    pub(super) series: VecDeque<(u64, u64)>,
    /// The decayed count of all reads before this window.
    pub(super) carried: u64,
    top: usize,
    history: usize,
}

pub(super) struct Entry {
    pub(super) key: Box<[u8]>,
    pub(super) count: u32,
    /// The part of `count` from before this window.
    carried: u32,
    pub(super) hot: bool,
    pub(super) first_seen: u64,
    pub(super) last_seen: u64,
    pub(super) series: VecDeque<u32>,
}

impl Ranking {
    pub(super) fn new(top: usize, history: usize) -> Self {
        Self { entries: Default::default(), series: VecDeque::new(), carried: 0, top, history }
    }

    /// The hashes of the hot keys.
    pub(super) fn hot(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(|(_, entry)| entry.hot).map(|(&hash, _)| hash)
    }

    /// The count that a key must exceed to enter.
    pub(super) fn floor(&self) -> u32 {
        self.weakest().map_or(0, |(_, count)| count)
    }

    fn weakest(&self) -> Option<(u64, u32)> {
        if self.entries.len() < self.top {
            return None;
        }
        let counts = self.entries.iter().map(|(&hash, entry)| (hash, entry.count));
        counts.min_by_key(|&(hash, count)| (count, hash))
    }

    /// Enters a key that outranks the weakest, and returns the entry that had to leave.
    pub(super) fn admit(&mut self, hash: u64, key: &[u8], count: u32, now: u64) -> Option<Entry> {
        let left = match self.weakest() {
            Some((_, floor)) if count <= floor => return None,
            weakest => weakest.and_then(|(weakest, _)| self.entries.remove(&weakest)),
        };
        let entry = Entry {
            key: key[..key.len().min(MAX_NAME)].into(),
            count,
            carried: 0,
            hot: false,
            first_seen: now,
            last_seen: now,
            series: VecDeque::new(),
        };
        self.entries.insert(hash, entry);
        left
    }

    /// Ends a window that had this many `reads`. Keys cool only here, so that they do not flicker.
    pub(super) fn turn(&mut self, end: u64, reads: u64, threshold: u64, decay: f64) {
        push(&mut self.series, (end, reads), self.history);
        self.carried = (self.carried.saturating_add(reads) as f64 * decay) as u64;
        self.entries.retain(|_, entry| {
            push(&mut entry.series, entry.count.saturating_sub(entry.carried), self.history);
            let was_read = entry.count > 0;
            entry.hot = u64::from(entry.count) >= threshold;
            entry.count = scaled(entry.count, decay);
            entry.carried = entry.count;
            was_read
        });
    }
}

fn push<T>(series: &mut VecDeque<T>, point: T, limit: usize) {
    if series.len() == limit {
        series.pop_front();
    }
    series.push_back(point);
}
