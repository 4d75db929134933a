//! Metrics, and what `metrics` and `tracing` are given.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use rapidash::hot_keys::{HotKeyOptions, Keys, LocalCopy};
use rapidash::observe::Measure;
use rapidash::{Breaker, Isolation, Remote};
use rapidash_testkit::Mode as Traffic;
use sqlx::Sqlite;

use super::Tape;
use crate::support::*;

matrix!(everywhere: reads_are_counted_by_table_index_level_and_reason);
matrix!(store_servers: an_outage_shows_in_the_servers_metrics, hot_keys_and_their_policies_are_counted);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "teams")]
struct Team {
    #[rapidash(primary_key)]
    id: i32,
}

async fn reads_are_counted_by_table_index_level_and_reason<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    world.sql("CREATE TABLE teams (id INT PRIMARY KEY); INSERT INTO teams VALUES (10)").await;
    let cache = world.builder().read_write::<User>().read_only::<Team>().warm_up().await.unwrap();
    by_email("a@x").fetch_one(&cache).await.unwrap();
    eventually("the fill", async || cache.stats().fills == 1).await;
    by_email("a@x").fetch_one(&cache).await.unwrap();
    Team::find(10).fetch_one(&cache).await.unwrap();
    User::query().filter(User::N.eq(0)).count(&cache).await.unwrap();
    let mut strict = cache.begin_with(Isolation::Serializable).await.unwrap();
    Team::find(10).fetch_one(&mut strict).await.unwrap();
    strict.commit().await.unwrap();
    let mut tx = cache.begin().await.unwrap();
    let user = by_email("a@x").fetch_one(&mut tx).await.unwrap();
    set_n(&cache, 1, 1).await;
    tx.delete_row(&user).await.unwrap_err();
    let ranks = cache.keyspace::<u8, u8>("ranks").build();
    for _ in 0..2 {
        ranks.get_or_load(&1, || async { Ok::<_, &str>(1) }).await.unwrap();
    }

    let mut counted = Vec::new();
    for sample in cache.metrics().samples.iter().filter(|it| !it.label("table").is_empty()) {
        let labels = sample.labels.iter().filter_map(|label| label.1.rsplit('.').next());
        if let Measure::Counter(n @ 1..) = sample.measure {
            counted.push(format!("{} {} {n}", sample.name, labels.collect::<Vec<_>>().join("/")));
        }
    }
    counted.sort();
    let expected = [
        "rapidash_bypasses_total teams//first/isolation 1",
        "rapidash_bypasses_total users//second/no_index 1",
        "rapidash_conflicts_total users 1",
        "rapidash_fills_total users/email 1",
        "rapidash_hits_total ranks/remote/last 1",
        "rapidash_hits_total teams/id/first 1",
        "rapidash_hits_total users/email/second 2",
        "rapidash_invalidations_total users 3",
        "rapidash_loads_total ranks 1",
        "rapidash_misses_total ranks/remote/last 1",
        "rapidash_misses_total users/email/second 1",
        "rapidash_table_loads_total teams 1",
    ];
    assert_eq!(counted, expected);
    let (metrics, stats) = (cache.metrics(), cache.stats());
    let timed = metrics.sum("rapidash_server_seconds", &[("server", &world.servers[0])]);
    assert_eq!(timed, stats.cache_round_trips);
    assert_eq!(
        metrics.sum("rapidash_database_seconds", &[]),
        stats.queries + stats.transaction_statements
    );
    let manual = include_str!("../../../docs/observing.md");
    assert!(metrics.samples.iter().all(|sample| manual.contains(&format!("`{}`", sample.name))));
}

async fn an_outage_shows_in_the_servers_metrics<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let proxy = world.proxy_store().await;
    world.sql(USERS).await;
    let breaker = Breaker::new().count_window(1).open_duration(Duration::from_millis(300));
    let cache = world.builder().hot_keys(HotKeyOptions::default().sample(1));
    let cache = cache.breaker(breaker).read_write::<User>().warm_up().await.unwrap();
    let of = |name, label: (&str, &str)| cache.metrics().sum(name, &[label]);
    let server = |name| of(name, ("server", &world.servers[0]));
    let state = || {
        let health = |state| of("rapidash_server_health", ("state", state));
        (health("up"), health("fenced"), server("rapidash_server_breaker_open"))
    };
    eventually("the start", async || state() == (1, 0, 0)).await;

    proxy.set_mode(Traffic::Refuse);
    eventually("a failed read", async || {
        n_of(&cache, 1).await;
        of("rapidash_bypasses_total", ("reason", "unavailable")) > 0
    })
    .await;
    set_n(&cache, 1, 1).await;
    eventually("a read past the fence", async || {
        n_of(&cache, 1).await;
        of("rapidash_bypasses_total", ("reason", "fenced")) > 0
    })
    .await;
    assert_eq!((state(), server("rapidash_fences_total")), ((0, 1, 1), 1));
    assert!(server("rapidash_server_errors_total") > 0);
    let accesses = cache.metrics().sum("rapidash_key_accesses_total", &[]);
    n_of(&cache, 1).await;
    assert_eq!(cache.metrics().sum("rapidash_key_accesses_total", &[]), accesses + 1);

    proxy.set_mode(Traffic::Pass);
    eventually("the return", async || n_of(&cache, 1).await == 1 && state() == (1, 0, 0)).await;
}

async fn hot_keys_and_their_policies_are_counted<DB: TestDb>(mut world: World<DB>) {
    let _servers = world.own_servers(2);
    let options = (HotKeyOptions::default().sample(1).threshold(1))
        .local_copy(Keys::key("k:copied"), LocalCopy::stale_for_up_to(Duration::from_secs(3600)))
        .split(Keys::key("k:split"), 2);
    // Past that, a get also fetches the keyspace's generation again.
    let (remote, before) = within(Duration::from_millis(500), async || {
        let remote = Remote::builder(&world.servers).timeout(Duration::from_secs(10));
        let remote = remote.hot_keys(options.clone()).build().unwrap();
        let keyspace = Keyspace::<str, u8>::builder("k").remote(&remote).build();
        keyspace.set_many([("copied", 1), ("split", 1), ("shared", 1)]).await.unwrap();
        for _ in 0..3 {
            keyspace.get("copied").await.unwrap();
            keyspace.get("split").await.unwrap();
        }
        let before = remote.round_trips();
        join_all([keyspace.get("shared"), keyspace.get("shared"), keyspace.get("shared")]).await;
        (remote, before)
    })
    .await;
    let metrics = remote.metrics();
    let reads = |policy| metrics.sum("rapidash_hot_key_reads_total", &[("policy", policy)]);
    assert_eq!(["local_copy", "split"].map(reads), [2, 3]);
    assert_eq!(reads("shared"), 3 - (remote.round_trips() - before));
    assert_eq!(metrics.sum("rapidash_hot_keys", &[]), 3);
    assert_eq!(metrics.sum("rapidash_key_accesses_total", &[]), 9);
}

/// Keeps each series as one number: a histogram as its count.
#[derive(Default)]
struct Recorder(Mutex<BTreeMap<String, Arc<Number>>>);

#[derive(Default)]
struct Number(Arc<AtomicU64>);

impl metrics::HistogramFn for Number {
    fn record(&self, _: f64) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Recorder {
    fn series(&self, key: &Key) -> Arc<Number> {
        let labels: Vec<_> = key.labels().map(|label| (label.key(), label.value())).collect();
        self.0.lock().unwrap().entry(format!("{} {labels:?}", key.name())).or_default().clone()
    }
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key).0.clone())
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key).0.clone())
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.series(key))
    }
}

/// One thread, so that the recorder and the subscriber see the cache's tasks too.
#[tokio::test]
async fn the_facades_are_given_what_the_snapshot_shows() {
    let (recorder, tape, folder) =
        (Recorder::default(), Tape::default(), tempfile::tempdir().unwrap());
    let _guards = (metrics::set_default_local_recorder(&recorder), tape.subscribe());
    let url = format!("sqlite://{}?mode=rwc", folder.path().join("test.db").display());
    let cache = World::<Sqlite>::open(url, Store::Memory).await.users().await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    set_n(&cache, 1, 1).await;
    cache.close().await;

    let recorded = recorder.0.lock().unwrap();
    for sample in cache.metrics().samples {
        let expected = match sample.measure {
            Measure::Counter(n) => n,
            Measure::Gauge(n) => (n as f64).to_bits(),
            Measure::Histogram(histogram) => histogram.count,
        };
        let name = format!("{} {:?}", sample.name, sample.labels);
        assert_eq!(recorded[&name].0.load(Relaxed), expected, "{name}");
    }
    let traced = tape.take();
    for (span, event) in [
        (r#"rapidash.read{table="users"}"#, r#"outcome="hit""#),
        (r#"rapidash.write{table="users"}"#, r#"sql="UPDATE"#),
        ("rapidash.commit", "rapidash::access: release"),
    ] {
        assert!(traced.lines().any(|line| line.contains(span) && line.contains(event)), "{traced}");
    }
}

#[tokio::test]
async fn the_log_tells_of_whole_tables_and_of_lost_triggers() {
    let (tape, folder) = (Tape::default(), tempfile::tempdir().unwrap());
    let _guard = tape.subscribe();
    let url = format!("sqlite://{}?mode=rwc", folder.path().join("test.db").display());
    let world = World::<Sqlite>::open(url, Store::Memory).await.followed().with_short_lease();
    let cache = world.users().await;
    world.sql(&crate::change_log::many_users::<Sqlite>(10, 16_000)).await;
    cache.sync().await.unwrap();
    world.sql("DROP TABLE users").await;
    cache.check_schema().await.unwrap_err();

    let log = tape.take();
    let has = |parts: [&str; 3]| log.lines().any(|line| parts.iter().all(|it| line.contains(it)));
    assert!(has(["WARN", "too many of its rows changed at once", "main.users"]));
    assert!(has(["ERROR", "triggers are gone", "main.users"]));
}
