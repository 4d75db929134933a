//! The log stays small, however much is written.

use std::time::Duration;

use super::*;

matrix!(databases: a_huge_statement_is_one_record_past_the_bound, a_backlog_is_cleared);
matrix!(each_database_server: an_open_transaction_holds_back_nothing);
matrix!(postgres: row_triggers_are_bounded_too, a_page_is_bounded_in_bytes);
matrix!(sqlite: ignored_inserts_are_bounded_too);
matrix!(mysql: a_session_with_a_fixed_clock_is_still_recorded);

/// A lease that outlasts the poll of a full page, even in a debug build.
const LONG_POLL: Duration = Duration::from_secs(2);

async fn a_huge_statement_is_one_record_past_the_bound<DB: TestDb>(world: World<DB>) {
    let world = World { lease: LONG_POLL, ..world.followed() };
    let cache = world.users().await;
    let lookups = || [1, 10, 10_009, 20_000, 59_999].map(User::find);
    agree(&cache, lookups()).await;
    write(&world, &cache, &many_users::<DB>(10, 10_000)).await;
    agree(&cache, lookups()).await;
    assert_eq!(wipes(&cache, "rows"), 0);
    eventually("an empty log", async || records(&world).await == 0).await;

    let mut tx = world.pool.begin().await.unwrap();
    DB::run(&mut tx, &many_users::<DB>(20_000, 40_000)).await.unwrap();
    let recorded = DB::ints(&mut tx, COUNT_RECORDS).await;
    assert_eq!(recorded, [DB::pick(10_001, 1, 15_002)]);
    tx.commit().await.unwrap();
    cache.sync().await.unwrap();
    agree(&cache, lookups()).await;
    assert!(wipes(&cache, "rows") > 0);
    eventually("an empty log", async || records(&world).await == 0).await;

    // The next statement is counted afresh.
    let before = wipes(&cache, "rows");
    write(&world, &cache, "UPDATE users SET n = 1 WHERE id = 1").await;
    assert_eq!((n_of(&cache, 1).await, wipes(&cache, "rows")), (1, before));
}

async fn a_backlog_is_cleared<DB: TestDb>(world: World<DB>) {
    let world = World { lease: LONG_POLL, ..world.followed() };
    let cache = forum(&world).await;
    agree(&cache, [User::find(1)]).await;
    agree(&cache, [Post::find(1)]).await;
    cache.close().await;
    world.sql("UPDATE users SET n = 1 WHERE id = 2").await;
    let copy = DB::pick(
        "INSERT INTO rapidash_changes SELECT 0, UUID_SHORT(), written_ms, header, key_values FROM rapidash_changes WHERE writer = 0",
        "INSERT INTO rapidash_changes (header, key_values) SELECT header, key_values FROM rapidash_changes",
        "INSERT INTO rapidash_changes (header, key_values) SELECT header, key_values FROM rapidash_changes",
    );
    world.sql(&[copy; 15].join("; ")).await;
    world.sql("UPDATE posts SET n = 1 WHERE id = 1").await;
    assert!(records(&world).await > 32_000);

    let cache = world.builder().read_write::<User>().read_write::<Post>().warm_up().await.unwrap();
    assert_eq!(Post::find(1).fetch_one(&cache).await.unwrap().n, 1);
    eventually("an empty log", async || records(&world).await == 0).await;
    agree(&cache, [User::find(1), User::find(2)]).await;
    agree(&cache, [Post::find(1)]).await;
    // SQLite's triggers record whole tables while the log is full.
    let posts = [("table", &*format!("{}.posts", world.schema()))];
    assert_eq!(
        cache.metrics().sum("rapidash_table_invalidations_total", &posts),
        DB::pick(0, 0, 1)
    );
    assert!(wipes(&cache, "backlog") > 0);
}

async fn an_open_transaction_holds_back_nothing<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = forum(&world).await;
    let mut open = world.pool.begin().await.unwrap();
    let sql = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ";
    if DB::KIND == Kind::Postgres {
        DB::run(&mut open, sql).await.unwrap();
    }
    DB::run(&mut open, "SELECT * FROM users; UPDATE posts SET n = 1 WHERE id = 2").await.unwrap();
    for n in 0..50 {
        write(&world, &cache, &format!("UPDATE users SET n = {n} WHERE id = 1")).await;
        set_n(&cache, 1, n).await;
        assert_eq!(records(&world).await, 0);
    }
    // Its own records are now nearly all of the log.
    let mut tx = cache.begin().await.unwrap();
    DB::run(tx.sqlx().await.unwrap(), &many_users::<DB>(10, 3000)).await.unwrap();
    tx.commit().await.unwrap();
    agree(&cache, [Post::find(2)]).await;
    open.commit().await.unwrap();
    cache.sync().await.unwrap();
    assert_eq!(Post::find(2).fetch_one(&cache).await.unwrap().n, 1);
}

async fn row_triggers_are_bounded_too<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = world.users().await;
    agree(&cache, [User::find(20_009)]).await;
    let mut tx = world.pool.begin().await.unwrap();
    let many = many_users::<DB>(10, 20_000);
    let sql = format!(
        "SET LOCAL session_replication_role = replica; SAVEPOINT s; {many}; ROLLBACK TO s; {many}"
    );
    DB::run(&mut tx, &sql).await.unwrap();
    assert_eq!(DB::ints(&mut tx, COUNT_RECORDS).await, [10_001]);
    tx.commit().await.unwrap();
    cache.sync().await.unwrap();
    assert_eq!(n_of(&cache, 20_009).await, 0);
}

async fn a_session_with_a_fixed_clock_is_still_recorded<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = world.users().await;
    let replay = &mut connect::<DB>(&world.url, 1).await.acquire().await.unwrap();
    DB::run(replay, &format!("SET timestamp = 1700000000; {}", many_users::<DB>(10, 10_001)))
        .await
        .unwrap();
    cache.sync().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    DB::run(replay, "UPDATE users SET n = 1 WHERE id = 1").await.unwrap();
    cache.sync().await.unwrap();
    assert_eq!(n_of(&cache, 1).await, 1);
}

async fn a_page_is_bounded_in_bytes<DB: TestDb>(world: World<DB>) {
    let world = World { lease: LONG_POLL, ..world.followed() };
    let cache = world.users().await;
    warm(&cache, User::find(10), &[]).await;
    let copies = "INSERT INTO rapidash_changes (header, key_values) SELECT header, key_values FROM rapidash_changes, generate_series(1, 500)";
    write(&world, &cache, &format!("{}; {copies}", many_users::<DB>(10, 2000))).await;
    assert_eq!(n_of(&cache, 10).await, 0);
    eventually("an empty log", async || records(&world).await == 0).await;
    assert!(wipes(&cache, "backlog") > 0);
}

async fn ignored_inserts_are_bounded_too<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    world.users().await.close().await;
    let many = many_users::<DB>(10, 20_000).replace("INSERT", "INSERT OR IGNORE");
    world.sql(&many.replace("SELECT k,", "SELECT 1,")).await;
    assert_eq!(records(&world).await, 15_002);
}
