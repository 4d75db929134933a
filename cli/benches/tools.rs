//! Times `rapidash gen` and `rapidash verify`, as whole processes, on PostgreSQL and Redis.

#[path = "../../benches/support/mod.rs"]
mod support;

use std::process::{Command, ExitCode};
use std::time::Instant;

use rapidash::prelude::*;
use rapidash_testkit::{Product, Server};
use serde_json::Value;
use sqlx::{AssertSqlSafe, PgPool};

use support::measure::{Outcome, interleave};

const ROUNDS: usize = 3;

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "users")]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    name: String,
    visits: i32,
}

fn main() -> ExitCode {
    support::main(async |report| {
        if report.wants("gen_1000") {
            report.add("gen_1000".into(), generate().await);
        }
        for (name, rows) in [("verify_10k", 10_000), ("verify_100k", 100_000)] {
            if report.wants(name) {
                report.add(name.into(), verify(rows).await);
            }
        }
    })
}

/// The command's nanoseconds, and what it printed.
fn run(database: &Server, arguments: &[&str]) -> (f64, Value) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rapidash"));
    command.args(arguments).args(["--json", "--database-url", &database.url()]);
    let started = Instant::now();
    let output = command.output().unwrap();
    let elapsed = started.elapsed().as_nanos() as f64;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    (elapsed, serde_json::from_slice(&output.stdout).unwrap())
}

async fn database(scripts: impl IntoIterator<Item = String>) -> (Server, PgPool) {
    let server = Server::start(Product::Postgres);
    let pool = PgPool::connect(&server.url()).await.unwrap();
    for script in scripts {
        sqlx::raw_sql(AssertSqlSafe(script)).execute(&pool).await.unwrap();
    }
    (server, pool)
}

/// A thousand tables beside a hundred. Each has ten columns, three indexes and a foreign key.
async fn generate() -> Outcome {
    let table = |n: usize| {
        format!(
            "CREATE TABLE t{n} (
                 id BIGSERIAL PRIMARY KEY, parent BIGINT REFERENCES t{}, code TEXT NOT NULL UNIQUE,
                 a INT, b INT, c TEXT, d BOOLEAN, e FLOAT8, f DATE, g TIMESTAMP);
             CREATE INDEX ON t{n} (parent)",
            n / 2
        )
    };
    let (small, large) =
        (database((0..100).map(table)).await, database((0..1000).map(table)).await);
    let time = |server, tables| {
        let (elapsed, module) = run(server, &["gen"]);
        assert_eq!(module["structs"].as_array().unwrap().len(), tables);
        elapsed
    };
    // What n log n comes to.
    interleave(15.0, ROUNDS, async || time(&large.0, 1000), async || time(&small.0, 100)).await
}

/// Beside sqlx's `fetch_all`. `verify` reads each row too, and then lists and fetches its entry.
async fn verify(rows: u64) -> Outcome {
    let script = format!(
        "CREATE TABLE users (id BIGINT PRIMARY KEY, name TEXT NOT NULL, visits INT NOT NULL);
         INSERT INTO users SELECT n, 'user ' || n, n % 100 FROM generate_series(1, {rows}) AS n"
    );
    let ((server, pool), store) = (database([script]).await, Server::start(Product::Redis));
    rapidash::migrate(&pool).await.unwrap();
    let builder =
        Cache::builder(pool.clone()).sole_writer().servers([store.url()]).read_write::<User>();
    let cache = builder.warm_up().await.unwrap();
    assert_eq!(cache.preload(User::query()).await.unwrap(), rows);

    let ours = async || {
        let (elapsed, found) = run(&server, &["verify", "users"]);
        assert_eq!((&found["checked"], &found["mismatched"]), (&rows.into(), &0.into()));
        elapsed
    };
    let baseline = async || {
        let started = Instant::now();
        // It connects too, as the command must.
        let pool = PgPool::connect(&server.url()).await.unwrap();
        let query = sqlx::query_as::<_, (i64, String, i32)>("SELECT * FROM users");
        assert_eq!(query.fetch_all(&pool).await.unwrap().len() as u64, rows);
        started.elapsed().as_nanos() as f64
    };
    let outcome = interleave(10.0, ROUNDS, ours, baseline).await;
    cache.close().await;
    outcome
}
