//! What a run adds to its plan if its table is followed.

use fastrand::Rng;

use super::plan::{Fault, LEASE, Plan};

/// Chances are from 0 to 1, and all are 0 unless the table is followed.
#[derive(Debug, Default)]
pub(super) struct LogPlan {
    pub(super) is_followed: bool,
    pub(super) outside_writers: usize,
    /// The library writes nothing, so its releases cannot cover up for the relay's.
    pub(super) only_outside: bool,
    /// The most records that one poll reads.
    pub(super) page: usize,
    /// After an outside write, and when a process has booted.
    pub(super) sync: f64,
    /// When some process has found records, or has deleted them.
    pub(super) sync_beside_relay: f64,
    /// An outside transaction stays open, so that later records commit before its own.
    pub(super) long_open: f64,
    pub(super) rollback: f64,
    /// An outside transaction first writes a page of records for a table that is not cached.
    pub(super) other_table: f64,
    /// A record stands for the whole table, lacks a column, or has an unknown format.
    pub(super) keyless_record: f64,
    /// A library transaction's write fires a trigger that changes a row.
    pub(super) hidden_trigger: f64,
    /// A library transaction leaves its records to the relay, as a serializable one does.
    pub(super) leaves_records: f64,
    pub(super) slow_read: f64,
    pub(super) unreadable: f64,
    pub(super) late_trim: f64,
    pub(super) failed_trim: f64,
    /// A process polls for a while before its relay starts.
    pub(super) late_relay: f64,
    /// A process that finds records loses the cache servers for a lease.
    pub(super) cut_relay: f64,
    /// At each message of a process that has found records: that it dies or pauses.
    pub(super) relay_mishap: f64,
}

impl Plan {
    pub(super) fn follow(&mut self, rng: &mut Rng) {
        let mut sometimes = |rate| if rng.u8(..3) == 0 { rate } else { 0.0 };
        self.log = LogPlan {
            is_followed: true,
            sync: sometimes(0.5) + sometimes(0.4),
            long_open: sometimes(0.4),
            rollback: sometimes(0.2),
            other_table: sometimes(0.3),
            keyless_record: sometimes(0.15),
            hidden_trigger: sometimes(0.4),
            leaves_records: sometimes(0.4),
            slow_read: sometimes(0.05),
            unreadable: sometimes(0.1),
            late_trim: sometimes(0.3),
            failed_trim: sometimes(0.3),
            late_relay: sometimes(0.7),
            relay_mishap: sometimes(0.02),
            outside_writers: rng.usize(1..=2),
            page: [2, 4, 100, 100][rng.usize(..4)],
            ..LogPlan::default()
        };
        self.first_level |= rng.u8(..8) == 0;
        if rng.u8(..6) == 0 {
            self.faults.push(Fault::Outage);
        }
        if self.length < LEASE && rng.bool() {
            self.focus_on_log(rng);
        } else if self.length < LEASE && rng.u8(..3) == 0 {
            // Changes that only a record tells of, from writers that may not release.
            (self.log.hidden_trigger, self.log.leaves_records) = (0.7, 0.0);
            (self.death_in_commit, self.rows) = (0.3, 3);
        }
    }

    /// Turns up faults that do harm only together, in runs that outlast an outside write's lease.
    fn focus_on_log(&mut self, rng: &mut Rng) {
        (self.private, self.eviction, self.ttl) = (false, 0.0, LEASE * 500);
        (self.length, self.rest) = (LEASE * 2, LEASE);
        let log = &mut self.log;
        log.only_outside = rng.u8(..3) > 0;
        match rng.u8(..7) {
            // Records that are still there when their lease is over.
            0 => {
                (log.late_relay, log.sync, log.leaves_records) = (1.0, 0.0, 0.0);
                (log.unreadable, self.first_level) = (log.unreadable * 6.0, rng.bool());
            }
            // Writes that land while no process runs.
            1 => (self.faults, self.length) = (vec![Fault::Outage], LEASE * 3),
            // Relays that stop half-way.
            2 => (log.relay_mishap, self.store_loss, self.control_loss) = (0.08, 0.1, 0.1),
            // Syncs that find their records gone, for another relay's new epoch or its fence.
            3..=5 => {
                *log = LogPlan {
                    is_followed: true,
                    outside_writers: 1,
                    only_outside: true,
                    page: 100,
                    sync_beside_relay: 0.7,
                    slow_read: if rng.bool() { 0.3 } else { 0.0 },
                    ..LogPlan::default()
                };
                *(if rng.bool() { &mut log.keyless_record } else { &mut log.cut_relay }) = 0.9;
                (self.faults, self.processes, self.missed_polls) = (Vec::new(), 3, 0.0);
            }
            // Records that no page has shown yet.
            _ => {
                (log.page, log.other_table, log.late_relay) = (2, 0.8, 1.0);
                log.sync = if rng.bool() { 0.9 } else { 0.0 };
            }
        }
    }
}
