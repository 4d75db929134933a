//! The circuit breaker that each cache server has.

mod circuit;
#[cfg(test)]
mod tests;
mod window;

use std::time::Duration;

pub(super) use circuit::Circuit;

/// When to stop calling a cache server that fails or is slow, and when to try it again.
///
/// While a server's breaker is open, calls to it fail at once rather than after a timeout, and
/// rows come from the database. Timeouts and connection errors count as failures.
///
/// By default it opens when half of the last 20 calls failed, given at least 5, stays open for a
/// second, and closes after 3 good trial calls. Settings out of range are brought into it.
///
/// ```
/// use std::time::Duration;
///
/// let breaker = rapidash::Breaker::new()
///     .failure_rate(0.25)
///     .slow_calls(Duration::from_millis(50), 0.8)
///     .time_window(Duration::from_secs(10))
///     .minimum_calls(100);
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Breaker {
    failure_rate: f64,
    slow_call: Option<Duration>,
    slow_rate: f64,
    span: Span,
    minimum_calls: u32,
    open_duration: Duration,
    half_open_calls: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Span {
    Calls(u32),
    Time(Duration),
}

/// Whether a cache server is being called.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum BreakerState {
    /// Calls go through.
    Closed,
    /// Calls fail at once.
    Open,
    /// A few trial calls go through, and decide which state comes next.
    HalfOpen,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            failure_rate: 0.5,
            slow_call: None,
            slow_rate: 1.0,
            span: Span::Calls(20),
            minimum_calls: 5,
            open_duration: Duration::from_secs(1),
            half_open_calls: 3,
        }
    }
}

impl Breaker {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// A breaker that never opens, until one of its rates is set.
    pub fn disabled() -> Self {
        Self { failure_rate: f64::INFINITY, ..Self::default() }
    }

    /// Opens when this share of the window's calls failed, from 0 (any one) to 1 (all).
    pub fn failure_rate(self, rate: f64) -> Self {
        Self { failure_rate: share(rate), ..self }
    }

    /// Also opens when `rate` of the window's calls took `duration` or longer.
    pub fn slow_calls(self, duration: Duration, rate: f64) -> Self {
        Self { slow_call: Some(duration), slow_rate: share(rate), ..self }
    }

    /// Judges the server by its last `calls` calls.
    pub fn count_window(self, calls: u32) -> Self {
        Self { span: Span::Calls(calls.max(1)), ..self }
    }

    /// Judges the server by its calls of the last `duration`, which leave in ten steps.
    pub fn time_window(self, duration: Duration) -> Self {
        Self { span: Span::Time(duration.max(Duration::from_millis(1))), ..self }
    }

    /// Stays closed until the window holds this many calls, or is a count window and full.
    pub fn minimum_calls(self, calls: u32) -> Self {
        Self { minimum_calls: calls, ..self }
    }

    /// How long it stays open before the trial calls.
    pub fn open_duration(self, duration: Duration) -> Self {
        Self { open_duration: duration, ..self }
    }

    /// How many trial calls must succeed for it to close. One failed or slow trial opens it again.
    pub fn half_open_calls(self, calls: u32) -> Self {
        Self { half_open_calls: calls.max(1), ..self }
    }
}

fn share(rate: f64) -> f64 {
    if rate.is_nan() { 1.0 } else { rate.clamp(0.0, 1.0) }
}
