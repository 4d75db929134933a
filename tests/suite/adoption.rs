//! Table modes, the verifier, and writers that go around the library.

use std::sync::{Arc, Mutex};

use rapidash::Mode;

use crate::support::*;

matrix!(everywhere:
    modes_switch_at_run_time,
    the_verifier_repairs_and_reports_an_outside_write,
    outside_writes_are_invalidated_by_row_query_or_table,
    first_level_tables_reload_in_every_process,
);
matrix!(cache_servers: the_verifier_does_not_count_our_own_writes);
matrix!(database_servers: the_verifier_is_not_misled_by_a_value_that_comes_back);

async fn modes_switch_at_run_time<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    let a = world
        .builder()
        .read_write::<User>()
        .options::<User>(options().initial_mode(Mode::Off))
        .warm_up()
        .await
        .unwrap();
    let b = world.other(&a).await;
    let mut n = 0;
    for (mode, marks) in [
        (Mode::Off, 0),
        (Mode::InvalidateOnly, 3),
        (Mode::Shadow, 3),
        (Mode::On, 3),
        (Mode::Off, 0),
        (Mode::On, 3),
    ] {
        a.set_mode::<User>(mode).await.unwrap();
        assert_eq!(current_status(&b).await.tables.into_values().collect::<Vec<_>>(), [mode]);
        assert_eq!(n_of(&b, 1).await, n);
        n += 1;
        eventually("writers to follow the mode", async || {
            counting(&b, set_n(&b, 1, n)).await.1.invalidations == marks
        })
        .await;
        match mode {
            Mode::On => warm(&b, User::find(1), &[user(1, "a@x", 10, n)]).await,
            Mode::Shadow => {
                eventually("a hit to compare", async || {
                    counting(&b, n_of(&b, 1)).await.1.hits == 1
                })
                .await;
                n += 1;
                world.sql(&format!("UPDATE users SET n = {n}")).await;
                eventually("the mismatch", async || {
                    assert_eq!(n_of(&b, 1).await, n, "the database answers");
                    b.stats().mismatches == 1
                })
                .await;
            }
            _ => {
                let (read, used) = counting(&b, n_of(&b, 1)).await;
                assert_eq!((read, used.queries, used.cache_round_trips), (n, 1, 0));
                assert!(User::find(1).explain(&b).unwrap().to_string().contains("mode"));
            }
        }
    }
}

async fn the_verifier_repairs_and_reports_an_outside_write<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    let reports = Arc::new(Mutex::new(Vec::new()));
    let report = reports.clone();
    let builder =
        world.builder().on_mismatch(move |mismatch| report.lock().unwrap().push(mismatch.clone()));
    let cache = builder
        .read_write::<User>()
        .options::<User>(options().verify(1.0))
        .warm_up()
        .await
        .unwrap();
    warm(&cache, in_team(10), &[user(1, "a@x", 10, 0)]).await;

    world.sql("INSERT INTO users (email, team_id) VALUES ('b@x', 10)").await;
    eventually("the repair", async || {
        in_team(10).count(&cache).await.unwrap() == 2 && !reports.lock().unwrap().is_empty()
    })
    .await;
    let reports = reports.lock().unwrap();
    assert_eq!((reports.len(), cache.stats().mismatches), (1, 1));
    assert!(
        reports[0].table.ends_with(".users")
            && reports[0].index == ["team_id"]
            && reports[0].key.ends_with(":10")
    );
}

async fn the_verifier_does_not_count_our_own_writes<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let writer = world.users().await;
    let cache = world
        .builder()
        .read_write::<User>()
        .options::<User>(options().verify(1.0))
        .warm_up()
        .await
        .unwrap();
    let writes = async {
        for n in 0..100 {
            // Values come back, so an old entry can equal a later one.
            set_n(&writer, 1, n % 2).await;
        }
        let mut tx = writer.begin().await.unwrap();
        DB::run(tx.connection(Writes::table::<User>()).await.unwrap(), "UPDATE users SET n = 5")
            .await
            .unwrap();
        tx.commit().await.unwrap();
        tokio::time::sleep(SHORT_LEASE * 2).await;
        eventually("hits to be verified", async || cache.stats().verified > 10).await;
    };
    tokio::select! {
        () = writes => {}
        () = async { loop { n_of(&cache, 1).await; } } => {}
    }
    assert_eq!(cache.stats().mismatches, 0);
}

/// Whenever the verifier looks, the cache has 0 and the database has 1, yet no entry is ever stale.
async fn the_verifier_is_not_misled_by_a_value_that_comes_back<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let writer = world.users().await;
    // One proxy holds a query, and the other its reply.
    let replies = Proxy::start(Server::shared(DB::product().unwrap()).port()).await;
    let queries = Proxy::start(replies.port()).await;
    let pool = connect(&queries.rewrite(&replies.rewrite(&world.url)), 8).await;
    let reports = Arc::new(Mutex::new(Vec::new()));
    let report = reports.clone();
    let builder = world.builder_on(pool).servers(&world.servers).read_write::<User>();
    let cache = builder
        .options::<User>(options().verify(1.0))
        .on_mismatch(move |mismatch| report.lock().unwrap().push(mismatch.index.clone()))
        .warm_up()
        .await
        .unwrap();
    let patience = SHORT_LEASE * 5;
    let write = async |n| {
        set_n(&writer, 1, n).await;
        warm(&writer, by_email("a@x"), &[user(1, "a@x", 10, n)]).await;
    };

    // A view that lapses on a busy machine ends a round early.
    eventually("both of the verifier's queries", async || {
        write(0).await;
        let mut query = queries.pause_request(b"a@x");
        let read = tokio::time::timeout(patience, by_email("a@x").fetch_one(&cache)).await;
        for _ in 0..2 {
            if read.is_err() || tokio::time::timeout(patience, query.reached()).await.is_err() {
                return false;
            }
            write(1).await;
            let reply = replies.pause_reply_to(b"a@x");
            drop(std::mem::replace(&mut query, queries.pause_request(b"a@x")));
            reply.reached().await;
            write(0).await;
        }
        true
    })
    .await;

    // A real mismatch takes longer to confirm than what is left of that check.
    warm(&cache, in_team(10), &[user(1, "a@x", 10, 0)]).await;
    world.sql("INSERT INTO users (email, team_id) VALUES ('b@x', 10)").await;
    eventually("a report", async || {
        in_team(10).count(&cache).await.unwrap() == 2 && !reports.lock().unwrap().is_empty()
    })
    .await;
    assert_eq!(*reports.lock().unwrap(), [["team_id"]]);
}

async fn outside_writes_are_invalidated_by_row_query_or_table<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let a = world.users().await;
    let b = world.other(&a).await;
    let agrees = async |row: User| {
        for email in ["a@x", "b@x"] {
            warm(
                &b,
                by_email(email),
                if email == row.email { std::slice::from_ref(&row) } else { &[] },
            )
            .await;
        }
        warm(&b, in_team(10), &[row]).await;
    };
    agrees(user(1, "a@x", 10, 0)).await;

    world.sql("UPDATE users SET email = 'b@x'").await;
    a.invalidate_rows([&user(1, "a@x", 10, 0), &user(1, "b@x", 10, 0)]).await.unwrap();
    agrees(user(1, "b@x", 10, 0)).await;

    world.sql("UPDATE users SET n = 1").await;
    a.invalidate_query(User::query().filter(User::N.eq(1))).await.unwrap();
    agrees(user(1, "b@x", 10, 1)).await;
    assert_eq!(a.stats().table_invalidations, 0);

    world.sql("UPDATE users SET n = 2").await;
    a.invalidate(Writes::named("users")).await.unwrap();
    agrees(user(1, "b@x", 10, 2)).await;
    assert_fails(a.invalidate(Writes::named("user")).await, ErrorKind::Usage, "no table user");

    let table = a.status().tables.into_keys().next().unwrap();
    world.sql(&format!("UPDATE users SET n = 3; UPDATE rapidash_control SET epoch = epoch + 1 WHERE name = 'table:{table}'")).await;
    tokio::time::sleep(SHORT_LEASE).await;
    agrees(user(1, "b@x", 10, 3)).await;
}

async fn first_level_tables_reload_in_every_process<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    let start = async || world.builder().read_only::<User>().warm_up().await.unwrap();
    let (a, b) = (start().await, start().await);
    let n_in =
        async |cache: &Cache<DB>| cache.table::<User>().await.unwrap().get(1).unwrap().n.unwrap();
    let held = b.table::<User>().await.unwrap();

    let mut tx = a.begin().await.unwrap();
    DB::run(tx.connection(Writes::table::<User>()).await.unwrap(), "UPDATE users SET n = 1")
        .await
        .unwrap();
    assert_eq!((User::find(1).fetch_one(&mut tx).await.unwrap().n, n_in(&a).await), (Some(1), 0));
    tx.commit().await.unwrap();
    let readers = futures_util::future::join_all((0..8).map(|_| n_in(&b)));
    let (seen, used) = counting(&b, readers).await;
    assert_eq!((seen, used.table_loads, n_in(&a).await), (vec![1; 8], 1, 1));
    assert_eq!(held.get(1).unwrap().n, Some(0), "a snapshot never changes");

    // A build that writes the table row by row knows that others hold it whole.
    let writer = world.builder().uncached::<User>().warm_up().await.unwrap();
    set_n(&writer, 1, 2).await;
    assert_eq!((n_of(&b, 1).await, writer.stats().table_invalidations), (2, 1));
}
