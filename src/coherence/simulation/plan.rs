//! What one run is made of. Each seed turns on a few kinds of fault and leaves the rest off, since
//! a run with all of them spends its time bypassing the cache.

use std::time::Duration;

use fastrand::Rng;

use super::log_plan::LogPlan;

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
    /// Kills every process, and advances the clock before the next builds boot.
    Redeploy,
    /// Kills every process, and lets none boot for a while.
    Outage,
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
    /// From how many reads a key is hot, so that its readers share requests.
    pub(super) hot_from: Option<u64>,
    /// That several callers ask for one key at once.
    pub(super) crowds: f64,
    pub(super) faults: Vec<Fault>,
    /// For every other process, whose views are then as old as they may be.
    pub(super) missed_polls: f64,
    pub(super) slow_store: f64,
    /// That a cache server's reply is overtaken by whole commits, though it comes in time.
    pub(super) late_reply: f64,
    pub(super) slow_control: f64,
    pub(super) slow_load: f64,
    pub(super) slow_write: f64,
    pub(super) store_loss: f64,
    pub(super) control_loss: f64,
    pub(super) eviction: f64,
    pub(super) cancellation: f64,
    /// The process loses the database for a while just before `COMMIT`, so its view lapses.
    pub(super) stalled_commit: f64,
    pub(super) failed_commit: f64,
    pub(super) unknown_commit: f64,
    /// Of a commit whose outcome is unknown: that it takes many leases to land.
    pub(super) late_commit: f64,
    /// The database restarts once, just before a transaction, whose view is then from before that.
    pub(super) restart_before_write: f64,
    pub(super) death_in_commit: f64,
    pub(super) table_wide: f64,
    pub(super) log: LogPlan,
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
        let mut sometimes = |rate| if rng.u8(..4) == 0 { rate } else { 0.0 };
        let mut plan = Self {
            missed_polls: sometimes(0.6),
            slow_store: sometimes(0.01),
            slow_control: sometimes(0.08),
            slow_load: sometimes(0.15),
            slow_write: sometimes(0.15),
            store_loss: sometimes(0.03),
            control_loss: sometimes(0.1),
            eviction: sometimes(0.15),
            cancellation: sometimes(0.2),
            stalled_commit: sometimes(0.03),
            failed_commit: sometimes(0.2),
            unknown_commit: sometimes(0.2),
            late_commit: sometimes(0.1),
            restart_before_write: 0.0,
            late_reply: 0.0,
            crowds: 0.0,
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
            hot_from: (rng.u8(..4) == 0).then(|| rng.u64(1..4)),
            ttl: if rng.u8(..8) == 0 { LEASE } else { LEASE * 500 },
            log: LogPlan::default(),
        };
        if long && rng.u8(..5) > 0 {
            plan.focus(rng);
        } else if !long && rng.u8(..6) == 0 {
            // Marks that vanish, and releases that do not arrive.
            (plan.eviction, plan.store_loss, plan.slow_write) = (0.2, 0.04, 0.4);
            (plan.rows, plan.length) = (1, LEASE / 4);
        } else if !long && rng.u8(..8) == 0 {
            // Marks that do not arrive, from writers that will not release.
            (plan.store_loss, plan.death_in_commit, plan.rows) = (0.15, 0.7, 3);
        } else if !long && rng.u8(..6) == 0 {
            // Readers of a hot key that come while an outdated reply is on its way.
            (plan.hot_from, plan.crowds, plan.late_reply, plan.rows) = (Some(1), 0.7, 0.15, 1);
        }
        if rng.u8(..5) < 2 {
            plan.follow(rng);
        }
        plan
    }

    /// Turns up faults that do harm only together, and seldom meet by chance.
    fn focus(&mut self, rng: &mut Rng) {
        use Fault::*;
        (self.private, self.eviction, self.ttl) = (false, 0.0, LEASE * 500);
        self.faults.clear();
        match rng.u8(..7) {
            // Loads that outlast an epoch.
            0 => {
                (self.slow_load, self.table_wide) = (0.8, 0.7);
                (self.length, self.rest, self.rows) = (LEASE * 4, LEASE / 3, 1);
            }
            // Keys that move away and come back.
            1 => {
                (self.faults, self.stores, self.rows) = (vec![ChangeRing], 1, 3);
                (self.length, self.table_wide, self.first_level) = (LEASE * 14, 0.0, false);
            }
            // Indexes that retire and return.
            2 => {
                (self.faults, self.deploys, self.processes) = (vec![Redeploy], true, 1);
                (self.length, self.table_wide, self.first_level) = (LEASE * 14, 0.0, false);
            }
            // Commits that outlast the database's recovery.
            3 => {
                (self.restart_before_write, self.unknown_commit, self.late_commit) =
                    (1.0, 0.9, 1.0);
                (self.length, self.rest) = (LEASE / 4, LEASE / 4);
            }
            // Writers that are late for a change of phase.
            _ => {
                let change = [ChangeRing, ChangeMode, CutStore, RestartStore][rng.usize(..4)];
                (self.faults, self.missed_polls, self.slow_write) = (vec![change], 0.6, 0.2);
                self.stalled_commit = 0.25;
            }
        }
    }
}
