//! Help, completions, and what goes wrong before a database is reached.

use serde_json::json;

use crate::database::{Database, Kind};
use crate::support::rapidash;

#[test]
fn every_help_has_examples_and_no_url() {
    let commands =
        "gen,migrate,status,invalidate,mode,servers,servers add,servers remove,verify,completions";
    for command in commands.split(',') {
        let arguments: Vec<_> = command.split(' ').chain(["--help"]).collect();
        let help = rapidash("mysql://app:hunter2@127.0.0.1/shop", &arguments).text();
        assert!(help.contains(&format!("Examples:\n  rapidash {command}")), "{help}");
        assert!(!help.contains("hunter2"), "{help}");
    }
}

#[test]
fn completions_know_the_subcommands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(rapidash("", &["completions", shell]).text().contains("invalidate"));
    }
}

#[test]
fn errors_name_the_cause_and_not_the_password() {
    let closed = format!("postgres://app:hunter2@127.0.0.1:{}/shop", rapidash_testkit::free_port());
    for (url, arguments, cause) in [
        ("", &["status"][..], "set DATABASE_URL"),
        ("oracle://app:hunter2@127.0.0.1/shop", &["status"], "no known scheme"),
        ("mariadb://app:hunter2/x@127.0.0.1/shop", &["gen"], "malformed"),
        ("sqlite:a.db?hunter2=1", &["gen"], "malformed"),
        (&closed, &["migrate"], "refused"),
        ("", &["status", &closed], "unexpected argument"),
        ("", &["mode", "users", &closed], "invalid value"),
    ] {
        let output = rapidash(url, arguments).fails_with(cause);
        assert!(!output.err.contains("hunter2"), "{output:?}");
    }
}

#[test]
fn a_missing_sqlite_file_is_not_created() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db");
    rapidash(&format!("sqlite:{}?mode=rwc", path.display()), &["migrate"])
        .fails_with("does not exist");
    assert!(!path.exists());
}

#[tokio::test]
async fn an_unused_database_says_what_it_lacks() {
    let database = Database::new(Kind::Sqlite).await;
    let run = |arguments: &[&str]| rapidash(&database.url, arguments);
    run(&["gen"]).fails_with("has no tables");
    run(&["status"]).fails_with("run `rapidash migrate`");
    for _ in 0..2 {
        let tables =
            json!({ "control_table": "rapidash_control", "change_log": "rapidash_changes" });
        assert_eq!(run(&["migrate", "--json"]).json(), tables);
        assert_eq!(database.records().await, 0);
        // The second time too, so the first has stored no lease of its own.
        run(&["status"]).fails_with("no process has warmed up");
    }
}
