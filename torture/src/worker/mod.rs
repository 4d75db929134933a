//! A worker process. It works until its standard input ends.

mod read;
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

pub(crate) use read::observe;

use crate::history::{Event, Stamp};
use crate::hostile::{HostilePool, TENANT};
use crate::tables::{self, Database, GROUPS, HOT_GROUPS};

/// The environment variable that makes the program a worker. It holds a [`Job`] as JSON.
pub(crate) const JOB: &str = "RAPIDASH_TORTURE_JOB";

/// How many calls a worker has under way at once.
const TASKS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Reader,
    Writer,
    /// Writes without telling the cache.
    Rogue,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) role: Role,
    /// Whether its pool is a [`HostilePool`].
    pub(crate) hostile: bool,
    pub(crate) database_url: String,
    pub(crate) seed: u64,
    /// From 1, and different for each process of a run.
    pub(crate) number: i64,
}

struct Worker<DB: Database> {
    cache: Cache<DB>,
    rng: RefCell<Rng>,
    last_stamp: Cell<Stamp>,
}

pub(crate) async fn run<DB: Database>(job: Job) -> crate::Result<()> {
    // A stopped worker would not notice the end of its input.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let hostile = job.hostile.then(HostilePool::default);
    let options = hostile.as_ref().map_or_else(PoolOptions::<DB>::new, HostilePool::options);
    // With no servers given, it joins the ring as that is by now.
    let cache = tables::cache(options.connect(&job.database_url).await?).warm_up().await?;
    hostile.iter().for_each(HostilePool::start);
    let worker = Worker {
        cache,
        rng: Rng::with_seed(job.seed.wrapping_add(job.number as u64)).into(),
        last_stamp: Cell::new(job.number * 1_000_000_000),
    };
    let (ending, reported) = (Cell::new(false), Cell::new(0));
    let work = async || {
        while !ending.get() {
            let (outcome, pause) = match job.role {
                Role::Reader => (worker.read().await, 1..5),
                Role::Writer if job.hostile => {
                    (TENANT.scope(worker.new_stamp(), worker.write()).await, 10..80)
                }
                Role::Writer => (worker.write().await, 10..80),
                Role::Rogue => (worker.write_unannounced().await, 50..200),
            };
            if let Err(error) = outcome {
                Event::Error(format!("{:?}: {error}", error.kind())).record();
            }
            let hits = worker.cache.stats().hits;
            if hits > reported.get() {
                Event::Hits(hits - reported.replace(hits)).record();
            }
            // The pauses bound the history's size, and let hot rows be filled between writes.
            sleep(Duration::from_millis(worker.pick(pause) as u64)).await;
        }
    };
    let input = async {
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
        ending.set(true);
    };
    tokio::join!(join_all((0..TASKS).map(|_| work())), input);
    worker.cache.close().await;
    Ok(())
}

impl<DB: Database> Worker<DB> {
    fn pick(&self, range: Range<i64>) -> i64 {
        self.rng.borrow_mut().i64(range)
    }

    fn pick_group(&self) -> i64 {
        self.pick(0..if self.pick(0..10) < 8 { HOT_GROUPS } else { GROUPS })
    }
}
