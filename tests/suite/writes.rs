//! Bulk writes, upserts, raw SQL, and rows that are loaded together.

use futures_util::future::join_all;
use rapidash::Sql;

use crate::support::*;

matrix!(everywhere: unindexed_filters_and_upserts_leave_nothing_stale, a_primary_key_can_change, raw_sql_invalidates_what_it_declares);
matrix!(databases:
    a_huge_write_goes_table_wide,
    concurrent_upserts_count_every_one,
    a_borrower_that_ends_the_transaction_is_caught,
    a_batch_job_waits_once,
    related_rows_load_in_one_batch,
    chosen_rows_are_warmed_at_boot,
    a_run_of_updates_is_read_back_together,
    a_run_of_updates_is_seen_by_what_follows_it,
    upserts_leave_savepoints_working,
);

pub(crate) async fn unindexed_filters_and_upserts_leave_nothing_stale<DB: TestDb>(
    world: World<DB>,
) {
    let cache = world.users().await;
    let rows = (2..=1000).map(|n| NewUser {
        id: Some(n.into()),
        n: Some(n),
        ..new_user(&format!("{n}@x"), n % 7)
    });
    let (count, used) = counting(&cache, cache.insert_many(rows)).await;
    assert!(count.unwrap() == 999 && used.queries <= 4, "{used:?}");
    let all_agree = async || {
        let emails = (0..=1001).map(|n| format!("{n}@x")).chain(["a@x".into()]);
        for filter in
            [User::ID.is_in(0..=1001), User::EMAIL.is_in(emails), User::TEAM_ID.is_in(0..=20)]
        {
            let query = User::query().filter(filter).order_by(User::ID.asc());
            warm(&cache, query.clone(), &query.bypass_cache().fetch_all(&cache).await.unwrap())
                .await;
        }
    };
    all_agree().await;

    let update = User::query().filter(User::N.gt(500)).update().set(User::TEAM_ID.add(7));
    assert_eq!(
        update.set(User::N.to_sql(Sql::new("n % ").bind(10))).execute(&cache).await.unwrap(),
        500
    );
    assert_eq!(
        User::query().filter(User::EMAIL.like("9%")).delete().execute(&cache).await.unwrap(),
        111
    );
    assert_eq!(in_team(3).limit(2).delete().execute(&cache).await.unwrap(), 2);
    assert_eq!(
        cache.upsert(NewUser { id: Some(1001), ..new_user("a@x", 20) }, User::EMAIL).await.unwrap(),
        user(1, "a@x", 20, 0)
    );
    assert_eq!(
        cache.upsert(NewUser { id: Some(1001), ..new_user("0@x", 20) }, User::EMAIL).await.unwrap(),
        user(1001, "0@x", 20, 0)
    );
    all_agree().await;
    assert_eq!(world.ints("SELECT count(*) FROM users").await, [888]);
    world.assert_invalidated_by_key(&cache);

    assert_fails(
        cache.upsert(NewUser { id: Some(2), ..new_user("new@x", 1) }, User::EMAIL).await,
        ErrorKind::UniqueViolation,
        "",
    );
    assert_fails(
        cache.upsert(new_user("a@x", 1), User::TEAM_ID).await,
        ErrorKind::Usage,
        "not a unique key",
    );
}

pub(crate) async fn a_primary_key_can_change<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let cache = world.users().await;
    for (from, to, change) in [(1, 5, User::ID.to(5)), (5, 7, User::ID.add(2))] {
        warm(&cache, User::find(from), &[user(from, "a@x", 10, 0)]).await;
        warm(&cache, User::find(to), &[]).await;
        assert_eq!(User::find(from).update().set(change).execute(&cache).await.unwrap(), 1);
        warm(&cache, User::find(from), &[]).await;
        for query in [User::find(to), by_email("a@x")] {
            warm(&cache, query, &[user(to, "a@x", 10, 0)]).await;
        }
    }
}

async fn a_huge_write_goes_table_wide<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let cache = world.users().await;
    let last = || User::find(100_001);
    warm(&cache, last(), &[]).await;
    let rows = (2..=100_001).map(|id| NewUser { id: Some(id), ..new_user(&id.to_string(), 20) });
    assert_eq!(cache.insert_many(rows).await.unwrap(), 100_000);
    warm(&cache, last(), &[user(100_001, "100001", 20, 0)]).await;
    assert_eq!(
        User::query().update().set(User::TEAM_ID.to(30)).execute(&cache).await.unwrap(),
        100_001
    );
    warm(&cache, last(), &[user(100_001, "100001", 30, 0)]).await;
    assert_eq!(
        User::query().filter(User::ID.gt(1)).delete().execute(&cache).await.unwrap(),
        100_000
    );
    warm(&cache, last(), &[]).await;
    assert_eq!((cache.stats().table_invalidations, cache.stats().invalidations), (3, 0));
}

/// Users 1 to 300, where the team of each is its id, with all their entries filled.
async fn many_users<DB: TestDb>(world: &World<DB>) -> Cache<DB> {
    let cache = world.users().await;
    User::find(1).delete().execute(&cache).await.unwrap();
    let new = |n: i32| NewUser { id: Some(n.into()), n: Some(0), ..new_user(&format!("{n}@x"), n) };
    cache.insert_many((1..=300).map(new)).await.unwrap();
    many_agree(&cache).await;
    cache
}

async fn many_agree<DB: TestDb>(cache: &Cache<DB>) {
    let emails = (1..=300).map(|n| format!("{n}@x"));
    for filter in [User::ID.is_in(1..=300), User::EMAIL.is_in(emails), User::TEAM_ID.is_in(0..=300)]
    {
        let query = User::query().filter(filter).order_by(User::ID.asc());
        warm(cache, query.clone(), &query.bypass_cache().fetch_all(cache).await.unwrap()).await;
    }
}

async fn raise<DB: TestDb>(tx: &mut Transaction<DB>, ids: std::ops::RangeInclusive<i64>) {
    for id in ids {
        assert_eq!(User::find(id).update().set(User::N.add(1)).execute(&mut *tx).await.unwrap(), 1);
    }
}

async fn a_run_of_updates_is_read_back_together<DB: TestDb>(world: World<DB>) {
    let cache = many_users(&world).await;
    let run = async {
        let mut tx = cache.begin().await.unwrap();
        raise(&mut tx, 1..=300).await;
        raise(&mut tx, 299..=300).await;
        tx.commit().await.unwrap();
    };
    let ((), used) = counting(&cache, run).await;
    assert!(used.queries < 320 && used.invalidations == 900, "{used:?}");
    assert_eq!(n_of(&cache, 300).await, 2);
    many_agree(&cache).await;
}

async fn a_run_of_updates_is_seen_by_what_follows_it<DB: TestDb>(world: World<DB>) {
    let cache = many_users(&world).await;
    let mut tx = cache.begin().await.unwrap();
    raise(&mut tx, 1..=20).await;
    User::find(20).update().set(User::TEAM_ID.to(0)).execute(&mut tx).await.unwrap();
    raise(&mut tx, 21..=30).await;
    User::find(30).delete().execute(&mut tx).await.unwrap();
    raise(&mut tx, 31..=40).await;
    let savepoint = tx.savepoint().await.unwrap();
    raise(&mut tx, 40..=50).await;
    tx.rollback_to(savepoint).await.unwrap();
    raise(&mut tx, 51..=60).await;
    drop(futures_util::FutureExt::now_or_never(in_team(60).fetch_one(&mut tx)));
    assert_eq!(in_team(60).fetch_one(&mut tx).await.unwrap().n, Some(1));
    tx.commit().await.unwrap();
    assert_eq!((n_of(&cache, 40).await, n_of(&cache, 50).await), (1, 0));
    many_agree(&cache).await;

    let mut tx = cache.begin().await.unwrap();
    raise(&mut tx, 101..=120).await;
    tx.rollback().await.unwrap();
    assert_eq!((n_of(&cache, 120).await, cache.stats().table_invalidations), (0, 0));
}

async fn upserts_leave_savepoints_working<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let mut tx = cache.begin().await.unwrap();
    let savepoint = tx.savepoint().await.unwrap();
    for email in ["b@x", "c@x"] {
        tx.upsert(new_user(email, 20), User::EMAIL).await.unwrap();
    }
    tx.rollback_to(savepoint).await.unwrap();
    let kept = tx.upsert(new_user("d@x", 20), User::EMAIL).await.unwrap();
    tx.commit().await.unwrap();
    warm(&cache, in_team(20), &[kept]).await;
}

async fn concurrent_upserts_count_every_one<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let upserts = (0..12).map(|_| {
        let cache = cache.clone();
        tokio::spawn(async move {
            cache.upsert_with(new_user("b@x", 20), User::EMAIL, [User::N.add(1)]).await.unwrap().n
        })
    });
    let mut counts: Vec<_> =
        join_all(upserts).await.into_iter().map(|n| n.unwrap().unwrap()).collect();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(0..12));
    assert_eq!(in_team(20).fetch_one(&cache).await.unwrap().n, Some(11));
}

async fn raw_sql_invalidates_what_it_declares<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let cache = world.users().await;
    let steps = [
        (
            Writes::rows::<User>([1, 1]),
            "UPDATE users SET team_id = 20 WHERE id = 1",
            vec![user(1, "a@x", 20, 0)],
            0,
        ),
        (
            Writes::inserted(by_email("b@x")),
            "INSERT INTO users VALUES (2, 'b@x', 20, 0)",
            vec![user(1, "a@x", 20, 0), user(2, "b@x", 20, 0)],
            0,
        ),
        (
            Writes::none().and(Writes::rows::<User>([1])),
            "DELETE FROM users WHERE id = 1",
            vec![user(2, "b@x", 20, 0)],
            0,
        ),
        (
            Writes::rows::<User>([2, 3]),
            "UPDATE users SET n = 1 WHERE id IN (2, 3)",
            vec![user(2, "b@x", 20, 1)],
            1,
        ),
        (Writes::table::<User>(), "UPDATE users SET n = 2", vec![user(2, "b@x", 20, 2)], 1),
        (Writes::anything(), "UPDATE users SET n = 3", vec![user(2, "b@x", 20, 3)], 1),
        (
            Writes::none(),
            "SELECT * FROM users a JOIN users b ON a.id = b.id",
            vec![user(2, "b@x", 20, 3)],
            0,
        ),
    ];
    let lookups = || {
        [User::TEAM_ID.is_in([10, 20]), User::ID.is_in([1, 2])]
            .map(|filter| User::query().filter(filter).limit(9))
    };
    let mut before = vec![user(1, "a@x", 10, 0)];
    for (writes, sql, after, tables) in steps {
        for query in lookups() {
            warm(&cache, query, &before).await;
        }
        let mut tx = cache.begin().await.unwrap();
        DB::run(tx.connection(writes).await.unwrap(), sql).await.unwrap();
        for query in lookups() {
            assert_eq!(query.fetch_all(&mut tx).await.unwrap(), after, "{sql}");
        }
        let (done, used) = counting(&cache, tx.commit()).await;
        assert_eq!((done.is_ok(), used.table_invalidations), (true, tables), "{sql}");
        before = after;
    }
}

async fn a_borrower_that_ends_the_transaction_is_caught<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let cache = world.users().await;
    for n in 1..=2 {
        warm(&cache, User::find(1), &[user(1, "a@x", 10, n - 1)]).await;
        let mut tx = cache.begin().await.unwrap();
        User::find(1).update().set(User::N.to(n)).execute(&mut tx).await.unwrap();
        DB::run(tx.connection(Writes::none()).await.unwrap(), "COMMIT; BEGIN").await.unwrap();
        if n == 1 {
            assert_fails(tx.commit().await, ErrorKind::Aborted, "lent connection");
            assert_eq!(n_of(&cache, 1).await, 1);
        } else {
            drop(tx);
            eventually("the invalidation", async || n_of(&cache, 1).await == 2).await;
        }
    }

    // On PostgreSQL a failed statement dooms the transaction, though COMMIT would not say so.
    let mut tx = cache.begin().await.unwrap();
    User::find(1).update().set(User::N.to(99)).execute(&mut tx).await.unwrap();
    DB::run(tx.connection(Writes::none()).await.unwrap(), "SELECT * FROM nowhere")
        .await
        .unwrap_err();
    assert_eq!(tx.commit().await.is_ok(), DB::KIND != Kind::Postgres);
    warm(&cache, User::find(1), &[user(1, "a@x", 10, DB::pick(99, 2, 99))]).await;
}

async fn a_batch_job_waits_once<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let mut pending = Vec::new();
    for _ in 0..5 {
        let mut tx = cache.begin().await.unwrap();
        DB::run(
            tx.connection(Writes::table::<User>()).await.unwrap(),
            "UPDATE users SET n = n + 1",
        )
        .await
        .unwrap();
        pending.push(
            tokio::time::timeout(world.lease / 2, tx.commit_deferred()).await.unwrap().unwrap(),
        );
    }
    assert_eq!(world.ints("SELECT n FROM users").await, [5]);
    assert!(tokio::time::timeout(SHORT_LEASE, pending.remove(0).visible()).await.is_err());
}

async fn related_rows_load_in_one_batch<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    cache.insert_many((2..=9).map(|n| new_user(&format!("{n}@x"), 20 + n % 2))).await.unwrap();
    let ids = |rows: Vec<User>| rows.into_iter().map(|row| row.id).collect::<Vec<_>>();
    let newest = || User::query().order_by(User::ID.desc()).offset(1).limit(2);
    for queries in [1, 0] {
        let (groups, used) =
            counting(&cache, newest().fetch_grouped(User::TEAM_ID, [21, 99, 20, 21], &cache)).await;
        assert_eq!(
            groups.unwrap().into_iter().map(ids).collect::<Vec<_>>(),
            [vec![7, 5], vec![], vec![6, 4], vec![7, 5]]
        );
        assert_eq!(used.queries, queries);
    }

    let mut tx = cache.begin().await.unwrap();
    let (owners, used) = counting(
        &cache,
        User::query().fetch_each(User::ID, [Some(3), None, Some(99), Some(2), Some(3)], &mut tx),
    )
    .await;
    assert_eq!(
        owners.unwrap().iter().map(|owner| owner.as_ref().map(|row| row.id)).collect::<Vec<_>>(),
        [Some(3), None, None, Some(2), Some(3)]
    );
    assert_eq!((used.hits, used.queries), (2, 1));

    let by_name = User::query()
        .fetch_each(User::EMAIL, ["A@X".to_owned(), "\u{20bb7}".to_owned()], &cache)
        .await
        .unwrap();
    assert_eq!(by_name, [DB::pick(Some(user(1, "a@x", 10, 0)), None, None), None]);
}

async fn chosen_rows_are_warmed_at_boot<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    world.sql("INSERT INTO users (email, team_id, n) VALUES ('b@x', 10, 1), ('c@x', 20, 1)").await;
    let cache = world
        .builder()
        .read_write::<User>()
        .preload(User::query().filter(User::N.eq(0)))
        .warm_up()
        .await
        .unwrap();
    assert_eq!(cache.stats().fills, 3);
    for (query, rows, hits) in
        [(User::find(1), 1, 1), (by_email("a@x"), 1, 1), (in_team(10), 2, 1), (User::find(3), 1, 0)]
    {
        let (count, used) = counting(&cache, query.count(&cache)).await;
        assert_eq!((count.unwrap(), used.hits), (rows, hits));
    }
}
