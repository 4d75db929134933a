//! The warnings that come of calls to one server.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{BreakerState, StoreError};
use crate::observe::Observer;

/// A server may refuse one command and take the next, so only time shows that the trouble is over.
const REFUSALS_OVER: Duration = Duration::from_secs(10);

/// Dropping it withdraws them.
pub(super) struct Trouble {
    observer: Arc<Observer>,
    breaker: Warning,
    refusals: Warning,
}

struct Warning {
    subject: String,
    last_raised: Mutex<Option<Instant>>,
}

impl Trouble {
    pub(super) fn new(server: &str, observer: &Arc<Observer>) -> Self {
        let warning = |subject| Warning { subject, last_raised: Mutex::default() };
        Self {
            observer: observer.clone(),
            breaker: warning(format!("the circuit breaker of {server}")),
            refusals: warning(format!("commands to {server}")),
        }
    }

    /// After a call that opened or closed the breaker.
    pub(super) fn breaker_is(&self, state: BreakerState, error: Option<&StoreError>) {
        match (state, error) {
            (BreakerState::Closed, _) => self.clear(&self.breaker, Duration::ZERO),
            (_, Some(error)) => self.raise(&self.breaker, &format!("it is open, since {error}")),
            (_, None) => self.raise(&self.breaker, "it is open, since calls were slow or failed"),
        }
    }

    pub(super) fn refused(&self, cause: &str) {
        self.raise(&self.refusals, &format!("one for a row failed: {cause}"));
    }

    pub(super) fn forget_old_refusals(&self) {
        self.clear(&self.refusals, REFUSALS_OVER);
    }

    fn raise(&self, warning: &Warning, cause: &str) {
        *warning.last_raised.lock() = Some(Instant::now());
        self.observer.warnings.raise(&warning.subject, cause);
    }

    fn clear(&self, warning: &Warning, age: Duration) {
        if warning.last_raised.lock().take_if(|raised| raised.elapsed() >= age).is_some() {
            self.observer.warnings.clear(&warning.subject);
        }
    }
}

impl Drop for Trouble {
    fn drop(&mut self) {
        self.clear(&self.breaker, Duration::ZERO);
        self.clear(&self.refusals, Duration::ZERO);
    }
}
