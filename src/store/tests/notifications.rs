//! Publishing and subscribing.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rapidash_testkit::{self as testkit, Product};
use tokio::time::{sleep, timeout};

use super::{one, open, open_with};
use crate::store::{Op, Reply, Server, StoreError};

const SECOND: Duration = Duration::from_secs(1);

fn publish(message: &[u8]) -> Op<'_> {
    Op::Publish { channel: "news", message }
}

async fn subscribe(server: &Server) -> BoxStream<'static, Bytes> {
    server.subscribe("news").await.unwrap().unwrap()
}

async fn next(messages: &mut BoxStream<'static, Bytes>) -> Option<Bytes> {
    timeout(15 * SECOND, messages.next()).await.expect("neither a message nor the end")
}

async fn only_the_asker_stays_connected(real: &testkit::Server) -> bool {
    for _ in 0..100 {
        if real.command("INFO clients").contains("connected_clients:1\r") {
            return true;
        }
        sleep(SECOND / 20).await;
    }
    false
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn other_stores_are_sent_nothing() {
    let real = testkit::Server::start(Product::Memcached);
    real.freeze();
    for server in [open(&real.url()), open("memory://")] {
        assert!(server.subscribe("news").await.unwrap().is_none());
        assert_eq!(server.run(None, &[publish(b"x"); 2]).await, Ok(vec![Reply::Done; 2]));
        assert_eq!(server.round_trips(), 0);
    }
    real.thaw();
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn messages_come_in_order_until_the_connection_closes() {
    let real = testkit::Server::start(Product::Redis);
    let server = open_with(&real.url(), 2 * SECOND);
    let mut messages = subscribe(&server).await;
    let elsewhere = Op::Publish { channel: "other", message: b"x" };
    server.run(None, &[publish(b"\r\n\xff"), elsewhere, publish(b"")]).await.unwrap();
    // Long enough for an unanswered ping to have ended the stream.
    sleep(5 * SECOND).await;
    one(&server, publish(b"pong")).await;
    for expected in [&b"\r\n\xff"[..], b"", b"pong"] {
        assert_eq!(next(&mut messages).await.unwrap(), expected);
    }
    real.command("CLIENT KILL TYPE pubsub");
    assert_eq!(next(&mut messages).await, None);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_silent_server_ends_the_stream_and_confirms_nothing() {
    let real = testkit::Server::start(Product::Redis);
    let server = open_with(&real.url(), 2 * SECOND);
    let mut messages = subscribe(&server).await;
    real.freeze();
    assert_eq!(next(&mut messages).await, None);
    assert_eq!(server.subscribe("news").await.err(), Some(StoreError::Timeout));
    real.thaw();
    assert!(only_the_asker_stays_connected(&real).await);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn only_a_consumer_that_falls_behind_is_cut_off() {
    let real = testkit::Server::start(Product::Redis);
    let server = open(&real.url());
    let (mut prompt, idle) = (subscribe(&server).await, subscribe(&server).await);
    for n in 0..24 {
        one(&server, publish(&vec![n; 512 * 1024])).await;
        assert_eq!(next(&mut prompt).await.unwrap()[0], n);
    }
    let kept: Vec<_> = timeout(3 * SECOND, idle.map(|message| message[0]).collect()).await.unwrap();
    assert_eq!(kept, (0..15).collect::<Vec<u8>>());
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn dropping_the_stream_closes_its_connection() {
    let real = testkit::Server::start(Product::Redis);
    let messages = subscribe(&open(&real.url())).await;
    assert!(real.command("INFO stats").contains("pubsub_channels:1\r"));
    drop(messages);
    assert!(only_the_asker_stays_connected(&real).await);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_subscription_logs_in_and_keeps_the_password_out_of_errors() {
    let real = testkit::Server::builder(Product::Redis).args(["--requirepass", "secret"]).start();
    real.command("AUTH secret\r\nACL SETUSER deaf on >hunter2 ~* resetchannels +@all");
    let at = |login| open(&format!("redis://{login}127.0.0.1:{}/3", real.port()));
    let mut messages = subscribe(&at(":secret@")).await;
    assert_eq!(one(&at("deaf:hunter2@"), publish(b"refused")).await, Reply::Done);
    one(&at(":secret@"), publish(b"x")).await;
    assert_eq!(next(&mut messages).await.unwrap(), "x");
    for (login, cause) in [(":hunter2@", "password"), ("deaf:hunter2@", "permissions")] {
        let error = at(login).subscribe("news").await.err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}
