//! Hot rows and values on cache servers.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rapidash::hot_keys::{HotKeyOptions, Keys, Source};
use rapidash::{Breaker, Remote};

use super::{copying, eager};
use crate::support::*;

matrix!(stores: rows_and_values_are_reported);
matrix!(store_servers: readers_share_only_a_request_that_is_sent_after_they_asked,
    a_rows_copy_yields_to_own_commits_transactions_and_epochs, a_values_copy_yields_to_own_writes,
    a_split_stays_in_its_server_set,
    a_split_value_is_read_everywhere_and_written_everywhere, a_delayed_fill_of_a_split_loses_to_a_write);

async fn users<DB: TestDb>(world: &World<DB>, options: HotKeyOptions) -> Cache<DB> {
    world.builder().hot_keys(options).read_write::<User>().warm_up().await.unwrap()
}

fn numbers(urls: &[String], prefix: &str, options: HotKeyOptions) -> Keyspace<str, u32> {
    let remote = Remote::builder(urls).prefix(prefix).hot_keys(options);
    let remote = remote.timeout(Duration::from_secs(10)).breaker(Breaker::disabled());
    Keyspace::builder("numbers").remote(&remote.build().unwrap()).build()
}

async fn got(keyspace: &Keyspace<str, u32>) -> Option<u32> {
    keyspace.get("a").await.unwrap().map(|number| *number)
}

async fn rows_and_values_are_reported<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let cache = users(&world, eager().threshold(3)).await;
    let ranks = cache.keyspace::<str, u32>("ranks").build();
    for _ in 0..5 {
        n_of(&cache, 1).await;
    }
    cache.get_many::<u32>(["a b"; 3]).await.unwrap();
    ranks.get("eu").await.unwrap();

    let keys = cache.hot_keys().keys;
    assert!(keys[0].key.ends_with("users:id:1") && keys[0].source == Source::Rows, "{keys:?}");
    let values = keys[1..].iter().map(|it| (it.source, it.key.as_str(), it.count, it.hot));
    let expected = [(Source::Value, "a b", 3, true), (Source::Keyspace, "ranks:eu", 1, false)];
    assert_eq!(values.collect::<Vec<_>>(), expected);
    assert_eq!(cache.remote().hot_keys().keys.len(), 3);
}

async fn readers_share_only_a_request_that_is_sent_after_they_asked<DB: TestDb>(
    mut world: World<DB>,
) {
    let proxy = world.proxy_store().await;
    let writer = world.users().await;
    let cache = users(&world, eager()).await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;

    let (pause, before) = (proxy.pause_reply_to(b"users:id:1"), cache.remote().round_trips());
    let early = tokio::spawn({
        let cache = cache.clone();
        async move { n_of(&cache, 1).await }
    });
    pause.reached().await;
    set_n(&writer, 1, 1).await;
    let mut late = pin!(join_all((0..8).map(|_| n_of(&cache, 1))));
    assert_eq!(late.as_mut().now_or_never(), None);
    pause.resume();
    assert_eq!((early.await.unwrap(), late.await), (0, vec![1; 8]));
    assert_eq!(cache.remote().round_trips() - before, 2);
}

async fn a_rows_copy_yields_to_own_commits_transactions_and_epochs<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let other = world.users().await;
    let cache = users(&world, copying(Keys::table("users"))).await;
    let copied = async |n| {
        eventually("a read without a request", async || {
            let before = cache.remote().round_trips();
            let (read, used) = counting(&cache, n_of(&cache, 1)).await;
            assert_eq!(read, n);
            used.hits == 1 && cache.remote().round_trips() == before
        })
        .await;
    };
    copied(0).await;
    set_n(&cache, 1, 1).await;
    copied(1).await;

    set_n(&other, 1, 2).await;
    let mut tx = cache.begin().await.unwrap();
    assert_eq!(User::find(1).fetch_one(&mut tx).await.unwrap().n, Some(2));
    User::find(1).update().set(User::N.to(3)).execute(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    copied(3).await;

    world.sql("UPDATE users SET n = 4").await;
    other.invalidate(Writes::table::<User>()).await.unwrap();
    copied(4).await;
}

async fn a_values_copy_yields_to_own_writes<DB: TestDb>(world: World<DB>) {
    let other = world.users().await;
    let cache = users(&world, copying(Keys::pattern("*a"))).await;
    let both = async || cache.get_many::<u32>(["b", "a", "c"]).await.unwrap();
    other.set_many([("a", 1), ("b", 1)]).await.unwrap();
    assert_eq!(both().await, [Some(1), Some(1), None]);
    other.set_many([("a", 2), ("b", 2)]).await.unwrap();
    assert_eq!(both().await, [Some(2), Some(1), None]);
    assert_eq!(cache.begin().await.unwrap().get("a").await.unwrap(), Some(2));
    cache.delete("a").await.unwrap();
    assert_eq!(both().await, [Some(2), None, None]);

    let (ours, theirs) =
        (cache.keyspace("numbers").build(), other.keyspace::<str, u32>("numbers").build());
    theirs.set("a", 1).await.unwrap();
    assert_eq!(got(&ours).await, Some(1));
    theirs.set("a", 2).await.unwrap();
    assert_eq!(got(&ours).await, Some(1));
    let (_, version) = ours.get_versioned("a").await.unwrap();
    assert!(ours.compare_and_swap("a", version, 3).await.unwrap());
    assert_eq!(got(&ours).await, Some(3));
}

async fn a_split_value_is_read_everywhere_and_written_everywhere<DB: TestDb>(mut world: World<DB>) {
    fastrand::seed(5);
    let servers = world.own_servers(3);
    let proxies = join_all(servers.iter().map(|server| Proxy::start(server.port()))).await;
    world.servers = proxies.iter().zip(&servers).map(|(proxy, server)| proxy.url(server)).collect();
    world.sql(USERS).await;
    let split = |options: HotKeyOptions| options.split(Keys::pattern("*a"), 3);
    let reader = users(&world, split(eager())).await;
    let writer = users(&world, split(HotKeyOptions::default())).await;
    let (ours, theirs) =
        (reader.keyspace("numbers").build(), writer.keyspace::<str, u32>("numbers").build());
    let always = async |expected| {
        for _ in 0..30 {
            assert_eq!((reader.get("a").await.unwrap(), got(&ours).await), (expected, expected));
        }
    };
    always(None).await;
    assert!(writer.add("a", &1).await.unwrap() && theirs.add("a", 1).await.unwrap());
    always(Some(1)).await;
    writer.set("a", &2).await.unwrap();
    theirs.set("a", 2).await.unwrap();
    always(Some(2)).await;

    let before: Vec<_> = proxies.iter().map(Proxy::round_trips).collect();
    for _ in 0..90 {
        reader.get::<u32>("a").await.unwrap();
    }
    assert!(proxies.iter().zip(before).all(|(proxy, before)| proxy.round_trips() - before >= 15));
    writer.delete("a").await.unwrap();
    theirs.delete("a").await.unwrap();
    always(None).await;

    let lone = numbers(&world.servers, "lone", split(eager()));
    for proxy in &proxies {
        proxy.set_mode(rapidash_testkit::Mode::Refuse);
        assert_eq!(lone.delete("a").await.unwrap_err().kind(), ErrorKind::Unavailable);
        proxy.set_mode(rapidash_testkit::Mode::default());
    }
}

async fn a_split_stays_in_its_server_set<DB: TestDb>(mut world: World<DB>) {
    let servers = world.own_servers(3);
    let builder = world.builder_on(world.pool.clone()).servers(&world.servers[..1]);
    let builder = builder.server_set("values", &world.servers[1..]);
    let cache =
        builder.hot_keys(eager().split(Keys::keyspace("numbers"), 3)).warm_up().await.unwrap();
    let numbers = Keyspace::builder("numbers").remote(&cache.remote_on("values").unwrap()).build();
    // A copy on the other set's server could not be deleted, and would fail the write.
    servers[0].kill();
    numbers.set("a", 1).await.unwrap();
    assert_eq!(got(&numbers).await, Some(1));
    assert_eq!(cache.hot_keys().keys[0].key, "numbers:a");
}

async fn a_delayed_fill_of_a_split_loses_to_a_write<DB: TestDb>(mut world: World<DB>) {
    let servers = world.own_servers(2);
    let proxies = join_all(servers.iter().map(|server| Proxy::start(server.port()))).await;
    let urls: Vec<_> = proxies.iter().zip(&servers).map(|(it, server)| it.url(server)).collect();
    let connect = || numbers(&urls, "", eager().split(Keys::keyspace("numbers"), 2));
    let (reader, writer) = (connect(), connect());
    writer.set("a", 1).await.unwrap();

    // Only a fill sends the mark of a copy and an entry's first byte.
    let pauses: Vec<_> = proxies.iter().map(|proxy| proxy.pause_request(b"\n=\x01")).collect();
    let filling = tokio::spawn(async move { while got(&reader).await == Some(1) {} });
    let reached = pauses.iter().map(|pause| Box::pin(pause.reached()));
    futures_util::future::select_all(reached).await;
    writer.set("a", 2).await.unwrap();
    pauses.iter().for_each(|pause| pause.resume());
    filling.await.unwrap();
    for _ in 0..30 {
        assert_eq!(got(&writer).await, Some(2));
    }
}
