//! What every store does alike.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use rapidash_testkit::{self as testkit, Cluster, Product};
use tokio::time::{Instant, sleep};

use super::{MINUTE, get, one, open, set, token, value};
use crate::store::{MAX_KEY, MAX_VALUE, Op, Reply, Server, StoreError};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::steady);

macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn memory() {
                $test(open("memory://")).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs servers; run scripts/test"]
            async fn memcached() {
                $test(open(&testkit::Server::shared(Product::Memcached).url())).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs servers; run scripts/test"]
            async fn redis() {
                $test(open(&testkit::Server::shared(Product::Redis).url())).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs servers; run scripts/test"]
            async fn cluster() {
                $test(open(&CLUSTER.url())).await;
            }
        }
    )*};
}

on_every_store!(
    a_batch_runs_in_order,
    a_token_names_one_version,
    bad_commands_fail_alone,
    large_concurrent_batches_get_their_own_replies,
    concurrent_appends_all_land,
    appends_do_not_lose_to_deletes,
    increments_are_exact,
    concurrent_increments_all_land,
    a_counter_keeps_its_first_ttl,
    a_publish_leaves_its_batch_alone,
    items_expire_but_never_early,
    another_identity_is_sent_nothing,
    purge_takes_its_prefix_and_no_more,
);

async fn a_batch_runs_in_order(server: Server) {
    let key = "order";
    let binary = b"\r\nEN\r\n\0\xff";
    let ops = [
        Op::Get { key },
        Op::Add { key, value: b"", ttl: None },
        Op::Add { key, value: b"second", ttl: Some(MINUTE) },
        Op::Get { key },
        Op::Set { key, value: binary, ttl: Some(MINUTE) },
        Op::Append { key, record: b"!", ttl: MINUTE },
        Op::Delete { key },
        Op::Delete { key },
    ];
    use Reply::{Deleted, Found, Missing, Refused, Stored};
    let replies = server.run(None, &ops).await.unwrap();
    let [Missing, Stored(_), Refused, Found(empty, _), Stored(_), Found(both, _), Deleted, Missing] =
        &replies[..]
    else {
        panic!("{replies:?}");
    };
    assert!(empty.is_empty());
    assert_eq!(both[..], [&binary[..], b"!"].concat());
    assert_eq!(server.round_trips(), 1);
}

async fn a_token_names_one_version(server: Server) {
    let key = "token";
    let swap = |token, value| Op::Swap { key, token, value, ttl: Some(MINUTE) };
    let first = set(&server, key, b"1").await;
    assert_eq!(token(one(&server, Op::Get { key }).await), first);
    let second = token(one(&server, swap(&first, b"2")).await);
    assert_eq!(one(&server, swap(&first, b"3")).await, Reply::Refused);
    let third = token(one(&server, Op::Append { key, record: b"+", ttl: MINUTE }).await);
    assert_eq!(one(&server, Op::DeleteIf { key, token: &second }).await, Reply::Refused);
    assert_eq!(get(&server, key).await.unwrap(), b"2+");
    let fourth = token(one(&server, Op::Swap { key, token: &third, value: b"4", ttl: None }).await);
    assert_eq!(one(&server, Op::DeleteIf { key, token: &fourth }).await, Reply::Deleted);
    assert_eq!(one(&server, Op::DeleteIf { key, token: &fourth }).await, Reply::Refused);
    assert_eq!(one(&server, swap(&fourth, b"5")).await, Reply::Refused);
    assert_eq!(get(&server, key).await, None);
}

async fn bad_commands_fail_alone(server: Server) {
    let key = &"k".repeat(MAX_KEY);
    let largest = vec![7; MAX_VALUE];
    set(&server, key, &largest).await;
    let too_long = "k".repeat(MAX_KEY + 1);
    for bad in ["", "a b", "a\r\nb", "é", &too_long] {
        let replies = server.run(None, &[Op::Get { key: bad }, Op::Get { key }]).await.unwrap();
        assert!(matches!(replies[..], [Reply::Failed(_), Reply::Found(..)]), "{bad:?}");
    }
    let too_large = Op::Set { key, value: &vec![0; 2 * MAX_VALUE], ttl: None };
    assert!(matches!(one(&server, too_large).await, Reply::Failed(_)));
    assert!(get(&server, key).await == Some(largest));
}

async fn large_concurrent_batches_get_their_own_replies(server: Server) {
    // Together they are more than a connection queues.
    let server = &server;
    join_all((0..24).map(|task| async move {
        let keys: Vec<_> = (0..100).map(|n| format!("large:{task}:{n}")).collect();
        let values: Vec<_> = keys.iter().map(|key| key.repeat(500).into_bytes()).collect();
        let sets = keys.iter().zip(&values).map(|(key, value)| Op::Set { key, value, ttl: None });
        server.run(None, &sets.collect::<Vec<_>>()).await.unwrap();
        let gets: Vec<_> = keys.iter().map(|key| Op::Get { key }).collect();
        let replies = server.run(None, &gets).await.unwrap();
        assert!(replies.iter().map(value).eq(values.iter().map(|value| Some(&value[..]))));
    }))
    .await;
}

async fn concurrent_appends_all_land(server: Server) {
    let server = Arc::new(server);
    let tasks = (0..200).map(|n: u8| {
        let server = server.clone();
        tokio::spawn(async move {
            let reply =
                one(&server, Op::Append { key: "appends", record: &[n], ttl: MINUTE }).await;
            assert!(value(&reply).unwrap().contains(&n));
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    let mut records = get(&server, "appends").await.unwrap();
    records.sort_unstable();
    assert!(records.into_iter().eq(0..200));
}

async fn appends_do_not_lose_to_deletes(server: Server) {
    let (key, rival) = ("contended", open(server.name()));
    let appends = [Op::Append { key, record: b"x", ttl: MINUTE }; 100];
    let deletes = [Op::Delete { key }; 300];
    for _ in 0..30 {
        let (replies, _) = tokio::join!(server.run(None, &appends), rival.run(None, &deletes));
        for reply in replies.unwrap() {
            assert!(matches!(reply, Reply::Found(..) | Reply::Missing), "{reply:?}");
        }
    }
}

async fn items_expire_but_never_early(server: Server) {
    let short = Duration::from_millis(500);
    let lasting = [MINUTE, 30 * 24 * 60 * MINUTE + Duration::from_secs(1), Duration::MAX];
    let started = Instant::now();
    for ttl in [Duration::ZERO, short].into_iter().chain(lasting) {
        let key = &format!("ttl:set:{ttl:?}");
        token(one(&server, Op::Set { key, value: b"v", ttl: Some(ttl) }).await);
        // An append replaces the TTL that the item had.
        let key = &format!("ttl:append:{ttl:?}");
        let old = lasting.contains(&ttl).then_some(short);
        token(one(&server, Op::Set { key, value: b"v", ttl: old }).await);
        value(&one(&server, Op::Append { key, record: b"v", ttl }).await);
    }
    for kind in ["set", "append"] {
        for ttl in [short, Duration::ZERO] {
            while get(&server, &format!("ttl:{kind}:{ttl:?}")).await.is_some() {
                assert!(started.elapsed() < MINUTE / 2, "{kind} {ttl:?} never expired");
                sleep(Duration::from_millis(20)).await;
            }
            assert!(started.elapsed() >= ttl);
        }
        for ttl in lasting {
            assert!(get(&server, &format!("ttl:{kind}:{ttl:?}")).await.is_some(), "{kind} {ttl:?}");
        }
    }
}

async fn another_identity_is_sent_nothing(server: Server) {
    let identity = server.identify().await.unwrap();
    let write = [Op::Set { key: "identity", value: b"v", ttl: None }];
    assert_eq!(server.run(Some(!identity), &write).await, Err(StoreError::WrongServer));
    let read = server.run(Some(identity), &[Op::Get { key: "identity" }]).await;
    assert_eq!(read, Ok(vec![Reply::Missing]));
}

async fn purge_takes_its_prefix_and_no_more(server: Server) {
    let prefix = r"purge[*]%41\:";
    let keys: Vec<_> = (0..20_000).map(|n| format!("{prefix}{n}")).collect();
    let sets: Vec<_> = keys.iter().map(|key| Op::Set { key, value: b"v", ttl: None }).collect();
    let gets: Vec<_> = keys.iter().map(|key| Op::Get { key }).collect();
    server.run(None, &sets).await.unwrap();
    set(&server, "purge*%41:kept", b"v").await;
    let identity = server.identify().await.unwrap();
    // Reads move items about, and a second purge competes for Memcached's one crawler.
    let (purged, other, _) =
        tokio::join!(server.purge(prefix), server.purge("rapidash"), server.run(None, &gets));
    assert_eq!((purged, other), (Ok(()), Ok(())));
    assert_eq!(server.run(None, &gets).await.unwrap(), vec![Reply::Missing; keys.len()]);
    assert!(get(&server, "purge*%41:kept").await.is_some());
    assert_eq!(server.identify().await, Ok(identity));
}

const ZERO: u64 = 1 << 62;

fn increment(key: &str, by: i64, ttl: Duration) -> Op<'_> {
    Op::Increment { key, by, initial: ZERO, ttl }
}

fn count(reply: &Reply) -> i64 {
    let digits = str::from_utf8(value(reply).unwrap()).unwrap();
    digits.trim_matches(' ').parse::<i64>().unwrap() - ZERO as i64
}

async fn increments_are_exact(server: Server) {
    let (key, far) = ("counter", 1 << 60);
    let steps = [-3, 0, 4, far, -far, -far].map(|by| increment(key, by, MINUTE));
    let replies = server.run(None, &steps).await.unwrap();
    assert_eq!(replies.iter().map(count).collect::<Vec<_>>(), [-3, -3, 1, far + 1, 1, 1 - far]);
    assert_eq!(count(&one(&server, Op::Get { key }).await), 1 - far);
    assert!(!steps[0].is_repeatable());
    for text in [&b"text"[..], b""] {
        set(&server, key, text).await;
        let replies = server.run(None, &[steps[2], Op::Get { key }]).await.unwrap();
        assert!(matches!(replies[0], Reply::Failed(_)), "{replies:?}");
        assert_eq!(value(&replies[1]), Some(text));
    }
}

async fn concurrent_increments_all_land(server: Server) {
    let calls = (0..200).map(|_| one(&server, increment("crowded-counter", 1, MINUTE)));
    let mut counts: Vec<_> = join_all(calls).await.iter().map(count).collect();
    counts.sort_unstable();
    assert_eq!(counts, (1..=200).collect::<Vec<_>>());
}

async fn a_counter_keeps_its_first_ttl(server: Server) {
    let second = Duration::from_secs(1);
    let ops = [
        increment("brief-counter", 1, second),
        increment("brief-counter", 1, MINUTE),
        increment("lasting-counter", 1, MINUTE),
        increment("lasting-counter", 1, second),
    ];
    server.run(None, &ops).await.unwrap();
    sleep(second * 9 / 2).await;
    assert_eq!(get(&server, "brief-counter").await, None);
    assert_eq!(count(&one(&server, Op::Get { key: "lasting-counter" }).await), 2);
}

async fn a_publish_leaves_its_batch_alone(server: Server) {
    let key = "published";
    let publish = Op::Publish { channel: "not a key", message: b"\r\nmn\r\n" };
    let ops = [publish, Op::Set { key, value: b"v", ttl: None }, publish, Op::Get { key }];
    use Reply::{Done, Found, Stored};
    let replies = server.run(None, &ops).await.unwrap();
    assert!(matches!(replies[..], [Done, Stored(_), Done, Found(..)]), "{replies:?}");
    assert_eq!(one(&server, publish).await, Done);
    assert!(publish.is_repeatable());
}
