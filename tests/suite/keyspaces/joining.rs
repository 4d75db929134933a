//! Callers that join a load, and callers that leave one.

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;

matrix!(stores:
    a_call_after_an_invalidation_does_not_take_an_earlier_load,
    a_call_after_an_invalidation_does_not_take_what_a_failed_load_kept,
    a_load_outlives_its_callers,
);

/// Starts a load, has `writer` invalidate it, and returns the answer of a call that joins it then.
async fn join_late(reader: &Numbers, writer: &Numbers, source: &Source, how: &str) -> (u32, bool) {
    let gate = source.gate.write().await;
    let ask = || reader.get_or_load("key", || source.read());
    let late = async {
        eventually("the load", async || source.loads() == 1).await;
        source.set(2);
        match how {
            "tag" => writer.invalidate_tag("tag").await.unwrap(),
            "clear" => writer.clear().await.unwrap(),
            _ => writer.delete("key").await.unwrap(),
        }
        let misses = reader.stats().misses;
        let open = async {
            eventually("the miss", async || reader.stats().misses > misses).await;
            drop(gate);
        };
        tokio::join!(ask(), open).0.unwrap()
    };
    let answer = tokio::join!(ask(), late).1;
    (*answer, answer.is_stale())
}

async fn a_call_after_an_invalidation_does_not_take_an_earlier_load<DB: TestDb>(world: World<DB>) {
    let site = Site::new(&world);
    let race = async |(how, local): (&str, bool)| {
        let name = format!("{how}-{local}");
        let reader = if local { site.two_tiers(&name) } else { site.far(&name) };
        let (reader, source) = (reader.tags(|_| vec!["tag".into()]).build(), Source::new());
        let answer = join_late(&reader, &site.far(&name).build(), &source, how).await;
        let kept = got(&reader, "key").await;
        assert_eq!((answer, kept, source.loads()), ((2, false), Some(2), 2), "{name}");
    };
    let races = ["tag", "clear", "delete"].into_iter().flat_map(|how| [(how, false), (how, true)]);
    join_all(races.map(race)).await;
}

async fn a_call_after_an_invalidation_does_not_take_what_a_failed_load_kept<DB: TestDb>(
    world: World<DB>,
) {
    let race = async |(how, local): (&str, bool)| {
        let (site, source) = (Site::new(&world), Source::new());
        let builder = if local { site.local("a") } else { site.far("a") };
        let reader = builder.stale_while_revalidate(MINUTE).build();
        let writer = if local { reader.clone() } else { site.far("a").build() };
        reader.set("key", 1).tag("tag").await.unwrap();
        site.clock.advance(MINUTE);
        source.set(0);
        let answer = join_late(&reader, &writer, &source, how).await;
        assert_eq!((answer, source.loads()), ((2, false), 2), "{how}, local: {local}");
    };
    join_all([("tag", false), ("clear", false), ("delete", false), ("tag", true)].map(race)).await;
}

async fn a_load_outlives_its_callers<DB: TestDb>(world: World<DB>) {
    for builder in Site::new(&world).forms() {
        let source = Source::new();
        let keyspace = builder.loader(source.loader()).build();
        let gate = source.gate.write().await;
        for _ in 0..3 {
            let misses = keyspace.stats().misses;
            let waits = eventually("the load", async || {
                keyspace.stats().misses > misses && source.loads() > 0
            });
            tokio::select! {
                answer = keyspace.load("key").boxed() => panic!("{answer:?} came through the gate"),
                () = waits => {}
            }
        }
        drop(gate);
        eventually("the fill", async || got(&keyspace, "key").await == Some(1)).await;
        assert_eq!(source.loads(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_no_longer_polled_is_replaced() {
    let (keyspace, source) = (Numbers::builder("a").build(), Source::new());
    let gate = source.gate.write().await;
    let mut stalled = keyspace.get_or_load("key", || source.read()).boxed();
    assert!((&mut stalled).now_or_never().is_none());
    drop(gate);
    let callers = join_all((0..5).map(|_| keyspace.get_or_load("key", || source.read())));
    let answers = tokio::time::timeout(10 * MINUTE, callers).await.unwrap();
    assert!(answers.into_iter().all(|answer| *answer.unwrap() == 1));
    assert_eq!(source.loads(), 2);
}

#[tokio::test(start_paused = true)]
async fn background_loads_are_bounded() {
    let (clock, source) = (Clock::manual(), Source::new());
    let builder = Numbers::builder("a").ttl(MINUTE).stale_while_revalidate(MINUTE);
    let keyspace = builder.clock(clock.clone()).loader(source.loader()).build();
    let keys: Vec<_> = (0..1100).map(|n| n.to_string()).collect();
    keyspace.set_many(keys.iter().map(|key| (key.as_str(), 7))).await.unwrap();
    clock.advance(MINUTE);
    let _gate = source.gate.write().await;
    for key in &keys {
        assert_eq!(loaded(&keyspace, key).await, (7, true));
    }
    tokio::time::sleep(SECOND).await;
    assert_eq!(source.loads(), 1024);
}
