//! Processes that boot with another list of servers than the ring's.

use std::time::Duration;

use rapidash_testkit::free_port;
use serde_json::Value;

use super::ControlRow;
use crate::support::*;

matrix!(store_servers:
    a_job_with_another_list_moves_nothing,
    the_ring_moves_only_to_servers_that_answer,
    two_names_for_a_server_are_one_server,
    a_build_that_knows_no_roll_call_keeps_its_ring,
);

/// Longer than an unanswered roll call and the change of ring that follows it.
const LONG_ENOUGH: Duration = SHORT_LEASE.saturating_mul(7);

fn names<DB: TestDb>(cache: &Cache<DB>) -> Vec<String> {
    cache.status().servers.into_iter().map(|server| server.name).collect()
}

async fn boot<DB: TestDb>(world: &World<DB>, servers: &[&str]) -> Cache<DB> {
    let builder = world.builder_on(world.pool.clone()).servers(servers.iter().copied());
    builder.read_write::<User>().warm_up().await.unwrap()
}

#[track_caller]
fn assert_warns<DB: TestDb>(cache: &Cache<DB>, cause: &str) {
    let warnings = cache.status().warnings;
    assert!(warnings.iter().any(|it| it.contains(cause)), "{warnings:?}");
}

async fn a_job_with_another_list_moves_nothing<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let (service, other) = (world.users().await, Server::start(world.store.product().unwrap()));
    service.set("key", &1).await.unwrap();
    let ttl = Duration::from_secs(600);
    let _held = service.remote().lock("lock", ttl, Duration::ZERO).await.unwrap();

    let job = boot(&world, &[&other.url()]).await;
    tokio::time::sleep(LONG_ENOUGH).await;
    for cache in [&service, &job] {
        assert_eq!((&names(cache), cache.get("key").await.unwrap()), (&world.servers, Some(1)));
        let again = cache.remote().lock("lock", ttl, Duration::ZERO).await;
        assert_eq!(again.unwrap_err().kind(), ErrorKind::Locked);
    }
    assert_warns(&job, "while a running process lists");

    service.close().await;
    eventually("the job's ring", async || names(&job) == [other.url()]).await;
    eventually("no warnings", async || job.status().warnings.is_empty()).await;
}

async fn the_ring_moves_only_to_servers_that_answer<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.users().await.close().await;
    let scheme = world.servers[0].split_once(':').unwrap().0;
    let dead = format!("{scheme}://127.0.0.1:{}", free_port());
    let job = boot(&world, &[&dead]).await;
    tokio::time::sleep(LONG_ENOUGH).await;
    assert_eq!(names(&job), world.servers);
    assert_warns(&job, &format!("until {dead} answers"));
    warm(&job, User::find(1), &[user(1, "a@x", 10, 0)]).await;
}

async fn two_names_for_a_server_are_one_server<DB: TestDb>(world: World<DB>) {
    let (world, name) =
        (world.with_short_lease(), &|url: &str| url.replace("127.0.0.1", "localhost"));
    let (first, alias) = (&world.servers[0], &name(&world.servers[0]));
    world.sql(USERS).await;
    let both = boot(&world, &[first, alias]).await;
    assert_eq!(names(&both), world.servers);
    both.set("key", &1).await.unwrap();
    both.close().await;

    let renamed = boot(&world, &[alias]).await;
    renamed.add_server(alias).await.unwrap();
    assert_fails(renamed.remove_server(alias).await, ErrorKind::Usage, "last server");
    tokio::time::sleep(LONG_ENOUGH).await;
    assert_eq!((&names(&renamed), renamed.get("key").await.unwrap()), (&world.servers, Some(1)));
    eventually("no warnings", async || renamed.status().warnings.is_empty()).await;
}

/// Such a build renews its indexes once they are 20 leases old, and drops unknown fields as it does.
async fn a_build_that_knows_no_roll_call_keeps_its_ring<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.users().await.close().await;
    let control = world.builder_on(world.pool.clone()).uncached::<ControlRow>();
    let control = control.warm_up().await.unwrap();
    let earlier_build = async {
        loop {
            tokio::time::sleep(SHORT_LEASE / 4).await;
            let row = ControlRow::find("cluster").fetch_one(&control).await.unwrap();
            let mut state: Value = serde_json::from_str(&row.state.unwrap()).unwrap();
            let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
            let due = now_ms - 20 * SHORT_LEASE.as_millis() as u64;
            let tables = state["tables"].as_object_mut().unwrap().values_mut();
            let indexes = tables.flat_map(|table| table["indexes"].as_array_mut().unwrap());
            let aged = indexes.filter(|index| index["seen_ms"].as_u64().unwrap() < due);
            if aged.map(|index| index["seen_ms"] = now_ms.into()).count() > 0 {
                let known: Value =
                    serde_json::from_str(include_str!("../../formats/control-1.json")).unwrap();
                state.as_object_mut().unwrap().retain(|field, _| known.get(field).is_some());
                let set = format!("SET epoch = epoch + 1, state = '{state}'");
                world
                    .sql(&format!("UPDATE rapidash_control {set} WHERE epoch = {}", row.epoch))
                    .await;
            }
        }
    };
    let other = Server::start(world.store.product().unwrap());
    let deployed = async {
        let new = boot(&world, &[&other.url()]).await;
        tokio::time::sleep(LONG_ENOUGH).await;
        new
    };
    let new = tokio::select! {
        () = earlier_build => unreachable!(),
        new = deployed => new,
    };
    assert_eq!(names(&new), world.servers);
    eventually("the new ring", async || names(&new) == [other.url()]).await;
}
