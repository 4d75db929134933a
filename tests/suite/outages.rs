//! Cache servers that die, hang, come back with old data, or are cut off from one process.

mod stalls;
mod warnings;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rapidash::{Breaker, BreakerState, Health};
use rapidash_testkit::Mode;

use crate::support::*;

matrix!(cache_servers:
    a_server_that_dies_or_freezes_under_load_causes_no_error,
    a_server_that_restarts_from_a_file_serves_nothing_old,
    a_writer_that_is_cut_off_fences_the_server_once,
    warm_up_succeeds_while_the_server_is_down,
    a_commit_vouches_for_the_earlier_ones_to_its_rows,
);
matrix!(database_servers: a_restart_during_a_paused_read_leaves_no_old_row, bypassed_reads_are_capped_and_shared, a_lapsed_view_serves_no_hit, a_database_restart_renews_every_epoch);

/// With time-outs and a breaker that notice an outage.
async fn watchful<DB: TestDb>(world: &World<DB>) -> Cache<DB> {
    let breaker = Breaker::new().open_duration(Duration::from_millis(300));
    world
        .builder()
        .timeout(Duration::from_millis(300))
        .breaker(breaker)
        .read_write::<User>()
        .warm_up()
        .await
        .unwrap()
}

fn health<DB: TestDb>(cache: &Cache<DB>) -> Health {
    cache.status().servers[0].health
}

async fn a_server_that_dies_or_freezes_under_load_causes_no_error<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let servers = world.own_servers(1);
    world.sql(USERS).await;
    let (a, b) = (watchful(&world).await, watchful(&world).await);
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let load = tokio::spawn({
        let (a, b) = (a.clone(), b.clone());
        async move {
            let mut n = 0;
            while !*stopped.borrow() {
                n += 1;
                set_n(&a, 1, n).await;
                for query in [User::find(1), in_team(10), in_team(10)] {
                    assert_eq!(query.fetch_one(&b).await.unwrap().n, Some(n));
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    });
    let hits_resume = async || {
        let before = b.stats().hits;
        eventually("hits", async || b.stats().hits > before + 5 || load.is_finished()).await;
    };
    type Fault = fn(&Server);
    for (fail, recover) in
        [(Server::kill as Fault, Server::restart as Fault), (Server::freeze, Server::thaw)]
    {
        hits_resume().await;
        fail(&servers[0]);
        eventually("the fence", async || health(&b) == Health::Fenced).await;
        tokio::time::sleep(SHORT_LEASE * 2).await;
        recover(&servers[0]);
    }
    hits_resume().await;
    stop.send(true).unwrap();
    load.await.unwrap();
}

async fn a_server_that_restarts_from_a_file_serves_nothing_old<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let servers = world.own_servers(1);
    let cache = world.users().await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    if world.store == Store::Redis {
        assert!(servers[0].command("SAVE").contains("OK"));
    }
    set_n(&cache, 1, 1).await;
    servers[0].kill();
    servers[0].restart();
    if world.store == Store::Redis {
        assert!(
            servers[0].command("KEYS *").contains("users"),
            "the old row is back on the server"
        );
    }
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;
}

async fn a_writer_that_is_cut_off_fences_the_server_once<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let proxy = world.proxy_store().await;
    let reader = world.users().await;
    let writer = watchful(&world).await;
    warm(&reader, User::find(1), &[user(1, "a@x", 10, 0)]).await;

    // The entry stays on the server, where only a fence keeps it from being read.
    proxy.set_mode(Mode::Refuse);
    let start = Instant::now();
    for n in 1..=30 {
        set_n(&writer, 1, n).await;
        assert!(start.elapsed() >= SHORT_LEASE, "the first commit waits out the reader's view");
        assert_eq!(n_of(&reader, 1).await, n);
    }
    assert_eq!((writer.stats().fences, health(&reader)), (1, Health::Fenced));
    assert_eq!(writer.stats().table_invalidations, DB::pick(0, 0, 1));
    assert_fails(writer.set("key", &1).await, ErrorKind::Unavailable, "127.0.0.1");
    assert_eq!(writer.get::<i32>("key").await.unwrap(), None);
    eventually("the breaker", async || {
        writer.get::<i32>("key").await.unwrap();
        writer.status().servers[0].breaker == BreakerState::Open
    })
    .await;

    proxy.set_mode(Mode::Pass);
    warm(&reader, User::find(1), &[user(1, "a@x", 10, 30)]).await;
    warm(&writer, User::find(1), &[user(1, "a@x", 10, 30)]).await;
}

/// The first writer has committed, but its fence or epoch has yet to reach every process.
async fn a_commit_vouches_for_the_earlier_ones_to_its_rows<DB: TestDb>(world: World<DB>) {
    for fenced in [false, true] {
        let mut world = World::<DB>::open(world.url.clone(), world.store).await;
        world.sql("DELETE FROM rapidash_control; DROP TABLE IF EXISTS users").await;
        world.lease = Duration::from_secs(3);
        let servers = world.own_servers(2);
        let proxy = Proxy::start(servers[0].port()).await;
        world.servers[0] = proxy.url(&servers[0]);
        let first = world.users().await;
        let (second, reader) = (world.other(&first).await, world.other(&first).await);
        warm(&reader, by_email("a@x"), &[user(1, "a@x", 10, 0)]).await;

        let mut tx = first.begin().await.unwrap();
        if fenced {
            // Enough rows that some entry is on the server that is cut off.
            tx.insert_many((0..20).map(|n| new_user(&n.to_string(), 20))).await.unwrap();
            User::find(1).update().set(User::EMAIL.to("b@x")).execute(&mut tx).await.unwrap();
            proxy.set_mode(Mode::Refuse);
        } else {
            DB::run(
                tx.connection(Writes::table::<User>()).await.unwrap(),
                "UPDATE users SET email = 'b@x'",
            )
            .await
            .unwrap();
        }
        let started = Instant::now();
        let _waiting = tx.commit_deferred().await.unwrap();
        proxy.set_mode(Mode::Pass);
        set_n(&second, 1, 1).await;
        assert!(started.elapsed() >= world.lease, "no view from before the first commit is left");
        assert_eq!(by_email("a@x").fetch_all(&reader).await.unwrap(), []);
    }
}

async fn warm_up_succeeds_while_the_server_is_down<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let servers = world.own_servers(1);
    servers[0].kill();
    let cache = world.users().await;
    set_n(&cache, 1, 1).await;
    assert_eq!((n_of(&cache, 1).await, health(&cache)), (1, Health::Fenced));
    servers[0].restart();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;
}

async fn a_restart_during_a_paused_read_leaves_no_old_row<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let servers = world.own_servers(1);
    let b = world.users().await;
    let (proxy, pool) = world.proxied_pool(2).await;
    let a = world.builder_on(pool).read_write::<User>().warm_up().await.unwrap();
    warm(&a, User::find(9), &[]).await;

    let pause = proxy.pause_reply_to(b"a@x");
    let paused = tokio::spawn({
        let a = a.clone();
        async move { by_email("a@x").fetch_one(&a).await.unwrap() }
    });
    pause.reached().await;
    servers[0].kill();
    servers[0].restart();
    set_n(&b, 1, 1).await;
    warm(&b, by_email("a@x"), &[user(1, "a@x", 10, 1)]).await;
    pause.resume();
    assert_eq!(paused.await.unwrap().n, Some(0));
    for cache in [&a, &b] {
        warm(cache, by_email("a@x"), &[user(1, "a@x", 10, 1)]).await;
    }
}

async fn bypassed_reads_are_capped_and_shared<DB: TestDb>(mut world: World<DB>) {
    let store = world.proxy_store().await;
    world.sql(USERS).await;
    let (database, pool) = world.proxied_pool(8).await;
    let cache = world
        .builder_on(pool)
        .servers(&world.servers)
        .max_bypass_reads(1)
        .read_write::<User>()
        .warm_up()
        .await
        .unwrap();
    store.set_mode(Mode::Refuse);

    let read = |email: &'static str| {
        let cache = cache.clone();
        tokio::spawn(async move { by_email(email).count(&cache).await.unwrap() })
    };
    // After a second, a reader stops waiting for another's load.
    let used = within(Duration::from_secs(1), async || {
        let (pause, before) = (database.pause_reply_to(b"a@x"), cache.stats());
        let used = || cache.stats() - before;
        let first = read("a@x");
        pause.reached().await;
        let later: Vec<_> = (0..40).map(|n| read(if n % 2 == 0 { "a@x" } else { "b@x" })).collect();
        eventually("all readers to queue", async || used().bypasses == 41).await;
        // A reader is counted just before it takes its place.
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert_eq!(used().queries, 1, "one read at a time");
        pause.resume();
        let later = join_all(later).await.into_iter().map(Result::unwrap);
        assert_eq!(first.await.unwrap() + later.sum::<u64>(), 21);
        used()
    })
    .await;
    assert_eq!(used.queries, 4, "for each key, the first reader's load and one for the rest");
}

async fn a_lapsed_view_serves_no_hit<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let writer = world.users().await;
    let (proxy, control) = world.proxied_pool(1).await;
    let cache = world.builder().control_pool(control).read_write::<User>().warm_up().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;

    proxy.set_mode(Mode::Refuse);
    world.sql("UPDATE users SET n = 1").await;
    writer.invalidate(Writes::table::<User>()).await.unwrap();
    let (n, used) = counting(&cache, n_of(&cache, 1)).await;
    assert_eq!((n, used.cache_round_trips, cache.status().current), (1, 0, false));

    // It can still write, by renewing the table's epoch inside the transaction.
    warm(&writer, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    set_n(&cache, 1, 2).await;
    assert_eq!((n_of(&writer, 1).await, cache.stats().table_invalidations), (2, 1));
    proxy.set_mode(Mode::Pass);
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 2)]).await;
}

async fn a_database_restart_renews_every_epoch<DB: TestDb>(world: World<DB>) {
    let server = Server::builder(DB::product().unwrap()).durable(true).start();
    let world =
        World::<DB>::open(create_on::<DB>(&server).await, world.store).await.with_short_lease();
    let cache = world.users().await;
    cache.set("kept", &1).await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    // As if a failover had lost the write that the cache shows.
    world.sql("UPDATE users SET n = 1").await;
    // MySQL tells its start to the second.
    tokio::time::sleep(Duration::from_secs(1)).await;
    server.kill();
    server.restart();
    tokio::time::sleep(SHORT_LEASE).await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    assert_eq!(cache.get("kept").await.unwrap(), Some(1));
}
