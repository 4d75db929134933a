//! What a cache does with each entry: how it is weighed, how long it lives, who hears of its end.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::clock::{Clock, nanos};

/// What starts an entry's TTL.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Expiry {
    /// Its first insert. A new value keeps the old deadline, unless it comes with its own TTL.
    AfterCreate,
    /// Its latest insert.
    #[default]
    AfterUpdate,
    /// Its latest insert or read.
    AfterRead,
}

/// Why a value left the cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The policy needed its room, or it was too heavy to be kept at all.
    Capacity,
    /// Its TTL ran out, whichever call found that.
    Expired,
    /// Its key got a new value.
    Replaced,
    /// `remove` or `retain` took it.
    Removed,
    /// `clear` took it.
    Cleared,
}

pub(super) type Weigher<K, V> = Arc<dyn Fn(&K, &V) -> u64 + Send + Sync>;
pub(super) type Listener<K, V> = Arc<dyn Fn(&K, &V, Cause) + Send + Sync>;

/// Entries that have left a shard, kept until its lock is released: both the listener and a
/// value's destructor may call the cache.
pub(super) type Departures<K, P> = SmallVec<[(K, P, Cause); 1]>;

/// The user's functions.
pub(super) struct Callbacks<K, V> {
    pub(super) weigher: Option<Weigher<K, V>>,
    pub(super) listener: Option<Listener<K, V>>,
}

impl<K, V> Callbacks<K, V> {
    /// At least 1, or weightless entries would pile up without bound.
    pub(super) fn weigh(&self, key: &K, value: &V) -> u64 {
        self.weigher.as_ref().map_or(1, |weigher| weigher(key, value).max(1))
    }

    #[inline]
    pub(super) fn announce<P: Deref<Target = V>>(&self, departed: &Departures<K, P>) {
        if let Some(listener) = &self.listener {
            departed.iter().for_each(|(key, value, cause)| listener(key, value, *cause));
        }
    }
}

/// The settings that decide when entries expire.
#[derive(Debug, Clone, Default)]
pub(super) struct Timing {
    pub(super) ttl: Option<Duration>,
    pub(super) jitter: f64,
    pub(super) expiry: Expiry,
    pub(super) clock: Clock,
}

impl Timing {
    /// A life that starts now, and lasts `ttl` or else the cache's own.
    pub(super) fn begin(&self, ttl: Option<Duration>) -> Lifetime {
        let Some(ttl) = ttl.or(self.ttl).map(nanos) else {
            return Lifetime { span: NEVER, deadline: NEVER };
        };
        let span = ttl.saturating_add((ttl as f64 * self.jitter * fastrand::f64()) as u64);
        Lifetime { span, deadline: self.clock.ticks().saturating_add(span) }
    }
}

const NEVER: u64 = u64::MAX;

/// One entry's TTL and its end, in clock ticks.
#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    span: u64,
    deadline: u64,
}

impl Lifetime {
    #[inline]
    pub(super) fn is_finite(self) -> bool {
        self.deadline != NEVER
    }

    pub(super) fn is_over_at(self, now: u64) -> bool {
        self.is_finite() && self.deadline <= now
    }

    #[inline]
    pub(super) fn is_over(self, clock: &Clock) -> bool {
        self.is_finite() && !clock.is_before(self.deadline)
    }

    /// Tells whether a read may have the entry, and renews it if reads do that.
    #[inline]
    pub(super) fn read(&mut self, timing: &Timing) -> bool {
        if !self.is_finite() || timing.expiry != Expiry::AfterRead {
            return !self.is_over(&timing.clock);
        }
        let now = timing.clock.ticks();
        if now < self.deadline {
            self.deadline = now.saturating_add(self.span).min(NEVER - 1);
        }
        now < self.deadline
    }

    pub(super) fn remaining(self, clock: &Clock) -> Option<Duration> {
        if !self.is_finite() {
            return Some(Duration::MAX);
        }
        self.deadline.checked_sub(clock.ticks()).filter(|&left| left > 0).map(Duration::from_nanos)
    }
}

/// The nearest number from 0 to 1, and 0 for NaN.
pub(crate) fn clamp_share(share: f64) -> f64 {
    if share > 0.0 { share.min(1.0) } else { 0.0 }
}
