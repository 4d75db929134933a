//! Callers that go away, and servers that die, hang and return.

use std::time::Duration;

use futures_util::future::join_all;
use rapidash_testkit::{self as testkit, Product, Proxy};
use tokio::time::sleep;

use super::{get, one, open, open_with, set};
use crate::store::{Op, Reply, StoreError};

const TIMEOUT: Duration = Duration::from_secs(2);

macro_rules! on_both_servers {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            #[ignore = "needs servers; run scripts/test"]
            async fn memcached() {
                $test(testkit::Server::start(Product::Memcached)).await;
            }

            #[tokio::test]
            #[ignore = "needs servers; run scripts/test"]
            async fn redis() {
                $test(testkit::Server::start(Product::Redis)).await;
            }
        }
    )*};
}

on_both_servers!(
    a_cancelled_call_keeps_its_reply_to_itself,
    concurrent_callers_share_one_connection,
    a_restart_changes_the_identity,
    a_frozen_server_times_out_and_recovers,
    a_silent_connection_is_replaced,
    only_repeatable_commands_are_retried,
);

async fn a_cancelled_call_keeps_its_reply_to_itself(real: testkit::Server) {
    let proxy = Proxy::start(real.port()).await;
    let server = open(&proxy.url(&real));
    set(&server, "first", &[1; 300_000]).await;
    let token = set(&server, "second", b"2").await;
    let pause = proxy.pause_reply_to(b"first");
    tokio::select! {
        _ = get(&server, "first") => panic!("the reply was not held"),
        () = pause.reached() => pause.resume(),
    }
    // The same token shows that Memcached's connection is the same too.
    assert_eq!(one(&server, Op::Get { key: "second" }).await, Reply::Found("2".into(), token));
}

async fn concurrent_callers_share_one_connection(real: testkit::Server) {
    let connections = || {
        let memcached = real.product() == Product::Memcached;
        let stats = real.command(if memcached { "stats" } else { "INFO stats" });
        let line = stats.lines().find(|line| line.contains("total_connections")).unwrap();
        line.rsplit([' ', ':']).next().unwrap().parse::<u32>().unwrap()
    };
    let before = connections();
    let server = open(&real.url());
    join_all((0..50).map(|_| get(&server, "key"))).await;
    assert_eq!(connections() - before, 2, "the store's connection, and the one that counts");
}

async fn a_restart_changes_the_identity(real: testkit::Server) {
    let server = open(&real.url());
    let before = server.identify().await.unwrap();
    assert_eq!(open(&real.url()).identify().await, Ok(before));
    real.kill();
    assert!(matches!(server.identify().await, Err(StoreError::Unavailable(_))));
    real.restart();
    let read = [Op::Get { key: "key" }];
    assert_eq!(server.run(Some(before), &read).await, Err(StoreError::WrongServer));
    let after = server.identify().await.unwrap();
    assert_eq!(server.run(Some(after), &read).await, Ok(vec![Reply::Missing]));

    // A connection that closed while idle costs no call, even one that cannot be repeated.
    real.restart();
    sleep(Duration::from_millis(100)).await;
    assert_eq!(one(&server, Op::Delete { key: "key" }).await, Reply::Missing);
}

async fn a_frozen_server_times_out_and_recovers(real: testkit::Server) {
    let server = open_with(&real.url(), TIMEOUT);
    set(&server, "key", b"value").await;
    real.freeze();
    assert_eq!(server.run(None, &[Op::Get { key: "other" }]).await, Err(StoreError::Timeout));
    assert_eq!(server.identify().await, Err(StoreError::Timeout));
    assert_eq!(server.purge("other").await, Err(StoreError::Timeout));
    real.thaw();
    sleep(TIMEOUT).await;
    assert_eq!(get(&server, "key").await.unwrap(), b"value");
}

async fn a_silent_connection_is_replaced(real: testkit::Server) {
    let proxy = Proxy::start(real.port()).await;
    let server = open_with(&proxy.url(&real), TIMEOUT);
    set(&server, "key", b"value").await;
    let _never_resumed = proxy.pause_request(b"lost");
    assert_eq!(server.run(None, &[Op::Get { key: "lost" }]).await, Err(StoreError::Timeout));
    assert_eq!(get(&server, "key").await.unwrap(), b"value");
}

async fn only_repeatable_commands_are_retried(real: testkit::Server) {
    let proxy = Proxy::start(real.port()).await;
    let server = open(&proxy.url(&real));
    let with_reply_lost = async |op| {
        let (ops, pause) = ([op], proxy.pause_reply_to(b"cut-key"));
        let cut = async {
            pause.reached().await;
            pause.cut();
        };
        tokio::join!(server.run(None, &ops), cut).0
    };
    let added = with_reply_lost(Op::Add { key: "cut-key", value: b"v", ttl: None }).await;
    assert!(matches!(added, Err(StoreError::Unavailable(_))), "{added:?}");
    let read = with_reply_lost(Op::Get { key: "cut-key" }).await.unwrap();
    assert!(matches!(read[..], [Reply::Found(..)]));
}
