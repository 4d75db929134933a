//! Transactions begin late, see their own writes, and roll back when dropped.

use crate::support::*;

matrix!(everywhere: one_that_only_hits_never_reaches_the_database, own_writes_are_seen_and_never_filled, writes_take_few_statements);
matrix!(databases: an_uncached_table_never_reaches_the_cache, a_missing_row_is_not_found);

async fn one_that_only_hits_never_reaches_the_database<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    let transaction = async {
        let mut tx = cache.begin().await.unwrap();
        assert_eq!(User::find(1).fetch_one(&mut tx).await.unwrap().email, "a@x");
        tx.commit().await.unwrap();
    };
    let ((), used) = counting(&cache, transaction).await;
    assert_eq!((used.queries, used.transaction_statements, used.cache_round_trips), (0, 0, 1));
}

async fn own_writes_are_seen_and_never_filled<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let old = [user(1, "a@x", 10, 0)];
    warm(&cache, User::find(7), &[]).await;
    for explicit in [false, true] {
        let mut tx = cache.begin().await.unwrap();
        User::find(1).update().set(User::TEAM_ID.to(20)).execute(&mut tx).await.unwrap();
        assert_eq!(in_team(10).fetch_all(&mut tx).await.unwrap(), []);
        assert_eq!(in_team(20).fetch_all(&mut tx).await.unwrap(), [user(1, "a@x", 20, 0)]);
        assert_eq!(by_email("a@x").fetch_one(&mut tx).await.unwrap().team_id, Some(20));
        let (_, used) = counting(&cache, User::find(7).fetch_all(&mut tx)).await;
        assert_eq!((used.hits, used.queries), (1, 0), "other entries still hit");
        if explicit {
            tx.rollback().await.unwrap();
        } else {
            drop(tx);
        }
        warm(&cache, in_team(10), &old).await;
        warm(&cache, in_team(20), &[]).await;
        warm(&cache, by_email("a@x"), &old).await;
    }
}

async fn writes_take_few_statements<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    // Oracle's MySQL has no RETURNING at all, so it reads each row back.
    let oracle = u64::from(is_oracle::<DB>());
    let (row, used) = counting(&cache, cache.insert(new_user("b@x", 10))).await;
    assert_eq!((used.queries, used.cache_round_trips), (1 + oracle, 2));
    assert_eq!(used.transaction_statements, 3);

    let ((), used) = counting(&cache, set_n(&cache, 2, 1)).await;
    assert_eq!((used.queries, used.cache_round_trips), (1 + oracle, 2));

    let mut row = row.unwrap();
    let (_, used) = counting(&cache, cache.update(&mut row)).await;
    assert_eq!((used.queries, used.cache_round_trips, n_of(&cache, 2).await), (2 + oracle, 2, 0));

    let (rows, used) = counting(&cache, User::find(2).delete().execute(&cache)).await;
    assert_eq!((rows.unwrap(), used.queries, used.cache_round_trips), (1, 1 + oracle, 2));
}

async fn an_uncached_table_never_reaches_the_cache<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let cache = world.builder().uncached::<User>().warm_up().await.unwrap();
    let row = cache.insert(new_user("b@x", 10)).await.unwrap();
    set_n(&cache, 1, 1).await;
    assert_eq!(in_team(10).fetch_all(&cache).await.unwrap(), [user(1, "a@x", 10, 1), row]);
    world.sql("UPDATE users SET n = 2").await;
    assert_eq!(n_of(&cache, 1).await, 2);
    assert_eq!(in_team(10).delete().execute(&cache).await.unwrap(), 2);
    assert_eq!((cache.stats().cache_round_trips, cache.stats().table_invalidations), (0, 0));
}

async fn a_missing_row_is_not_found<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let mut tx = cache.begin().await.unwrap();
    assert_fails(tx.update(&mut user(9, "z@x", 10, 0)).await, ErrorKind::NotFound, "User");
    assert_fails(tx.delete_row(&user(9, "z@x", 10, 0)).await, ErrorKind::NotFound, "User");
    assert_fails(User::find(1).update().execute(&mut tx).await, ErrorKind::Usage, ".set(");
    tx.insert(new_user("b@x", 10)).await.unwrap();
    tx.commit().await.unwrap();
    assert_fails(cache.insert(new_user("b@x", 10)).await, ErrorKind::UniqueViolation, "");
    assert_eq!(in_team(10).count(&cache).await.unwrap(), 2);
}
