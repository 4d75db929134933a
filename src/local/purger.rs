//! One thread that purges every cache of the process, and ends with the last of them.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Weak;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

pub(super) trait Purge {
    fn purge(&self);
}

struct Job {
    cache: Weak<dyn Purge + Send + Sync>,
    interval: Duration,
    due: Instant,
}

struct Schedule {
    jobs: BTreeMap<u64, Job>,
    queue: BTreeSet<(Instant, u64)>,
    last_id: u64,
    running: bool,
}

static SCHEDULE: Mutex<Schedule> = Mutex::new(Schedule {
    jobs: BTreeMap::new(),
    queue: BTreeSet::new(),
    last_id: 0,
    running: false,
});
static CHANGED: Condvar = Condvar::new();

/// A cache's place in the schedule, given up on drop.
pub(super) struct Scheduled(u64);

impl Scheduled {
    pub(super) fn new(cache: Weak<dyn Purge + Send + Sync>, interval: Duration) -> Self {
        let mut schedule = SCHEDULE.lock();
        schedule.last_id += 1;
        let (id, due) = (schedule.last_id, Instant::now() + interval);
        schedule.jobs.insert(id, Job { cache, interval, due });
        schedule.queue.insert((due, id));
        if !schedule.running {
            match std::thread::Builder::new().name("rapidash-purge".into()).spawn(run) {
                Ok(_) => schedule.running = true,
                Err(error) => tracing::warn!(%error, "cannot start the local caches' purge"),
            }
        }
        CHANGED.notify_one();
        Self(id)
    }
}

impl Drop for Scheduled {
    fn drop(&mut self) {
        let mut schedule = SCHEDULE.lock();
        if let Some(job) = schedule.jobs.remove(&self.0) {
            schedule.queue.remove(&(job.due, self.0));
        }
        CHANGED.notify_one();
    }
}

fn run() {
    let mut schedule = SCHEDULE.lock();
    while let Some(&(due, id)) = schedule.queue.first() {
        if Instant::now() < due {
            CHANGED.wait_until(&mut schedule, due);
            continue;
        }
        schedule.queue.pop_first();
        let Some(cache) = schedule.jobs.get(&id).map(|job| job.cache.clone()) else { continue };
        // Unlocked, because this may drop the cache's last handle, and so its ticket. One cache's
        // panicking listener must not end the purge of the others.
        let purge = AssertUnwindSafe(|| drop(cache.upgrade().inspect(|cache| cache.purge())));
        if MutexGuard::unlocked(&mut schedule, || catch_unwind(purge).is_err()) {
            tracing::warn!("a local cache's listener or a destructor panicked during a purge");
        }
        let Schedule { jobs, queue, .. } = &mut *schedule;
        if let Some(job) = jobs.get_mut(&id) {
            job.due = Instant::now() + job.interval;
            queue.insert((job.due, id));
        }
    }
    schedule.running = false;
}
