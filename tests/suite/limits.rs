//! Input at and past the limits in `docs/limits.md`, where no test of a feature goes that far.

use std::time::Duration;

use rapidash::hot_keys::{Detector, HotKeyOptions, Keys, LocalCopy};
use rapidash::observe::{AccessLog, Lane, Step};
use rapidash::{Breaker, Filter, Remote};
use serde_json::{Value, json};

use crate::support::*;

/// Neither the database nor the store plays a part in these.
macro_rules! local {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@local $test);
        }
    )*};
}

local!(
    too_many_entries_are_left_to_the_database,
    long_lists_are_searched_in_the_first_level,
    related_rows_take_any_number_of_keys,
    very_large_groups_are_paged_one_by_one,
    an_entry_holds_8_mib_before_compression,
    a_commit_writes_8_mib_through,
    a_statement_follows_10_000_rows,
    a_cascade_follows_10_000_rows,
    settings_have_upper_bounds,
    a_logged_step_is_cut,
);
matrix!(databases: a_query_binds_32_000_values, a_filter_nests_64_deep);
matrix!(stores: values_are_bounded_in_size, values_nest_to_a_bound, counters_end_at_2_to_the_62);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "cells", index(x, y))]
struct Cell {
    #[rapidash(primary_key)]
    id: i64,
    x: i64,
    y: i64,
}

/// Cells with the ids from 1 to `count`, each at `(x, id)`.
async fn cells<DB: TestDb>(world: &World<DB>, count: u32, x: &str) {
    let sql = format!(
        "CREATE TABLE cells (id INTEGER PRIMARY KEY, x BIGINT NOT NULL, y BIGINT NOT NULL);
        WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < {count})
        INSERT INTO cells SELECT id, {x}, id FROM n"
    );
    world.sql(&sql).await;
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "files")]
struct File {
    #[rapidash(primary_key)]
    id: i64,
    body: Vec<u8>,
}

async fn files<DB: TestDb>(world: &World<DB>) -> Cache<DB> {
    world.sql("CREATE TABLE files (id BIGINT NOT NULL PRIMARY KEY, body BLOB NOT NULL)").await;
    world.builder().read_write::<File>().warm_up().await.unwrap()
}

async fn a_query_binds_32_000_values<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let among = |last: i64| User::query().filter(User::ID.is_in(1..=last)).bypass_cache();
    assert_eq!(among(32_000).count(&cache).await.unwrap(), 1);
    let chain = (2..=40_000).fold(User::N.eq(1), |filter, n| filter.or(User::N.gt(n)));
    let refused = User::query().filter(chain).count(&cache).await;
    assert_fails(refused, ErrorKind::Usage, "32000 values; split it");
}

async fn a_filter_nests_64_deep<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let nested = |depth| -> Filter<User> {
        (0..depth).fold(User::ID.eq(1), |filter, level| match level % 2 {
            0 => filter.or(User::ID.eq(2)),
            _ => filter.and(User::N.eq(0)),
        })
    };
    let count = async |depth| User::query().filter(nested(depth)).count(&cache).await;
    assert_eq!(count(64).await.unwrap(), 1);
    assert_fails(count(65).await, ErrorKind::Usage, "nest 64 deep; join");
}

async fn too_many_entries_are_left_to_the_database<DB: TestDb>(world: World<DB>) {
    cells(&world, 300, "id").await;
    let cache = world.builder().read_write::<Cell>().warm_up().await.unwrap();
    let grid = |x: i64| Cell::query().filter(Cell::X.is_in(1..=x)).filter(Cell::Y.is_in(1..=200));
    assert_eq!(grid(160).explain(&cache).unwrap().level, Level::Second);
    let (count, used) = counting(&cache, grid(161).count(&cache)).await;
    assert_eq!((count.unwrap(), used.queries, used.cache_round_trips), (161, 1, 0));
}

async fn long_lists_are_searched_in_the_first_level<DB: TestDb>(world: World<DB>) {
    cells(&world, 1000, "id").await;
    let cache = world.builder().read_only::<Cell>().warm_up().await.unwrap();
    let grid = Cell::query().filter(Cell::X.is_in(1..=300)).filter(Cell::Y.is_in(101..=70_000));
    let (count, used) = counting(&cache, grid.count(&cache)).await;
    assert_eq!((count.unwrap(), used.queries), (200, 0));
}

async fn related_rows_take_any_number_of_keys<DB: TestDb>(world: World<DB>) {
    cells(&world, 40_000, "id").await;
    let cache = world.builder().uncached::<Cell>().warm_up().await.unwrap();
    let (found, used) =
        counting(&cache, Cell::query().fetch_each(Cell::ID, 1..=40_000i64, &cache)).await;
    assert!(found.unwrap().into_iter().map(|cell| cell.unwrap().id).eq(1..=40_000));
    assert_eq!(used.queries, 4);
}

async fn very_large_groups_are_paged_one_by_one<DB: TestDb>(world: World<DB>) {
    cells(&world, 100_001, "id > 1").await;
    let cache = world.builder().uncached::<Cell>().warm_up().await.unwrap();
    let latest = Cell::query().order_by(Cell::ID.desc()).limit(1);
    let (groups, used) = counting(&cache, latest.fetch_grouped(Cell::X, [0i64, 1], &cache)).await;
    let ids: Vec<_> = groups.unwrap().concat().iter().map(|cell| cell.id).collect();
    assert_eq!((ids, used.queries), (vec![1, 100_001], 3));
}

async fn an_entry_holds_8_mib_before_compression<DB: TestDb>(world: World<DB>) {
    let cache = files(&world).await;
    // A row takes seven bytes besides its body.
    let most = (8 << 20) - 7;
    for (id, size, hits) in [(1, most, 1), (2, most + 1, 0)] {
        cache.insert(NewFile { id, body: vec![7; size] }).await.unwrap();
        let (found, used) = counting(&cache, File::find(id).fetch_one(&cache)).await;
        assert_eq!((found.unwrap().body.len(), used.hits), (size, hits));
    }
}

async fn a_commit_writes_8_mib_through<DB: TestDb>(world: World<DB>) {
    let cache = files(&world).await;
    let (mut body, mut tx) = (vec![0; 800 * 1024], cache.begin().await.unwrap());
    fastrand::Rng::with_seed(1).fill(&mut body);
    for id in 1..=11 {
        tx.insert(NewFile { id, body: body.clone() }).await.unwrap();
    }
    tx.commit().await.unwrap();
    let all = File::query().filter(File::ID.is_in(1..=11));
    let (found, used) = counting(&cache, all.fetch_all(&cache)).await;
    assert_eq!(found.unwrap().iter().filter(|file| file.body == body).count(), 11);
    assert_eq!((used.hits, used.misses), (10, 1));
}

async fn a_statement_follows_10_000_rows<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    cells(&world, 20_001, "0").await;
    let cache = world.builder().read_write::<Cell>().warm_up().await.unwrap();
    for (last, rows, tables) in [(10_000, 10_000, 0), (20_001, 10_001, 1)] {
        warm(&cache, Cell::find(last), &[Cell { id: last, x: 0, y: last }]).await;
        let moved = Cell::query().filter(Cell::ID.le(last)).filter(Cell::X.eq(0));
        let (count, used) =
            counting(&cache, moved.update().set(Cell::X.to(1)).execute(&cache)).await;
        assert_eq!((count.unwrap(), used.table_invalidations), (rows, tables));
        warm(&cache, Cell::find(last), &[Cell { id: last, x: 1, y: last }]).await;
    }
}

async fn a_cascade_follows_10_000_rows<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    let sql = "CREATE TABLE cells (id INTEGER PRIMARY KEY,
            x BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE, y BIGINT NOT NULL);
        WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 10002)
        INSERT INTO cells SELECT id, 1, id FROM n";
    world.sql(sql).await;
    let cache = world.builder().uncached::<User>().read_write::<Cell>().warm_up().await.unwrap();
    warm(&cache, Cell::find(10_002), &[Cell { id: 10_002, x: 1, y: 10_002 }]).await;
    let (deleted, used) = counting(&cache, User::find(1).delete().execute(&cache)).await;
    assert_eq!((deleted.unwrap(), used.table_invalidations), (1, 1));
    assert_eq!(Cell::find(10_002).fetch_optional(&cache).await.unwrap(), None);
}

async fn values_are_bounded_in_size<DB: TestDb>(world: World<DB>) {
    let cache = world.builder().warm_up().await.unwrap();
    // A long text takes five bytes more, and the format's number one.
    let text = "x".repeat(900 * 1024 - 6);
    cache.set("a", &text).await.unwrap();
    assert_fails(cache.set("a", &format!("{text}x")).await, ErrorKind::Usage, "921600; split it");
    assert!(cache.get("a").await.unwrap() == Some(text));

    let texts = cache.keyspace::<str, String>("texts").build();
    let text = "x".repeat((16 << 20) - 5);
    texts.set("a", text.clone()).await.unwrap();
    assert_fails(texts.set("a", format!("{text}x")).await, ErrorKind::Usage, "16777216; split it");
    assert!(*texts.get("a").await.unwrap().unwrap() == text);
}

async fn values_nest_to_a_bound<DB: TestDb>(world: World<DB>) {
    let cache = world.builder().warm_up().await.unwrap();
    let trees = cache.keyspace::<str, Value>("trees").build();
    let most = if cfg!(debug_assertions) { 256 } else { 1023 };
    let says = &format!("{most} deep; flatten");
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    cache.set("a", &nested(most)).await.unwrap();
    trees.set("a", nested(most)).await.unwrap();
    assert_fails(cache.set("a", &nested(most + 1)).await, ErrorKind::Usage, says);
    assert_fails(trees.set("a", nested(most + 1)).await, ErrorKind::Usage, says);
    assert_eq!(cache.get("a").await.unwrap(), Some(nested(most)));
    assert_eq!(*trees.get("a").await.unwrap().unwrap(), nested(most));
    let loaded = trees.get_or_load("b", async || Ok::<_, String>(nested(most + 1))).await;
    assert_eq!(*loaded.unwrap(), nested(most + 1));
}

async fn counters_end_at_2_to_the_62<DB: TestDb>(world: World<DB>) {
    let cache = world.builder().warm_up().await.unwrap();
    let counters = cache.keyspace::<str, u8>("counters").build();
    for (key, step) in [("up", 1 << 60), ("down", -1 << 60)] {
        for n in 1..4 {
            assert_eq!(counters.increment(key, step).await.unwrap(), n * step);
        }
        assert_fails(counters.increment(key, step).await, ErrorKind::Conversion, "±2^62");
    }
}

async fn settings_have_upper_bounds<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let users = || world.builder().read_write::<User>();
    let past = |seconds| Duration::new(seconds, 1);
    let refusals = [
        (users().lease(past(60)), "lease must be from 50 ms to a minute"),
        (users().timeout(past(60)), "timeout must be from 1 ms to a minute"),
        (users().schema_check_interval(past(86_400)), "from 50 ms to a day"),
        (users().value_ttl(Duration::ZERO), "value_ttl must be above zero"),
        (users().max_bypass_reads(0), "max_bypass_reads must be at least 1"),
        (users().default_options(options().max_rows(1_000_001)), "from 1 to 1,000,000"),
        (users().default_options(options().verify(1.1)), "verify must be from 0 to 1"),
        (users().weight(&world.servers[0], 101), "from 1 to 100"),
        (users().server_set(&"a".repeat(17), ["memory://"]), "at most 16"),
    ];
    for (builder, says) in refusals {
        assert_fails(builder.warm_up().await, ErrorKind::Config, says);
    }

    let (remote, hot) = (|| Remote::builder(["memory://"]), HotKeyOptions::default);
    let copy = LocalCopy::stale_for_up_to(Duration::from_secs(1)).capacity(100_001);
    let refusals = [
        (remote().prefix("a".repeat(17)), "at most 16"),
        (remote().timeout(past(60)), "from 1 ms to a minute"),
        (remote().hot_keys(hot().error_rate(0.11)), "to 0.1"),
        (remote().hot_keys(hot().top(10_001)), "to 10000"),
        (remote().hot_keys(hot().window(past(3600))), "to an hour"),
        (remote().hot_keys(hot().sample(1025)), "to 1024"),
        (remote().hot_keys(hot().local_copy(Keys::key("a"), copy)), "to 100000"),
        (remote().hot_keys(hot().split(Keys::key("a"), 65)), "2 to 64"),
    ];
    for (builder, says) in refusals {
        assert_fails(builder.build(), ErrorKind::Config, says);
    }
}

#[test]
fn a_hot_key_is_reported_by_its_first_256_bytes() {
    let detector = Detector::new(HotKeyOptions::default().sample(1)).unwrap();
    detector.record("k".repeat(257));
    assert_eq!(detector.report().keys[0].key, "k".repeat(256));
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn writes_past_a_connections_queue_wait_for_room() {
    let url = Server::shared(Product::Memcached).url();
    let remote =
        Remote::builder([url]).timeout(Duration::from_secs(60)).breaker(Breaker::disabled());
    let remote = remote.prefix(fastrand::u32(..).to_string()).build().unwrap();
    let texts = Keyspace::<i32, String>::builder("texts").remote(&remote);
    let (texts, text) = (texts.compress_above(usize::MAX).build(), "x".repeat(800 * 1024));
    let writes = (0..16).map(async |_| texts.set(&1, text.clone()).await);
    futures_util::future::try_join_all(writes).await.unwrap();
    assert!(*texts.get(&1).await.unwrap().unwrap() == text);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_log_is_awaited_for_five_seconds() {
    // Nobody reads the pipe, so it fills.
    let (_reader, writer) = std::io::pipe().unwrap();
    let remote = Remote::builder(["memory://"]).access_log(AccessLog::writer(writer));
    let remote = remote.build().unwrap();
    let keyspace = Keyspace::<str, u8>::builder("k").remote(&remote).build();
    for n in 0..2000 {
        keyspace.get(&format!("{n:01000}")).await.unwrap();
    }
    let start = tokio::time::Instant::now();
    remote.flush_log().await;
    assert_eq!(start.elapsed().as_secs(), 5);
}

async fn a_logged_step_is_cut<DB: TestDb>(world: World<DB>) {
    cells(&world, 33, "id").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let builder = world.builder().access_log(AccessLog::file(file.path()).values(true));
    let cache = builder.uncached::<Cell>().warm_up().await.unwrap();
    Cell::query().filter(Cell::ID.is_in(1..=2000)).fetch_all(&cache).await.unwrap();
    cache.get_many::<u8>((0..33).map(|n| format!("{n:01025}"))).await.unwrap();
    cache.close().await;

    let log = std::fs::read_to_string(file.path()).unwrap();
    let steps = log.lines().map(|line| Step::parse(line.as_bytes()).unwrap());
    let calls: Vec<_> = steps.filter(|step| step.from == Lane::App).collect();
    let [select, get] = &calls[..] else { panic!("{calls:?}") };
    let kept = |text: &str| text.strip_suffix('…').map(str::len);
    assert_eq!((select.count, select.values.len(), select.arguments.len()), (Some(33), 32, 128));
    assert_eq!((get.count, get.keys.len()), (Some(33), 32));
    assert_eq!((kept(&select.sql), kept(&get.keys[0])), (Some(4096), Some(1024)));
    let drawn = get.draw(false);
    assert!(drawn.contains(&format!(" {}…", "0".repeat(96))), "{drawn}");
}
