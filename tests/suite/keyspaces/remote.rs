//! Conditional writes, counters, tags and locks.

use futures_util::future::join_all;
use rapidash::Found;

use super::*;

matrix!(stores:
    entries_are_set_touched_and_expire,
    compare_and_swap_loses_no_update,
    counters_are_atomic_and_signed,
    tags_and_whole_keyspaces_are_invalidated,
    names_prefixes_and_types_keep_values_apart,
    large_values_are_compressed,
    a_lock_has_one_owner_and_expires,
    one_caller_gets_the_lock_and_the_others_its_value,
);

async fn entries_are_set_touched_and_expire<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    for keyspace in site.forms().map(KeyspaceBuilder::build) {
        let odd = "a b\r\n{é}".repeat(100);
        keyspace.set_many([("a", 1), (&*odd, 2), ("", 3)]).await.unwrap();
        keyspace.set("short", 4).ttl(SECOND).await.unwrap();
        keyspace.set("long", 5).ttl(Duration::MAX).await.unwrap();
        site.clock.advance(20 * SECOND);
        assert_eq!(keyspace.remaining_ttl("a").await.unwrap(), Some(40 * SECOND));
        assert!(
            keyspace.touch("a", 5 * MINUTE).await.unwrap()
                && !keyspace.touch("short", MINUTE).await.unwrap()
        );
        keyspace.delete_many(["", "never"]).await.unwrap();
        assert_eq!(
            keyspace.get_many([&*odd, "", "short"]).await.unwrap(),
            [Some(2.into()), None, None]
        );

        site.clock.advance(MINUTE);
        assert_eq!(
            keyspace.get_many(["a", &*odd, "long"]).await.unwrap(),
            [Some(1.into()), None, Some(5.into())]
        );
        assert_eq!(keyspace.remaining_ttl("a").await.unwrap(), Some(4 * MINUTE));
    }
    let jittered = site.far("jittered").jitter(0.5).build();
    let mut ttls = Vec::new();
    for key in ["a", "b", "c", "d"] {
        jittered.set(key, 1).await.unwrap();
        ttls.extend(jittered.remaining_ttl(key).await.unwrap());
    }
    assert!(
        ttls.iter().all(|ttl| (MINUTE..=90 * SECOND).contains(ttl))
            && ttls.iter().any(|ttl| *ttl != ttls[0])
    );
}

async fn compare_and_swap_loses_no_update<DB: TestDb>(world: World<DB>) {
    for keyspace in Site::new(&world).forms().map(KeyspaceBuilder::build) {
        let adders = (0..16).map(|_| {
            let keyspace = keyspace.clone();
            tokio::spawn(async move {
                while let (number, version) = keyspace.get_versioned("key").await.unwrap()
                    && !keyspace
                        .compare_and_swap("key", version, number.map_or(1, |number| *number + 1))
                        .await
                        .unwrap()
                {}
            })
        });
        join_all(adders).await.into_iter().for_each(Result::unwrap);
        assert_eq!(got(&keyspace, "key").await, Some(16));

        let (_, version) = keyspace.get_versioned("key").await.unwrap();
        keyspace.set("key", 16).await.unwrap();
        assert!(
            !keyspace.compare_and_swap("key", version, 0).await.unwrap(),
            "the same value is another write"
        );
        assert!(!keyspace.add("key", 0).await.unwrap());
    }
}

async fn counters_are_atomic_and_signed<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let keyspace = site.far("a").build();
    let mut counts: Vec<_> = join_all((0..50).map(|_| keyspace.increment("key", -1)))
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(-50..0));
    assert_eq!(site.far("a").build().increment("key", 1 << 60).await.unwrap(), (1 << 60) - 50);
    assert_fails(keyspace.increment("key", i64::MIN).await, ErrorKind::Usage, "2^60");
    assert_fails(site.local("a").build().increment("key", 1).await, ErrorKind::Usage, "remote");

    let window = site.far("b").ttl(Duration::from_millis(300)).build();
    window.increment("key", 5).await.unwrap();
    eventually("the counter's end", async || window.increment("key", 0).await.unwrap() == 0).await;
}

async fn tags_and_whole_keyspaces_are_invalidated<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let tagged =
        |builder: KeyspaceBuilder<str, u32>| builder.tags(|key| vec![key[..1].to_owned()]).build();
    let neighbour = tagged(site.far("neighbour"));
    neighbour.set("a1", 1).await.unwrap();
    let own = site.forms().map(tagged).map(|keyspace| (keyspace.clone(), keyspace));
    for (reader, writer) in
        own.into_iter().chain([(tagged(site.far("shared")), tagged(site.far("shared")))])
    {
        let present = async || {
            reader
                .get_many(["a1", "a2", "b1", "b2"])
                .await
                .unwrap()
                .iter()
                .map(Option::is_some)
                .collect::<Vec<_>>()
        };
        writer.set_many([("a1", 1), ("a2", 1), ("b1", 1)]).await.unwrap();
        writer.set("b2", 1).tag("extra").await.unwrap();
        assert_eq!(present().await, [true; 4]);
        writer.invalidate_tag("a").await.unwrap();
        writer.invalidate_tag("extra").await.unwrap();
        writer.set("a2", 2).await.unwrap();
        assert_eq!(present().await, [false, true, true, false]);

        let overtaken =
            reader.get_or_load("a1", async || writer.invalidate_tag("a").await.map(|()| 1));
        assert_eq!((*overtaken.await.unwrap(), got(&reader, "a1").await), (1, None));
        writer.clear().await.unwrap();
        assert_eq!(present().await, [false; 4]);
        assert!(reader.add("b1", 3).await.unwrap());
    }
    assert_eq!(got(&neighbour, "a1").await, Some(1));
}

async fn names_prefixes_and_types_keep_values_apart<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    site.far("a").build().set("b:c", 1).await.unwrap();
    assert_eq!(
        (got(&site.far("a").build(), "b:c").await, got(&site.far("a:b").build(), "c").await),
        (Some(1), None)
    );
    assert_eq!(
        got(&site.local("a").remote(&Site::connect(&site.urls, "other")).build(), "b:c").await,
        None
    );
    assert_eq!(
        Keyspace::<str, f64>::builder("a").remote(&site.remote()).build().get("b:c").await.unwrap(),
        None
    );

    let pairs = Keyspace::<(String, String), ()>::builder("pairs").remote(&site.remote()).build();
    pairs.set(&("a:b".into(), "c".into()), ()).await.unwrap();
    assert_eq!(
        pairs.get_many([("a:b".into(), "c".into()), ("a".into(), "b:c".into())]).await.unwrap(),
        [Some(().into()), None]
    );
    assert_fails(Remote::builder(&site.urls).prefix("a b").build(), ErrorKind::Config, "prefix");
}

async fn large_values_are_compressed<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let texts = || Keyspace::<i32, String>::builder("texts").remote(&site.remote());
    let (packed, plain, text) =
        (texts().build(), texts().compress_above(usize::MAX).build(), "ab".repeat(600_000));
    assert_fails(plain.set(&1, text.clone()).await, ErrorKind::Usage, "limit");
    assert!(
        *plain.get_or_load(&1, async || Ok::<_, String>(text.clone())).await.unwrap() == text,
        "it is answered, if not kept"
    );
    packed.set(&1, text.clone()).await.unwrap();
    assert!(*plain.get(&1).await.unwrap().unwrap() == text);
}

async fn a_lock_has_one_owner_and_expires<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let (a, b) = (site.remote(), site.remote());
    let token = a.lock("job", MINUTE, Duration::ZERO).await.unwrap().into_token();
    assert_fails(
        b.lock("job", MINUTE, Duration::from_millis(30)).await,
        ErrorKind::Locked,
        "another owner",
    );
    assert!(!b.resume_lock("job", "a guess").release().await.unwrap());

    let first = b.resume_lock("job", &token);
    assert!(first.extend(Duration::from_millis(200)).await.unwrap());
    let second = a.lock("job", MINUTE, MINUTE / 2).await.unwrap();
    assert!(
        second.token() != token
            && !first.extend(MINUTE).await.unwrap()
            && !first.release().await.unwrap()
    );
    drop(second);
    assert!(b.lock("job", MINUTE, MINUTE / 2).await.unwrap().release().await.unwrap());
}

async fn one_caller_gets_the_lock_and_the_others_its_value<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let lock_server = Remote::builder(["memory://"]).build().unwrap();
    for keyspace in site
        .forms()
        .into_iter()
        .chain([site.far("apart").locks_on(&lock_server)])
        .map(KeyspaceBuilder::build)
    {
        let caller = async |_| match keyspace.get_or_lock("key", MINUTE, MINUTE).await.unwrap() {
            Found::Value(number) => *number,
            Found::Locked(lock) => {
                keyspace.set("key", 1).await.unwrap();
                lock.release().await.unwrap();
                100
            }
        };
        assert_eq!(join_all((0..10).map(caller)).await.into_iter().sum::<u32>(), 109);
    }
    assert!(lock_server.round_trips() > 0);
}
