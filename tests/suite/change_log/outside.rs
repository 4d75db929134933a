//! Writers that go around the library.

use std::time::Duration;

use axum::routing::get;
use rapidash_testkit::Mode;

use super::*;

matrix!(everywhere: sync_invalidates_just_the_rows_that_changed, a_write_is_seen_within_a_lease);
matrix!(cache_servers: the_first_read_after_downtime_is_fresh);
matrix!(store_servers: sync_holds_while_its_process_cannot_reach_the_cache);
matrix!(each_database_server: new_sessions_write_after_the_librarys, commits_out_of_order_and_rollbacks, a_writer_needs_no_right_to_the_log, a_log_that_cannot_be_trimmed_costs_only_hits);
matrix!(databases: the_first_level_follows_too, the_verifier_blames_no_recorded_write);
matrix!(sqlite: the_layer_syncs_after_requests_that_may_write);

async fn sync_invalidates_just_the_rows_that_changed<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = world.users().await;
    let other = world.other(&cache).await;
    world.sql("INSERT INTO users (id, email, team_id, n) VALUES (2, 'b@x', 11, 0)").await;
    cache.sync().await.unwrap();
    let lookups = || [User::find(1), by_email("a@x"), by_email("c@x"), in_team(10), in_team(12)];
    for sql in [
        "UPDATE users SET n = 1 WHERE id = 1",
        "UPDATE users SET email = 'c@x', team_id = 12 WHERE id = 1",
        "DELETE FROM users WHERE id = 1",
        "INSERT INTO users (id, email, team_id) VALUES (1, 'a@x', 10)",
    ] {
        agree(&other, lookups().into_iter().chain([User::find(2)])).await;
        write(&world, &cache, sql).await;
        assert_eq!(counting(&other, n_of(&other, 2)).await.1.hits, 1, "{sql}");
    }
    agree(&other, lookups()).await;
    world.assert_invalidated_by_key(&cache);
    assert_eq!(records(&world).await, 0);

    let (_, used) = counting(&cache, cache.sync()).await;
    assert_eq!((used.cache_round_trips, used.queries), (0, 0), "with nothing to pass on");
}

async fn a_write_is_seen_within_a_lease<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = world.users().await;
    for n in 1..4 {
        warm(&cache, User::find(1), &[user(1, "a@x", 10, n - 1)]).await;
        world.sql(&format!("UPDATE users SET n = {n}")).await;
        tokio::time::sleep(SHORT_LEASE).await;
        assert_eq!(n_of(&cache, 1).await, n);
    }
    eventually("an empty log", async || records(&world).await == 0).await;
}

async fn the_first_read_after_downtime_is_fresh<DB: TestDb>(mut world: World<DB>) {
    world.is_followed = true;
    let proxy = world.proxy_store().await;
    let cache = world.users().await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    warm(&cache, User::find(2), &[]).await;
    cache.close().await;
    world.sql("UPDATE users SET n = 1").await;

    // The relay cannot have got there first.
    let held = proxy.pause_request(b"users:id:1");
    let cache = world.builder().read_write::<User>().warm_up().await.unwrap();
    assert_eq!(cache.status().change_log.unwrap().records, 1);
    assert_eq!(n_of(&cache, 1).await, 1);
    drop(held);
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    assert_eq!(counting(&cache, User::find(2).fetch_optional(&cache)).await.1.hits, 1);
}

async fn sync_holds_while_its_process_cannot_reach_the_cache<DB: TestDb>(world: World<DB>) {
    let mut world = world.followed().with_short_lease();
    let proxy = world.proxy_store().await;
    world.sql(USERS).await;
    let builder = || world.builder().timeout(Duration::from_millis(50)).read_write::<User>();
    let (cache, other) = (builder().warm_up().await.unwrap(), builder().warm_up().await.unwrap());
    warm(&other, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    proxy.set_mode(Mode::Refuse);
    proxy.cut();
    write(&world, &cache, "UPDATE users SET n = 1").await;
    proxy.set_mode(Mode::Pass);
    warm(&other, User::find(1), &[user(1, "a@x", 10, 1)]).await;
}

async fn commits_out_of_order_and_rollbacks<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = forum(&world).await;
    let lookups = || [1, 2].map(User::find);
    let mut early = world.pool.begin().await.unwrap();
    let mut undone = world.pool.begin().await.unwrap();
    DB::run(&mut early, "UPDATE users SET n = 5 WHERE id = 1").await.unwrap();
    DB::run(&mut undone, "UPDATE posts SET n = 5 WHERE id = 2").await.unwrap();
    for n in 1..4 {
        agree(&cache, lookups()).await;
        write(&world, &cache, &format!("UPDATE users SET n = {n} WHERE id = 2")).await;
    }
    agree(&cache, lookups()).await;
    agree(&cache, [Post::find(2)]).await;
    undone.rollback().await.unwrap();
    early.commit().await.unwrap();
    cache.sync().await.unwrap();
    assert_eq!((n_of(&cache, 1).await, n_of(&cache, 2).await), (5, 3));
    assert_eq!(counting(&cache, Post::find(2).fetch_one(&cache)).await.1.hits, 1);
}

async fn a_writer_needs_no_right_to_the_log<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = forum(&world).await;
    agree(&cache, post_lookups()).await;
    let connection =
        &mut limited(&world, &["SELECT, DELETE ON users"]).await.acquire().await.unwrap();
    DB::run(connection, "DELETE FROM users WHERE id = 1").await.unwrap();
    for sql in ["SELECT * FROM rapidash_changes", "SELECT * FROM rapidash_take_changes()"] {
        assert!(DB::run(connection, sql).await.is_err(), "{sql}");
    }
    cache.sync().await.unwrap();
    agree(&cache, post_lookups()).await;
    world.assert_invalidated_by_key(&cache);
}

async fn a_log_that_cannot_be_trimmed_costs_only_hits<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    world.users().await.close().await;
    let pool =
        limited(&world, &["ALL ON users", "ALL ON rapidash_control", "SELECT ON rapidash_changes"])
            .await;
    let builder = world.builder_on(pool).servers(&world.servers).read_write::<User>();
    let cache = builder.warm_up().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    write(&world, &cache, "UPDATE users SET n = 1").await;
    let (n, used) = counting(&cache, n_of(&cache, 1)).await;
    assert_eq!((n, used.hits), (1, 0));
    warm(&cache, User::find(2), &[]).await;
    let status = current_status(&cache).await;
    assert!(
        status.warnings.iter().any(|it| it.contains("passing on the change log")),
        "{status:?}"
    );
    let log = status.change_log.unwrap();
    assert!(log.records == 1 && log.lag >= SHORT_LEASE / 4 && !log.has_backlog, "{log:?}");
    assert_eq!(cache.metrics().sum("rapidash_change_log_records", &[]), 1);
}

async fn the_first_level_follows_too<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    world.sql(USERS).await;
    let builder = || world.builder_on(world.pool.clone()).read_only::<User>();
    let (cache, other) = (builder().warm_up().await.unwrap(), builder().warm_up().await.unwrap());
    write(&world, &cache, "UPDATE users SET n = 1").await;
    assert_eq!(other.table::<User>().await.unwrap().get(1).unwrap().n, Some(1));

    let mut tx = cache.begin().await.unwrap();
    DB::run(tx.sqlx().await.unwrap(), "UPDATE users SET n = 2").await.unwrap();
    assert_eq!(User::find(1).fetch_one(&mut tx).await.unwrap().n, Some(2));
    tx.commit().await.unwrap();
    assert_eq!(n_of(&other, 1).await, 2);

    world.sql("UPDATE users SET n = 3").await;
    tokio::time::sleep(SHORT_LEASE).await;
    assert_eq!(other.table::<User>().await.unwrap().get(1).unwrap().n, Some(3));
    assert!(wipes(&cache, "first_level") > 0);
}

async fn the_verifier_blames_no_recorded_write<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    world.sql(USERS).await;
    let cache = world.builder().default_options(options().verify(1.0)).read_write::<User>();
    let cache = cache.warm_up().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    world.sql("UPDATE users SET n = 1").await;
    eventually("the new row", async || n_of(&cache, 1).await == 1).await;
    cache.close().await;
    assert!(cache.stats().verified > 0 && cache.stats().mismatches == 0, "{:?}", cache.stats());
}

async fn the_layer_syncs_after_requests_that_may_write(world: World<sqlx::Sqlite>) {
    let world = world.followed();
    let cache = world.users().await;
    let pool = world.pool.clone();
    let add = async move || {
        sqlx::query("UPDATE users SET n = n + 1").execute(&pool).await.unwrap();
        axum::http::StatusCode::CONFLICT
    };
    let routes = || axum::Router::new().route("/", get(add.clone()).post(add.clone()));
    let app = axum::Router::new()
        .nest("/unsafe", routes().layer(cache.sync_layer()))
        .nest("/every", routes().layer(cache.sync_layer().every_method()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    for (n, (method, path, syncs)) in
        (0..).zip([("POST", "unsafe", true), ("GET", "every", true), ("GET", "unsafe", false)])
    {
        warm(&cache, User::find(1), &[user(1, "a@x", 10, n)]).await;
        let request =
            ureq::http::Request::builder().method(method).uri(format!("http://{address}/{path}"));
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        let send = move || agent.run(request.body(()).unwrap()).unwrap().status();
        assert_eq!(tokio::task::spawn_blocking(send).await.unwrap(), 409);
        assert_eq!(records(&world).await, i64::from(!syncs), "{method} {path}");
    }
    assert_eq!(cache.metrics().sum("rapidash_change_log_relayed_total", &[]), 2);
}

/// MySQL's sessions take turns at 16 compiled copies of a trigger.
async fn new_sessions_write_after_the_librarys<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    world.sql(USERS).await;
    let options =
        sqlx::pool::PoolOptions::<DB>::new().after_release(|_, _| Box::pin(async { Ok(false) }));
    let pool = options.connect(&world.direct_url()).await.unwrap();
    let builder = world.builder_on(pool.clone()).servers(&world.servers);
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    for n in 0..40 {
        set_n(&cache, 1, n).await;
    }
    for n in 40..80 {
        DB::run(&mut pool.acquire().await.unwrap(), &format!("UPDATE users SET n = {n}"))
            .await
            .unwrap();
        cache.sync().await.unwrap();
        assert_eq!(n_of(&cache, 1).await, n);
    }
}
