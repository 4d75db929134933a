//! Writers never wait for each other on the log.

use std::time::Duration;

use super::*;

matrix!(each_database_server: one_row_writes_pass_a_blocked_bulk_update);

async fn one_row_writes_pass_a_blocked_bulk_update<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = forum(&world).await;
    write(&world, &cache, &many_users::<DB>(10, 500)).await;
    let mut blocker = world.pool.begin().await.unwrap();
    DB::run(&mut blocker, "UPDATE users SET n = 1 WHERE id = 400").await.unwrap();
    let mut bulk = world.pool.begin().await.unwrap();
    let bulk = tokio::spawn(async move {
        DB::run(
            &mut bulk,
            "DELETE FROM users WHERE id = 10; UPDATE users SET n = 2 WHERE id BETWEEN 11 AND 450",
        )
        .await
        .unwrap();
        bulk.commit().await.unwrap();
    });
    let waiting = DB::pick(
        "SELECT count(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND INFO LIKE '%n = 2 WHERE id BETWEEN%' AND ID <> CONNECTION_ID()",
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
        "",
    );
    eventually("a blocked update", async || world.ints(waiting).await == [1]).await;

    let writes = async {
        for n in 0..20 {
            set_n(&cache, 1, n).await;
            write(&world, &cache, &format!("UPDATE users SET n = {n} WHERE id = 2")).await;
            assert_eq!(records(&world).await, 0);
        }
    };
    // Less than a lock's timeout, and than the lease for which a sync that failed would wait.
    tokio::time::timeout(Duration::from_secs(40), writes).await.unwrap();
    assert!(!bulk.is_finished());
    agree(&cache, [User::find(11), User::find(400)]).await;
    blocker.commit().await.unwrap();
    bulk.await.unwrap();
    cache.sync().await.unwrap();
    assert_eq!((n_of(&cache, 11).await, n_of(&cache, 400).await), (2, 2));
}
