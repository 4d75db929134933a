//! Watches memory through ten minutes of paced traffic, or `RAPIDASH_SOAK_SECONDS`.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use crate::live_heap;
use crate::support::measure::leak;
use crate::support::report::Report;
use crate::traffic::Traffic;

const TASKS: usize = 4;
/// Each task makes a burst of calls this often.
const PACE: Duration = Duration::from_millis(40);
const BURST: usize = 5;
const PERIODS: u32 = 10;
const MIB: f64 = (1 << 20) as f64;

pub(crate) async fn run(report: &mut Report) {
    let seconds = std::env::var("RAPIDASH_SOAK_SECONDS")
        .map_or(600, |text| text.parse().expect("RAPIDASH_SOAK_SECONDS is a whole number"));
    let (traffic, length) = (leak(Traffic::start().await), Duration::from_secs(seconds));
    let started = Instant::now();
    let tasks: JoinSet<_> = (0..TASKS).map(|_| drive(traffic, started + length)).collect();

    println!("{:>8}{:>12}{:>12}", "seconds", "heap MiB", "RSS MiB");
    let (mut heap, mut resident) = (Vec::new(), Vec::new());
    for period in 1..=PERIODS {
        let live = least_heap(started + length * period / PERIODS).await;
        let rss = rss().unwrap_or(f64::NAN);
        println!("{:>8}{:>12.2}{:>12.2}", started.elapsed().as_secs(), live / MIB, rss / MIB);
        heap.push(live);
        resident.push(rss);
    }
    let calls: usize = tasks.join_all().await.into_iter().sum();
    traffic.stop().await;
    let (heap, resident) = (trend(&heap), trend(&resident));
    report.table(&format!("{calls} calls\nheap: {heap}\nRSS: {resident}"));
}

async fn drive(traffic: &'static Traffic, until: Instant) -> usize {
    let (mut ticks, mut calls) = (interval(PACE), 0);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while ticks.tick().await < until {
        for _ in 0..BURST {
            traffic.call().await;
        }
        calls += BURST;
    }
    calls
}

/// The least of many samples, which leaves out what calls under way hold.
async fn least_heap(until: Instant) -> f64 {
    let mut least = live_heap();
    while Instant::now() < until {
        sleep_until(until.min(Instant::now() + Duration::from_millis(250))).await;
        least = least.min(live_heap());
    }
    least
}

/// `None` except on Linux.
fn rss() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0)
}

/// The first half is left for bounded caches to fill.
fn trend(samples: &[f64]) -> String {
    let growth = samples[samples.len() - 1] / samples[samples.len() / 2 - 1] - 1.0;
    let verdict = match growth {
        ..=0.05 => "flat",
        0.05.. => "growing",
        _ => "unknown",
    };
    format!("{verdict}, {:+.1}% over the second half", 100.0 * growth)
}
