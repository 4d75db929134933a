//! Futures that are dropped half-way, on a pool of one connection.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::poll_fn;
use tokio_stream::StreamExt;

use crate::support::*;

matrix!(everywhere: a_read_can_be_dropped_anywhere, a_transaction_can_be_dropped_anywhere);
matrix!(databases: a_stream_can_be_dropped_inside_a_transaction, a_cancelled_write_cannot_be_committed);

/// Drops `work` at its `wait`th wait. Tells whether it finished first.
async fn drop_at(wait: usize, work: impl Future) -> bool {
    let (mut work, mut waits) = (pin!(work), 0);
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if waits == wait => Poll::Ready(false),
        Poll::Pending => {
            waits += 1;
            Poll::Pending
        }
    })
    .await
}

/// A quick server can answer before it is awaited, so one early finish does not end a sweep.
const FEWEST_ROUNDS: usize = 8;

async fn on_one_connection<DB: TestDb>(world: &World<DB>) -> Cache<DB> {
    world.sql(USERS).await;
    world
        .builder_on(connect(&world.url, 1).await)
        .servers(&world.servers)
        .read_write::<User>()
        .warm_up()
        .await
        .unwrap()
}

async fn a_read_can_be_dropped_anywhere<DB: TestDb>(world: World<DB>) {
    let cache = on_one_connection(&world).await;
    for wait in 0.. {
        // Each round's statement is new, so that it is dropped while being prepared too.
        let cold = (0..wait).fold(User::query(), |query, n| query.filter(User::ID.ne(-(n as i64))));
        let uncached = drop_at(wait, cold.fetch_all(&cache)).await;
        let cached = drop_at(wait, User::find(100 + wait as i64).fetch_all(&cache)).await;
        assert_eq!(User::query().fetch_all(&cache).await.unwrap(), [user(1, "a@x", 10, 0)]);
        warm(&cache, User::find(100 + wait as i64), &[]).await;
        warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
        if uncached && cached && wait >= FEWEST_ROUNDS {
            break;
        }
    }
}

async fn a_transaction_can_be_dropped_anywhere<DB: TestDb>(world: World<DB>) {
    let cache = on_one_connection(&world).await;
    for wait in 0.. {
        let n = wait as i32 + 1;
        let finished = drop_at(wait, async {
            let mut tx = cache.begin().await.unwrap();
            let mut row = User::find(1).fetch_one(&mut tx).await.unwrap();
            row.n = Some(n);
            tx.update(&mut row).await.unwrap();
            tx.commit().await.unwrap();
        });
        let finished = finished.await;
        // This waits for the connection. Were a transaction left open on it, nobody else would see the write.
        DB::run(
            &mut cache.pool().acquire().await.unwrap(),
            &format!("INSERT INTO users (email) VALUES ('{n}')"),
        )
        .await
        .unwrap();
        assert_eq!(world.ints("SELECT count(*) FROM users").await, [i64::from(n) + 1]);
        let stored = world.ints("SELECT n FROM users WHERE id = 1").await[0] as i32;
        warm(&cache, User::find(1), &[user(1, "a@x", 10, stored)]).await;
        warm(&cache, in_team(10), &[user(1, "a@x", 10, stored)]).await;
        assert!(stored == n || !finished, "a commit that returned is lost");
        if finished && wait >= FEWEST_ROUNDS {
            break;
        }
    }
}

async fn a_stream_can_be_dropped_inside_a_transaction<DB: TestDb>(world: World<DB>) {
    let cache = on_one_connection(&world).await;
    let mut tx = cache.begin().await.unwrap();
    tx.insert_many((0..500).map(|n| new_user(&n.to_string(), 20))).await.unwrap();
    let first = User::query().order_by(User::ID.asc()).fetch(&mut tx).next().await;
    assert_eq!(first.unwrap().unwrap().id, 1);
    assert_eq!(in_team(20).count(&mut tx).await.unwrap(), 500);
    tx.commit().await.unwrap();
    assert_eq!(world.ints("SELECT count(*) FROM users").await, [501]);
}

async fn a_cancelled_write_cannot_be_committed<DB: TestDb>(world: World<DB>) {
    let cache = on_one_connection(&world).await;
    let mut tx = cache.begin().await.unwrap();
    tx.insert(new_user("b@x", 10)).await.unwrap();
    let slow = User::find(1).update().set(User::EMAIL.to_sql(rapidash::Sql::new(DB::pick(
        "SLEEP(0.3)",
        "pg_sleep(0.3)::text",
        "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up LIMIT 2000000) SELECT max(n) FROM up",
    ))));
    assert!(tokio::time::timeout(Duration::from_millis(20), slow.execute(&mut tx)).await.is_err());
    assert_fails(tx.commit().await, ErrorKind::Aborted, "cancelled");
    warm(&cache, in_team(10), &[user(1, "a@x", 10, 0)]).await;
}
