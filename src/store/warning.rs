//! A warning about one server, which is withdrawn when it is dropped.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::observe::Observer;

pub(super) struct Warning {
    observer: Arc<Observer>,
    subject: String,
    last_raised: Mutex<Option<Instant>>,
}

impl Warning {
    pub(super) fn new(subject: String, observer: &Arc<Observer>) -> Self {
        Self { observer: observer.clone(), subject, last_raised: Mutex::default() }
    }

    pub(super) fn raise(&self, cause: impl std::fmt::Display) {
        *self.last_raised.lock() = Some(Instant::now());
        self.observer.warnings.raise(&self.subject, cause);
    }

    pub(super) fn clear_if_older(&self, age: Duration) {
        if self.last_raised.lock().take_if(|raised| raised.elapsed() >= age).is_some() {
            self.observer.warnings.clear(&self.subject);
        }
    }
}

impl Drop for Warning {
    fn drop(&mut self) {
        self.clear_if_older(Duration::ZERO);
    }
}
