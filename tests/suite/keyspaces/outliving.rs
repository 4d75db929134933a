//! Keyspaces, locks and remotes that outlive their cache.

use super::*;

matrix!(store_servers: a_keyspace_follows_the_ring_after_its_cache_is_dropped);
matrix!(stores: nothing_is_read_or_written_after_close);

async fn a_keyspace_follows_the_ring_after_its_cache_is_dropped<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let _servers = world.own_servers(2);
    let (new, old) = (world.servers.pop().unwrap(), world.servers[0].clone());
    let [dropped, running] = [world.builder(), world.builder()].map(|builder| builder.warm_up());
    let (dropped, running) = (dropped.await.unwrap(), running.await.unwrap());
    let remote = dropped.remote_on("").unwrap();
    drop(dropped);
    let ours = Numbers::builder("a").remote(&remote).build();
    let theirs = running.keyspace::<str, u32>("a").build();
    running.add_server(&new).await.unwrap();
    running.remove_server(&old).await.unwrap();
    eventually("the new ring", async || format!("{remote:?}") == format!("{:?}", running.remote()))
        .await;

    theirs.set("key", 1).await.unwrap();
    ours.delete("key").await.unwrap();
    assert_eq!(got(&theirs, "key").await, None);
    let _held = theirs.lock("key", MINUTE, Duration::ZERO).await.unwrap();
    assert_fails(ours.lock("key", MINUTE, Duration::ZERO).await, ErrorKind::Locked, "another");
}

async fn nothing_is_read_or_written_after_close<DB: TestDb>(world: World<DB>) {
    let cache = world.builder().warm_up().await.unwrap();
    let keyspace = cache.keyspace::<str, u32>("a").build();
    keyspace.set("key", 1).await.unwrap();
    cache.set("key", &1).await.unwrap();
    let lock = cache.remote().lock("job", MINUTE, Duration::ZERO).await.unwrap();
    cache.close().await;

    assert_eq!((got(&keyspace, "key").await, cache.get::<u32>("key").await.unwrap()), (None, None));
    assert_eq!(*keyspace.get_or_load("key", async || Ok::<_, String>(2)).await.unwrap(), 2);
    for outcome in [
        keyspace.delete("key").await,
        keyspace.set("key", 2).await,
        keyspace.add("other", 2).await.map(drop),
        keyspace.invalidate_tag("tag").await,
        keyspace.increment("key", 1).await.map(drop),
        keyspace.lock("key", MINUTE, Duration::ZERO).await.map(drop),
        lock.extend(MINUTE).await.map(drop),
        cache.delete("key").await,
    ] {
        assert_fails(outcome, ErrorKind::Unavailable, "closed");
    }
}
