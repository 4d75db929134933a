//! The metrics of hot keys.

use std::sync::Arc;

use crate::observe::{Gauge, Meter, Observer, names};

pub(crate) struct Meters {
    pub(crate) accesses: Arc<Meter>,
    pub(crate) hot: Arc<Gauge>,
    pub(crate) shared: Arc<Meter>,
    pub(crate) local_copy: Arc<Meter>,
    pub(crate) split: Arc<Meter>,
}

impl Meters {
    pub(crate) fn new(observer: &Observer) -> Self {
        Self {
            accesses: observer.counter(names::KEY_ACCESSES, []),
            hot: observer.gauge(names::HOT_KEYS, []),
            shared: observer.counter(names::HOT_READS, ["shared"]),
            local_copy: observer.counter(names::HOT_READS, ["local_copy"]),
            split: observer.counter(names::HOT_READS, ["split"]),
        }
    }
}
