//! Conflicts, row locks, savepoints and isolation levels.

use futures_util::future::join_all;
use rapidash::{Error, Isolation, Locking, Query, Retry};

use crate::support::*;

matrix!(everywhere: twenty_increments_with_retry_make_twenty, savepoints_undo_rows_and_values, an_old_snapshot_fills_nothing);
matrix!(databases: overwriting_a_changed_row_is_a_conflict, a_version_guards_a_row_read_earlier, locking_is_set_per_table, sqlx_transactions_can_be_adopted);
matrix!(database_servers: row_locks_can_fail_or_skip, a_deadlock_is_retried, a_transaction_left_open_in_the_pool_poisons_no_fill);

async fn increment<DB: TestDb>(cache: Cache<DB>, query: Query<User>) -> Result<(), Error> {
    cache
        .transaction(async |tx| {
            let mut row = query.clone().fetch_one(&mut *tx).await?;
            row.n = row.n.map(|n| n + 1);
            tx.update(&mut row).await
        })
        .await
}

async fn twenty_increments_with_retry_make_twenty<DB: TestDb>(world: World<DB>) {
    let a = world.users().await;
    let b = world.other(&a).await;
    let listed = || User::query().filter(User::ID.is_in([1, 2]));
    for (round, query) in
        (1..).zip([User::find(1), User::find(1).for_update(), listed().for_update()])
    {
        let tasks =
            (0..20).map(|task| tokio::spawn(increment([&a, &b][task % 2].clone(), query.clone())));
        let (results, used) = counting(&a, join_all(tasks)).await;
        results.into_iter().for_each(|result| result.unwrap().unwrap());
        warm(&b, User::find(1), &[user(1, "a@x", 10, 20 * round)]).await;
        assert!(round == 1 || used.conflicts == 0, "a locked read cannot conflict");
    }
}

async fn overwriting_a_changed_row_is_a_conflict<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    for way in 0..6 {
        let mut tx = cache.begin().await.unwrap();
        let mut row = in_team(10).fetch_one(&mut tx).await.unwrap();
        set_n(&cache, 1, 100 + way).await;
        User::find(1).fetch_one(&mut tx).await.unwrap();
        let add = User::find(1).update().set(User::N.add(1));
        let result = match way {
            0 => tx.update(&mut row).await,
            1 => tx.delete_row(&row).await,
            2 => User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.map(drop),
            3 => in_team(10).delete().execute(&mut tx).await.map(drop),
            4 => {
                add.execute(&mut tx).await.expect("arithmetic overwrites nothing");
                tx.update(&mut row).await
            }
            _ => {
                // A read after our own write shows the row as it will stay.
                add.execute(&mut tx).await.unwrap();
                let mut row = User::find(1).fetch_one(&mut tx).await.unwrap();
                for _ in 0..2 {
                    row.n = row.n.map(|n| n + 1);
                    tx.update(&mut row).await.unwrap();
                }
                tx.commit().await.unwrap();
                assert_eq!(n_of(&cache, 1).await, 108);
                continue;
            }
        };
        assert_fails(result, ErrorKind::Conflict, "has changed");
        assert!(tx.commit().await.unwrap_err().is_retryable());
        assert_eq!(n_of(&cache, 1).await, 100 + way);
    }
    let mut tx = cache.begin().await.unwrap();
    let mut row = User::find(1).fetch_one(&mut tx).await.unwrap();
    cache.delete_row(&row).await.unwrap();
    assert_fails(tx.update(&mut row).await, ErrorKind::Conflict, "or deleted");
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "pages")]
struct Page {
    #[rapidash(primary_key)]
    id: i64,
    body: String,
    #[rapidash(version)]
    version: i32,
}

async fn a_version_guards_a_row_read_earlier<DB: TestDb>(world: World<DB>) {
    world
        .sql("CREATE TABLE pages (id BIGINT PRIMARY KEY, body TEXT NOT NULL, version INT NOT NULL)")
        .await;
    let cache = world.builder().read_write::<Page>().warm_up().await.unwrap();
    let first = cache.insert(NewPage { id: 1, body: "a".into() }).await.unwrap();
    let mut second = Page { body: "b".into(), ..first.clone() };
    cache.update(&mut second).await.unwrap();
    assert_eq!((first.version, second.version), (1, 2));
    assert_fails(cache.update(&mut first.clone()).await, ErrorKind::Conflict, "has changed");
    assert_fails(cache.delete_row(&first).await, ErrorKind::Conflict, "has changed");
    assert_eq!(cache.stats().conflicts, 2, "an outdated version is not retried");

    Page::find(1).update().set(Page::BODY.to("c")).execute(&cache).await.unwrap();
    assert_eq!(
        cache.upsert(NewPage { id: 1, body: "d".into() }, Page::ID).await.unwrap().version,
        4
    );
    assert_fails(
        Page::find(1).update().set(Page::VERSION.to(1)).execute(&cache).await,
        ErrorKind::Usage,
        "version",
    );
    warm(&cache, Page::find(1), &[Page { id: 1, body: "d".into(), version: 4 }]).await;
}

async fn locking_is_set_per_table<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let with = async |locking| {
        world
            .builder()
            .retry(Retry::default().attempts(1))
            .uncached::<User>()
            .options::<User>(options().locking(locking))
            .warm_up()
            .await
            .unwrap()
    };
    let careless = with(Locking::None).await;
    let mut tx = careless.begin().await.unwrap();
    let mut row = User::find(1).fetch_one(&mut tx).await.unwrap();
    set_n(&careless, 1, 5).await;
    tx.update(&mut row).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(n_of(&careless, 1).await, 0);

    let careful = with(Locking::Pessimistic).await;
    let tasks = (0..8).map(|_| tokio::spawn(increment(careful.clone(), User::find(1))));
    join_all(tasks).await.into_iter().for_each(|result| result.unwrap().unwrap());
    assert_eq!(n_of(&careful, 1).await, 8);
}

async fn savepoints_undo_rows_and_values<DB: TestDb>(world: World<DB>) {
    let a = world.users().await;
    let b = world.other(&a).await;
    let mut tx = a.begin().await.unwrap();
    let set = |n| User::find(1).update().set(User::N.to(n));
    set(1).execute(&mut tx).await.unwrap();
    tx.set("key", &1).await.unwrap();
    let savepoint = tx.savepoint().await.unwrap();
    set(2).execute(&mut tx).await.unwrap();
    tx.set("key", &2).await.unwrap();
    let inner = tx.savepoint().await.unwrap();
    assert_eq!(
        (User::find(1).fetch_one(&mut tx).await.unwrap().n, n_of(&b, 1).await),
        (Some(2), 0)
    );
    assert_fails(tx.insert(new_user("a@x", 10)).await, ErrorKind::UniqueViolation, "");

    tx.rollback_to(savepoint).await.unwrap();
    assert_fails(tx.rollback_to(inner).await, ErrorKind::Usage, "savepoint");
    let mut row = User::find(1).fetch_one(&mut tx).await.unwrap();
    assert_eq!((row.n, tx.get("key").await.unwrap()), (Some(1), Some(1)));
    tx.update(&mut row).await.unwrap();
    set(2).execute(&mut tx).await.unwrap();
    tx.rollback_to(savepoint).await.unwrap();
    tx.release(savepoint).await.unwrap();
    tx.commit().await.unwrap();
    warm(&b, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    assert_eq!(b.get("key").await.unwrap(), Some(1));
}

async fn an_old_snapshot_fills_nothing<DB: TestDb>(world: World<DB>) {
    let a = world.users().await;
    let b = world.other(&a).await;
    let mut tx = a.begin_with(Isolation::RepeatableRead).await.unwrap();
    assert_eq!(User::query().count(&mut tx).await.unwrap(), 1);
    set_n(&b, 1, 1).await;
    for query in [User::find(1), in_team(10)] {
        let (row, used) = counting(&a, query.clone().fetch_one(&mut tx)).await;
        assert_eq!((row.unwrap().n, used.hits + used.misses), (Some(0), 0));
        warm(&b, query, &[user(1, "a@x", 10, 1)]).await;
    }
    assert!(tx.update(&mut user(1, "a@x", 10, 7)).await.unwrap_err().is_retryable());
    drop(tx);

    let serial = async |tx: &mut Transaction<DB>| {
        User::find(1).update().set(User::N.add(1)).execute(tx).await
    };
    assert_eq!(a.transaction_with(Isolation::Serializable, serial).await.unwrap(), 1);
    warm(&b, User::find(1), &[user(1, "a@x", 10, 2)]).await;
}

async fn sqlx_transactions_can_be_adopted<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let cache = world.users().await;
    warm(&cache, in_team(10), &[user(1, "a@x", 10, 0)]).await;
    let mut tx = cache.adopt(world.pool.begin().await.unwrap(), Writes::none()).unwrap();
    assert_eq!(counting(&cache, in_team(10).count(&mut tx)).await.1.hits, 0);
    User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    warm(&cache, in_team(10), &[user(1, "a@x", 10, 1)]).await;

    let mut begun = world.pool.begin().await.unwrap();
    DB::run(&mut begun, "UPDATE users SET n = 2").await.unwrap();
    cache.adopt(begun, Writes::table::<User>()).unwrap().commit().await.unwrap();
    warm(&cache, in_team(10), &[user(1, "a@x", 10, 2)]).await;
}

async fn row_locks_can_fail_or_skip<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    cache.insert(new_user("b@x", 10)).await.unwrap();
    assert_fails(
        User::find(1).for_update().fetch_all(&cache).await,
        ErrorKind::Usage,
        "transaction",
    );
    let mut holder = cache.begin().await.unwrap();
    User::find(1).for_share().fetch_one(&mut holder).await.unwrap();

    let mut tx = cache.begin().await.unwrap();
    assert!(User::find(1).for_share().nowait().exists(&mut tx).await.unwrap());
    let free = in_team(10).skip_locked().fetch_all(&mut tx).await.unwrap();
    assert_eq!(free, [user(2, "b@x", 10, 0)]);
    assert_eq!(
        in_team(10).skip_locked().update().set(User::N.to(1)).execute(&mut tx).await.unwrap(),
        1
    );
    assert_fails(
        User::find(1).for_update().nowait().fetch_one(&mut tx).await,
        ErrorKind::Locked,
        "",
    );
}

async fn a_deadlock_is_retried<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    cache.insert(new_user("b@x", 10)).await.unwrap();
    let (both_hold_one, attempts) =
        (tokio::sync::Barrier::new(2), std::sync::atomic::AtomicU32::new(0));
    let crossing = async |first: i64, second: i64| {
        let body = async |tx: &mut Transaction<DB>| {
            let add = |id| User::find(id).update().set(User::N.add(1));
            add(first).execute(&mut *tx).await?;
            if attempts.fetch_add(1, std::sync::atomic::Ordering::SeqCst) < 2 {
                both_hold_one.wait().await;
            }
            // Ignored, as careless code might. MariaDB would go on in autocommit.
            let _ = add(second).execute(&mut *tx).await;
            add(first).execute(&mut *tx).await.map_err(Box::<dyn std::error::Error>::from)
        };
        cache.transaction(body).await.unwrap()
    };
    tokio::join!(crossing(1, 2), crossing(2, 1));
    assert!(attempts.into_inner() >= 3);
    warm(&cache, in_team(10), &[user(1, "a@x", 10, 3), user(2, "b@x", 10, 3)]).await;
}

async fn a_transaction_left_open_in_the_pool_poisons_no_fill<DB: TestDb>(world: World<DB>) {
    let writer = world.users().await;
    let cache = world
        .builder_on(connect(&world.url, 1).await)
        .read_write::<User>()
        .warm_up()
        .await
        .unwrap();
    // What a cancelled `begin()` leaves behind on MySQL, and then a read that fixes its snapshot.
    DB::run(
        &mut cache.pool().acquire().await.unwrap(),
        DB::pick("BEGIN; SELECT * FROM users", "SELECT 1", ""),
    )
    .await
    .unwrap();
    set_n(&writer, 1, 1).await;
    warm(&cache, in_team(10), &[user(1, "a@x", 10, 1)]).await;
}
