//! Readers and writers that overlap.

use futures_util::future::join_all;

use crate::support::*;

matrix!(everywhere: an_uncommitted_write_is_not_seen, readers_of_a_cold_row_share_one_select, a_hot_row_loses_no_update_and_is_never_stale);
matrix!(database_servers: a_paused_read_cannot_fill_an_old_row);
matrix!(cache_servers: a_delayed_fill_loses_to_a_write);

async fn an_uncommitted_write_is_not_seen<DB: TestDb>(world: World<DB>) {
    let a = world.users().await;
    let b = world.other(&a).await;
    let mut tx = a.begin().await.unwrap();
    User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.unwrap();
    assert_eq!(User::find(1).fetch_one(&mut tx).await.unwrap().n, Some(1));
    warm(&b, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    tx.commit().await.unwrap();

    let (n, used) = counting(&b, n_of(&b, 1)).await;
    assert_eq!((n, used.hits, used.queries), (1, 1, 0), "the row is written through");
}

async fn readers_of_a_cold_row_share_one_select<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    // After a second, a reader stops waiting for another's load.
    let (rows, used) = within(std::time::Duration::from_secs(1), async || {
        let readers = async { join_all((0..8).map(|_| tokio::spawn(read(cache.clone())))).await };
        let round = counting(&cache, readers).await;
        cache.invalidate_rows([&user(1, "a@x", 10, 0)]).await.unwrap();
        round
    })
    .await;
    assert!(rows.into_iter().all(|row| row.unwrap() == user(1, "a@x", 10, 0)));
    assert_eq!(used.queries, 1);
}

async fn read<DB: TestDb>(cache: Cache<DB>) -> User {
    User::find(1).fetch_one(&cache).await.unwrap()
}

async fn a_paused_read_cannot_fill_an_old_row<DB: TestDb>(world: World<DB>) {
    let b = world.users().await;
    let (proxy, pool) = world.proxied_pool(2).await;
    let a = world.builder_on(pool).read_write::<User>().warm_up().await.unwrap();

    let pause = proxy.pause_reply_to(b"a@x");
    let paused = tokio::spawn({
        let a = a.clone();
        async move { by_email("a@x").fetch_one(&a).await.unwrap() }
    });
    pause.reached().await;
    set_n(&b, 1, 1).await;
    assert_eq!(
        by_email("a@x").fetch_one(&a).await.unwrap().n,
        Some(1),
        "a later reader does not join the old load"
    );
    pause.resume();
    assert_eq!(paused.await.unwrap().n, Some(0));
    for cache in [&a, &b] {
        warm(cache, by_email("a@x"), &[user(1, "a@x", 10, 1)]).await;
    }
}

async fn a_delayed_fill_loses_to_a_write<DB: TestDb>(mut world: World<DB>) {
    let proxy = world.proxy_store().await;
    let a = world.users().await;
    let b = world.other(&a).await;

    // Only the fill holds the row's own bytes.
    let pause = proxy.pause_request(b"\xa3a@x");
    assert_eq!(in_team(10).fetch_one(&a).await.unwrap().n, Some(0));
    pause.reached().await;
    set_n(&b, 1, 1).await;
    pause.resume();
    for cache in [&a, &b] {
        warm(cache, in_team(10), &[user(1, "a@x", 10, 1)]).await;
    }
}

pub(crate) async fn a_hot_row_loses_no_update_and_is_never_stale<DB: TestDb>(world: World<DB>) {
    let a = world.users().await;
    let b = world.other(&a).await;
    let writers = (0..6).map(|task| {
        let (writer, reader) =
            if task % 2 == 0 { (a.clone(), b.clone()) } else { (b.clone(), a.clone()) };
        tokio::spawn(async move {
            for _ in 0..15 {
                let mut tx = writer.begin().await.unwrap();
                User::find(1).update().set(User::N.add(1)).execute(&mut tx).await.unwrap();
                let written = User::find(1).fetch_one(&mut tx).await.unwrap().n;
                tx.commit().await.unwrap();
                for query in [User::find(1), by_email("a@x"), in_team(10)] {
                    assert!(query.fetch_one(&reader).await.unwrap().n >= written);
                }
            }
        })
    });
    join_all(writers).await.into_iter().for_each(Result::unwrap);
    warm(&b, in_team(10), &[user(1, "a@x", 10, 90)]).await;
    [&a, &b].into_iter().for_each(|cache| world.assert_invalidated_by_key(cache));
}
