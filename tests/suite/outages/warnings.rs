//! Servers that lack something: they serve what they safely can, and `status()` names the rest.

use rapidash_testkit::Mode;
use sqlx::Sqlite;

use crate::support::*;

matrix!(store_servers: a_fence_is_a_warning_until_the_server_is_up);

async fn warns<DB: TestDb>(cache: &Cache<DB>, cause: &str) {
    eventually(cause, async || cache.status().warnings.iter().any(|it| it.contains(cause))).await;
}

async fn stops_warning<DB: TestDb>(cache: &Cache<DB>) {
    eventually("no warnings", async || cache.status().warnings.is_empty()).await;
}

async fn a_fence_is_a_warning_until_the_server_is_up<DB: TestDb>(world: World<DB>) {
    let mut world = world.with_short_lease();
    let proxy = world.proxy_store().await;
    let writer = world.users().await;
    let reader = world.other(&writer).await;
    proxy.set_mode(Mode::Refuse);
    set_n(&writer, 1, 1).await;
    warns(&writer, "fenced, since a write did not reach it: the cache server is unavailable").await;
    warns(&reader, "fenced, since another process").await;
    proxy.set_mode(Mode::Pass);
    stops_warning(&writer).await;
    stops_warning(&reader).await;
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_reader_with_a_wrong_password_is_told_and_keeps_no_server_fenced() {
    run::<Sqlite, _>(Store::Redis, |world| async {
        let mut world = world.with_short_lease();
        let servers = world.own_servers(1);
        let service = world.users().await;
        world.servers[0] = world.servers[0].replace("//", "//app:hunter2@");
        let mistaken = world.other(&service).await;
        warns(&mistaken, "refused the user or password").await;
        assert!(!mistaken.status().warnings.concat().contains("hunter2"));

        servers[0].restart();
        warns(&service, "restarted or replaced").await;
        warm(&service, User::find(1), &[user(1, "a@x", 10, 0)]).await;
        servers[0].command("ACL SETUSER app on >hunter2 ~* &* +@all");
        stops_warning(&mistaken).await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn redis_without_info_holds_values_but_no_rows() {
    run::<Sqlite, _>(Store::Redis, |world| async {
        let mut world = world.with_short_lease();
        let servers = world.own_servers(1);
        servers[0].command("ACL SETUSER default -info");
        let cache = world.users().await;
        warns(&cache, "INFO").await;
        cache.set("key", &1).await.unwrap();
        assert_eq!(cache.get("key").await.unwrap(), Some(1));
        assert_eq!((n_of(&cache, 1).await, cache.stats().bypasses), (0, 1));

        servers[0].command("ACL SETUSER default +info");
        warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
        stops_warning(&cache).await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_command_that_redis_refuses_is_named() {
    run::<Sqlite, _>(Store::Redis, |mut world| async move {
        let servers = world.own_servers(1);
        servers[0].command("ACL SETUSER default -eval");
        let cache = world.users().await;
        assert_eq!(n_of(&cache, 1).await, 0);
        warns(&cache, "'eval'").await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn redis_without_a_run_id_is_known_by_its_replication_id() {
    run::<Sqlite, _>(Store::Redis, |world| async {
        let mut world = world.with_short_lease();
        let server = Server::start(Product::Redis);
        let proxy = Proxy::start(server.port()).await;
        proxy.replace("run_id", "hidden");
        world.servers = vec![proxy.url(&server)];
        let cache = world.users().await;
        warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
        assert!(server.command("SAVE").contains("OK"));
        set_n(&cache, 1, 1).await;
        server.restart();
        warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    });
}
