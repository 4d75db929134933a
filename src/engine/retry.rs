//! How conflicts are retried.

use std::time::Duration;

/// How often, and how soon, a transaction that conflicted is run again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    attempts: u32,
    first: Duration,
    longest: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 30, first: Duration::from_millis(2), longest: Duration::from_millis(200) }
    }
}

impl Retry {
    /// The most attempts, the first one included. The default is 30.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Each pause is random, up to a bound that doubles from `first` to `longest`. The defaults are
    /// 2 ms and 200 ms.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest, ..self }
    }

    /// Pauses after this many failed attempts, unless they were the last.
    pub(crate) async fn again(self, failed: u32) -> bool {
        if failed < self.attempts {
            let bound = self.first.saturating_mul(1 << (failed - 1).min(30)).min(self.longest);
            tokio::time::sleep(bound / 1024 * fastrand::u32(..=1024)).await;
        }
        failed < self.attempts
    }
}
