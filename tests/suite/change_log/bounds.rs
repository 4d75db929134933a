//! The log stays small, however much is written.

use super::*;

matrix!(databases: a_huge_statement_is_one_record_past_the_bound, a_backlog_is_cleared);
matrix!(each_database_server: an_open_transaction_holds_back_nothing);
matrix!(postgres: row_triggers_are_bounded_too);
matrix!(mysql: a_session_with_a_fixed_clock_is_still_recorded);

async fn a_huge_statement_is_one_record_past_the_bound<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = world.users().await;
    let lookups = || [1, 10, 10_009, 20_000, 59_999].map(User::find);
    agree(&cache, lookups()).await;
    write(&world, &cache, &many_users::<DB>(10, 10_000)).await;
    agree(&cache, lookups()).await;
    assert_eq!(wipes(&cache, "rows"), 0);
    eventually("an empty log", async || records(&world).await == 0).await;

    let mut tx = world.pool.begin().await.unwrap();
    DB::run(&mut tx, &many_users::<DB>(20_000, 40_000)).await.unwrap();
    let recorded = DB::ints(&mut tx, "SELECT count(*) FROM rapidash_changes").await;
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
    let world = World { lease: std::time::Duration::from_secs(2), ..world.followed() };
    let cache = forum(&world).await;
    agree(&cache, [User::find(1)]).await;
    agree(&cache, [Post::find(1)]).await;
    cache.close().await;
    world.sql("UPDATE users SET n = 1 WHERE id = 2").await;
    let copy = DB::pick(
        "INSERT INTO rapidash_changes SELECT 0, UUID_SHORT(), written_ms, header, key_values FROM rapidash_changes",
        "INSERT INTO rapidash_changes (header, key_values) SELECT header, key_values FROM rapidash_changes",
        "INSERT INTO rapidash_changes (header, key_values) SELECT header, key_values FROM rapidash_changes",
    );
    world.sql(&[copy; 16].join("; ")).await;
    world.sql("UPDATE posts SET n = 1 WHERE id = 1").await;
    assert!(records(&world).await > 65_000);

    let cache = world.builder().read_write::<User>().read_write::<Post>().warm_up().await.unwrap();
    assert_eq!(Post::find(1).fetch_one(&cache).await.unwrap().n, 1);
    eventually("an empty log", async || records(&world).await == 0).await;
    agree(&cache, [User::find(1), User::find(2)]).await;
    agree(&cache, [Post::find(1)]).await;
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
    assert_eq!(DB::ints(&mut tx, "SELECT count(*) FROM rapidash_changes").await, [10_001]);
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
