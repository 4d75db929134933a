//! Commit outcomes, hooks, and writers that die.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rapidash::Hooks;
use rapidash_testkit::Mode;

use crate::support::*;

matrix!(everywhere: a_failed_statement_keeps_the_transaction_from_committing, close_waits_for_a_commit_whose_caller_is_gone);
matrix!(databases: hooks_see_the_touched_keys_and_can_refuse, a_commit_that_the_database_refuses_writes_nothing_through);
matrix!(cache_servers: an_after_commit_hook_can_tell_others_to_read);
matrix!(database_servers: a_writer_that_dies_after_commit_leaves_nothing_stale, an_unknown_outcome_is_reported_and_resolved, a_commit_that_cannot_be_announced_says_so);

async fn a_failed_statement_keeps_the_transaction_from_committing<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let mut tx = cache.begin().await.unwrap();
    User::find(1).update().set(User::N.to(99)).execute(&mut tx).await.unwrap();
    tx.set("key", &99).await.unwrap();
    assert_fails(tx.insert(new_user("a@x", 10)).await, ErrorKind::UniqueViolation, "");
    assert_fails(User::find(1).fetch_one(&mut tx).await, ErrorKind::Aborted, "can only roll back");
    assert_fails(tx.commit().await, ErrorKind::Aborted, "can only roll back");
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    assert_eq!(cache.get::<i32>("key").await.unwrap(), None);
}

async fn a_commit_that_the_database_refuses_writes_nothing_through<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let mut tx = cache.begin().await.unwrap();
    if DB::KIND == Kind::MySql {
        // It has no deferred constraints, so the session is killed instead.
        let session =
            DB::ints(tx.connection(Writes::none()).await.unwrap(), "SELECT CONNECTION_ID()").await
                [0];
        User::find(1).update().set(User::N.to(99)).execute(&mut tx).await.unwrap();
        world.sql(&format!("KILL {session}")).await;
    } else {
        world.sql("CREATE TABLE posts (email VARCHAR(255) REFERENCES users (email) DEFERRABLE INITIALLY DEFERRED); INSERT INTO posts VALUES ('a@x')").await;
        User::find(1).update().set(User::EMAIL.to("b@x")).execute(&mut tx).await.unwrap();
    }
    assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::Database);
    let (rows, used) = counting(&cache, User::find(1).fetch_all(&cache)).await;
    assert_eq!((rows.unwrap(), used.misses), (vec![user(1, "a@x", 10, 0)], 1), "the mark is gone");
}

async fn hooks_see_the_touched_keys_and_can_refuse<DB: TestDb>(world: World<DB>) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let logging = |name: &'static str| {
        let (before, after, failure) = (log.clone(), log.clone(), log.clone());
        Hooks::new()
            .before_commit(move |touched| {
                before.lock().unwrap().push(format!(
                    "{name} before {} {:?}",
                    touched.entries.len(),
                    touched.values
                ));
                async move { if touched.values == ["veto"] { Err("no".into()) } else { Ok(()) } }
            })
            .after_commit(move |touched| {
                after
                    .lock()
                    .unwrap()
                    .push(format!("{name} after {}", touched.tables[0].ends_with(".users")));
                async { panic!("a hook's panic is not the commit's failure") }
            })
            .on_failure(move |_, error| {
                failure.lock().unwrap().push(format!("{name} failure {:?}", error.kind()));
                async {}
            })
    };
    world.sql(USERS).await;
    let cache =
        world.builder().hooks(logging("cache")).read_write::<User>().warm_up().await.unwrap();
    for (n, key) in [(1, "key"), (2, "veto")] {
        let mut tx = cache.begin().await.unwrap();
        tx.add_hooks(logging("own"));
        User::find(1).update().set(User::N.to(n)).execute(&mut tx).await.unwrap();
        tx.set(key, &n).await.unwrap();
        assert_eq!(tx.commit().await.is_ok(), n == 1);
        assert_eq!(n_of(&cache, 1).await, 1);
    }
    let expected = [
        "cache before 3 [\"key\"]",
        "own before 3 [\"key\"]",
        "cache after true",
        "own after true",
        "cache before 3 [\"veto\"]",
        "cache failure Aborted",
        "own failure Aborted",
    ];
    assert_eq!(*log.lock().unwrap(), expected);
}

async fn an_after_commit_hook_can_tell_others_to_read<DB: TestDb>(mut world: World<DB>) {
    let proxy = world.proxy_store().await;
    let a = world.users().await;
    let b = world.other(&a).await;
    warm(&b, in_team(10), &[user(1, "a@x", 10, 0)]).await;
    proxy.set_delay(Duration::from_millis(200));

    let (seen, mut told) = tokio::sync::mpsc::unbounded_channel();
    let mut tx = a.begin().await.unwrap();
    tx.add_hooks(Hooks::new().after_commit(move |_| {
        let (b, seen) = (b.clone(), seen.clone());
        async move { seen.send(in_team(10).fetch_one(&b).await.unwrap().n).unwrap() }
    }));
    User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(told.try_recv().unwrap(), Some(1));
}

async fn close_waits_for_a_commit_whose_caller_is_gone<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let mut tx = cache.begin().await.unwrap();
    tx.add_hooks(Hooks::new().before_commit(|_| async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        Ok(())
    }));
    User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.unwrap();
    assert!(tokio::time::timeout(Duration::ZERO, tx.commit()).await.is_err());
    cache.close().await;
    assert_eq!(world.ints("SELECT n FROM users").await, [1]);

    let (n, used) = counting(&cache, n_of(&cache, 1)).await;
    assert_eq!((n, used.cache_round_trips), (1, 0), "a closed cache reads the database");
}

/// A transaction that has set `n` to 1, on a cache whose database traffic goes through the proxy.
async fn proxied_write<DB: TestDb>(world: &World<DB>) -> (Proxy, Cache<DB>, Transaction<DB>) {
    let (proxy, pool) = world.proxied_pool(2).await;
    let cache = world
        .builder_on(pool)
        .control_pool(world.pool.clone())
        .read_write::<User>()
        .warm_up()
        .await
        .unwrap();
    let mut tx = cache.begin().await.unwrap();
    User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.unwrap();
    (proxy, cache, tx)
}

async fn a_writer_that_dies_after_commit_leaves_nothing_stale<DB: TestDb>(world: World<DB>) {
    let b = world.users().await;
    warm(&b, in_team(10), &[user(1, "a@x", 10, 0)]).await;
    let (proxy, _a, tx) = proxied_write(&world).await;
    // It never hears that the commit landed, and so never releases.
    let pause = proxy.pause_reply_to(b"COMMIT");
    let dead = tokio::spawn(tx.commit());
    pause.reached().await;
    eventually("the commit", async || world.ints("SELECT n FROM users").await == [1]).await;

    assert_eq!(in_team(10).fetch_one(&b).await.unwrap().n, Some(1));
    set_n(&b, 1, 2).await;
    assert_eq!(b.stats().fences, 0);
    warm(&b, in_team(10), &[user(1, "a@x", 10, 2)]).await;
    assert!(!dead.is_finished());
}

async fn an_unknown_outcome_is_reported_and_resolved<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let b = world.users().await;
    let (proxy, _a, mut tx) = proxied_write(&world).await;
    b.set("key", &0).await.unwrap();
    tx.set("key", &1).await.unwrap();
    let pause = proxy.pause_request(b"COMMIT");
    let commit = tokio::spawn(tx.commit());
    pause.reached().await;
    pause.cut_client();
    let error = commit.await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::OutcomeUnknown, false));
    assert_eq!(b.get::<i32>("key").await.unwrap(), None);

    // The COMMIT is still on its way, so nothing may be filled.
    tokio::time::sleep(SHORT_LEASE * 2).await;
    let (n, used) = counting(&b, n_of(&b, 1)).await;
    assert_eq!((n, used.bypasses, used.misses), (0, 1, 0));
    pause.resume();
    eventually("the commit", async || world.ints("SELECT n FROM users").await == [1]).await;
    warm(&b, User::find(1), &[user(1, "a@x", 10, 1)]).await;
}

async fn a_commit_that_cannot_be_announced_says_so<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let b = world.users().await;
    let ((database, pool), (control, control_pool)) =
        (world.proxied_pool(2).await, world.proxied_pool(1).await);
    let a = world
        .builder_on(pool)
        .control_pool(control_pool)
        .read_write::<User>()
        .warm_up()
        .await
        .unwrap();
    let mut tx = a.begin().await.unwrap();
    User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.unwrap();

    let pause = database.pause_reply_to(b"COMMIT");
    let commit = tokio::spawn(tx.commit());
    pause.reached().await;
    control.set_mode(Mode::Refuse);
    eventually("the view to lapse", async || !a.status().current).await;
    pause.resume();
    let error = commit.await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::CommittedUnconfirmed, false));

    control.set_mode(Mode::Pass);
    eventually("the retry", async || a.stats().invalidations >= 3).await;
    warm(&b, User::find(1), &[user(1, "a@x", 10, 1)]).await;
}
