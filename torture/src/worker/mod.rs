//! A worker process. It works until its standard input ends.

mod builder;
mod counters;
mod plan;
mod read;
mod sql;
mod write;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use rapidash::Cache;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use sqlx::pool::PoolOptions;
use tokio::time::sleep;

pub(crate) use counters::Counters;
pub(crate) use read::observe;

use crate::history::{Event, Stamp};
use crate::hostile::{HostilePool, TENANT};
use crate::tables::{self, Database, GROUPS, HOT_GROUPS, QUIET_GROUPS, Setup};

/// The environment variable that makes the program a worker. It holds a [`Job`] as JSON.
pub(crate) const JOB: &str = "RAPIDASH_TORTURE_JOB";

/// How many calls a worker has under way at once.
const TASKS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Reader,
    /// Commits through the library.
    Writer,
    PlainWriter,
    SyncingWriter,
    /// Writes plain SQL, and only says that it has called `sync`.
    Rogue,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) role: Role,
    pub(crate) setup: Setup,
    /// Whether its pool is a [`HostilePool`].
    pub(crate) hostile: bool,
    pub(crate) database_url: String,
    pub(crate) seed: u64,
    /// From 1, and different for each process of a run.
    pub(crate) number: i64,
}

struct Worker<DB: Database> {
    cache: Cache<DB>,
    role: Role,
    setup: Setup,
    rng: RefCell<Rng>,
    last_stamp: Cell<Stamp>,
    /// Whether it has made a write that relays the change log.
    has_relayed: Cell<bool>,
}

pub(crate) async fn run<DB: Database>(job: Job) -> crate::Result<()> {
    // A stopped worker would not notice the end of its input.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let hostile = job.hostile.then(HostilePool::default);
    let options = hostile.as_ref().map_or_else(PoolOptions::<DB>::new, HostilePool::options);
    // With no servers given, it joins the ring as that is by now.
    let pool = options.connect(&job.database_url).await?;
    let cache = tables::cache(pool, job.setup).warm_up().await?;
    hostile.iter().for_each(HostilePool::start);
    let worker = Worker {
        cache,
        role: job.role,
        setup: job.setup,
        rng: Rng::with_seed(job.seed.wrapping_add(job.number as u64)).into(),
        last_stamp: Cell::new(job.number * 1_000_000_000),
        has_relayed: Cell::new(false),
    };
    let (ending, counters) = (Cell::new(false), RefCell::new(Counters::default()));
    let report_whole_tables =
        || counters.borrow_mut().new_whole_tables(&worker.cache).iter().for_each(Event::record);
    let work = async || {
        while !ending.get() {
            let outcome = match job.role {
                Role::Reader => worker.read().await,
                _ if job.hostile => TENANT.scope(worker.new_stamp(), worker.write()).await,
                _ => worker.write().await,
            };
            if let Err(error) = outcome {
                Event::Error(format!("{:?}: {error}", error.kind())).record();
            }
            counters.borrow_mut().new_hits(&worker.cache).iter().for_each(Event::record);
            // The pauses bound the history's size, and let hot rows be filled between writes.
            let pause = match job.role {
                Role::Reader => 1..5,
                Role::Writer => 10..80,
                Role::PlainWriter | Role::SyncingWriter | Role::Rogue => 50..200,
            };
            sleep(Duration::from_millis(worker.pick(pause) as u64)).await;
        }
    };
    let input = async {
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
        ending.set(true);
    };
    let reports = async {
        while !ending.get() {
            sleep(Duration::from_millis(50)).await;
            report_whole_tables();
        }
    };
    tokio::join!(join_all((0..TASKS).map(|_| work())), input, reports);
    worker.cache.close().await;
    report_whole_tables();
    Ok(())
}

impl<DB: Database> Worker<DB> {
    fn pick(&self, range: Range<i64>) -> i64 {
        self.rng.borrow_mut().i64(range)
    }

    fn pick_group(&self) -> i64 {
        let (hot, quiet) = if self.role == Role::Writer { (75, 5) } else { (50, 35) };
        self.pick(match self.pick(0..100) {
            share if share < hot => HOT_GROUPS,
            share if share < hot + quiet => QUIET_GROUPS,
            _ => 0..GROUPS,
        })
    }
}
