//! Invalidations that land in the middle of another call.

use futures_util::future::join_all;
use rapidash::local::Expiry;

use super::*;

matrix!(stores:
    no_failover_copy_outlives_an_invalidation_during_its_load,
    a_failed_load_does_not_serve_what_was_deleted_meanwhile,
    touching_never_undoes_an_invalidation,
    touching_during_a_clear_leaves_no_failover_copy,
    steady_invalidation_does_not_make_every_caller_load,
    reads_do_not_renew_a_local_copy,
    a_transaction_tells_stores_apart_and_checks_values_early,
    a_keys_lock_is_resumed_elsewhere,
);

fn tagged(builder: KeyspaceBuilder<str, u32>) -> KeyspaceBuilder<str, u32> {
    builder.tags(|_| vec!["tag".into()])
}

async fn no_failover_copy_outlives_an_invalidation_during_its_load<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let race = async |builder: KeyspaceBuilder<str, u32>, how| {
        let source = Source::new();
        let keyspace = tagged(builder).failover(10 * MINUTE, None).loader(source.loader()).build();
        let gate = source.gate.write().await;
        let interfere = async {
            eventually("the load", async || source.loads() == 1).await;
            match how {
                "tag" => keyspace.invalidate_tag("tag").await.unwrap(),
                "clear" => keyspace.clear().await.unwrap(),
                "delete" => keyspace.delete("key").await.unwrap(),
                _ => keyspace.set("key", 5).ttl(Duration::ZERO).await.unwrap(),
            }
            drop(gate);
        };
        assert_eq!(tokio::join!(loaded(&keyspace, "key"), interfere).0, (1, false));
        source.set(0);
        let left = keyspace.load("key").await.ok().flatten().map(|number| *number);
        assert_eq!(left, (how == "set").then_some(5), "{how} in {keyspace:?}");
    };
    let races = ["tag", "clear", "delete", "set"].into_iter().flat_map(|how| {
        let name = |form: &str| format!("{form}-{how}");
        [site.local(&name("local")), site.far(&name("far")), site.two_tiers(&name("both"))]
            .map(|builder| race(builder, how))
    });
    join_all(races).await;
}

async fn a_failed_load_does_not_serve_what_was_deleted_meanwhile<DB: TestDb>(world: World<DB>) {
    let (site, source) = (Site::new(&world), Source::new());
    let [ours, theirs] = [(); 2].map(|()| site.far("a").stale_while_revalidate(MINUTE).build());
    ours.set("key", 1).await.unwrap();
    site.clock.advance(MINUTE);
    source.set(0);
    let gate = source.gate.write().await;
    let delete = async {
        eventually("the load", async || source.loads() == 1).await;
        theirs.delete("key").await.unwrap();
        drop(gate);
    };
    let (answer, ()) = tokio::join!(ours.get_or_load("key", || source.read()), delete);
    assert_fails(answer, ErrorKind::Load, "down");
}

async fn touching_never_undoes_an_invalidation<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let [ours, theirs] = [(); 2].map(|()| tagged(site.far("a")).build());
    for turn in 0..40 {
        ours.set("key", 1).await.unwrap();
        let invalidate = async {
            for _ in 0..turn % 4 {
                theirs.get("other").await.unwrap();
            }
            theirs.invalidate_tag("tag").await.unwrap();
        };
        tokio::join!(ours.touch("key", MINUTE), invalidate).0.unwrap();
        assert_eq!(got(&ours, "key").await, None);
    }
}

async fn touching_during_a_clear_leaves_no_failover_copy<DB: TestDb>(world: World<DB>) {
    let (site, source) = (Site::new(&world), Source::new());
    let [ours, theirs] = [(); 2].map(|()| site.far("a").failover(10 * MINUTE, None).build());
    theirs.set("key", 1).await.unwrap();
    // Ours now trusts the entries' generation for a while, and has yet to read the copies'.
    assert_eq!(got(&ours, "key").await, Some(1));
    let touch = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        ours.touch("key", MINUTE).await.unwrap();
    };
    tokio::join!(theirs.clear(), touch).0.unwrap();
    source.set(0);
    assert_fails(ours.get_or_load("key", || source.read()).await, ErrorKind::Load, "down");
}

async fn steady_invalidation_does_not_make_every_caller_load<DB: TestDb>(world: World<DB>) {
    for keyspace in Site::new(&world).forms().map(KeyspaceBuilder::build) {
        let loads = AtomicU32::new(0);
        let load = || async {
            tokio::time::sleep(Duration::from_millis(200)).await;
            loads.fetch_add(1, SeqCst);
            keyspace.delete("key").await.map(|()| 1)
        };
        let answers = join_all((0..20).map(|_| keyspace.get_or_load("key", load))).await;
        assert!(answers.iter().all(Result::is_ok));
        assert_eq!(loads.into_inner(), 2);
    }
}

async fn reads_do_not_renew_a_local_copy<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let local = Local::new(9).expiry(Expiry::AfterRead);
    let keyspace = site.far("a").local(local).local_ttl(10 * SECOND, 0.0).build();
    keyspace.set("key", 1).await.unwrap();
    for _ in 0..8 {
        assert_eq!(got(&keyspace, "key").await, Some(1));
        site.clock.advance(6 * SECOND);
    }
    assert!(keyspace.stats().remote_hits >= 4, "{:?}", keyspace.stats());
}

async fn a_transaction_tells_stores_apart_and_checks_values_early<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let shared = cache.keyspace::<str, u32>("a").build();
    let own = Keyspace::<str, u32>::builder("a").build();
    let blobs = cache.keyspace::<str, String>("b").compress_above(usize::MAX).build();
    let mut tx = cache.begin().await.unwrap();
    tx.keyspace(&shared).set("key", 1).await.unwrap();
    tx.keyspace(&own).set("key", 2).await.unwrap();
    let large = tx.keyspace(&blobs).set("key", "x".repeat(2 << 20)).await;
    assert_fails(large, ErrorKind::Usage, "the limit is");
    assert!(tx.commit().await.unwrap().values_applied);
    assert_eq!((got(&shared, "key").await, got(&own, "key").await), (Some(1), Some(2)));
}

async fn a_keys_lock_is_resumed_elsewhere<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let [ours, theirs] = [(); 2].map(|()| site.far("a").build());
    let token = ours.lock("key", MINUTE, Duration::ZERO).await.unwrap().into_token();
    assert!(!theirs.resume_lock("key", "another's").release().await.unwrap());
    assert!(theirs.resume_lock("key", &token).release().await.unwrap());
}
