//! A keyspace's settings.

use std::time::Duration;

use crate::Clock;
use crate::engine::Locking;

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) ttl: Duration,
    pub(super) jitter: f64,
    pub(super) missing_ttl: Option<Duration>,
    pub(super) stale_for: Duration,
    pub(super) refresh_ahead: Option<Duration>,
    pub(super) drop_on_error: bool,
    pub(super) soft_timeout: Duration,
    pub(super) load_timeout: Duration,
    pub(super) locking: Locking,
    pub(super) write_at_once: bool,
    pub(super) clock: Clock,
}

impl Settings {
    /// From the start of a load to the end of its entry, at the most.
    pub(super) fn longest_life(&self) -> Duration {
        let ttl = self.ttl.max(self.missing_ttl.unwrap_or_default());
        ttl.saturating_mul(2).saturating_add(self.stale_for).saturating_add(self.load_timeout)
    }
}
