//! The command, and a small application for it to operate.

use std::process::Command;
use std::time::{Duration, Instant};

use rapidash::prelude::*;
use rapidash::{Backend, Builder, Query, TableOptions};
use serde_json::Value;
use sqlx::migrate::Migrator;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, Pool, SqliteConnection};

use crate::database::{Database, Kind};

pub(crate) const LEASE: Duration = Duration::from_millis(400);

/// Makes a test of `async fn name<DB>(Kind, Product)` for each database with each store.
macro_rules! everywhere {
    ($name:ident) => {
        mod $name {
            $crate::support::everywhere!($name: mysql_memcached MySql Memcached, mysql_redis MySql Redis,
                postgres_memcached Postgres Memcached, postgres_redis Postgres Redis,
                sqlite_memcached Sqlite Memcached, sqlite_redis Sqlite Redis);
        }
    };
    ($name:ident: $($test:ident $database:ident $store:ident),*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs servers; run scripts/test"]
        async fn $test() {
            let kind = $crate::database::Kind::$database;
            super::$name::<sqlx::$database>(kind, rapidash_testkit::Product::$store).await;
        }
    )*};
}
pub(crate) use everywhere;

/// Makes a test of `async fn name<DB>(Kind)` for each database.
macro_rules! on_each_database {
    ($name:ident) => {
        mod $name {
            $crate::support::on_each_database!($name: mysql MySql, postgres Postgres, sqlite Sqlite);
        }
    };
    ($name:ident: $($test:ident $database:ident),*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs servers; run scripts/test"]
        async fn $test() {
            super::$name::<sqlx::$database>($crate::database::Kind::$database).await;
        }
    )*};
}
pub(crate) use on_each_database;

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) ok: bool,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Output {
    #[track_caller]
    pub(crate) fn text(self) -> String {
        assert!(self.ok && self.err.is_empty(), "{self:#?}");
        assert!(!self.out.contains('\u{1b}'), "{self:#?}");
        self.out
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails_with(self, cause: &str) -> Self {
        assert!(!self.ok && self.err.contains(cause), "{self:#?}");
        self
    }
}

pub(crate) fn rapidash(url: &str, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rapidash"));
    command.args(arguments).env("DATABASE_URL", url).env_remove("CLICOLOR_FORCE");
    let (output, text) = (command.output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    Output { ok: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "users", unique(email), index(team_id))]
pub(crate) struct User {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
    pub(crate) email: String,
    pub(crate) team_id: Option<i64>,
    pub(crate) score: f64,
}

/// Has fewer columns than its table.
#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "teams")]
pub(crate) struct Team {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
    pub(crate) name: String,
}

pub(crate) const SCHEMA: &str = "
    CREATE TABLE teams (id BIGINT PRIMARY KEY, name TEXT NOT NULL, motto TEXT);
    CREATE TABLE users (id BIGINT PRIMARY KEY, email VARCHAR(300) NOT NULL UNIQUE, team_id BIGINT,
        score DOUBLE PRECISION NOT NULL, FOREIGN KEY (team_id) REFERENCES teams (id) ON DELETE CASCADE);
    CREATE TABLE notes (id BIGINT PRIMARY KEY);
    INSERT INTO teams VALUES (1, 'red', 'go'), (2, 'blue', 'stop');
    INSERT INTO users VALUES (1, 'Ann@hush', 1, 1), (2, 'Bob@hush', 1, 2.5), (3, 'Cy@hush', NULL, 3)";

pub(crate) struct App<DB: Backend> {
    pub(crate) cache: Cache<DB>,
    pub(crate) database: Database,
}

impl<DB: Backend> App<DB> {
    pub(crate) async fn start(kind: Kind, server: &str) -> Self {
        Self::with(kind, |builder| builder.servers([server])).await
    }

    pub(crate) async fn with(kind: Kind, set: impl FnOnce(Builder<DB>) -> Builder<DB>) -> Self {
        let database = Database::new(kind).await;
        database.run(SCHEMA).await;
        rapidash(&database.url, &["migrate"]).text();
        let builder = Cache::builder(Pool::connect(&database.url).await.unwrap())
            .sole_writer()
            .lease(LEASE)
            .timeout(Duration::from_secs(5))
            .default_options(TableOptions::default().verify(0.0))
            .read_write::<User>()
            .read_write::<Team>();
        Self { cache: set(builder).warm_up().await.unwrap(), database }
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Output {
        rapidash(&self.database.url, arguments)
    }

    /// Reads until the query is a hit, and returns its rows.
    pub(crate) async fn cached<T: rapidash::Model>(&self, query: Query<T>) -> Vec<T> {
        let deadline = Instant::now() + Duration::from_secs(20);
        loop {
            let before = self.cache.stats().hits;
            let rows = query.clone().fetch_all(&self.cache).await.unwrap();
            if self.cache.stats().hits > before {
                return rows;
            }
            assert!(Instant::now() < deadline, "it never became a hit");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub(crate) async fn score(&self, id: i64) -> Option<f64> {
        self.cached(User::query().filter(User::ID.eq(id))).await.first().map(|user| user.score)
    }

    /// Every row of the control table.
    pub(crate) async fn control(&self) -> Vec<(String, i64)> {
        macro_rules! on {
            ($connection:ty, $name:literal) => {{
                let mut connection = <$connection>::connect(&self.database.url).await.unwrap();
                let sql = concat!("SELECT ", $name, ", epoch FROM rapidash_control ORDER BY 1");
                sqlx::query_as(sql).fetch_all(&mut connection).await.unwrap()
            }};
        }
        match self.database.kind {
            Kind::MySql => on!(MySqlConnection, "HEX(name)"),
            Kind::Postgres => on!(PgConnection, "name"),
            Kind::Sqlite => on!(SqliteConnection, "name"),
        }
    }
}

/// Runs `$work` with a plain connection to the database.
macro_rules! connected {
    ($database:expr, |$connection:ident| $work:expr) => {
        match $database.kind {
            Kind::MySql => connected!(MySqlConnection, $database, $connection, $work),
            Kind::Postgres => connected!(PgConnection, $database, $connection, $work),
            Kind::Sqlite => connected!(SqliteConnection, $database, $connection, $work),
        }
    };
    ($type:ty, $database:expr, $connection:ident, $work:expr) => {{
        let $connection = &mut <$type>::connect(&$database.url).await.unwrap();
        $work.await.unwrap()
    }};
}

impl Database {
    /// The rows of a table, which a condition may follow.
    pub(crate) async fn count(&self, table: &str) -> i64 {
        let sql = AssertSqlSafe(format!("SELECT COUNT(*) FROM {table}"));
        connected!(self, |connection| sqlx::query_scalar(sql).fetch_one(connection))
    }

    /// MySQL's change log has one row that is no record.
    pub(crate) async fn records(&self) -> i64 {
        self.count("rapidash_changes WHERE header <> ''").await
    }

    /// Has sqlx apply each script as a migration file.
    pub(crate) async fn migrate(&self, scripts: &[&str]) {
        let folder = tempfile::tempdir().unwrap();
        for (number, script) in (1..).zip(scripts) {
            std::fs::write(folder.path().join(format!("{number}_rapidash.sql")), script).unwrap();
        }
        let migrator = Migrator::new(folder.path()).await.unwrap();
        connected!(self, |connection| migrator.run(connection));
    }
}
