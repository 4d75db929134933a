//! Notices when an index's entries are mostly absent, as after a restart or a flush.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// A wrong guess costs one round trip, so the streak is one that a warm cache rarely has.
const STREAK: u8 = 8;

/// How many lookups in a row have found none of their entries.
#[derive(Debug, Default)]
pub(crate) struct Coldness(AtomicU8);

impl Coldness {
    /// Whether to ask for leases straight away. One is refused if there is any entry.
    #[inline]
    pub(super) fn is_cold(&self) -> bool {
        self.0.load(Relaxed) >= STREAK
    }

    /// Hits on a warm index write nothing here.
    #[inline]
    pub(super) fn note(&self, all_absent: bool) {
        let streak = self.0.load(Relaxed);
        let next = if all_absent { STREAK.min(streak + 1) } else { 0 };
        if next != streak {
            self.0.store(next, Relaxed);
        }
    }

    #[cfg(test)]
    pub(super) fn new(cold: bool) -> Self {
        Self(AtomicU8::new(if cold { STREAK } else { 0 }))
    }
}
