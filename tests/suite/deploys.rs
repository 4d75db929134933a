//! Builds that differ, databases that share servers, and rings that change.

mod server_lists;

use rapidash::Health;

use crate::support::*;

matrix!(cache_servers:
    old_and_new_builds_keep_each_other_fresh,
    databases_and_their_clones_share_no_entries,
    servers_join_and_leave_at_run_time,
    a_changed_server_list_changes_the_ring,
    a_flush_removes_only_our_own_keys,
    values_are_never_old_while_the_ring_changes,
);
matrix!(databases: memory_belongs_to_one_process, a_newer_control_format_is_refused, a_stored_control_table_opens);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "users", unique(email), index(team_id), index(nick))]
struct NextUser {
    #[rapidash(primary_key, default)]
    id: i64,
    nick: Option<String>,
    email: String,
    team_id: Option<i32>,
    n: Option<i32>,
}

async fn old_and_new_builds_keep_each_other_fresh<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let old = world.users().await;
    warm(&old, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    // This one's write began before the new index existed, and so captured no key of it.
    world.sql("ALTER TABLE users ADD nick VARCHAR(20) DEFAULT 'Ann'").await;
    let mut early = old.begin().await.unwrap();
    if DB::KIND != Kind::Sqlite {
        User::find(1).update().set(User::N.to(1)).execute(&mut early).await.unwrap();
    }
    let new = world.builder().read_write::<NextUser>().warm_up().await.unwrap();
    let by_nick = |nick: &str| NextUser::query().filter(NextUser::NICK.eq(nick));
    let next = |nick: &str, n| {
        [NextUser {
            id: 1,
            nick: Some(nick.into()),
            email: "a@x".into(),
            team_id: Some(10),
            n: Some(n),
        }]
    };
    warm(&new, by_nick("Ann"), &next("Ann", 0)).await;
    warm(&new, NextUser::find(1), &next("Ann", 0)).await;
    warm(&old, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    early.commit().await.unwrap();
    warm(&new, by_nick("Ann"), &next("Ann", DB::pick(1, 1, 0))).await;

    let (_, used) = counting(&old, set_n(&old, 1, 2)).await;
    assert_eq!(
        (used.invalidations, used.table_invalidations),
        (4, 0),
        "the old build marks the new index"
    );
    warm(&new, by_nick("Ann"), &next("Ann", 2)).await;
    warm(&new, NextUser::find(1), &next("Ann", 2)).await;
    NextUser::find(1)
        .update()
        .set(NextUser::NICK.to("Bo"))
        .set(NextUser::N.to(3))
        .execute(&new)
        .await
        .unwrap();
    warm(&old, User::find(1), &[user(1, "a@x", 10, 3)]).await;
    warm(&new, by_nick("Ann"), &[]).await;
    old.delete_row(&user(1, "a@x", 10, 3)).await.unwrap();
    warm(&new, by_nick("Bo"), &[]).await;

    // The deploy is rolled back, column and all.
    new.close().await;
    world.sql("ALTER TABLE users DROP COLUMN nick").await;
    old.check_schema().await.unwrap();
    let row = old.insert(new_user("b@x", 10)).await.unwrap();
    warm(&old, in_team(10), &[row]).await;
}

async fn databases_and_their_clones_share_no_entries<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let a = world.users().await;
    let folder = tempfile::tempdir().unwrap();
    let clone_url = match DB::product() {
        Some(product) => create_on::<DB>(Server::shared(product)).await,
        None => format!("sqlite://{}?mode=rwc", folder.path().join("clone.db").display()),
    };
    let clone = World::<DB>::open(clone_url, world.store).await.with_short_lease();
    clone.sql(USERS).await;
    clone.sql("UPDATE users SET n = 7").await;
    for row in ControlRow::query().fetch_all(&control_table(&world).await).await.unwrap() {
        let state = row.state.map_or("NULL".into(), |state| format!("'{state}'"));
        clone
            .sql(&format!(
                "INSERT INTO rapidash_control VALUES ('{}', {}, {state})",
                row.name, row.epoch
            ))
            .await;
    }
    warm(&a, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    a.set("key", &0).await.unwrap();

    let b = clone.builder().read_write::<User>().warm_up().await.unwrap();
    assert_eq!(b.get::<i32>("key").await.unwrap(), None);
    warm(&b, User::find(1), &[user(1, "a@x", 10, 7)]).await;
    warm(&a, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    assert_eq!(a.stats().fills, 1);
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "rapidash_control")]
struct ControlRow {
    #[rapidash(primary_key)]
    name: String,
    epoch: i64,
    state: Option<String>,
}

async fn control_table<DB: TestDb>(world: &World<DB>) -> Cache<DB> {
    world.builder().uncached::<ControlRow>().warm_up().await.unwrap()
}

async fn servers_join_and_leave_at_run_time<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let _servers = world.own_servers(3);
    let a = world.users().await;
    let b = world.other(&a).await;
    a.insert_many((2..=2000).map(|n| new_user(&n.to_string(), n))).await.unwrap();
    let all = || User::query().filter(User::ID.is_in(1..=2000)).order_by(User::ID.asc());
    let mut rows = all().bypass_cache().fetch_all(&a).await.unwrap();
    warm(&a, all(), &rows).await;
    a.set_many((0..100).map(|n| (n.to_string(), 0))).await.unwrap();

    let fourth = Server::start(world.store.product().unwrap());
    b.add_server(&fourth.url()).await.unwrap();
    eventually("a read with a current view", async || {
        let (_, used) = counting(&a, all().fetch_all(&a)).await;
        assert!(used.bypasses > 0 || (1400..1700).contains(&used.hits), "{used:?}");
        used.bypasses == 0
    })
    .await;
    assert_eq!(a.status().servers.len(), 4);

    // Keys that go back to their first servers must not find their old values there.
    all().update().set(User::N.to(1)).execute(&a).await.unwrap();
    a.set_many((0..100).map(|n| (n.to_string(), 1))).await.unwrap();
    a.remove_server(&fourth.url()).await.unwrap();
    fourth.kill();
    rows.iter_mut().for_each(|row| row.n = Some(1));
    warm(&b, all(), &rows).await;
    let values = b.get_many::<i32>((0..100).map(|n| n.to_string())).await.unwrap();
    assert!(!values.contains(&Some(0)) && values.contains(&Some(1)));

    assert_fails(a.remove_server(&fourth.url()).await, ErrorKind::Usage, "not in the ring");
    assert_fails(a.add_server(&fourth.url()).await, ErrorKind::Unavailable, "adding");
}

async fn a_changed_server_list_changes_the_ring<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let names = |cache: &Cache<DB>| {
        cache.status().servers.into_iter().map(|server| server.name).collect::<Vec<_>>()
    };
    let a = world.users().await;
    assert_fails(a.remove_server(&world.servers[0]).await, ErrorKind::Usage, "last server");
    let private = world.builder_on(world.pool.clone()).servers(["memory://"]).warm_up().await;
    assert_fails(private, ErrorKind::Config, "memory:// would take");
    let added = Server::start(world.store.product().unwrap());
    a.add_server(&added.url()).await.unwrap();
    let restarted = world.other(&a).await;
    assert_eq!(names(&restarted).len(), 2, "a restart with the same list undoes nothing");

    world.servers = vec![added.url()];
    let b = world.other(&a).await;
    assert_eq!(names(&b).len(), 2, "the old list is still in use");
    a.close().await;
    restarted.close().await;
    let a = world.builder_on(world.pool.clone()).read_write::<User>().warm_up().await.unwrap();
    eventually("the new ring", async || names(&a) == names(&b) && names(&a).len() == 1).await;
    warm(&a, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    set_n(&b, 1, 1).await;
    warm(&a, User::find(1), &[user(1, "a@x", 10, 1)]).await;
}

async fn values_are_never_old_while_the_ring_changes<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let _servers = world.own_servers(1);
    let a = world.users().await;
    let b = world.other(&a).await;
    let added = Server::start(world.store.product().unwrap());
    let keys: Vec<_> = (0..20).map(|key| format!("key {key}")).collect();
    // The two see each phase at different times, so one writes where the other does not read.
    let writes = async {
        for (n, (writer, reader)) in (0u32..).zip([(&a, &b), (&b, &a)].into_iter().cycle()) {
            writer.set_many(keys.iter().map(|key| (key, n))).await.unwrap();
            let read = reader.get_many::<u32>(&keys).await.unwrap();
            assert!(read.iter().flatten().all(|&read| read == n), "{read:?} after {n}");
        }
    };
    let url = added.url();
    tokio::select! {
        () = writes => unreachable!(),
        added = a.add_server(&url) => added.unwrap(),
    }
}

async fn a_flush_removes_only_our_own_keys<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let servers = world.own_servers(1);
    let cache = world.users().await;
    let (set, get) = if world.store == Store::Redis {
        ("SET theirs kept", "GET theirs")
    } else {
        ("ms theirs 4\r\nkept", "mg theirs v")
    };
    servers[0].command(set);
    cache.set("ours", &1).await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    world.sql("UPDATE users SET n = 1").await;

    cache.flush().await.unwrap();
    assert_eq!((cache.get::<i32>("ours").await.unwrap(), n_of(&cache, 1).await), (None, 1));
    assert!(servers[0].command(get).contains("kept"));
}

async fn memory_belongs_to_one_process<DB: TestDb>(world: World<DB>) {
    let world = World { servers: vec!["memory://".into()], ..world.with_short_lease() };
    let owner = world.users().await;
    let start = async || world.builder().read_write::<User>().warm_up().await.unwrap();
    let guest = start().await;
    warm(&owner, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    for _ in 0..3 {
        assert_eq!((n_of(&guest, 1).await, guest.stats().hits, guest.stats().fills), (0, 0, 0));
    }
    let warnings = guest.status().warnings;
    assert!(warnings.iter().any(|it| it.contains("another process owns")), "{warnings:?}");
    set_n(&guest, 1, 1).await;
    let health = current_status(&owner).await.servers[0].health;
    assert_eq!((guest.stats().fences, health), (1, Health::Fenced));
    warm(&owner, User::find(1), &[user(1, "a@x", 10, 1)]).await;

    owner.close().await;
    warm(&guest, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    // An owner that goes without a word is replaced too.
    let heir = start().await;
    drop(guest);
    warm(&heir, User::find(1), &[user(1, "a@x", 10, 1)]).await;
}

async fn a_newer_control_format_is_refused<DB: TestDb>(world: World<DB>) {
    world.sql(r#"INSERT INTO rapidash_control VALUES ('cluster', 1, '{"format": 2}')"#).await;
    assert_fails(world.builder().warm_up().await, ErrorKind::Schema, "upgrade rapidash-orm");
}

async fn a_stored_control_table_opens<DB: TestDb>(world: World<DB>) {
    let state = include_str!("../formats/control-1.json");
    world.sql(&format!("INSERT INTO rapidash_control VALUES ('cluster', 1, '{state}')")).await;
    let status = Cache::builder(world.pool.clone()).warm_up().await.unwrap().status();
    assert_eq!(status.tables["shop.users"], rapidash::Mode::Shadow);
    assert_eq!(status.servers[0].name, "memory://");
}
