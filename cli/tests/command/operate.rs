//! `status`, `invalidate` and `mode`.

use std::time::Duration;

use rapidash::prelude::*;
use rapidash::{Backend, Health, Mode};
use rapidash_testkit::{Product, Server};
use serde_json::json;

use crate::database::Kind;
use crate::support::{App, LEASE, Team, everywhere, on_each_database};

everywhere!(tables_are_operated);
async fn tables_are_operated<DB: Backend>(kind: Kind, store: Product) {
    let url = Server::shared(store).url();
    let app = App::<DB>::start(kind, &url).await;
    let status = app.run(&["status", "--json"]).json();
    assert_eq!(status["lease_ms"], LEASE.as_millis() as u64);
    let server =
        json!({ "name": url, "health": "up", "answers": true, "error": null, "sets": { "": 1 } });
    assert_eq!(status["servers"], json!([server]));
    let (teams, users) = (&status["tables"][0]["name"], &status["tables"][1]["name"]);
    assert!(app.run(&["status"]).text().contains("(id), (email), (team_id)"));

    assert_eq!(app.score(1).await, Some(1.0));
    app.database.run("UPDATE users SET score = 9").await;
    assert_eq!(app.run(&["invalidate", "notes", "--json"]).json()["invalidated"], json!([]));
    assert_eq!(app.score(1).await, Some(1.0));
    // By its cascade.
    assert_eq!(
        app.run(&["invalidate", "teams", "--json"]).json()["invalidated"],
        json!([teams, users])
    );
    assert_eq!(app.score(1).await, Some(9.0));
    app.run(&["invalidate", "usrs"]).fails_with("did you mean `users`?");

    let mode = async || {
        for _ in 0..1000 {
            let status = app.cache.status();
            if status.current {
                return status.tables[users.as_str().unwrap()];
            }
            tokio::time::sleep(LEASE / 20).await;
        }
        panic!("the view stayed lapsed");
    };
    app.run(&["mode", "users", "off"]).text();
    assert_eq!(mode().await, Mode::Off);
    app.run(&["verify", "users"]).fails_with("is not read from cache servers");
    assert_eq!(app.run(&["mode", "users", "on", "--json"]).json()["was"], "off");
    assert_eq!((mode().await, app.score(2).await), (Mode::On, Some(9.0)));
    app.run(&["mode", "notes", "off"]).fails_with("no cached table `notes`");

    // With no process left, any write would be the command's, even with other servers on its list.
    app.cache.close().await;
    let before = app.control().await;
    app.run(&["status", "--server", "memory://"]).text();
    app.run(&["verify", "users"]).text();
    assert_eq!(app.control().await, before);
}

on_each_database!(status_shows_the_log_and_the_followed_tables);
async fn status_shows_the_log_and_the_followed_tables<DB: Backend>(kind: Kind) {
    let app = App::<DB>::start(kind, "memory://").await;
    // With no process to relay them, records stay.
    app.cache.close().await;
    assert!(app.run(&["status"]).text().contains("Change log: empty\n"));
    app.database.run(&app.run(&["migrate", "--sql", "teams"]).text()).await;
    app.database.run("DELETE FROM teams WHERE id = 2").await;
    tokio::time::sleep(Duration::from_millis(100)).await;

    let status = app.run(&["status", "--json"]).json();
    let (log, tables) = (&status["change_log"], &status["tables"]);
    assert_eq!((&log["records"], &log["has_backlog"]), (&json!(1), &json!(false)));
    assert!((50..600_000).contains(&log["lag_ms"].as_u64().unwrap()), "{log}");
    assert_eq!((&tables[0]["followed"], &tables[1]["followed"]), (&json!(true), &json!(false)));
    let text = app.run(&["status"]).text().split_whitespace().collect::<Vec<_>>().join(" ");
    for part in ["Change log: 1 record, lag ", "teams on yes (id)", "users on no (id)"] {
        assert!(text.contains(part), "{text}");
    }

    app.run(&["migrate", "--remove", "--wait", "0s"]).text();
    let status = app.run(&["status", "--json"]).json();
    assert_eq!(
        (&status["change_log"], &status["tables"][0]["followed"]),
        (&json!(null), &json!(false))
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn memory_stays_with_its_process() {
    let app = App::<sqlx::Sqlite>::start(Kind::Sqlite, "memory://").await;
    assert_eq!(app.score(1).await, Some(1.0));
    assert_eq!(app.run(&["status", "--json"]).json()["servers"][0]["answers"], json!(null));
    let output = app.run(&["verify", "users"]).fails_with("could not be checked");
    assert!(output.out.contains("memory:// not checked"), "{output:?}");
    app.run(&["servers", "add", "memory://?max_bytes=9"]).fails_with("belongs to one process");
    app.database.run("UPDATE users SET score = 9").await;
    app.run(&["mode", "teams", "shadow"]).text();
    assert_eq!((app.cache.status().servers[0].health, app.score(1).await), (Health::Up, Some(1.0)));
    app.run(&["invalidate", "*"]).text();
    assert_eq!((app.cache.status().servers[0].health, app.score(1).await), (Health::Up, Some(9.0)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_undeclared_trigger_invalidates_every_table() {
    let app = App::<sqlx::Sqlite>::start(Kind::Sqlite, "memory://").await;
    let name = async || app.cached(Team::query().filter(Team::ID.eq(1))).await.remove(0).name;
    app.database
        .run("CREATE TRIGGER noted AFTER INSERT ON notes BEGIN UPDATE teams SET name = 'pink'; END")
        .await;
    let all = app.run(&["invalidate", "notes", "--json"]).json();
    assert_eq!(all["invalidated"], json!(["main.teams", "main.users"]));

    let config = app.database.folder.path().join("rapidash.toml");
    std::fs::write(&config, "[triggers.notes]\nnoted = []").unwrap();
    let declared =
        app.run(&["invalidate", "notes", "--json", "--config", config.to_str().unwrap()]);
    assert_eq!(declared.json()["invalidated"], json!([]));

    assert_eq!(name().await, "red");
    app.database.run("INSERT INTO notes VALUES (1)").await;
    app.run(&["invalidate", "notes"]).text();
    assert_eq!(name().await, "pink");
}
