//! What one run is made of. Each seed turns on a few kinds of fault and leaves the rest off, since
//! a run with all of them spends its time bypassing the cache.

use std::time::Duration;

use fastrand::Rng;

pub(super) const LEASE: Duration = Duration::from_secs(2);

/// What is done to the system from outside, at random times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Evict,
    RestartStore,
    CutStore,
    CutControl,
    Kill,
    Close,
    Pause,
    ChangeRing,
    ChangeMode,
    RestartDatabase,
    /// Also retires the indexes that nobody declares, and frees `memory://`.
    AdvanceClock,
}

/// Chances are from 0 to 1.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) length: Duration,
    /// The longest ordinary delay, and the longest rest between a client's calls.
    pub(super) step: Duration,
    pub(super) rest: Duration,
    pub(super) processes: usize,
    pub(super) rows: u8,
    pub(super) stores: usize,
    pub(super) private: bool,
    pub(super) blocks_control: bool,
    pub(super) first_level: bool,
    /// Whether processes differ in the indexes that they declare.
    pub(super) deploys: bool,
    pub(super) ttl: Duration,
    pub(super) faults: Vec<Fault>,
    pub(super) slow_store: f64,
    pub(super) slow_control: f64,
    pub(super) slow_load: f64,
    pub(super) slow_write: f64,
    pub(super) store_loss: f64,
    pub(super) control_loss: f64,
    pub(super) eviction: f64,
    pub(super) cancellation: f64,
    pub(super) failed_commit: f64,
    pub(super) unknown_commit: f64,
    pub(super) death_in_commit: f64,
    pub(super) table_wide: f64,
}

impl Plan {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        use Fault::*;
        // Short, busy runs are for races on one entry, and long ones for changes of phase.
        let long = rng.u8(..3) == 0;
        let mut faults = vec![Evict, RestartStore, CutStore, CutControl, Kill, Pause];
        if long {
            faults.extend([Close, ChangeRing, ChangeMode, RestartDatabase, AdvanceClock]);
        }
        faults.retain(|_| rng.u8(..5) == 0);
        // Some runs repeat one change, as a key or an index must leave before it can come back.
        if long && rng.u8(..3) == 0 {
            faults.extend(
                [rng.choice([ChangeRing, ChangeRing, ChangeMode, AdvanceClock]); 4]
                    .iter()
                    .flatten(),
            );
        }
        let mut sometimes = |rate| if rng.u8(..4) == 0 { rate } else { 0.0 };
        Self {
            slow_store: sometimes(0.01),
            slow_control: sometimes(0.08),
            slow_load: sometimes(0.15),
            slow_write: sometimes(0.15),
            store_loss: sometimes(0.03),
            control_loss: sometimes(0.1),
            eviction: sometimes(0.15),
            cancellation: sometimes(0.2),
            failed_commit: sometimes(0.2),
            unknown_commit: sometimes(0.2),
            death_in_commit: sometimes(0.15),
            table_wide: sometimes(0.1),
            faults,
            length: if long { LEASE * rng.u32(4..10) } else { LEASE / 10 },
            step: Duration::from_millis(if long { 40 } else { 10 }),
            rest: if long { LEASE * 3 } else { LEASE / 40 },
            processes: rng.usize(2..=3),
            rows: rng.u8(1..=3),
            stores: rng.usize(1..=2),
            private: rng.u8(..12) == 0,
            blocks_control: rng.u8(..5) == 0,
            first_level: rng.u8(..12) == 0,
            deploys: long && rng.bool(),
            ttl: if rng.u8(..8) == 0 { LEASE } else { LEASE * 500 },
        }
    }
}
