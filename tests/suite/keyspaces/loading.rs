//! Loaders, and what happens when they are slow, fail or are overtaken.

use futures_util::future::join_all;

use super::*;

matrix!(stores:
    two_hundred_callers_share_one_load,
    a_leader_that_goes_wrong_strands_nobody,
    a_delete_or_set_beats_a_load,
    batches_and_chains_load_only_what_is_lacking,
    missing_keys_have_a_ttl_of_their_own,
    stale_values_are_served_while_they_are_loaded_again,
    entries_are_refreshed_ahead_of_time,
    a_soft_timeout_answers_with_the_stale_value,
    the_failover_copy_stands_in_and_goes_with_its_key,
    warm_up_fills_gaps_within_its_time,
);

fn ask(keyspace: &Numbers, source: &Source) -> tokio::task::JoinHandle<rapidash::Result<u32>> {
    let (keyspace, source) = (keyspace.clone(), source.clone());
    tokio::spawn(async move {
        keyspace.get_or_load("key", || source.read()).await.map(|number| *number)
    })
}

async fn two_hundred_callers_share_one_load<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let local = site.local("a").build();
    for instances in [[local.clone(), local], [site.far("b").build(), site.two_tiers("b").build()]]
    {
        let source = Source::new();
        let gate = source.gate.write().await;
        let callers: Vec<_> = (0..200).map(|n| ask(&instances[n % 2], &source)).collect();
        tokio::time::sleep(Duration::from_millis(100)).await;
        drop(gate);
        assert!(join_all(callers).await.into_iter().all(|number| number.unwrap().unwrap() == 1));
        assert_eq!(source.loads(), 1);
    }
}

async fn a_leader_that_goes_wrong_strands_nobody<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    for fault in ["aborted", "panicked", "in time", "failed"] {
        let timeout = if fault == "in time" { SECOND } else { MINUTE };
        let instances = [(); 2].map(|()| site.far(fault).load_timeout(timeout).build());
        let (started, go) =
            (Arc::new(tokio::sync::Notify::new()), Arc::new(tokio::sync::Notify::new()));
        let leader = tokio::spawn({
            let (keyspace, started, go) = (instances[0].clone(), started.clone(), go.clone());
            let load = async move || {
                started.notify_one();
                go.notified().await;
                assert!(fault != "panicked", "a loader's panic is the caller's error");
                Err::<u32, _>("no")
            };
            async move { keyspace.get_or_load("key", load).await }
        });
        started.notified().await;
        let source = Source::new();
        let callers: Vec<_> = (0..200).map(|n| ask(&instances[n % 2], &source)).collect();
        tokio::time::sleep(Duration::from_millis(100)).await;
        match fault {
            "aborted" => leader.abort(),
            "in time" => {}
            _ => go.notify_one(),
        }
        let answers = tokio::time::timeout(MINUTE / 2, join_all(callers)).await.unwrap();
        for (n, answer) in answers.into_iter().map(Result::unwrap).enumerate() {
            match answer {
                Ok(number) => assert_eq!(number, 1),
                // Those who followed the leader in its own process share its error.
                failed if n % 2 == 0 && fault != "aborted" => {
                    assert_fails(failed, ErrorKind::Load, fault)
                }
                Err(error) => panic!("{fault}: {error}"),
            }
        }
        assert!((1..=2).contains(&source.loads()), "{fault}: {}", source.loads());
        assert!(!leader.await.is_ok_and(|answer| answer.is_ok()));
    }
}

async fn a_delete_or_set_beats_a_load<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let own = site.forms().map(KeyspaceBuilder::build).map(|keyspace| (keyspace.clone(), keyspace));
    for (reader, writer) in
        own.into_iter().chain([(site.two_tiers("shared").build(), site.far("shared").build())])
    {
        for delete in [true, false] {
            reader.delete("key").await.unwrap();
            let source = Source::new();
            let gate = source.gate.write().await;
            let old = ask(&reader, &source);
            eventually("the load", async || source.loads() == 1).await;
            source.set(2);
            if delete { writer.delete("key").await } else { writer.set("key", 2).await }.unwrap();
            let later = ask(&reader, &source);
            drop(gate);
            assert_eq!(
                (old.await.unwrap().unwrap(), later.await.unwrap().unwrap()),
                (1, 2),
                "{reader:?}"
            );
            assert_eq!((got(&reader, "key").await, got(&writer, "key").await), (Some(2), Some(2)));
        }
    }
}

async fn batches_and_chains_load_only_what_is_lacking<DB: TestDb>(world: World<DB>) {
    for builder in Site::new(&world).forms() {
        let source = Source::new();
        let last_resort = Loader::new(async |keys: Vec<String>| {
            assert_eq!(keys, ["absent"]);
            Ok::<_, String>(keys.into_iter().map(|key| (key, 9)))
        });
        let keyspace = builder.loader(source.loader()).loader(last_resort).build();
        keyspace.set("set", 5).await.unwrap();
        let numbers = |answers: Vec<Option<rapidash::Cached<u32>>>| {
            answers.iter().map(|answer| answer.as_deref().copied()).collect::<Vec<_>>()
        };

        let load = async |keys: Vec<String>| {
            assert_eq!(keys, ["a", "b"]);
            Ok::<_, String>([("a".to_owned(), 7), ("unasked".to_owned(), 8)])
        };
        assert_eq!(
            numbers(keyspace.get_many_or_load(["a", "set", "b", "a"], load).await.unwrap()),
            [Some(7), Some(5), None, Some(7)]
        );
        assert_eq!(
            numbers(keyspace.load_many(["a", "b", "absent", "c"]).await.unwrap()),
            [Some(7), Some(1), Some(9), Some(1)]
        );
        assert_eq!(
            (source.loads(), got(&keyspace, "unasked").await, keyspace.stats().loads),
            (1, None, 2)
        );

        let other = Source::new();
        other.set(3);
        assert_eq!(loaded(&keyspace.with_loaders([other.loader()]), "d").await, (3, false));
        assert_fails(keyspace.with_loaders([]).load("e").await, ErrorKind::Usage, "no loader");
    }
}

async fn missing_keys_have_a_ttl_of_their_own<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let apart = site.local("apart").local(Local::new(1)).cache_missing_apart(SECOND, 10);
    for builder in
        [site.local("a").cache_missing(SECOND), site.far("b").cache_missing(SECOND), apart]
    {
        let source = Source::new();
        let keyspace = builder.loader(source.loader()).build();
        loaded(&keyspace, "present").await;
        for (wait, loads) in [(Duration::ZERO, 2), (SECOND / 2, 2), (SECOND, 3)] {
            site.clock.advance(wait);
            assert!(keyspace.load("absent").await.unwrap().is_none());
            assert_eq!((source.loads(), got(&keyspace, "present").await), (loads, Some(1)));
        }
        assert!(keyspace.add("absent", 4).await.unwrap());
        assert_eq!(loaded(&keyspace, "absent").await, (4, false));
    }
}

async fn stale_values_are_served_while_they_are_loaded_again<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    for (builder, drops) in site
        .forms()
        .into_iter()
        .map(|form| (form, false))
        .chain([(site.local("x"), true), (site.far("y"), true)])
    {
        let source = Source::new();
        let builder = builder.stale_while_revalidate(MINUTE).loader(source.loader());
        let keyspace = if drops { builder.drop_on_error() } else { builder }.build();
        assert_eq!(loaded(&keyspace, "key").await, (1, false));

        site.clock.advance(MINUTE);
        source.set(2);
        let gate = source.gate.write().await;
        eventually("the refresh", async || {
            loaded(&keyspace, "key").await == (1, true) && source.loads() == 2
        })
        .await;
        assert_eq!(
            (ask(&keyspace, &source).await.unwrap().unwrap(), got(&keyspace, "key").await),
            (1, None)
        );
        drop(gate);
        eventually("the new value", async || got(&keyspace, "key").await == Some(2)).await;
        assert_eq!(source.loads(), 2);
        // Ends the refresh, which may have stored its value and still be open to followers.
        keyspace.set("key", 2).await.unwrap();

        site.clock.advance(MINUTE);
        source.set(0);
        let kept = keyspace
            .get_or_load("key", || source.read())
            .await
            .map(|number| (*number, number.is_stale()));
        assert_eq!(kept.ok(), (!drops).then_some((2, true)));
        assert_eq!(keyspace.load("key").await.is_err(), drops);
        site.clock.advance(MINUTE);
        assert_fails(keyspace.load("other").await, ErrorKind::Load, "the source is down");
        eventually("the stale period's end", async || keyspace.load("key").await.is_err()).await;
    }
}

async fn entries_are_refreshed_ahead_of_time<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    for builder in site.forms() {
        let source = Source::new();
        let keyspace = builder.refresh_ahead(10 * SECOND).loader(source.loader()).build();
        loaded(&keyspace, "key").await;
        source.set(2);
        site.clock.advance(49 * SECOND);
        assert_eq!((loaded(&keyspace, "key").await, source.loads()), ((1, false), 1));
        site.clock.advance(2 * SECOND);
        assert_eq!(loaded(&keyspace, "key").await, (1, false));
        eventually("the refresh", async || got(&keyspace, "key").await == Some(2)).await;
    }
}

async fn a_soft_timeout_answers_with_the_stale_value<DB: TestDb>(world: World<DB>) {
    let (site, source) = (Site::new(&world), Source::new());
    let with = |soft| {
        site.far("a")
            .stale_while_revalidate(10 * MINUTE)
            .soft_timeout(soft)
            .loader(source.loader())
            .build()
    };
    let (patient, hasty) = (with(MINUTE), with(Duration::from_millis(20)));
    loaded(&patient, "key").await;
    site.clock.advance(MINUTE);
    source.set(2);
    assert_eq!(loaded(&patient, "key").await, (2, false));

    site.clock.advance(MINUTE);
    source.set(3);
    let gate = source.gate.write().await;
    assert_eq!(loaded(&hasty, "key").await, (2, true));
    drop(gate);
    eventually("the load to go on", async || got(&hasty, "key").await == Some(3)).await;
}

async fn the_failover_copy_stands_in_and_goes_with_its_key<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let elsewhere = Remote::builder(["memory://"]).build().unwrap();
    for builder in [
        site.local("a").failover(10 * MINUTE, None),
        site.far("b").failover(10 * MINUTE, None),
        site.far("c").failover(10 * MINUTE, Some(&elsewhere)),
    ] {
        let source = Source::new();
        let keyspace = builder.loader(source.loader()).build();
        keyspace.load_many(["kept", "deleted"]).await.unwrap();
        keyspace.set("set", 5).await.unwrap();
        keyspace.delete("deleted").await.unwrap();
        site.clock.advance(2 * MINUTE);
        source.set(0);
        assert_eq!(
            (loaded(&keyspace, "kept").await, loaded(&keyspace, "set").await),
            ((1, true), (5, true))
        );
        assert_eq!((got(&keyspace, "kept").await, keyspace.stats().stale), (None, 2));
        assert_fails(keyspace.load("deleted").await, ErrorKind::Load, "down");
        site.clock.advance(10 * MINUTE);
        assert_fails(keyspace.load("kept").await, ErrorKind::Load, "down");
    }
    assert!(elsewhere.round_trips() > 0);
}

async fn warm_up_fills_gaps_within_its_time<DB: TestDb>(world: World<DB>) {
    for keyspace in Site::new(&world).forms().map(KeyspaceBuilder::build) {
        keyspace.set("0", 77).await.unwrap();
        let entries = async { Ok::<_, String>((0..300).map(|n| (n.to_string(), n))) };
        assert_eq!(keyspace.warm_up(MINUTE, entries).await.unwrap(), 299);
        assert_eq!((got(&keyspace, "0").await, got(&keyspace, "299").await), (Some(77), Some(299)));
        let never = std::future::pending::<Result<Vec<(String, u32)>, String>>();
        assert_fails(
            keyspace.warm_up(Duration::from_millis(10), never).await,
            ErrorKind::Load,
            "in time",
        );
    }
}
