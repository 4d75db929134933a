//! All that is outside the processes, and the one source of chance.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::database::Database;
use super::history::History;
use super::machine::Machine;
use super::plan::{LEASE, Plan};
use super::table::Schema;
use crate::coherence::marks::MARK_TTL;

/// The cache servers that a ring can be made of.
pub(super) const STORES: [&str; 3] = ["sim://0", "sim://1", "sim://2"];

pub(super) type Tally = BTreeMap<&'static str, u64>;

pub(super) struct World {
    pub(super) plan: Plan,
    pub(super) schema: Schema,
    pub(super) database: Database,
    pub(super) machines: [Arc<Mutex<Machine>>; STORES.len()],
    pub(super) history: Mutex<History>,
    /// Commits that have been sent to the database.
    pub(super) commits: TaskTracker,
    /// Wakes the clients when the shared state changes, as that is when views disagree.
    pub(super) stirred: Notify,
    /// Tells that a process has found records, or has deleted them.
    pub(super) relaying: Notify,
    pub(super) trace: Option<Mutex<String>>,
    pub(super) tally: Mutex<Tally>,
    pub(super) failure: Mutex<Option<String>>,
    faulty: AtomicBool,
    rng: Mutex<Rng>,
    origin: Instant,
}

impl World {
    pub(super) fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plan = Plan::draw(&mut rng);
        Self {
            schema: Schema::new(plan.rows),
            plan,
            database: Database::default(),
            machines: STORES.map(|_| Machine::new(rng.u64(..), rng.bool())),
            history: Mutex::new(History::new()),
            commits: TaskTracker::new(),
            stirred: Notify::new(),
            relaying: Notify::new(),
            trace: traced.then(Mutex::default),
            tally: Mutex::default(),
            failure: Mutex::default(),
            faulty: AtomicBool::new(false),
            rng: Mutex::new(rng),
            origin: Instant::now(),
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub(super) fn is_faulty(&self) -> bool {
        self.faulty.load(Relaxed)
    }

    pub(super) fn set_faulty(&self, faulty: bool) {
        trace!(self, "faults {}", if faulty { "begin" } else { "end" });
        self.faulty.store(faulty, Relaxed);
    }

    pub(super) fn random(&self) -> u64 {
        self.rng.lock().u64(..)
    }

    pub(super) fn below(&self, limit: usize) -> usize {
        self.rng.lock().usize(..limit)
    }

    pub(super) fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Always false once faults have ended.
    pub(super) fn chance(&self, rate: f64) -> bool {
        rate > 0.0 && self.is_faulty() && self.rng.lock().f64() < rate
    }

    pub(super) fn up_to(&self, limit: Duration) -> Duration {
        Duration::from_millis(self.rng.lock().u64(1..=limit.as_millis() as u64))
    }

    pub(super) fn long_time(&self) -> Duration {
        let step = self.plan.step;
        self.up_to(self.pick(&[step * 8, step * 8, LEASE / 2, LEASE, LEASE * 2, MARK_TTL * 3 / 2]))
    }

    /// Takes no time, a little, or with the chance `slow` a lot.
    pub(super) async fn delay(&self, slow: f64) {
        if self.chance(slow) {
            tokio::time::sleep(self.long_time()).await;
        } else if self.chance(0.25) {
            tokio::time::sleep(self.up_to(self.plan.step)).await;
        }
    }

    pub(super) fn count(&self, event: &'static str) {
        *self.tally.lock().entry(event).or_default() += 1;
    }

    pub(super) fn fail(&self, failure: String) {
        trace!(self, "FAILURE: {failure}");
        self.failure.lock().get_or_insert(failure);
    }
}
