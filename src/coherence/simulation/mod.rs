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
mod machine;
mod network;
mod plan;
mod process;
mod reader;
mod run;
mod table;
mod world;
mod writer;

use plan::Plan;
use run::run;
use world::Tally;

const SEEDS: u64 = 2000;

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
    let (seeds, mut total) = (setting("RAPIDASH_SEEDS").unwrap_or(SEEDS), Tally::default());
    for seed in 0..seeds {
        let report = run(seed, false);
        if let Some(failure) = report.failure {
            println!("{}", run(seed, true).trace);
            panic!("RAPIDASH_SEED={seed} fails: {failure}");
        }
        report.tally.into_iter().for_each(|(event, n)| *total.entry(event).or_default() += n);
    }
    println!("{seeds} seeds: {total:?}");

    // A cache that is always bypassed is never stale either.
    let floors_per_100_seeds = [
        ("hit", 700),
        ("write-through", 200),
        ("shared load", 15),
        ("shared request", 20),
        ("fence", 10),
        ("first-level hit", 4),
        ("unannounced commit", 10),
    ];
    for (event, floor) in floors_per_100_seeds {
        let count = total.get(event).copied().unwrap_or(0);
        assert!(count >= seeds / 100 * floor, "only {count} of {event:?} in {seeds} seeds");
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
