//! Trouble that is one process's own, and must not take a healthy server from the others.

use std::time::Duration;

use rapidash::{Breaker, BreakerState, Health};
use rapidash_testkit::Mode;

use super::health;
use crate::support::*;

matrix!(store_servers: a_call_that_times_out_fences_nothing, an_open_breaker_fences_nothing);

/// A stalled process finds its timer run out and no reply read, as here.
async fn a_call_that_times_out_fences_nothing<DB: TestDb>(mut world: World<DB>) {
    world.lease = Duration::from_secs(10);
    let proxy = world.proxy_store().await;
    let reader = world.users().await;
    let writer = world.builder().timeout(Duration::from_secs(2)).read_write::<User>();
    let writer = writer.warm_up().await.unwrap();
    let key = b"users:id:1";
    warm(&reader, User::find(1), &[user(1, "a@x", 10, 0)]).await;

    let mark = proxy.pause_reply_to(key);
    tokio::join!(set_n(&writer, 1, 1), mark.reached());
    assert_eq!((n_of(&reader, 1).await, writer.stats().fences), (1, 0));
    warm(&reader, User::find(1), &[user(1, "a@x", 10, 1)]).await;

    let mark = proxy.pause_reply_to(key);
    let (_, _release) = tokio::join!(set_n(&writer, 1, 2), async {
        mark.reached().await;
        let release = proxy.pause_request(key);
        mark.resume();
        release.reached().await;
        release
    });
    let used = writer.stats();
    assert_eq!((used.fences, used.table_invalidations, health(&writer)), (0, 0, Health::Up));
    warm(&reader, User::find(1), &[user(1, "a@x", 10, 2)]).await;
}

async fn an_open_breaker_fences_nothing<DB: TestDb>(mut world: World<DB>) {
    world.lease = Duration::from_secs(10);
    let proxy = world.proxy_store().await;
    let reader = world.users().await;
    let breaker = Breaker::new().open_duration(Duration::from_secs(3600));
    let writer = world.builder().breaker(breaker).read_write::<User>().warm_up().await.unwrap();
    proxy.set_mode(Mode::Refuse);
    while writer.status().servers[0].breaker != BreakerState::Open {
        writer.get::<i32>("key").await.unwrap();
    }
    proxy.set_mode(Mode::Pass);
    warm(&reader, User::find(1), &[user(1, "a@x", 10, 0)]).await;

    set_n(&writer, 1, 1).await;
    assert_eq!((n_of(&reader, 1).await, writer.stats().fences), (1, 0));
    let warnings = writer.status().warnings;
    assert!(warnings.iter().any(|it| it.contains("circuit breaker")), "{warnings:?}");
}
