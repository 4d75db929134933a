//! The local cache beside moka: the time of a hit, and how often each policy hits.

use std::sync::Arc;
use std::time::Duration;

use rapidash::local::{Local, LocalCache, Policy};

use crate::measure::{Outcome, in_process};
use crate::report::Report;

const POLICIES: [Policy; 5] =
    [Policy::Quick, Policy::Lru, Policy::Lfu, Policy::TwoQueue, Policy::Arc];
const CAPACITY: u64 = 10_000;
const KEYS: u64 = 200_000;
const READS: u64 = 500_000;

pub(crate) async fn run(report: &mut Report) {
    if report.wants("local_hit") {
        report.add("local_hit".into(), hit().await);
    }
    if report.wants("hit_ratio") {
        report.table(&hit_ratios());
    }
}

/// Both sides hand out an `Arc`. Only ours keeps statistics, which moka does not offer.
async fn hit() -> Outcome {
    let ttl = Duration::from_secs(3600);
    let ours: LocalCache<u64, u64> = Local::new(2 * CAPACITY).ttl(ttl).build();
    let moka = moka::sync::Cache::builder().max_capacity(2 * CAPACITY).time_to_live(ttl).build();
    for key in 0..CAPACITY {
        ours.insert(key, key);
        moka.insert(key, Arc::new(key));
    }
    moka.run_pending_tasks();
    let keys: Vec<_> = (0..4096).map(|_| fastrand::u64(..CAPACITY)).collect();
    let outcome = in_process(0.25, &keys, |key| ours.get(&key), |key| moka.get(&key)).await;
    assert_eq!(ours.stats().misses, 0);
    outcome
}

fn hit_ratios() -> String {
    let mut zipf = zipf(0.99);
    let skewed = (0..READS).map(|_| zipf()).collect();
    // Of every five capacities' worth of reads, two are of keys that never come back.
    let scan = (0..READS).map(|n| if n / CAPACITY % 5 < 3 { zipf() } else { KEYS + n }).collect();
    let cycle = (0..READS).map(|n| n % (CAPACITY * 3 / 2)).collect();
    let workloads: [(_, Vec<u64>); 3] = [("zipf", skewed), ("scan", scan), ("loop", cycle)];

    let names = POLICIES.map(|policy| format!("{:>10}", format!("{policy:?}"))).concat();
    let mut table = format!("{:<12}{names}{:>10}\n", "hit_ratio", "moka");
    for (name, keys) in workloads {
        let hits = POLICIES.iter().map(|&policy| our_hits(policy, &keys)).chain([moka_hits(&keys)]);
        let cells = hits.map(|hits| format!("{:>9.1}%", 100.0 * hits as f64 / READS as f64));
        table += &format!("{name:<12}{}\n", cells.collect::<String>());
    }
    table
}

fn our_hits(policy: Policy, keys: &[u64]) -> u64 {
    let cache = Local::new(CAPACITY).policy(policy).build();
    for key in keys {
        cache.get_or_insert_with(key, || ());
    }
    cache.stats().hits
}

fn moka_hits(keys: &[u64]) -> u64 {
    let (cache, mut hits) = (moka::sync::Cache::new(CAPACITY), 0);
    for &key in keys {
        if cache.get(&key).is_some() {
            hits += 1;
        } else {
            cache.insert(key, ());
            // It evicts in batches, and would otherwise hold more than the others may.
            cache.run_pending_tasks();
        }
    }
    hits
}

/// Draws the same keys in every run.
fn zipf(exponent: f64) -> impl FnMut() -> u64 {
    let mut total = 0.0;
    let up_to = |rank| {
        total += (rank as f64).powf(-exponent);
        total
    };
    let cumulative: Vec<f64> = (1..=KEYS).map(up_to).collect();
    let mut random = fastrand::Rng::with_seed(1);
    move || {
        let point = random.f64() * total;
        cumulative.partition_point(|&sum| sum < point) as u64
    }
}
