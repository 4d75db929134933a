//! What is peculiar to Redis.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rapidash_testkit::{self as testkit, Product};

use super::{MINUTE, get, one, open, set, value};
use crate::store::{Op, Reply, StoreError};

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn losing_the_scripts_repeats_nothing() {
    let real = testkit::Server::start(Product::Redis);
    let server = open(&real.url());
    let append = Op::Append { key: "key", record: b"x", ttl: MINUTE };
    one(&server, append).await;
    assert_eq!(real.command("SCRIPT FLUSH"), "+OK\r\n");
    let replies = server.run(None, &[append, Op::Get { key: "key" }]).await.unwrap();
    assert!(replies.iter().all(|reply| value(reply) == Some(b"xx")), "{replies:?}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_replica_is_unavailable_and_returns_as_another_server() {
    let real = testkit::Server::start(Product::Redis);
    let master = testkit::Server::start(Product::Redis);
    let server = open(&real.url());
    let before = server.identify().await.unwrap();
    real.command(&format!("REPLICAOF 127.0.0.1 {}", master.port()));
    let append = [Op::Append { key: "key", record: b"x", ttl: MINUTE }];
    assert!(matches!(server.run(None, &append).await, Err(StoreError::Unavailable(_))));
    assert!(matches!(server.identify().await, Err(StoreError::Unavailable(_))));
    master.kill();
    while real.command("REPLICAOF NO ONE").starts_with("-LOADING") {}
    assert_ne!(server.identify().await.unwrap(), before);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_full_server_fails_writes_one_by_one() {
    let real = testkit::Server::start(Product::Redis);
    let server = open(&real.url());
    set(&server, "key", b"v").await;
    real.command("CONFIG SET maxmemory 1");
    let write = Op::Set { key: "key", value: b"new", ttl: None };
    let ops = [write, Op::Append { key: "key", record: b"x", ttl: MINUTE }, Op::Get { key: "key" }];
    let replies = server.run(None, &ops).await.unwrap();
    assert!(matches!(replies[..], [Reply::Failed(_), Reply::Failed(_), Reply::Found(..)]));
    assert!(matches!(one(&server, write).await, Reply::Failed(_)));
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn user_password_and_database_are_used() {
    let real = testkit::Server::builder(Product::Redis).args(["--requirepass", "p@ss/1"]).start();
    real.command("AUTH p@ss/1\r\nACL SETUSER app on >secret ~* +@all");
    let at =
        |login, database| open(&format!("redis://{login}127.0.0.1:{}/{database}", real.port()));
    let (default, user, elsewhere) =
        (at(":p%40ss%2F1@", 3), at("app:secret@", 3), at("app:secret@", 0));
    set(&default, "key", b"v").await;
    assert!(get(&user, "key").await.is_some());
    assert!(get(&elsewhere, "key").await.is_none());
    assert_ne!(user.identify().await.unwrap(), elsewhere.identify().await.unwrap());
    for (server, cause) in [
        (at("app:hunter2@", 0), "password"),
        (at("", 0), "Authentication required"),
        (at("app:secret@", 99), "database"),
    ] {
        let error = server.identify().await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers; run scripts/test"]
async fn gathered_gets_find_their_own_values_though_others_are_cancelled() {
    let real = testkit::Server::start(Product::Redis);
    let server = Arc::new(open(&real.url()));
    let stored = |n: usize| (!n.is_multiple_of(5)).then(|| format!("value{n}").into_bytes());
    for n in 0..200 {
        if let Some(value) = stored(n) {
            set(&server, &format!("key{n}"), &value).await;
        }
    }
    let callers = (0..200).map(|caller| {
        let server = server.clone();
        tokio::spawn(async move {
            for n in (caller..caller + 30).map(|n| n % 200) {
                let key = format!("key{n}");
                // One poll joins a batch, and the drop then leaves a hole in it.
                let found = match n % 3 {
                    0 => get(&server, &key).now_or_never(),
                    _ => Some(get(&server, &key).await),
                };
                assert!(found.is_none_or(|found| found == stored(n)), "{key}");
            }
        })
    });
    futures_util::future::try_join_all(callers).await.unwrap();
    assert!(real.command("INFO commandstats").contains("cmdstat_mget"));
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn gathered_gets_leave_no_task_behind_on_a_silent_server() {
    let real = testkit::Server::start(Product::Redis);
    let server = open(&real.url());
    get(&server, "key").await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    real.freeze();
    for _ in 0..20 {
        let gets = futures_util::future::join_all((0..10).map(|_| get(&server, "key")));
        assert!(tokio::time::timeout(Duration::from_millis(1), gets).await.is_err());
    }
    tokio::task::yield_now().await;
    assert!(tasks() <= before + 1, "{} tasks, from {before}", tasks());
}
