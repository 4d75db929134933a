mod bounds;
mod expiry;
mod models;
mod threads;

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Cause, Local, Policy};

const POLICIES: [Policy; 5] =
    [Policy::Quick, Policy::Lru, Policy::Lfu, Policy::TwoQueue, Policy::Arc];

/// What a listener has been told.
#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<(u64, u64, Cause)>>>);

impl Heard {
    fn local(&self, capacity: u64) -> Local<u64, u64> {
        let heard = self.clone();
        Local::new(capacity)
            .on_evict(move |&key, &value, why| heard.0.lock().push((key, value, why)))
    }

    fn take(&self) -> Vec<(u64, u64, Cause)> {
        std::mem::take(&mut self.0.lock())
    }
}
