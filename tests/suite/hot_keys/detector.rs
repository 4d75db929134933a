//! Counting, ranking and reporting.

use std::time::Duration;

use rapidash::hot_keys::{Detector, HotKeyOptions, Keys, LocalCopy, Shield, Trend};
use rapidash::{Clock, Remote};

use super::HOUR;
use crate::support::*;

const WINDOW: Duration = Duration::from_secs(10);

fn on_manual_clock(options: HotKeyOptions) -> (Detector, Clock) {
    let clock = Clock::manual();
    (Detector::with_clock(options, clock.clone()).unwrap(), clock)
}

fn read(detector: &Detector, key: &str, times: usize) {
    (0..times).for_each(|_| _ = detector.record(key));
}

fn hot(detector: &Detector) -> Vec<String> {
    let keys = detector.report().keys.into_iter().filter(|key| key.hot);
    let mut keys: Vec<_> = keys.map(|key| key.key).collect();
    keys.sort();
    keys
}

#[test]
fn it_finds_95_of_the_top_100_among_a_million_zipf_keys() {
    fastrand::seed(1);
    let (detector, _) = on_manual_clock(HotKeyOptions::default());
    let mut total = 0.0;
    let weights = (1..=1_000_000).map(|rank| {
        total += f64::from(rank).powf(-0.99);
        total
    });
    let (cumulative, mut digits): (Vec<_>, _) = (weights.collect(), itoa::Buffer::new());
    for _ in 0..4_000_000 {
        let draw = fastrand::f64() * total;
        detector.record(digits.format(cumulative.partition_point(|&sum| sum < draw) + 1));
    }
    let report = detector.report();
    let found = report.keys.iter().filter(|key| key.key.parse::<u32>().unwrap() <= 100).count();
    println!("found {found} of the top 100");
    assert!(found >= 95 && report.keys.len() == 100);
    let first = &report.keys[0];
    assert_eq!((first.key.as_str(), first.rank, first.hot), ("1", 1, true));
    assert!((first.count as f64 / (4e6 / total) - 1.0).abs() < 0.05, "{first:?}");
    assert!(!report.keys[20].hot, "it has less than 1% of the reads");
}

#[test]
fn it_follows_a_change_of_hot_set() {
    fastrand::seed(2);
    let (detector, clock) = on_manual_clock(HotKeyOptions::default().top(3));
    let window_of = |keys: [&str; 3]| {
        for _ in 0..4000 {
            keys.iter().for_each(|key| _ = detector.record(key));
            detector.record(fastrand::u64(..).to_be_bytes());
        }
        clock.advance(WINDOW);
    };
    (0..5).for_each(|_| window_of(["a", "b", "c"]));
    assert_eq!(hot(&detector), ["a", "b", "c"]);
    (0..2).for_each(|_| window_of(["c", "d", "e"]));
    assert_eq!(hot(&detector), ["c", "d", "e"]);
    assert!(detector.record("d") && !detector.record("a"));

    clock.advance(1000 * HOUR);
    assert_eq!(detector.report().keys, []);
    assert!(!detector.record("d"));
}

#[test]
fn a_few_hundred_reads_are_not_hot() {
    fastrand::seed(3);
    let (detector, _) = on_manual_clock(HotKeyOptions::default());
    assert!((0..500).all(|_| !detector.record("a")));
    read(&detector, "a", 2000);
    assert!(detector.record("a"));
}

#[test]
fn the_report_has_counts_times_trends_and_a_bounded_series() {
    let options = HotKeyOptions::default().sample(1).decay(0.25).history(3).threshold(100);
    let (detector, clock) = on_manual_clock(options);
    for (rising, falling) in [(4, 64), (16, 32), (64, 16), (256, 8)] {
        read(&detector, "rising", rising);
        read(&detector, "falling", falling);
        read(&detector, "steady", 48);
        clock.advance(WINDOW);
    }
    read(&detector, "new", 1);

    let report = detector.report();
    let keys = report.keys.iter().map(|it| (it.rank, it.key.as_str(), it.count, it.hot, it.trend));
    let expected = [
        (1, "rising", 68, true, Trend::Rising),
        (2, "steady", 15, false, Trend::Steady),
        (3, "falling", 3, false, Trend::Falling),
        (4, "new", 1, false, Trend::New),
    ];
    assert_eq!(keys.collect::<Vec<_>>(), expected);
    let rising = &report.keys[0];
    assert_eq!(rising.series.iter().map(|point| point.reads).collect::<Vec<_>>(), [16, 64, 256]);
    assert_eq!(report.series.iter().map(|point| point.reads).collect::<Vec<_>>(), [96, 128, 312]);
    assert_eq!(rising.first_seen + 3 * WINDOW, rising.last_seen);
    assert_eq!(rising.last_seen + WINDOW, rising.series[2].end);
    assert_eq!(report.threshold, 100);
}

#[test]
fn a_coarser_sketch_overstates_more() {
    let count_of_one_read = |error_rate| {
        let options = HotKeyOptions::default().sample(1).top(2000).error_rate(error_rate);
        let (detector, _) = on_manual_clock(options);
        (0..1000_u32).for_each(|key| _ = detector.record(key.to_be_bytes()));
        detector.report().keys[0].count
    };
    assert_eq!(count_of_one_read(0.0001), 1);
    assert!((2..=100).contains(&count_of_one_read(0.1)));
}

#[test]
fn bad_options_are_refused() {
    let (options, copy) = (HotKeyOptions::default, || LocalCopy::stale_for_up_to(WINDOW));
    let copying = |copy| options().local_copy(Keys::key("a"), copy);
    let cases = [
        (options().error_rate(f64::NAN), "error_rate"),
        (options().top(0), "top"),
        (options().window(Duration::ZERO), "window"),
        (options().decay(1.0), "decay"),
        (options().threshold(0), "threshold"),
        (options().sample(0), "sample"),
        (options().history(usize::MAX), "history"),
        (copying(LocalCopy::stale_for_up_to(Duration::MAX)), "ttl"),
        (copying(copy().jitter(-1.0)), "jitter"),
        (copying(copy().capacity(0)), "capacity"),
        (copying(copy().refresh_ahead(WINDOW)), "refresh_ahead"),
        (options().split(Keys::key("a"), 1), "2 to 64"),
        (options().split(Keys::table("users"), 2), "rows cannot be split"),
    ];
    for (options, says) in cases {
        let remote = Remote::builder(["memory://"]).hot_keys(options).build();
        assert_fails(remote, ErrorKind::Config, says);
    }
    let shield = Shield::<(), ()>::new(options().split(Keys::key("a"), 2));
    assert_fails(shield, ErrorKind::Config, "no servers");
}
