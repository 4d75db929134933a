//! `verify`.

use std::time::Duration;

use rapidash::prelude::*;
use rapidash::{Backend, TableOptions};
use rapidash_testkit::{Cluster, Product, Server};
use serde_json::Value;

use crate::database::Kind;
use crate::support::{App, Team, User, everywhere, rapidash};

/// Checked, mismatched and repaired.
fn counts(found: &Value) -> [u64; 3] {
    ["checked", "mismatched", "repaired"].map(|count| found[count].as_u64().unwrap())
}

everywhere!(every_kind_of_staleness_is_repaired);
async fn every_kind_of_staleness_is_repaired<DB: Backend>(kind: Kind, store: Product) {
    let app = App::<DB>::start(kind, &Server::shared(store).url()).await;
    let verify =
        |table, batch| counts(&app.run(&["verify", table, "--json", "--batch", batch]).json());
    // So long that its key is hashed.
    let long = "x".repeat(250);
    let read = async || {
        let mut found = Vec::new();
        for filter in [
            User::EMAIL.eq("Ann@hush"),
            User::EMAIL.eq(long.as_str()),
            User::TEAM_ID.eq(1),
            User::TEAM_ID.is_null(),
        ] {
            found.push(app.cached(User::query().filter(filter)).await.len());
        }
        (found, [app.score(1).await, app.score(2).await, app.score(3).await, app.score(4).await])
    };
    assert_eq!(verify("users", "100"), [0, 0, 0]);
    let before = read().await;
    // The same again, so the first has filled nothing.
    assert_eq!([verify("users", "100"), verify("users", "3")], [[8, 0, 0]; 2]);

    let sql = "UPDATE users SET score = 7 WHERE id = 2; DELETE FROM users WHERE id = 3";
    app.database.run(&format!("{sql}; INSERT INTO users VALUES (4, '{long}', 2, 4)")).await;
    assert_eq!(read().await, before);
    let text = app.run(&["verify", "users", "--batch", "5"]).text();
    assert!(text.ends_with("users: 8 checked, 6 mismatched, 6 repaired\n"), "{text}");
    assert_eq!(verify("users", "100"), [2, 0, 0]);
    assert_eq!(read().await, (vec![1, 1, 2, 0], [Some(1.0), Some(7.0), None, Some(4.0)]));

    // Only the columns that an entry has are compared.
    app.cached(Team::query().filter(Team::ID.eq(1))).await;
    app.cached(Team::query().filter(Team::ID.eq(2))).await;
    app.database
        .run("UPDATE teams SET motto = 'x'; UPDATE teams SET name = 'x' WHERE id = 2")
        .await;
    assert_eq!(verify("teams", "100"), [2, 1, 1]);
}

everywhere!(the_librarys_own_writes_are_no_mismatch);
async fn the_librarys_own_writes_are_no_mismatch<DB: Backend>(kind: Kind, store: Product) {
    let app = App::<DB>::start(kind, &Server::shared(store).url()).await;
    app.score(3).await;
    let url = app.database.url.clone();
    let runs = move || [(); 3].map(|()| rapidash(&url, &["verify", "users", "--json"]).json());
    let runs = tokio::task::spawn_blocking(runs);
    while !runs.is_finished() {
        let mut tx = app.cache.begin().await.unwrap();
        let mut user = User::query().filter(User::ID.eq(1)).fetch_one(&mut tx).await.unwrap();
        // Each value comes back, so that two looks at it can agree by chance.
        user.score = 100.0 - user.score;
        tx.update(&mut user).await.unwrap();
        tx.commit().await.unwrap();
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    for found in runs.await.unwrap() {
        assert!(matches!(counts(&found), [(1..), 0, 0]), "{found}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs servers; run scripts/test"]
async fn a_difference_that_ends_within_a_lease_is_no_mismatch() {
    let (url, lease) = (Server::shared(Product::Redis).url(), Duration::from_secs(3));
    let app = App::<sqlx::Sqlite>::with(Kind::Sqlite, |it| it.servers([url]).lease(lease)).await;
    let user = app.cached(User::query().filter(User::ID.eq(1))).await;
    // As a commit whose mark was lost looks, until its release.
    app.database.run("UPDATE users SET score = 9").await;
    let url = app.database.url.clone();
    let run = tokio::task::spawn_blocking(move || rapidash(&url, &["verify", "users", "--json"]));
    tokio::time::sleep(lease / 2).await;
    app.cache.invalidate_rows(&user).await.unwrap();
    let found = run.await.unwrap().json();
    assert!(counts(&found) == [0, 0, 0] && found["skipped"] != 0, "{found}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs servers; run scripts/test"]
async fn sharded_entries_are_found_on_every_server_of_their_set() {
    let (main, cluster) = (Server::shared(Product::Memcached).url(), Cluster::steady());
    let options = TableOptions::default().verify(0.0).server_set("rows").shard_by("id");
    let app = App::<sqlx::Sqlite>::with(Kind::Sqlite, |builder| {
        builder
            .servers([&main])
            .server_set("rows", [&main, &cluster.url()])
            .options::<User>(options)
    });
    let app = app.await;
    for id in 1..=40 {
        app.score(id).await;
    }
    app.database.run("DELETE FROM users").await;
    assert_eq!(counts(&app.run(&["verify", "users", "--json"]).json()), [40, 3, 3]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs servers; run scripts/test"]
async fn a_damaged_entry_is_counted_and_a_clone_is_refused() {
    let server = Server::start(Product::Redis);
    let app = App::<sqlx::Sqlite>::start(Kind::Sqlite, &server.url()).await;
    app.score(1).await;
    app.score(2).await;
    let keys = server.command("KEYS *users:id:1");
    let key = keys.lines().find(|line| line.ends_with("id:1")).unwrap();
    // The payload's first byte, which says how it is compressed.
    server.command(&format!("SETRANGE {key} 17 x"));
    let out = app.run(&["verify", "users"]).fails_with("could not be checked").out;
    assert!(out.contains("1 checked") && out.contains("1 not checked: it is damaged"), "{out}");

    let clone = app.database.folder.path().join("clone").display().to_string();
    app.database.run(&format!("VACUUM INTO '{clone}'")).await;
    rapidash(&format!("sqlite:{clone}"), &["verify", "users"]).fails_with("cloned");
}
