//! `servers`, and servers that the command cannot use.

use rapidash::{Backend, Health};
use rapidash_testkit::{Product, Server, free_port};
use serde_json::json;

use crate::database::Kind;
use crate::support::{App, everywhere};

everywhere!(the_ring_changes);
async fn the_ring_changes<DB: Backend>(kind: Kind, store: Product) {
    let second = Server::start(store);
    let (old, new) = (Server::shared(store).url(), second.url());
    let app = App::<DB>::start(kind, &old).await;
    let sets = |name: &str| {
        let status = app.run(&["status", "--json"]).json();
        assert_eq!(status["ring_is_changing"], false);
        let found = status["servers"].as_array().unwrap().iter().find(|it| it["name"] == name);
        found.map(|server| (server["health"].clone(), server["sets"].clone()))
    };
    app.run(&["servers", "remove", &old]).fails_with("last server of its set");
    app.run(&["servers", "add", &new, "--weight", "0"]).fails_with("from 1 to 100");
    app.run(&["servers", "add", &format!("redis://127.0.0.1:{}", free_port())])
        .fails_with("adding");

    app.run(&["servers", "add", &new, "--weight", "3"]).text();
    assert_eq!(sets(&new), Some((json!("up"), json!({ "": 3 }))));
    assert_eq!((app.score(1).await, app.cache.status().servers.len()), (Some(1.0), 2));

    // With no process to move the ring along, the command does so itself.
    app.cache.close().await;
    app.run(&["servers", "add", &old, "--set", "spare"]).text();
    app.run(&["servers", "remove", &new, "--set", "spare"]).fails_with("is not in the set");
    app.run(&["servers", "remove", &old, "--set", ""]).text();
    assert_eq!(sets(&old), Some((json!("up"), json!({ "spare": 1 }))));
    app.run(&["servers", "add", &new, "--set", "spare"]).text();
    app.run(&["servers", "remove", &old]).text();
    assert_eq!(sets(&old), None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs servers; run scripts/test"]
async fn a_missing_password_fences_nothing() {
    let start = || Server::builder(Product::Redis).args(["--requirepass", "hunter2"]).start();
    let (first, second) = (start(), start());
    let login = first.url().replace("//", "//:hunter2@");
    let app = App::<sqlx::Sqlite>::start(Kind::Sqlite, &login).await;
    assert_eq!(app.score(1).await, Some(1.0));
    app.database.run("UPDATE users SET score = 9").await;

    assert_eq!(app.run(&["status", "--json"]).json()["servers"][0]["answers"], false);
    let wrong = app.run(&["verify", "users", "--server", &login.replace("hunter2", "hunter3")]);
    assert!(!format!("{:?}", wrong.fails_with("could not be checked")).contains("hunter"));
    app.run(&["mode", "teams", "shadow"]).text();
    // Still the old row, so the server has not been through a fence.
    assert_eq!((app.cache.status().servers[0].health, app.score(1).await), (Health::Up, Some(1.0)));

    assert_eq!(app.run(&["verify", "users", "--json", "--server", &login]).json()["repaired"], 1);
    let config = app.database.folder.path().join("rapidash.toml");
    std::fs::write(&config, format!("servers = [{login:?}]")).unwrap();
    let config = config.to_str().unwrap();
    app.run(&["servers", "add", &second.url()]).fails_with("adding");
    app.run(&["servers", "add", &second.url(), "--config", config]).text();
    let status = app.run(&["status", "--config", config]).text();
    assert!(status.matches("yes").count() == 2 && !status.contains("hunter"), "{status}");
}
