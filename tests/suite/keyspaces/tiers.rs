//! A local tier over a remote one.

use rapidash::local::Expiry;
use rapidash_testkit::Mode;

use super::*;

matrix!(stores: local_copies_save_round_trips_and_expire_sooner, a_local_keyspace_keeps_its_tiers_settings);
matrix!(store_servers: other_processes_copies_are_dropped_or_bounded, the_local_tier_and_loaders_serve_through_an_outage, a_corrupt_item_is_a_miss, a_swap_fails_if_it_leaves_an_older_failover_copy);

/// Reads until the local tier answers. A new subscription drops the copies made before it.
async fn copied(keyspace: &Numbers, key: &str, number: u32) {
    eventually("a local copy", async || {
        let before = keyspace.stats();
        got(keyspace, key).await == Some(number) && (keyspace.stats() - before).local_hits == 1
    })
    .await;
}

async fn local_copies_save_round_trips_and_expire_sooner<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let remote = site.remote();
    let keyspace = site.local("a").remote(&remote).local(Local::new(1000)).build();
    let keys: Vec<_> = (0..200).map(|n| n.to_string()).collect();
    keyspace.set_many(keys.iter().map(|key| (key.as_str(), 1))).await.unwrap();
    copied(&keyspace, "0", 1).await;
    tokio::time::sleep(SECOND).await;
    for most in [2, 0] {
        let before = remote.round_trips();
        assert!(
            keyspace
                .get_many(keys.iter().map(String::as_str))
                .await
                .unwrap()
                .iter()
                .all(Option::is_some)
        );
        assert!(remote.round_trips() - before <= most);
    }
    // Half of a minute, give or take half of that.
    for (wait, left) in [(14, 200..=200), (16, 60..=140), (16, 0..=0)] {
        site.clock.advance(wait * SECOND);
        assert!(
            left.contains(&keyspace.local_entries().len()),
            "{}",
            keyspace.local_entries().len()
        );
    }
    assert_eq!(got(&keyspace, "7").await, Some(1));
}

async fn a_local_keyspace_keeps_its_tiers_settings<DB: TestDb>(world: World<DB>) {
    let (site, evicted) = (Site::new(&world), Arc::new(AtomicU32::new(0)));
    let sum = evicted.clone();
    let local = Local::new(10)
        .weigher(|_: &String, number: &u32| (*number).into())
        .expiry(Expiry::AfterRead);
    let keyspace = site
        .local("a")
        .local(local.on_evict(move |_, number, _| _ = sum.fetch_add(*number, SeqCst)))
        .build();
    keyspace.set_many([("a", 6), ("b", 6)]).await.unwrap();
    assert_eq!((keyspace.local_entries().len(), evicted.load(SeqCst)), (1, 6));

    let (key, _) = keyspace.local_entries().remove(0);
    for (wait, found) in [(50, true), (50, true), (61, false)] {
        site.clock.advance(wait * SECOND);
        assert_eq!(got(&keyspace, &key).await.is_some(), found);
    }
}

async fn other_processes_copies_are_dropped_or_bounded<DB: TestDb>(mut world: World<DB>) {
    let direct = Site::new(&world);
    let proxy = world.proxy_store().await;
    let a = direct.far("a").tags(|_| vec!["tag".into()]).build();
    let b = direct.local("a").remote(&Site::connect(&world.servers, &direct.prefix));
    let b = b.local(Local::new(10)).local_ttl(SECOND, 0.0).build();
    let follows = async |number| {
        if world.store == Store::Memcached {
            // It has no notices, so the copy's TTL is the bound.
            direct.clock.advance(SECOND);
            assert_eq!(got(&b, "key").await, number);
        }
        eventually("the new value", async || got(&b, "key").await == number).await;
    };
    for way in 0..5 {
        a.set("key", 1).await.unwrap();
        follows(Some(1)).await;
        copied(&b, "key", 1).await;
        match way {
            0 => a.delete("key").await.unwrap(),
            1 => a.invalidate_tag("tag").await.unwrap(),
            2 => a.clear().await.unwrap(),
            3 => assert!(
                a.compare_and_swap("key", a.get_versioned("key").await.unwrap().1, 2)
                    .await
                    .unwrap()
            ),
            _ => {
                proxy.set_mode(Mode::Refuse);
                a.set("key", 2).await.unwrap();
                proxy.set_mode(Mode::Pass);
            }
        }
        follows((way > 2).then_some(2)).await;
    }
}

async fn the_local_tier_and_loaders_serve_through_an_outage<DB: TestDb>(mut world: World<DB>) {
    let proxy = world.proxy_store().await;
    let (site, source) = (Site::new(&world), Source::new());
    let remote = Remote::builder(&world.servers)
        .breaker(Breaker::new().open_duration(MINUTE))
        .build()
        .unwrap();
    let keyspace =
        site.local("outage").remote(&remote).local(Local::new(100)).loader(source.loader()).build();
    proxy.set_mode(Mode::Refuse);
    for _ in 0..2 {
        for key in 0..20 {
            assert_eq!(loaded(&keyspace, &key.to_string()).await, (1, false));
        }
    }
    assert!(source.loads() == 20 && remote.round_trips() < 10, "the breaker is open");
    assert_fails(keyspace.set("0", 2).await, ErrorKind::Unavailable, "");
    assert_eq!(got(&keyspace, "0").await, None, "a write that failed still drops the copy");
}

async fn a_swap_fails_if_it_leaves_an_older_failover_copy<DB: TestDb>(mut world: World<DB>) {
    let site = Site::new(&world);
    let proxy = world.proxy_store().await;
    let copies = Site::connect(&world.servers, &site.prefix);
    let keyspace = site.far("a").failover(10 * MINUTE, Some(&copies)).build();
    keyspace.set("key", 1).await.unwrap();
    let version = keyspace.get_versioned("key").await.unwrap().1;
    proxy.set_mode(Mode::Refuse);
    assert_fails(keyspace.compare_and_swap("key", version, 2).await, ErrorKind::Unavailable, "");
}

async fn a_corrupt_item_is_a_miss<DB: TestDb>(mut world: World<DB>) {
    let servers = world.own_servers(1);
    let keyspace = Site::new(&world).far("a").build();
    keyspace.set("key", 1).await.unwrap();
    let redis = world.store == Store::Redis;
    let listing = servers[0]
        .command(if redis { "KEYS *:k:*" } else { "lru_crawler metadump hash" })
        .replace("%3A", ":");
    let key = listing.split(['\r', '=', ' ', '\n']).find(|word| word.contains(":k:")).unwrap();
    servers[0].command(&if redis {
        format!("SET {key} \x01junk")
    } else {
        format!("ms {key} 5\r\n\x01junk")
    });
    assert_eq!(got(&keyspace, "key").await, None);
    assert_eq!(*keyspace.get_or_load("key", async || Ok::<_, String>(2)).await.unwrap(), 2);
    assert_eq!(got(&keyspace, "key").await, Some(2));
}
