//! Runs real processes against a fake database and faulty stores, on a virtual clock, and checks what
//! every read returns. A seed decides everything.
//!
//! `RAPIDASH_SEED=n` replays one run, and `RAPIDASH_SEEDS=n` sets how many there are.

/// Adds a line to the trace. Its arguments are evaluated only if a trace is kept.
macro_rules! trace {
    ($world:expr, $($line:tt)*) => {
        if let Some(trace) = &$world.trace {
            let line = format!("{:>6} ms  {}\n", $world.now().as_millis(), format_args!($($line)*));
            trace.lock().push_str(&line);
        }
    };
}

mod control;
mod database;
mod faults;
mod history;
mod log;
mod log_plan;
mod machine;
mod network;
mod outside;
mod plan;
mod process;
mod reader;
mod recovery;
mod run;
mod statements;
mod table;
mod world;
mod writer;

use plan::Plan;
use run::run;
use world::Tally;

const SEEDS: u64 = 2000;

/// How often each event must happen in 100 seeds, since a cache that is always bypassed is never
/// stale either.
const UNFOLLOWED_FLOORS: &[(&str, u64)] = &[
    ("hit", 700),
    ("write-through", 200),
    ("shared load", 15),
    ("shared request", 20),
    ("fence", 10),
    ("first-level hit", 4),
    ("unannounced commit", 10),
];
const FOLLOWED_FLOORS: &[(&str, u64)] = &[
    ("hit", 600),
    ("write-through", 110),
    ("first-level hit", 15),
    ("fence", 8),
    ("outside write", 130),
    ("outside rollback", 10),
    ("write in an outage", 20),
    ("commit out of order", 1),
    ("relayed record", 300),
    ("quick sync", 8),
    ("slow sync", 35),
    ("commit that syncs", 12),
    ("commit that takes others' records", 5),
    ("hidden trigger", 20),
    ("backlog", 50),
    ("unreadable log", 35),
    ("failed trim", 12),
    ("relay mishap", 15),
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

#[test]
fn no_seed_breaks_the_promise() {
    if let Some(seed) = setting("RAPIDASH_SEED") {
        let report = run(seed, true);
        println!("{}", report.trace);
        return assert_eq!(report.failure, None);
    }
    let seeds = setting("RAPIDASH_SEEDS").unwrap_or(SEEDS);
    let (mut unfollowed, mut followed) = (Tally::default(), Tally::default());
    for seed in 0..seeds {
        let report = run(seed, false);
        if let Some(failure) = report.failure {
            println!("{}", run(seed, true).trace);
            panic!("RAPIDASH_SEED={seed} fails: {failure}");
        }
        let total = if report.is_followed { &mut followed } else { &mut unfollowed };
        for (event, count) in report.tally.into_iter().chain([("seed", 1)]) {
            *total.entry(event).or_default() += count;
        }
    }
    println!("not followed: {unfollowed:?}\nfollowed: {followed:?}");
    for (total, floors) in [(unfollowed, UNFOLLOWED_FLOORS), (followed, FOLLOWED_FLOORS)] {
        let count = |event| total.get(event).copied().unwrap_or(0);
        let runs = count("seed");
        assert!(runs >= seeds / 100 * 30, "only {runs} of {seeds} seeds are of one kind");
        for &(event, floor) in floors {
            let count = count(event);
            assert!(count >= runs / 100 * floor, "only {count} of {event:?} in {runs} seeds");
        }
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    // Few runs have crowds, whose readers must also wake in the same order.
    let has_crowds = |&seed: &u64| Plan::draw(&mut fastrand::Rng::with_seed(seed)).crowds > 0.0;
    for seed in (0..5).chain((5..).filter(has_crowds).take(5)) {
        let (first, second) = (run(seed, true), run(seed, true));
        assert_eq!(first.trace, second.trace, "seed {seed}");
        assert_eq!(first.tally, run(seed, false).tally, "tracing changed seed {seed}");
        assert_ne!(first.trace, run(seed + 1, true).trace);
    }
}
