//! Values by key.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::support::*;

matrix!(stores: values_are_set_added_and_deleted, many_keys_take_one_round_trip, ttls_are_neither_early_nor_endless, bad_values_are_clear_errors, values_that_serde_buffers_read_back);
matrix!(everywhere: a_transaction_buffers_its_values);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Rank {
    name: String,
    points: Vec<u32>,
}

async fn values_are_set_added_and_deleted<DB: TestDb>(world: World<DB>) {
    let cache = world.builder().warm_up().await.unwrap();
    let rank = Rank { name: "a".into(), points: vec![1, 2] };
    for key in ["rank", "", "a b\r\nflush_all", &"é".repeat(5000)] {
        assert_eq!(cache.get::<Rank>(key).await.unwrap(), None);
        assert!(cache.add(key, &rank).await.unwrap());
        assert!(!cache.add(key, "other").await.unwrap());
        assert_eq!(cache.get::<Rank>(key).await.unwrap().as_ref(), Some(&rank));
        cache.set(key, "other").await.unwrap();
        assert_eq!(cache.get::<String>(key).await.unwrap().unwrap(), "other");
        cache.delete(key).await.unwrap();
        cache.delete(key).await.unwrap();
        assert_eq!(cache.get::<String>(key).await.unwrap(), None);
    }
    assert_eq!((cache.stats().value_hits, cache.stats().value_misses), (8, 8));
}

async fn many_keys_take_one_round_trip<DB: TestDb>(world: World<DB>) {
    let cache = world.builder().warm_up().await.unwrap();
    let calls = async {
        cache.set_many([("a", 1), ("b", 2)]).await.unwrap();
        assert_eq!(
            cache.add_many([("b", 0), ("c", 3), ("c", 0)]).await.unwrap(),
            [false, true, false]
        );
        cache.delete_many(["a", "z"]).await.unwrap();
        assert_eq!(
            cache.get_many::<i32>(["c", "a", "b", "c"]).await.unwrap(),
            [Some(3), None, Some(2), Some(3)]
        );
    };
    let ((), used) = counting(&cache, calls).await;
    assert_eq!((used.cache_round_trips, used.queries), (4, 0));
}

async fn ttls_are_neither_early_nor_endless<DB: TestDb>(world: World<DB>) {
    let cache = world.builder().warm_up().await.unwrap();
    let ttls = [
        Duration::from_millis(500),
        Duration::from_secs(60),
        Duration::from_secs(30 * 86_400 + 1),
        Duration::MAX,
    ];
    let start = Instant::now();
    for (key, ttl) in ["a", "b", "c", "d"].into_iter().zip(ttls) {
        cache.set(key, &1).ttl(ttl).await.unwrap();
    }
    eventually("expiry", async || cache.get::<i32>("a").await.unwrap().is_none()).await;
    assert!(start.elapsed() >= ttls[0]);
    assert_eq!(cache.get_many::<i32>(["b", "c", "d"]).await.unwrap(), [Some(1); 3]);
}

async fn bad_values_are_clear_errors<DB: TestDb>(world: World<DB>) {
    let serverless = world.builder_on(world.pool.clone()).warm_up().await.unwrap();
    assert_fails(serverless.get::<i32>("a").await, ErrorKind::Usage, ".servers(");
    world.sql("DELETE FROM rapidash_control").await;

    let cache = world.builder().warm_up().await.unwrap();
    cache.set("a", "secret").await.unwrap();
    let error = cache.get::<Rank>("a").await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Conversion && !error.to_string().contains("secret"),
        "{error}"
    );
    assert_fails(cache.set("a", &"x".repeat(1 << 20)).await, ErrorKind::Usage, "limit");
    assert_fails(cache.set("a", &1).ttl(Duration::ZERO).await, ErrorKind::Usage, "zero");
    assert_eq!(cache.get::<String>("a").await.unwrap().unwrap(), "secret");
}

async fn values_that_serde_buffers_read_back<DB: TestDb>(world: World<DB>) {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Peer { address: IpAddr },
        Wide { number: u128 },
    }
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Address(IpAddr),
        Other(serde_json::Value),
    }
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Flattened {
        outside: IpAddr,
        #[serde(flatten)]
        inside: Tagged,
    }
    async fn reads_back<DB: TestDb, V>(cache: &Cache<DB>, value: V)
    where
        V: Serialize + serde::de::DeserializeOwned + std::fmt::Debug + Clone + PartialEq,
        V: Send + Sync + 'static,
    {
        let keyspace = cache.keyspace::<str, V>("a").build();
        keyspace.set("key", value.clone()).await.unwrap();
        assert_eq!(keyspace.get("key").await.unwrap().as_deref(), Some(&value));
        cache.set("key", &value).await.unwrap();
        assert_eq!(cache.get("key").await.unwrap(), Some(value));
    }

    let cache = world.builder().warm_up().await.unwrap();
    let address = IpAddr::from([192, 0, 2, 1]);
    let peer = Tagged::Peer { address };
    reads_back(&cache, address).await;
    reads_back(&cache, peer.clone()).await;
    reads_back(&cache, Untagged::Address(address)).await;
    reads_back(&cache, Flattened { outside: address, inside: peer }).await;

    // Serde cannot buffer such a number, whatever the format.
    let keyspace = cache.keyspace::<str, Tagged>("a").build();
    let wide = keyspace.set("key", Tagged::Wide { number: u128::MAX }).await;
    assert_fails(wide, ErrorKind::Conversion, "read back");
}

async fn a_transaction_buffers_its_values<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    cache.set_many([("gone", 1), ("again", 1), ("kept", 1)]).await.unwrap();
    let keys = ["gone", "again", "kept", "new"];
    for commit in [false, true] {
        let mut tx = cache.begin().await.unwrap();
        tx.insert(new_user("b@x", 10)).await.unwrap();
        tx.delete_many(["gone", "again"]).await.unwrap();
        assert_eq!(tx.get::<i32>("gone").await.unwrap(), None);
        assert_eq!(
            tx.add_many([("again", 2), ("kept", 2), ("new", 2), ("new", 3)]).await.unwrap(),
            [true, false, true, false]
        );
        assert_eq!(tx.get_many::<i32>(keys).await.unwrap(), [None, Some(2), Some(1), Some(2)]);
        assert_eq!(cache.get_many::<i32>(keys).await.unwrap(), [Some(1), Some(1), Some(1), None]);
        if commit {
            assert!(tx.commit().await.unwrap().values_applied);
        }
    }
    assert_eq!(cache.get_many::<i32>(keys).await.unwrap(), [None, Some(2), Some(1), Some(2)]);

    let mut tx = cache.begin().await.unwrap();
    assert!(tx.add("raced", &1).await.unwrap());
    cache.set("raced", &2).await.unwrap();
    assert!(!tx.commit().await.unwrap().values_applied);
    assert_eq!(cache.get("raced").await.unwrap(), Some(2));
}
