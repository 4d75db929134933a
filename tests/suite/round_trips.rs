//! How many round trips each operation takes, and that saving them costs no correctness.

use sqlx::MySql;
use sqlx::mysql::MySqlPoolOptions;

use crate::support::*;

matrix!(database_servers: each_operation_takes_its_round_trips, a_transaction_leaves_its_connection_clean);
matrix!(everywhere: a_cold_index_leases_without_looking);

async fn each_operation_takes_its_round_trips<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let (proxy, pool) = world.proxied_pool(1).await;
    let builder =
        world.builder_on(pool.clone()).servers(&world.servers).control_pool(world.pool.clone());
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    // A statement that is not kept prepared takes one more trip, and a lone one a transaction too.
    let (oracle, unprepared) = (u64::from(is_oracle::<DB>()), u64::from(through_pgbouncer::<DB>()));
    // Two of a write's are the pool's pings, as it hands a connection out and takes it back.
    let write = 2 + DB::pick(4 + oracle, 4 + 2 * unprepared, 0);
    let expected = [1 + 3 * unprepared, write, write, write];

    // The first of each kind prepares its statements, and the schema is checked now and then.
    let (mut fewest, mut id) = ([u64::MAX; 4], 1);
    eventually("the fewest trips", async || {
        for (operation, fewest) in fewest.iter_mut().enumerate() {
            for id in id + 1..id + 9 {
                let before = proxy.round_trips();
                match operation {
                    0 => assert!(!User::find(id).exists(&cache).await.unwrap()),
                    1 => drop(
                        cache
                            .insert(NewUser { id: Some(id), ..new_user(&id.to_string(), 1) })
                            .await
                            .unwrap(),
                    ),
                    2 => set_n(&cache, id, 1).await,
                    _ => assert_eq!(User::find(id).delete().execute(&cache).await.unwrap(), 1),
                }
                eventually("the connection's return", async || pool.num_idle() == 1).await;
                *fewest = (proxy.round_trips() - before).min(*fewest);
            }
        }
        id += 8;
        fewest.iter().zip(expected).all(|(&fewest, expected)| fewest <= expected)
    })
    .await;
    assert_eq!(fewest, expected);
}

async fn a_transaction_leaves_its_connection_clean<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    world.sql("INSERT INTO users VALUES (2, 'b@x', 10, 0)").await;
    let other = async |tx: &mut Transaction<DB>| {
        User::find(2).bypass_cache().fetch_one(tx).await.unwrap().n
    };
    for n in 1..20 {
        for _ in 0..3 {
            set_n(&cache, 1, n).await;
        }
        let mut tx = cache.begin().await.unwrap();
        User::find(1).update().set(User::N.to(-1)).execute(&mut tx).await.unwrap();
        assert_eq!(other(&mut tx).await, Some(n - 1));
        world.sql(&format!("UPDATE users SET n = {n} WHERE id = 2")).await;
        assert_eq!(other(&mut tx).await, Some(n), "it is READ COMMITTED");
        drop(tx);
        assert_eq!(User::find(1).bypass_cache().fetch_one(&cache).await.unwrap().n, Some(n));
    }

    // The application gets every connection back, and none is in a transaction.
    for _ in 0..3 {
        set_n(&cache, 1, 0).await;
    }
    let mut connections = Vec::new();
    for id in 10..18 {
        let mut connection = world.pool.acquire().await.unwrap();
        DB::run(&mut connection, &format!("INSERT INTO users VALUES ({id}, '{id}', 77, 0)"))
            .await
            .unwrap();
        connections.push(connection);
    }
    let elsewhere = world.other(&cache).await;
    assert_eq!(in_team(77).count(&elsewhere).await.unwrap(), 8);
}

async fn a_cold_index_leases_without_looking<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let trips = async |id| {
        let (before, found) = (cache.stats(), User::find(id).exists(&cache).await.unwrap());
        eventually("the fill", async || cache.stats().fills == cache.stats().misses).await;
        (found, (cache.stats() - before).cache_round_trips)
    };
    for id in 1..=8 {
        assert_eq!(trips(id).await, (id == 1, 3), "look, lease and fill");
    }
    assert_eq!(trips(9).await, (false, 2), "lease and fill");
    assert_eq!(trips(1).await, (true, 2), "a refused lease, and a hit");
    assert_eq!((trips(1).await, trips(10).await), ((true, 1), (false, 3)));
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_full_redis_still_serves_its_hits() {
    run::<sqlx::Sqlite, _>(Store::Redis, |mut world| async move {
        let servers = world.own_servers(1);
        let cache = world.users().await;
        warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
        servers[0].command("CONFIG SET maxmemory 1");
        for id in 2..20 {
            assert!(!User::find(id).exists(&cache).await.unwrap());
        }
        warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn rows_are_read_back_where_only_changed_ones_are_counted() {
    run::<MySql, _>(Store::Memcached, |world| async move {
        world.sql(USERS).await;
        let options = (*world.pool.connect_options()).clone().found_rows(false);
        let builder = world.builder_on(MySqlPoolOptions::new().connect_lazy_with(options));
        let cache = builder.servers(&world.servers).read_write::<User>().warm_up().await.unwrap();
        assert_eq!(
            by_email("a@x").update().set(User::TEAM_ID.to(10)).execute(&cache).await.unwrap(),
            0
        );
        assert_eq!(cache.stats().table_invalidations, 0);
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn reads_without_autocommit_share_no_snapshot() {
    run::<MySql, _>(Store::Memcached, |world| async move {
        world.sql(USERS).await;
        let pool = MySqlPoolOptions::new()
            .after_connect(|connection, _| Box::pin(MySql::run(connection, "SET autocommit = 0")));
        let builder = world.builder_on(pool.connect(&world.url).await.unwrap());
        let cache = builder.servers(&world.servers).read_write::<User>().warm_up().await.unwrap();
        for n in 1..200 {
            world.sql(&format!("UPDATE users SET n = {n}")).await;
            let read = User::find(1).bypass_cache().fetch_one(&cache).await.unwrap();
            assert_eq!(read.n, Some(n));
        }
    });
}
