//! The metrics of hot keys.

use std::sync::Arc;

use crate::observe::{Gauge, Meter, Observer, names};

pub(super) struct Meters {
    pub(super) accesses: Arc<Meter>,
    pub(super) hot: Arc<Gauge>,
    pub(super) shared: Arc<Meter>,
    pub(super) local_copy: Arc<Meter>,
    pub(super) split: Arc<Meter>,
}

impl Meters {
    pub(super) fn new(observer: &Observer) -> Self {
        Self {
            accesses: observer.counter(names::KEY_ACCESSES, []),
            hot: observer.gauge(names::HOT_KEYS, []),
            shared: observer.counter(names::HOT_READS, ["shared"]),
            local_copy: observer.counter(names::HOT_READS, ["local_copy"]),
            split: observer.counter(names::HOT_READS, ["split"]),
        }
    }
}
