//! Server sets, weights and shard columns.

use std::time::Duration;

use rapidash::{Cache, ErrorKind, Keyspace, Rapidash, Remote, TableOptions};
use rapidash_testkit::Server;

use crate::support::*;

matrix! { cache_servers:
    each_set_holds_only_what_is_pinned_to_it,
    a_table_moves_between_sets_in_a_rolling_deploy,
    a_shard_column_keeps_a_teams_entries_together,
    weights_share_keys_and_change_at_run_time,
    a_server_leaves_one_set_and_stays_in_another,
    mistakes_in_routing_are_named,
}

/// How many of our keys on the server hold this text.
fn held(server: &Server, text: &str) -> usize {
    let list = match server.url().starts_with("redis") {
        true => &format!("KEYS *{text}*"),
        false => "lru_crawler metadump hash",
    };
    server.command(list).replace("%3A", ":").matches(text).count()
}

fn start<DB: TestDb, const N: usize>(world: &World<DB>) -> [Server; N] {
    std::array::from_fn(|_| Server::start(world.store.product().unwrap()))
}

async fn each_set_holds_only_what_is_pinned_to_it<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let main = world.own_servers(1);
    let [rows, values, sessions] = start(&world);
    drop(world.users().await);
    let cache = (world.builder().read_write::<User>())
        .options_for("users", TableOptions::default().server_set("rows"))
        .server_set("rows", [rows.url()])
        .server_set("values", [values.url()])
        .server_set("sessions", [sessions.url()])
        .values_on("values")
        .pin_keys("session/*", "sessions");
    let cache = cache.warm_up().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    cache.set_many([("plain", 1), ("session/1", 2)]).await.unwrap();
    let (carts, pinned) = (cache.keyspace::<u8, u8>("carts").build(), cache.remote_on("sessions"));
    let tokens = Keyspace::<u8, u8>::builder("tokens").remote(&pinned.unwrap()).build();
    carts.set(&1, 3).await.unwrap();
    tokens.set(&1, 4).await.unwrap();

    let texts = ["users:id:1", "plain", "carts:1", "session", "tokens:1"];
    let on = |server| texts.map(|text| held(server, text).min(1));
    assert_eq!(on(&main[0])[1..], [0; 4]);
    assert_eq!(
        [on(&rows), on(&values), on(&sessions)],
        [[1, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1]]
    );

    // One set's outage is no other's.
    values.kill();
    assert_eq!(cache.get_many::<i32>(["plain", "session/1"]).await.unwrap(), [None, Some(2)]);
    assert_eq!(tokens.get(&1).await.unwrap().as_deref(), Some(&4));
    tokens.clear().await.unwrap();
    set_n(&cache, 1, 1).await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    assert_eq!(cache.stats().fences, 0);
}

async fn a_table_moves_between_sets_in_a_rolling_deploy<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let (old, [rows]) = (world.users().await, start(&world));
    let options = TableOptions::default().server_set("rows").shard_by("id");
    let new = world.builder().server_set("rows", [rows.url()]).default_options(options);
    let new = new.read_write::<User>().warm_up().await.unwrap();
    for (n, writer) in (0..).zip([&old, &new, &old, &new]) {
        warm(&old, User::find(1), &[user(1, "a@x", 10, n)]).await;
        warm(&new, User::find(1), &[user(1, "a@x", 10, n)]).await;
        set_n(writer, 1, n + 1).await;
        assert_eq!((n_of(&old, 1).await, n_of(&new, 1).await), (n + 1, n + 1));
    }
    assert_eq!(held(&rows, "users:id:1"), 1);

    warm(&new, User::find(1), &[user(1, "a@x", 10, 4)]).await;
    world.sql("DELETE FROM users").await;
    old.invalidate_query(User::find(1)).await.unwrap();
    assert_eq!(User::find(1).fetch_optional(&new).await.unwrap(), None);

    // A process that forgets a set does not take it from the others.
    let forgetful = world.builder().values_on("rows").warm_up().await;
    assert_fails(forgetful, ErrorKind::Config, "no server set");
    tokio::time::sleep(world.lease).await;
    assert!(new.remote_on("rows").is_ok());
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "items")]
struct Item {
    #[rapidash(primary_key)]
    team: i64,
    #[rapidash(primary_key)]
    n: i64,
}

async fn a_shard_column_keeps_a_teams_entries_together<DB: TestDb>(mut world: World<DB>) {
    let servers = world.own_servers(3);
    world
        .sql("CREATE TABLE items (team BIGINT NOT NULL, n BIGINT NOT NULL, PRIMARY KEY (team, n))")
        .await;
    let options = TableOptions::default().shard_by("team");
    let cache = world.builder().read_write::<Item>().options::<Item>(options);
    let cache = cache.warm_up().await.unwrap();
    for team in 10..40 {
        let items = Item::query().filter(Item::TEAM.eq(team)).filter(Item::N.is_in(0..20));
        warm(&cache, items.clone(), &[]).await;
        assert_eq!(counting(&cache, items.fetch_all(&cache)).await.1.cache_round_trips, 1);
    }
    let counts = servers.iter().map(|server| held(server, "items:team,n:") + held(server, "%2Cn:"));
    let counts: Vec<_> = counts.collect();
    assert!(counts.iter().all(|&count| count > 0 && count % 20 == 0), "{counts:?}");
}

async fn weights_share_keys_and_change_at_run_time<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let servers = world.own_servers(2);
    drop(world.users().await);
    let cache = world.builder().read_write::<User>().weight(servers[0].url(), 3);
    let cache: Cache<DB> = cache.warm_up().await.unwrap();
    let share = async |name: &str| {
        cache.set_many((0..1000).map(|n| (format!("{name}{n}"), n))).await.unwrap();
        held(&servers[0], name)
    };
    // The ring may still be changing to the first weights.
    cache.add_server_to("", &servers[1].url(), 1).await.unwrap();
    assert!((690..810).contains(&share("first").await));
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    cache.add_server_to("", &servers[1].url(), 9).await.unwrap();
    assert!((190..310).contains(&share("second").await));
    set_n(&cache, 1, 1).await;
    cache.remove_server(&servers[1].url()).await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;

    let remote = Remote::builder(servers.iter().map(Server::url)).weight(servers[0].url(), 9);
    let remote = remote.timeout(Duration::from_secs(10));
    let values = Keyspace::<u32, u8>::builder("third").remote(&remote.build().unwrap());
    let values = values.ttl(Duration::from_secs(60)).build();
    values.set_many((0..1000).map(|n| (n, 0))).await.unwrap();
    assert!((850..950).contains(&held(&servers[0], "third")));
}

async fn a_server_leaves_one_set_and_stays_in_another<DB: TestDb>(world: World<DB>) {
    let (world, values) = (world.with_short_lease(), "values");
    let ([second], first) = (start(&world), &world.servers[0]);
    let cache = world.builder().servers([second.url()]).server_set(values, [second.url()]);
    let cache = cache.values_on(values).warm_up().await.unwrap();
    cache.remove_server_from("", &second.url()).await.unwrap();
    cache.set("stays", &1).await.unwrap();
    assert_eq!(held(&second, "stays"), 1);
    assert_fails(cache.remove_server_from("", first).await, ErrorKind::Usage, "last server");
    assert_fails(cache.remove_server_from(values, first).await, ErrorKind::Usage, "not in the set");
}

async fn mistakes_in_routing_are_named<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let (users, options) = (|| world.builder().read_write::<User>(), TableOptions::default);
    let mistakes = [
        (users().default_options(options().server_set("rowz")), "no server set \"rowz\""),
        (users().pin_keys("*", "keyz"), "no server set \"keyz\""),
        (users().server_set("a/b", ["memory://"]), "at most 16 letters"),
        (users().weight(&world.servers[0], 0), "from 1 to 100"),
        (users().weight("memory://", 2), "not among the servers"),
        (users().options_for("user", options()), "did you mean `users`"),
    ];
    for (builder, text) in mistakes {
        assert_fails(builder.warm_up().await, ErrorKind::Config, text);
    }
    let unindexed = users().default_options(options().shard_by("n")).warm_up().await;
    assert_fails(unindexed, ErrorKind::Schema, "no index includes");
    assert_fails(cache.remote_on("valuez"), ErrorKind::Config, "no server set");
}
