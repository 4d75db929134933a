//! `migrate --sql` and `migrate --remove`.

use std::process::Command;
use std::time::{Duration, Instant};

use rapidash::prelude::*;
use rapidash::{Backend, Builder, TableOptions};
use serde_json::json;
use sqlx::Pool;

use crate::database::{Database, KINDS, Kind};
use crate::support::{App, LEASE, SCHEMA, Team, User, on_each_database, rapidash};

async fn shop(kind: Kind) -> Database {
    let database = Database::new(kind).await;
    database.run(SCHEMA).await;
    database.run("CREATE INDEX users_team ON users (team_id)").await;
    database
}

/// It neither installs triggers nor does without them.
async fn builder<DB: Backend>(database: &Database) -> Builder<DB> {
    Cache::builder(Pool::connect(&database.url).await.unwrap())
        .servers(["memory://"])
        .lease(LEASE)
        .default_options(TableOptions::default().verify(0.0))
        .read_write::<User>()
}

fn sql(database: &Database, tables: &[&str]) -> String {
    rapidash(&database.url, &[&["migrate", "--sql"], tables].concat()).text()
}

/// The tables and columns that the SQL follows.
fn followed(database: &Database, tables: &[&str]) -> Vec<String> {
    let sql = sql(database, tables).replace("Follows public.", "Follows ");
    let titles = sql.lines().filter_map(|line| line.strip_prefix("-- Follows ")?.strip_suffix('.'));
    titles.map(str::to_owned).collect()
}

async fn sees_outside_writes<DB: Backend>(database: Database) {
    let cache = builder::<DB>(&database).await.read_write::<Team>().warm_up().await.unwrap();
    let app = App { cache, database };
    let ann = || User::query().filter(User::EMAIL.eq("Ann@hush"));
    assert_eq!((app.cached(ann()).await[0].score, app.score(2).await), (1.0, Some(2.5)));
    app.database.run("UPDATE users SET score = 9 WHERE id = 1").await;
    app.cache.sync().await.unwrap();
    assert_eq!(app.cached(ann()).await[0].score, 9.0);
    app.database.run("DELETE FROM teams WHERE id = 1").await;
    app.cache.sync().await.unwrap();
    assert_eq!((app.score(2).await, app.cache.stats().table_invalidations), (None, 0));
    app.cache.close().await;
}

on_each_database!(the_sql_migrates_another_database);
async fn the_sql_migrates_another_database<DB: Backend>(kind: Kind) {
    let (first, second) = (shop(kind).await, shop(kind).await);
    let script = sql(&first, &["users", "teams"]);
    rapidash(&first.url, &["status"]).fails_with("rapidash_control is missing");
    // Twice, as it is repeatable.
    second.migrate(&[&script, &script]).await;
    assert_eq!(sql(&second, &["users", "teams"]), script);
    sees_outside_writes::<DB>(second).await;
}

on_each_database!(the_sql_is_for_the_triggers_that_a_builder_installs);
async fn the_sql_is_for_the_triggers_that_a_builder_installs<DB: Backend>(kind: Kind) {
    let database = shop(kind).await;
    let script = sql(&database, &["users", "teams()"]);
    let builder = builder::<DB>(&database).await.read_only::<Team>().install_triggers();
    builder.warm_up().await.unwrap().close().await;
    // Any other trigger would be dropped, and any other column kept.
    assert_eq!(sql(&database, &["users", "teams()"]), script);
    assert_eq!(sql(&database, &[]), script);
}

on_each_database!(the_commands_that_warm_up_prints_work);
async fn the_commands_that_warm_up_prints_work<DB: Backend>(kind: Kind) {
    #[derive(Debug, Clone, Rapidash)]
    #[rapidash(table = "it's (odd)", index(pair))]
    struct Odd {
        #[rapidash(primary_key)]
        id: i64,
        #[rapidash(column = "a, (b)")]
        pair: i64,
    }

    let database = shop(kind).await;
    let odd = r#"CREATE TABLE "it's (odd)" (id BIGINT PRIMARY KEY, "a, (b)" BIGINT NOT NULL)"#;
    database.run(&odd.replace('"', if kind == Kind::MySql { "`" } else { "\"" })).await;
    rapidash(&database.url, &["migrate"]).text();
    let warm_up = async || {
        builder::<DB>(&database).await.read_only::<Team>().read_write::<Odd>().warm_up().await
    };
    let error = warm_up().await.map(drop).unwrap_err().to_string();
    let commands: Vec<_> = error.split('`').filter_map(|it| it.strip_prefix("rapidash ")).collect();
    assert_eq!(commands.len(), 3, "{error}");
    for command in commands {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("\"$0\" {command}"), env!("CARGO_BIN_EXE_rapidash")]);
        let output = shell.env("DATABASE_URL", &database.url).output().unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
        database.run(&String::from_utf8(output.stdout).unwrap()).await;
    }
    warm_up().await.unwrap().close().await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn recorded_columns_are_kept_while_they_exist() {
    for kind in KINDS {
        let database = shop(kind).await;
        assert_eq!(followed(&database, &[]), [""; 0]);
        database.run(&sql(&database, &["teams(NAME, motto)"])).await;
        assert_eq!(followed(&database, &[]), [""; 0], "no process has run");
        assert_eq!(followed(&database, &["teams()", "teams(id)"]), ["teams(id, motto, name)"]);
        // SQLite refuses to drop a column that a trigger names.
        database.run("ALTER TABLE teams RENAME COLUMN motto TO slogan").await;
        assert_eq!(followed(&database, &["teams"]), ["teams(id, name)"]);
        let printed = rapidash(&database.url, &["migrate", "--sql", "notes", "--json"]).json();
        assert_eq!(printed["tables"][0]["columns"], json!(["id"]));
        assert_eq!(printed["sql"], sql(&database, &["notes"]));
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn awkward_names_stay_text_and_mistakes_name_their_fix() {
    let odd = "it's \"odd\"\npub struct */ \\";
    for kind in KINDS {
        let database = Database::awkward(kind).await;
        let odd = odd.replace('"', if kind == Kind::MySql { "`" } else { "\"" });
        let script = sql(&database, &[&odd, "option(größe,type)", "kinds"]);
        assert!(script.contains(r"pub struct */ \"), "{script}");
        database.run(&script).await;
        database.run("DELETE FROM kinds").await;
        assert_eq!(database.records().await, 1);

        let fails =
            |table, fix| rapidash(&database.url, &["migrate", "--sql", table]).fails_with(fix);
        assert_eq!(fails("usres(id)", "did you mean `users`?").out, "");
        fails("users(id,emial)", "did you mean `email`?");
        fails("users(id", "write TABLE(COLUMN,…)");
        fails("paying", "register it as `uncached`");
        fails("rapidash_changes", "no table");
        if kind != Kind::Sqlite {
            fails("plain()", "register it as `uncached`");
            fails("kinds(place)", "only the database can compare");
        }
        if kind != Kind::MySql {
            fails("--delimiter", "only MySQL");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs servers; run scripts/test"]
async fn the_mysql_client_reads_the_sql_with_delimiters() {
    let database = shop(Kind::MySql).await;
    let path = database.folder.path().join("triggers.sql");
    std::fs::write(&path, sql(&database, &["--delimiter", "users", "teams"])).unwrap();
    let options: sqlx::mysql::MySqlConnectOptions = database.url.parse().unwrap();
    let mut client = Command::new("mysql");
    client.args(["--no-defaults", "--protocol=tcp", "-h", options.get_host()]);
    client.args(["-P", &options.get_port().to_string(), "-u", options.get_username()]);
    client.arg(options.get_database().unwrap()).stdin(std::fs::File::open(path).unwrap());
    let output = client.output().expect("the `mysql` client is installed");
    assert!(output.status.success(), "{output:?}");
    sees_outside_writes::<sqlx::MySql>(database).await;
}

on_each_database!(removal_fails_no_write_and_leaves_no_stale_row);
async fn removal_fails_no_write_and_leaves_no_stale_row<DB: Backend>(kind: Kind) {
    let database = shop(kind).await;
    let builder = builder::<DB>(&database).await.read_write::<Team>().install_triggers();
    let cache = builder.schema_check_interval(Duration::from_secs(1)).warm_up().await.unwrap();
    let app = App { cache, database };
    assert_eq!(app.score(1).await, Some(1.0));

    let url = app.database.url.clone();
    let removal = std::thread::spawn(move || {
        rapidash(&url, &["migrate", "--remove", "--wait", "5s", "--json"]).json()
    });
    let write = async || {
        let mut tx = app.cache.begin().await.unwrap();
        let update = User::query().filter(User::ID.eq(2)).update().set(User::SCORE.add(1.0));
        update.execute(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
    };
    while !removal.is_finished() {
        write().await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    write().await;
    assert_eq!(removal.join().unwrap()["dropped_triggers_on"].as_array().unwrap().len(), 2);
    app.database.run("UPDATE users SET score = 9; DELETE FROM teams WHERE id = 2").await;
    assert_eq!(User::find(1).fetch_one(&app.cache).await.unwrap().score, 9.0);
    assert_eq!(app.cache.status().change_log, None);
    app.cache.close().await;

    let left = match kind {
        Kind::MySql => "information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME",
        Kind::Postgres => {
            "(SELECT proname AS name FROM pg_proc UNION SELECT tablename FROM pg_tables) own WHERE name"
        }
        Kind::Sqlite => "sqlite_master WHERE name",
    };
    assert_eq!(app.database.count(&format!("{left} LIKE 'rapidash%'")).await, 1);
    assert!(app.database.count("rapidash_control").await > 0);
    let started = Instant::now();
    assert!(app.run(&["migrate", "--remove", "--wait", "1min"]).text().contains("no triggers"));
    assert!(started.elapsed() < Duration::from_secs(60));
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn removal_reaches_other_schemas_and_spares_their_own_logs() {
    for kind in [Kind::MySql, Kind::Postgres] {
        let database = shop(kind).await;
        database.run("CREATE SCHEMA ledger; CREATE TABLE ledger.bills (id INT PRIMARY KEY)").await;
        let url = match kind {
            Kind::MySql => [database.url.rsplit_once('/').unwrap().0, "/ledger"].concat(),
            _ => format!("{}?options=-csearch_path%3Dledger", database.url),
        };
        let ledger = Database { kind, url, folder: tempfile::tempdir().unwrap() };
        database.run(&sql(&database, &["ledger.bills"])).await;
        ledger.run(&sql(&ledger, &["bills"])).await;
        database.run("INSERT INTO ledger.bills VALUES (1)").await;
        assert_eq!(database.records().await, 1);

        let removed = rapidash(&database.url, &["migrate", "--remove", "--wait", "0s", "--json"]);
        assert_eq!(removed.json()["dropped_triggers_on"], json!(["ledger.bills"]));
        database.run("INSERT INTO ledger.bills VALUES (2)").await;
        assert_eq!(ledger.records().await, 2);
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn the_log_stays_for_a_mysql_user_who_cannot_see_its_triggers() {
    let database = shop(Kind::MySql).await;
    database.run(&sql(&database, &["notes"])).await;
    database.run("CREATE USER dropper; GRANT SELECT, DROP ON * TO dropper").await;
    let url = database.url.replace("root@", "dropper@");
    rapidash(&url, &["migrate", "--remove", "--wait", "0s"]).fails_with("TRIGGER privilege");
    database.run("INSERT INTO notes VALUES (1)").await;
    assert_eq!(database.records().await, 1);
}

#[test]
fn options_that_do_not_belong_together_are_refused() {
    for (arguments, cause) in [
        ("users", "--sql"),
        ("--delimiter", "--sql"),
        ("--wait 1s", "--remove"),
        ("--remove users", "cannot be used with"),
        ("--remove --sql", "cannot be used with"),
        ("--remove --wait 15", "with its unit"),
        ("--remove --wait 1M", "up to a day"),
    ] {
        let arguments: Vec<_> = ["migrate"].into_iter().chain(arguments.split(' ')).collect();
        rapidash("", &arguments).fails_with(cause);
    }
}
