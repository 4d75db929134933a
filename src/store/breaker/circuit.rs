//! One server's breaker as it runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::window::{Tally, Window};
use super::{Breaker, BreakerState};
use crate::observe::{Gauge, Observer, names};

/// The value of `Circuit::closed_in` in every other phase.
const NOT_CLOSED: u64 = u64::MAX;

enum Phase {
    Closed(Window),
    Open { since: Instant },
    HalfOpen { admitted: u32, passed: u32 },
}

struct State {
    phase: Phase,
    /// Counts changes of phase, so that a call is not judged in a later one than it began in.
    era: u64,
}

/// On a healthy server with a count window, a call costs two atomic loads and no lock.
pub(crate) struct Circuit {
    settings: Breaker,
    state: Mutex<State>,
    /// The era, while closed.
    closed_in: AtomicU64,
    /// Closed, with a window that another good call would not change.
    settled: AtomicBool,
    is_open: Arc<Gauge>,
}

/// Leave to make one call. Dropping it unrecorded gives a trial's place to the next caller.
pub(crate) struct Permit<'a> {
    circuit: &'a Circuit,
    era: u64,
    holds_trial: bool,
    started: Option<Instant>,
}

impl Circuit {
    pub(crate) fn new(server: &str, settings: Breaker, observer: &Observer) -> Self {
        Self {
            settings,
            state: Mutex::new(State { phase: Phase::Closed(Window::default()), era: 0 }),
            closed_in: AtomicU64::new(0),
            settled: AtomicBool::new(false),
            is_open: observer.gauge(names::BREAKER_OPEN, [server]),
        }
    }

    pub(crate) fn state(&self) -> BreakerState {
        match self.state.lock().phase {
            Phase::Closed(_) => BreakerState::Closed,
            Phase::Open { since } if self.stays_open(since) => BreakerState::Open,
            Phase::Open { .. } | Phase::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    pub(crate) fn admit(&self) -> Option<Permit<'_>> {
        let era = self.closed_in.load(Ordering::Relaxed);
        if era != NOT_CLOSED {
            return Some(self.permit(era, false));
        }
        let mut state = self.state.lock();
        match &mut state.phase {
            Phase::Closed(_) => return Some(self.permit(state.era, false)),
            Phase::Open { since } if self.stays_open(*since) => return None,
            Phase::Open { .. } => {
                self.enter(&mut state, Phase::HalfOpen { admitted: 1, passed: 0 })
            }
            Phase::HalfOpen { admitted, .. } if *admitted < self.settings.half_open_calls => {
                *admitted += 1;
            }
            Phase::HalfOpen { .. } => return None,
        }
        Some(self.permit(state.era, true))
    }

    fn permit(&self, era: u64, holds_trial: bool) -> Permit<'_> {
        let started = self.settings.slow_call.map(|_| Instant::now());
        Permit { circuit: self, era, holds_trial, started }
    }

    fn stays_open(&self, since: Instant) -> bool {
        since.elapsed() < self.settings.open_duration
    }

    fn record(&self, era: u64, call: Tally) -> Option<BreakerState> {
        if call.is_clean() && self.settled.load(Ordering::Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        if state.era != era {
            return None;
        }
        match &mut state.phase {
            Phase::Closed(window) => {
                window.push(self.settings.span, call);
                self.settled.store(window.is_settled(self.settings.span), Ordering::Relaxed);
                if !window.trips(&self.settings) {
                    return None;
                }
            }
            Phase::HalfOpen { passed, .. } if call.is_clean() => {
                *passed += 1;
                if *passed < self.settings.half_open_calls {
                    return None;
                }
                self.enter(&mut state, Phase::Closed(Window::default()));
                return Some(BreakerState::Closed);
            }
            Phase::HalfOpen { .. } => {}
            Phase::Open { .. } => return None,
        }
        self.enter(&mut state, Phase::Open { since: Instant::now() });
        Some(BreakerState::Open)
    }

    fn enter(&self, state: &mut State, phase: Phase) {
        state.era += 1;
        let closed_in = if matches!(phase, Phase::Closed(_)) { state.era } else { NOT_CLOSED };
        self.closed_in.store(closed_in, Ordering::Relaxed);
        self.is_open.set((closed_in == NOT_CLOSED).into());
        state.phase = phase;
    }
}

impl Permit<'_> {
    /// Returns the breaker's new state, if this call opened or closed it.
    pub(crate) fn record(mut self, failed: bool) -> Option<BreakerState> {
        self.holds_trial = false;
        let timing = self.started.zip(self.circuit.settings.slow_call);
        let slow = timing.is_some_and(|(started, limit)| started.elapsed() >= limit);
        self.circuit.record(self.era, Tally { calls: 1, failed: failed.into(), slow: slow.into() })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if !self.holds_trial {
            return;
        }
        let mut state = self.circuit.state.lock();
        if state.era == self.era
            && let Phase::HalfOpen { admitted, .. } = &mut state.phase
        {
            *admitted -= 1;
        }
    }
}
