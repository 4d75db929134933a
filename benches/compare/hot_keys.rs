//! What detection costs, and what each policy gains when half of all reads are of one key.

use std::hint::black_box;
use std::time::{Duration, Instant};

use rapidash::hot_keys::{Detector, HotKeyOptions, Keys, LocalCopy};
use rapidash::{Keyspace, Remote};
use rapidash_testkit::{Product, Server};

use crate::measure::{Load, Outcome, interleave, leak};
use crate::report::Report;

const KEYS: u32 = 10_000;
const CROWD: Load = Load { rounds: 21, tasks: 64, calls: 50 };

/// The most that detection may add to a hit. It stands in for a baseline.
const BOUND_NS: f64 = 20.0;

type Values = &'static Keyspace<u32, (u32, String)>;

pub(crate) async fn run(report: &mut Report) {
    if report.wants("hot_key_detector") {
        report.add("hot_key_detector".into(), detection().await);
    }
    let (options, keys) = (HotKeyOptions::default, || Keys::keyspace("values"));
    let copy = LocalCopy::stale_for_up_to(Duration::from_millis(100));
    let policies = [
        ("shared", options()),
        ("local_copy", options().local_copy(keys(), copy)),
        ("split", options().share_reads(false).split(keys(), 3)),
    ];
    for (product, store) in [(Product::Memcached, "memcached"), (Product::Redis, "redis")] {
        for (policy, options) in &policies {
            let name = format!("hot_key_{policy}/{store}");
            if report.wants(&name) {
                skewed(report, name, product, options.clone()).await;
            }
        }
    }
}

/// On keys as long as the library's own, with one of them hot, so that every read is hashed.
async fn detection() -> Outcome {
    let detector = Detector::new(HotKeyOptions::default()).unwrap();
    let key = |_| format!("rd1:0123456789abcdef:r:app.user_logins:id:{}", skewed_key());
    let keys: Vec<_> = (0..20_000).map(key).collect();
    let round = async || {
        let started = Instant::now();
        keys.iter().for_each(|key| _ = black_box(detector.record(black_box(key))));
        started.elapsed().as_nanos() as f64 / keys.len() as f64
    };
    let outcome = interleave(1.0, 101, round, async || BOUND_NS).await;
    assert!(detector.report().keys[0].hot);
    outcome
}

fn skewed_key() -> u32 {
    if fastrand::bool() { 0 } else { fastrand::u32(1..KEYS) }
}

async fn read(values: Values) {
    let key = skewed_key();
    assert_eq!(values.get(&key).await.unwrap().unwrap().0, key);
}

async fn skewed(report: &mut Report, name: String, product: Product, options: HotKeyOptions) {
    let servers = [(); 3].map(|()| Server::start(product));
    let connect = |options| -> Values {
        let remote = Remote::builder(servers.iter().map(Server::url)).hot_keys(options);
        leak(Keyspace::builder("values").remote(&remote.build().unwrap()).build())
    };
    let (ours, none) = (connect(options), connect(HotKeyOptions::default().share_reads(false)));
    let entries = (0..KEYS).map(|key| (key, (key, format!("the value of key {key}"))));
    ours.set_many(entries).await.unwrap();

    // A split buys an even load, and no speed while the servers share the client's cores.
    let target = if name.contains("split") { 1.2 } else { 1.0 };
    report.add(name, CROWD.compare(target, move |_| read(ours), move |_| read(none)).await);
    let (with, without) = (busiest(&servers, ours).await, busiest(&servers, none).await);
    println!("{:<32}{:>11.0}%{:>11.0}%", "  busiest server's gets", with.0, without.0);
    println!("{:<32}{:>12.0}{:>12.0}", "  its gets per 100 reads", with.1, without.1);
}

/// The busiest server's gets, as percentages of all servers' gets and of the reads.
async fn busiest(servers: &[Server; 3], values: Values) -> (f64, f64) {
    let (load, before) = (Load { rounds: 2, ..CROWD }, servers.each_ref().map(gets));
    load.compare(1.0, move |_| read(values), move |_| read(values)).await;
    let served: Vec<_> = servers.iter().zip(before).map(|(it, before)| gets(it) - before).collect();
    let most = 100.0 * served.iter().copied().fold(0.0, f64::max);
    (most / served.iter().sum::<f64>(), most / (2 * load.total()) as f64)
}

/// How many keys the server has been asked for.
fn gets(server: &Server) -> f64 {
    let (command, counters) = match server.product() {
        Product::Memcached => ("stats", ["STAT get_hits ", "STAT get_misses "]),
        _ => ("INFO stats", ["keyspace_hits:", "keyspace_misses:"]),
    };
    let stats = server.command(command);
    let count = |name| stats.lines().find_map(|line| line.strip_prefix(name)?.parse::<f64>().ok());
    counters.into_iter().map(|name| count(name).unwrap()).sum()
}
