//! What a configuration file does to a running cache.

use std::time::{Duration, Instant};

use rapidash::{BreakerState, Clock, Config, Loader, Mode, Remote};
use rapidash_testkit::{Certificates, Cluster, Mode as Traffic, Sentinels};

use crate::cascades::create_trigger;
use crate::support::*;

matrix!(databases: tables_overlay_the_defaults, triggers_are_declared, retry_bounds_the_attempts);
matrix!(stores: values_expire_by_value_ttl, keyspaces_get_their_tiers, prefixes_keep_keys_apart);
matrix!(store_servers: server_retries_outlast_broken_connections, timeout_and_breaker_end_waits);
matrix!(databases: the_first_process_sets_the_lease, the_schema_is_checked_at_the_files_interval);
matrix!(stores: a_cache_finds_hot_keys_by_the_files_threshold);
matrix!(database_servers: bypassed_reads_are_capped_by_the_file);
matrix!(store_servers: sets_hold_what_is_pinned_to_them, weights_share_keys_out, large_values_are_compressed);

const SECOND: Duration = Duration::from_secs(1);
const PATIENT: &str = "timeout = '10s'\nbreaker.enabled = false";

fn config(servers: &[String], rest: &str) -> Config {
    format!("servers = {servers:?}\n{rest}").parse().unwrap()
}

/// A name that no other test on a shared server has.
fn prefix() -> String {
    format!("prefix = '{}'", fastrand::u32(..))
}

async fn cache_of<DB: TestDb>(world: &World<DB>, config: &Config) -> rapidash::Result<Cache<DB>> {
    Cache::builder(world.pool.clone())
        .sole_writer()
        .lease(world.lease)
        .config(config)
        .warm_up()
        .await
}

async fn tables_overlay_the_defaults<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let start = |table: &str| {
        let text = format!("defaults.initial_mode = 'shadow'\ntables.{table}.ttl = '1m'");
        world.builder().config(&text.parse().unwrap()).read_write::<User>().warm_up()
    };
    let error = start("usres").await.unwrap_err();
    let named = ["usres", "users"].iter().all(|name| error.to_string().contains(name));
    assert!(error.kind() == ErrorKind::Config && named, "{error}");
    let modes = start("users").await.unwrap().status().tables;
    assert_eq!(modes.into_values().collect::<Vec<_>>(), [Mode::Shadow]);
}

#[test]
fn a_section_with_a_schema_comes_first() {
    run::<sqlx::Sqlite, _>(Store::Memory, sections);
}

async fn sections(world: World<sqlx::Sqlite>) {
    #[derive(Debug, Clone, Rapidash)]
    #[rapidash(table = "users", schema = "main")]
    struct Qualified {
        #[rapidash(primary_key)]
        id: i64,
    }
    world.sql(USERS).await;
    // An index must include the shard column, so warm-up passes only if the default is taken back.
    let text = "defaults.shard_by = 'absent'
        tables.users = { initial_mode = 'off', shard_by = '' }
        tables.'main.users' = { initial_mode = 'shadow', shard_by = '' }";
    let builder = world.builder().config(&text.parse().unwrap());
    let cache = builder.read_write::<Qualified>().warm_up().await.unwrap();
    assert_eq!(cache.status().tables["main.users"], Mode::Shadow);
}

async fn the_first_process_sets_the_lease<DB: TestDb>(world: World<DB>) {
    let start = |text: &str| {
        Cache::builder(world.pool.clone()).sole_writer().config(&text.parse().unwrap())
    };
    let _first = start("lease = '750ms'").warm_up().await.unwrap();
    assert_fails(start("lease = '2s'").warm_up().await, ErrorKind::Config, "a lease of 750ms");
}

async fn the_schema_is_checked_at_the_files_interval<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    // The builder's own interval is an hour.
    let builder = world.builder().config(&"schema_check_interval = '100ms'".parse().unwrap());
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    let level = || User::find(1).explain(&cache).unwrap().level;
    assert_eq!(level(), Level::Second);
    world.sql("ALTER TABLE users DROP COLUMN n").await;
    eventually("the check", async || level() == Level::Database).await;
}

async fn bypassed_reads_are_capped_by_the_file<DB: TestDb>(mut world: World<DB>) {
    let store = world.proxy_store().await;
    world.sql(USERS).await;
    let (database, pool) = world.proxied_pool(8).await;
    let builder = world.builder_on(pool).config(&config(&world.servers, "max_bypass_reads = 2"));
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    store.set_mode(Traffic::Refuse);
    let read = |email: String| {
        let cache = cache.clone();
        tokio::spawn(async move { by_email(&email).count(&cache).await.unwrap() })
    };
    let (mut pauses, mut reads) = (Vec::new(), Vec::new());
    for email in ["one@x", "two@x"] {
        let pause = database.pause_reply_to(email.as_bytes());
        reads.push(read(email.into()));
        pause.reached().await;
        pauses.push(pause);
    }
    reads.extend((0..5).map(|n| read(format!("{n}@x"))));
    eventually("all readers to queue", async || cache.stats().bypasses == 7).await;
    tokio::time::sleep(SECOND / 10).await;
    assert_eq!(cache.stats().queries, 2);
    pauses.iter().for_each(|pause| pause.resume());
    futures_util::future::try_join_all(reads).await.unwrap();
    assert_eq!(cache.stats().queries, 7);
}

async fn a_cache_finds_hot_keys_by_the_files_threshold<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let text = "hot_keys = { sample = 1, threshold = 7, window = '1h' }";
    let builder = world.builder().config(&text.parse().unwrap());
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    for reads in 1..=7 {
        n_of(&cache, 1).await;
        assert!(reads > 1 || !cache.hot_keys().keys[0].hot);
    }
    let report = cache.hot_keys();
    assert!(report.keys[0].hot && report.threshold == 7, "{report:?}");
}

async fn triggers_are_declared<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    world.sql("CREATE TABLE audit (n INT)").await;
    create_trigger(&world, "note", false, "INSERT INTO audit VALUES (1)").await;
    let start =
        |text: &str| world.builder().config(&text.parse().unwrap()).read_write::<User>().warm_up();
    assert_fails(start("").await, ErrorKind::Schema, "note");
    let cache = start("triggers.users.note = ['audit']").await.unwrap();
    set_n(&cache, 1, 5).await;
    assert_eq!(n_of(&cache, 1).await, 5);
    let both = world.builder().config(&"triggers.users.note = []".parse().unwrap());
    let both = both.trigger("users", "note", rapidash::Effects::tables(["audt"]));
    assert_fails(both.read_write::<User>().warm_up().await, ErrorKind::Schema, "audt");
}

async fn retry_bounds_the_attempts<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let builder = world.builder().config(&"retry.attempts = 3".parse().unwrap());
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    let mut tx = cache.begin().await.unwrap();
    let mut user = User::find(1).fetch_one(&mut tx).await.unwrap();
    set_n(&cache, 1, 5).await;
    user.n = Some(6);
    let conflict = tx.update(&mut user).await.unwrap_err();
    tx.rollback().await.unwrap();

    let attempts = std::cell::Cell::new(0);
    let result = cache.transaction(async |_| {
        attempts.set(attempts.get() + 1);
        Err::<(), _>(conflict.clone())
    });
    assert_eq!((result.await.unwrap_err().kind(), attempts.get()), (ErrorKind::Conflict, 3));
}

async fn values_expire_by_value_ttl<DB: TestDb>(world: World<DB>) {
    let config = config(&world.servers, &format!("{PATIENT}\nvalue_ttl = '3s'"));
    let cache = cache_of(&world, &config).await.unwrap();
    cache.set("key", &1).await.unwrap();
    assert_eq!(cache.get("key").await.unwrap(), Some(1));
    eventually("its end", async || cache.get::<u8>("key").await.unwrap().is_none()).await;
}

async fn keyspaces_get_their_tiers<DB: TestDb>(world: World<DB>) {
    let keyspaces = "[keyspaces]
        far = {}
        near = { remote = false, local.capacity = 1, cache_missing = '1m', missing_capacity = 9 }
        both = { local = { capacity = 9, ttl = '10s', spread = 0 } }";
    let config = config(&world.servers, &format!("{PATIENT}\n{}\n{keyspaces}", prefix()));
    let (clock, remote) = (Clock::manual(), config.remote().unwrap());
    let builder = |name| config.keyspace::<str, u8>(name, &remote).unwrap().clock(clock.clone());

    let nothing = Loader::new(|_: Vec<String>| async { Ok::<_, &str>(Vec::<(String, u8)>::new()) });
    let near = builder("near").loader(nothing).build();
    near.set_many([("a", 1), ("b", 2)]).await.unwrap();
    for key in ["x", "y", "x", "y"] {
        assert!(near.load(key).await.unwrap().is_none());
    }
    assert_eq!((near.local_entries().len(), near.stats().loads, remote.round_trips()), (1, 2, 0));

    for (name, hits) in [("far", (0, 2)), ("both", (1, 1))] {
        let keyspace = builder(name).build();
        // The first read subscribes to changes, which empties the local tier once.
        eventually(name, async || {
            keyspace.set("a", 1).await.unwrap();
            clock.advance(60 * SECOND);
            keyspace.get("a").await.unwrap();
            let before = keyspace.stats();
            for wait in [9 * SECOND, 2 * SECOND] {
                clock.advance(wait);
                assert_eq!(keyspace.get("a").await.unwrap().as_deref(), Some(&1));
            }
            let used = keyspace.stats() - before;
            (used.local_hits, used.remote_hits) == hits
        })
        .await;
    }
}

async fn prefixes_keep_keys_apart<DB: TestDb>(world: World<DB>) {
    let open = |prefix: &str| config(&world.servers, &format!("{PATIENT}\n{prefix}"));
    let (ours, theirs) = (open(&prefix()), open(&prefix()));
    let lock = async |config: &Config| {
        config.remote().unwrap().lock("job", 60 * SECOND, Duration::ZERO).await
    };
    let _held = lock(&ours).await.unwrap();
    assert_eq!(lock(&ours).await.unwrap_err().kind(), ErrorKind::Locked);
    lock(&theirs).await.unwrap().release().await.unwrap();
}

async fn server_retries_outlast_broken_connections<DB: TestDb>(mut world: World<DB>) {
    let proxy = world.proxy_store().await;
    for (retries, cuts) in [(0, 1), (2, 2), (2, 3)] {
        let rest = format!("{PATIENT}\n{}\nserver_retries = {retries}\n[keyspaces.k]", prefix());
        let config = config(&world.servers, &rest);
        let cache = cache_of(&world, &config).await.unwrap();
        for remote in [cache.remote(), &config.remote().unwrap()] {
            let keyspace = config.keyspace::<str, u8>("k", remote).unwrap().build();
            eventually("a write", async || keyspace.set("needle", 1).await.is_ok()).await;
            let mut pause = Some(proxy.pause_request(b"needle"));
            let cutting = async {
                for cut in 1..=cuts {
                    let held = pause.take().unwrap();
                    held.reached().await;
                    pause = (cut < cuts).then(|| proxy.pause_request(b"needle"));
                    held.cut();
                }
            };
            let (value, ()) = tokio::join!(keyspace.get("needle"), cutting);
            assert_eq!(value.unwrap().is_some(), cuts <= retries, "{retries} retries, {cuts} cuts");
        }
        cache.close().await;
    }
}

async fn timeout_and_breaker_end_waits<DB: TestDb>(mut world: World<DB>) {
    let proxy = world.proxy_store().await;
    let rest =
        "timeout = '1s'\nbreaker = { count_window = 1, open_duration = '1h' }\n[keyspaces.k]";
    let config = config(&world.servers, rest);
    let cache = cache_of(&world, &config).await.unwrap();
    proxy.set_mode(Traffic::BlackHole);
    for remote in [cache.remote(), &config.remote().unwrap()] {
        let keyspace = config.keyspace::<str, u8>("k", remote).unwrap().build();
        let started = Instant::now();
        assert_eq!(keyspace.get("key").await.unwrap(), None);
        assert!(started.elapsed() >= SECOND);
        assert_fails(keyspace.set("key", 1).await, ErrorKind::Unavailable, "breaker is open");
    }
    assert_eq!(cache.status().servers[0].breaker, BreakerState::Open);
}

fn items(server: &Server) -> u64 {
    let (command, label) =
        if server.product() == Product::Redis { ("DBSIZE", ":") } else { ("stats", "curr_items ") };
    let answer = server.command(command);
    let digits = answer.split_once(label).unwrap().1.chars().take_while(char::is_ascii_digit);
    digits.collect::<String>().parse().unwrap()
}

async fn sets_hold_what_is_pinned_to_them<DB: TestDb>(mut world: World<DB>) {
    let servers = world.own_servers(3);
    let rest = format!(
        "{PATIENT}
        server_sets = {{ one = [{:?}], two = [{:?}] }}
        values_on = 'one'
        pin_keys = [{{ pattern = 'pinned:*', server_set = 'two' }}]
        keyspaces.pinned.server_set = 'two'
        keyspaces.locked = {{ remote = false, locks_on = 'one' }}
        keyspaces.spared = {{ remote = false, failover = {{ ttl = '1h', server_set = 'two' }} }}",
        world.servers[1], world.servers[2]
    );
    let config = config(&world.servers[..1], &rest);
    let cache = cache_of(&world, &config).await.unwrap();
    let mut last: Vec<_> = servers.iter().map(items).collect();
    let mut grown = || {
        let before = std::mem::replace(&mut last, servers.iter().map(items).collect());
        (0..3).filter(|&at| last[at] > before[at]).collect::<Vec<_>>()
    };
    cache.set("plain", &1).await.unwrap();
    assert_eq!(grown(), [1]);
    cache.set("pinned:1", &1).await.unwrap();
    assert_eq!(grown(), [2]);
    let remote: Remote = config.remote().unwrap();
    let forms = |name| {
        [config.keyspace::<str, u8>(name, &cache), config.keyspace(name, &remote)]
            .map(|builder| builder.unwrap().build())
    };
    for keyspace in forms("pinned").into_iter().chain(forms("spared")) {
        keyspace.set("key", 1).await.unwrap();
        assert_eq!(grown(), [2]);
    }
    for keyspace in forms("locked") {
        keyspace.lock("key", 60 * SECOND, SECOND).await.unwrap().into_token();
        assert_eq!(grown(), [1]);
    }
}

async fn weights_share_keys_out<DB: TestDb>(mut world: World<DB>) {
    let servers = world.own_servers(2);
    let (light, heavy) = (&world.servers[0], &world.servers[1]);
    let text = format!(
        "servers = [{light:?}, {{ url = {heavy:?}, weight = 9 }}]\n{PATIENT}\n[keyspaces.k]"
    );
    let config: Config = text.parse().unwrap();
    let cache = cache_of(&world, &config).await.unwrap();
    for remote in [cache.remote(), &config.remote().unwrap()] {
        let before = items(&servers[1]);
        let keyspace = config.keyspace::<u32, u8>("k", remote).unwrap().build();
        keyspace.set_many((0..1000).map(|key| (key, 1))).await.unwrap();
        let share = items(&servers[1]) - before;
        assert!((830..970).contains(&share), "{share}");
    }
}

async fn large_values_are_compressed<DB: TestDb>(world: World<DB>) {
    let rest = "keyspaces = { small.compress_above = 100, plain.compress_above = 10_000_000 }";
    let config = config(&world.servers, &format!("{PATIENT}\n{}\n{rest}", prefix()));
    // Only once compressed is it within the limit on a value.
    for (name, fits) in [("small", true), ("plain", false)] {
        let keyspace = config.keyspace::<str, String>(name, &config).unwrap().build();
        assert_eq!(keyspace.set("key", "a".repeat(1 << 20)).await.is_ok(), fits, "{name}");
    }
}

#[tokio::test]
async fn hot_keys_are_found_by_the_files_threshold() {
    let rest = "hot_keys = { sample = 1, threshold = 7, window = '1h' }\n[keyspaces.k]";
    let config = config(&["memory://".into()], rest);
    let keyspace = config.keyspace::<str, u8>("k", &config).unwrap().build();
    for _ in 0..200 {
        keyspace.get("key").await.unwrap();
    }
    let report = config.remote().unwrap().hot_keys();
    assert!(report.keys.iter().any(|key| key.hot && key.key == "k:key"), "{report:?}");
    assert_eq!(report.threshold, 7);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_password_from_the_environment_logs_in() {
    // Cargo sets it, and its slashes would break the URL unless they were encoded.
    let password = std::env::var("CARGO_MANIFEST_DIR").unwrap();
    let server = Server::builder(Product::Redis).args(["--requirepass", &password]).start();
    for (variable, right) in [("CARGO_MANIFEST_DIR", true), ("CARGO_PKG_NAME", false)] {
        let url = format!("redis://:${{{variable}}}@127.0.0.1:{}", server.port());
        let config = config(&[url], &format!("{PATIENT}\n[keyspaces.k]"));
        let keyspace = config.keyspace::<str, u8>("k", &config).unwrap().build();
        let written = keyspace.set("key", 1).await;
        assert_eq!(written.is_ok(), right, "{written:?}");
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_file_names_clusters_sentinels_and_tls() {
    let (cluster, sentinels) = (Cluster::steady(), Sentinels::start(&[]));
    let files = Certificates::new("IP:127.0.0.1");
    let secured = Server::builder(Product::Redis).tls(&files).start();
    let secured = format!("rediss://127.0.0.1:{}?{}", secured.port(), files.query());
    for url in [cluster.url(), sentinels.url(), secured] {
        let config = config(&[url], &format!("{PATIENT}\n[keyspaces.k]"));
        let keyspace = config.keyspace::<str, u8>("k", &config).unwrap().build();
        keyspace.set("key", 1).await.unwrap();
        assert_eq!(keyspace.get("key").await.unwrap().as_deref(), Some(&1));
        assert_eq!(keyspace.stats().remote_hits, 1);
    }
}
