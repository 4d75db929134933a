//! Races loads against other processes' writes on a virtual clock, and checks every answer.
//!
//! The source is a number that goes up before each write. Once a write has returned, no new call may
//! get a lower number for its keys, except from another process's local copy within `LOCAL_TTL`.
//!
//! `RAPIDASH_SEED=n` replays one run, and `RAPIDASH_SEEDS=n` sets how many there are.

mod network;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{join, join_all, select};
use tokio::time::{Instant, sleep, timeout};

use self::network::{connect, pause};
use super::{Cached, Keyspace, Loader};
use crate::local::Local;
use crate::store::Memory;
use crate::{Clock, ErrorKind, Result};

const SEEDS: u64 = 40;
const KEYS: u32 = 3;
const RUN: Duration = Duration::from_secs(4);
const TTL: Duration = Duration::from_millis(400);
const LOCAL_TTL: Duration = Duration::from_millis(100);
/// How often the entries' clock catches up with tokio's.
const TICK: Duration = Duration::from_millis(10);

struct Process {
    id: usize,
    keyspace: Keyspace<u32, u64>,
    has_copies: bool,
}

/// A write that has returned.
#[derive(Debug, Clone, Copy)]
struct Write {
    what: &'static str,
    process: usize,
    key: u32,
    number: u64,
    returned: Instant,
}

#[derive(Default)]
struct World {
    seed: u64,
    source: Arc<AtomicU64>,
    writes: RefCell<Vec<Write>>,
    /// A write that stores a number runs alone, or it might rightly land after a later one.
    turn: tokio::sync::RwLock<()>,
    /// Answers that a write had set a floor for: fresh ones, and stale ones.
    checked: [Cell<u64>; 2],
}

async fn read_source(source: &AtomicU64) -> Result<u64, &'static str> {
    let number = source.load(SeqCst);
    pause(if fastrand::u8(..4) == 0 { 900 } else { 60 }).await;
    if fastrand::u8(..3) == 0 { Err("the source is down") } else { Ok(number) }
}

impl World {
    fn processes(&self, clock: &Clock) -> [Process; 3] {
        let stores = [1, 2].map(|identity| Arc::new(Memory::new(1 << 20, identity)));
        let (stale, failover) = (fastrand::bool(), fastrand::bool());
        let loss = if fastrand::u8(..3) == 0 { 0.03 } else { 0.0 };
        [0, 1, 2].map(|id| {
            let source = self.source.clone();
            let loader = Loader::new(move |keys: Vec<u32>| {
                let source = source.clone();
                async move {
                    let number = read_source(&source).await;
                    number.map(|number| keys.into_iter().map(move |key| (key, number)))
                }
            });
            let mut builder = Keyspace::builder("numbers")
                .remote(&connect(&stores, loss))
                .clock(clock.clone())
                .ttl(TTL)
                .load_timeout(Duration::from_secs(1))
                .stale_while_revalidate(if stale { RUN } else { Duration::ZERO })
                .soft_timeout(if id == 1 { TTL / 8 } else { Duration::ZERO })
                .tags(|key: &u32| vec![(key % 2).to_string()])
                .loader(loader);
            let has_copies = id == 0;
            if has_copies {
                builder = builder.local(Local::new(10)).local_ttl(LOCAL_TTL, 0.0);
            }
            if failover {
                builder = builder.failover(RUN, None);
            }
            Process { id, keyspace: builder.build(), has_copies }
        })
    }

    async fn write(&self, Process { id, keyspace, .. }: &Process) {
        let (key, choice) = (fastrand::u32(..KEYS), fastrand::u8(..10));
        let _alone = if choice < 3 { Some(self.turn.write().await) } else { None };
        let _together = if choice < 3 { None } else { Some(self.turn.read().await) };
        let number = self.source.fetch_add(1, SeqCst) + 1;
        let (what, done) = match choice {
            0 => ("set", keyspace.set(&key, number).await.is_ok()),
            1 | 2 => {
                let version = keyspace.get_versioned(&key).await.unwrap().1;
                ("swap", keyspace.compare_and_swap(&key, version, number).await.unwrap_or(false))
            }
            3..=5 => ("delete", keyspace.delete(&key).await.is_ok()),
            6..=8 => ("tag", keyspace.invalidate_tag(&(key % 2).to_string()).await.is_ok()),
            _ => ("clear", keyspace.clear().await.is_ok()),
        };
        let reached = (0..KEYS).filter(|other| match what {
            "clear" => done,
            "tag" => done && other % 2 == key % 2,
            _ => done && *other == key,
        });
        let write = |key| Write { what, process: *id, key, number, returned: Instant::now() };
        self.writes.borrow_mut().extend(reached.map(write));
    }

    /// The latest write that a call which begins now must see.
    fn floor(&self, process: &Process, key: u32) -> Option<Write> {
        let binds = |write: &&Write| {
            let may_lag = process.has_copies && write.process != process.id;
            write.key == key && (!may_lag || write.returned.elapsed() > LOCAL_TTL + TICK)
        };
        self.writes.borrow().iter().filter(binds).max_by_key(|write| write.number).copied()
    }

    async fn read(&self, process: &Process) {
        let (keyspace, key) = (&process.keyspace, fastrand::u32(..KEYS));
        let (keys, source) = ([key, (key + 1) % KEYS], &*self.source);
        let floors = keys.map(|key| self.floor(process, key));
        let call = async {
            Ok::<_, crate::Error>(match fastrand::u8(..8) {
                0 => {
                    vec![keyspace.get(&key).await?.map(|value| Cached { value, stale: false })]
                }
                1 => keyspace.touch(&key, TTL).await.map(|_| Vec::new()).unwrap_or_default(),
                2 | 3 => {
                    vec![Some(keyspace.get_or_load(&key, || read_source(source)).await?)]
                }
                4 | 5 => keyspace.load_many(keys).await?,
                _ => vec![keyspace.load(&key).await?],
            })
        };
        let patience = if fastrand::u8(..8) == 0 { TTL / 8 } else { RUN };
        let answers = match timeout(patience, call).await {
            Ok(Ok(answers)) => answers,
            Ok(Err(error)) => return assert_eq!(error.kind(), ErrorKind::Load),
            Err(_) => return,
        };
        for (answer, floor) in answers.iter().zip(floors) {
            let (Some(answer), Some(floor)) = (answer, floor) else { continue };
            let Write { what, number, .. } = floor;
            assert!(
                **answer >= number,
                "RAPIDASH_SEED={}: process {} got {answer:?} after the {what} of {number}",
                self.seed,
                process.id
            );
            self.checked[usize::from(answer.stale)].update(|count| count + 1);
        }
    }

    async fn run(&self) {
        let (clock, start) = (Clock::manual(), Instant::now());
        let processes = self.processes(&clock);
        let reader = async |process| {
            while start.elapsed() < RUN {
                pause(200).await;
                self.read(process).await;
            }
        };
        let writer = async |process| {
            while start.elapsed() < RUN {
                pause(700).await;
                self.write(process).await;
            }
        };
        let ticks = async {
            loop {
                sleep(TICK).await;
                clock.advance(TICK);
            }
        };
        let readers = join_all(processes.iter().flat_map(|process| [process; 4]).map(reader));
        let work = join(readers, join_all(processes.iter().map(writer)));
        select(Box::pin(work), Box::pin(ticks)).await;
    }
}

#[test]
fn no_call_gets_a_value_from_before_a_write_that_has_returned() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse().expect("a number"));
    let seeds = match setting("RAPIDASH_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("RAPIDASH_SEEDS").unwrap_or(SEEDS),
    };
    let (mut fresh, mut stale) = (0, 0);
    for seed in seeds.clone() {
        fastrand::seed(seed);
        let world = World { seed, ..World::default() };
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(world.run());
        fresh += world.checked[0].get();
        stale += world.checked[1].get();
    }
    // A cache that never answers is never stale either.
    let batches = (seeds.end - seeds.start) / SEEDS;
    println!("checked {fresh} fresh answers and {stale} stale ones");
    assert!(fresh >= batches * 2000 && stale >= batches * 50);
}
