//! The recent calls that a breaker judges a server by.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::{Breaker, Span};

const TIME_STEPS: u32 = 10;

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) calls: u64,
    pub(super) failed: u64,
    pub(super) slow: u64,
}

impl Tally {
    pub(super) fn is_clean(&self) -> bool {
        self.failed == 0 && self.slow == 0
    }

    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.failed += other.failed;
        self.slow += other.slow;
    }

    fn subtract(&mut self, other: Self) {
        self.calls -= other.calls;
        self.failed -= other.failed;
        self.slow -= other.slow;
    }
}

#[derive(Default)]
pub(super) struct Window {
    /// Oldest first, each with its start: one call, or one step of a time window.
    buckets: VecDeque<(Instant, Tally)>,
    total: Tally,
}

impl Window {
    pub(super) fn push(&mut self, span: Span, call: Tally) {
        let now = Instant::now();
        match (span, self.buckets.back_mut()) {
            (Span::Time(length), Some((start, bucket))) if now - *start < length / TIME_STEPS => {
                bucket.add(call);
            }
            _ => self.buckets.push_back((now, call)),
        }
        self.total.add(call);
        while let Some(&(start, oldest)) = self.buckets.front() {
            match span {
                Span::Calls(calls) if self.total.calls <= calls.into() => break,
                Span::Time(length) if now - start < length => break,
                _ => self.total.subtract(oldest),
            }
            self.buckets.pop_front();
        }
    }

    /// Whether one more good call would change nothing.
    pub(super) fn is_settled(&self, span: Span) -> bool {
        matches!(span, Span::Calls(calls) if self.total.calls == u64::from(calls))
            && self.total.is_clean()
    }

    pub(super) fn trips(&self, settings: &Breaker) -> bool {
        let minimum = match settings.span {
            Span::Calls(calls) => settings.minimum_calls.min(calls),
            Span::Time(_) => settings.minimum_calls,
        };
        let Tally { calls, failed, slow } = self.total;
        let reaches = |count: u64, rate: f64| count > 0 && count as f64 / calls as f64 >= rate;
        calls >= minimum.into()
            && (reaches(failed, settings.failure_rate) || reaches(slow, settings.slow_rate))
    }
}
