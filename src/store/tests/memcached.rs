//! What is peculiar to Memcached.

use std::time::Duration;

use rapidash_testkit::{self as testkit, Product, Proxy};

use super::{MINUTE, get, one, open, set, value};
use crate::store::{MAX_VALUE, Op, Reply, Token};

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_token_from_before_a_restart_is_refused() {
    let real = testkit::Server::start(Product::Memcached);
    let server = open(&real.url());
    let token = &set(&server, "key", b"old").await;
    real.restart();
    let ids = [token, &set(&server, "key", b"new").await].map(|token| match token {
        Token::Version { id, .. } => *id,
        Token::Content(_) => panic!("Memcached has versions"),
    });
    assert_eq!(ids[0], ids[1], "the server reuses the CAS id");
    let ops = [
        Op::Swap { key: "key", token, value: b"stale", ttl: None },
        Op::DeleteIf { key: "key", token },
    ];
    assert_eq!(server.run(None, &ops).await, Ok(vec![Reply::Refused, Reply::Refused]));
    assert_eq!(get(&server, "key").await.unwrap(), b"new");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_long_ttl_has_its_length_on_the_server() {
    let real = testkit::Server::shared(Product::Memcached);
    let seconds = 30 * 24 * 60 * 60 + 1;
    let ttl = Some(Duration::from_secs(seconds));
    one(&open(&real.url()), Op::Set { key: "long-ttl", value: b"v", ttl }).await;
    let reply = real.command("mg long-ttl t");
    let left: u64 = reply.trim().strip_prefix("HD t").unwrap().parse().unwrap();
    assert!(left.abs_diff(seconds) < 10, "{reply}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_lower_item_limit_erases_nothing() {
    let args = ["-I", "512k", "-o", "slab_chunk_max=16384"];
    let real = testkit::Server::builder(Product::Memcached).args(args).start();
    let server = open(&real.url());
    let half = &[1; 300_000];
    set(&server, "key", half).await;
    for op in [
        Op::Set { key: "key", value: &vec![0; MAX_VALUE], ttl: None },
        Op::Append { key: "key", record: half, ttl: MINUTE },
    ] {
        assert!(matches!(one(&server, op).await, Reply::Failed(_)));
    }
    assert!(get(&server, "key").await.unwrap() == half);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn an_append_is_one_round_trip() {
    let real = testkit::Server::shared(Product::Memcached);
    let proxy = Proxy::start(real.port()).await;
    let server = open(&proxy.url(real));
    get(&server, "one-trip").await;
    let before = proxy.round_trips();
    let reply = one(&server, Op::Append { key: "one-trip", record: b"r", ttl: MINUTE }).await;
    assert_eq!((value(&reply), proxy.round_trips() - before), (Some(&b"r"[..]), 1));
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_flush_changes_the_identity() {
    let real = testkit::Server::start(Product::Memcached);
    let server = open(&real.url());
    let before = server.identify().await.unwrap();
    real.command("flush_all");
    assert_ne!(server.identify().await.unwrap(), before);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_server_without_cas_is_refused() {
    let real = testkit::Server::builder(Product::Memcached).args(["-C"]).start();
    let error = open(&real.url()).identify().await.unwrap_err();
    assert!(error.to_string().contains("without -C"), "{error}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn an_unknown_item_limit_is_found() {
    let args = ["-I", "512k", "-o", "slab_chunk_max=16384"];
    let real = testkit::Server::builder(Product::Memcached).args(args).start();
    let proxy = Proxy::start(real.port()).await;
    proxy.replace("stats settings", "stats unknown_");
    let (server, half) = (open(&proxy.url(&real)), &[1; 300_000]);
    assert_eq!(server.identify().await, open(&real.url()).identify().await);
    set(&server, "key", half).await;
    let too_large = Op::Set { key: "key", value: &vec![0; MAX_VALUE], ttl: None };
    assert!(matches!(one(&server, too_large).await, Reply::Failed(_)));
    assert!(get(&server, "key").await.unwrap() == half);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn an_item_on_flash_is_appended_to() {
    // The server's own folder is its working directory.
    let extstore = "ext_page_size=4,ext_wbuf_size=2,ext_item_age=1,ext_path=extstore:64M";
    // A read must not bring the item back to memory.
    let args = ["-o", extstore, "-o", "ext_recache_rate=0"];
    let real = testkit::Server::builder(Product::Memcached).args(args).start();
    let server = open(&real.url());
    let items = [("small", vec![1; 2000]), ("largest", vec![2; MAX_VALUE])];
    for (key, item) in &items {
        set(&server, key, item).await;
    }
    let started = std::time::Instant::now();
    while !real.command("stats").contains("extstore_objects_written 2\r") {
        assert!(started.elapsed() < MINUTE, "the items never left memory");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    for (key, item) in &items {
        let reply = one(&server, Op::Append { key, record: b"mark", ttl: MINUTE }).await;
        let marked = [item, &b"mark"[..]].concat();
        assert!(value(&reply) == Some(&marked) && get(&server, key).await == Some(marked));
        let delete = Op::DeleteIf { key, token: &super::token(reply) };
        assert_eq!(one(&server, delete).await, Reply::Deleted);
    }
}
