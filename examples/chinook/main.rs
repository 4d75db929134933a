//! A music shop on Chinook, Luis Rocha's sample database: <https://github.com/lerocha/chinook-database>.
//!
//! `cargo run --release --example chinook -- FOLDER`, where the folder holds Chinook's scripts with
//! auto-increment keys as `mysql.sql`, `postgres.sql` and `sqlite.sql`. It starts its own servers,
//! runs the shop on each database with each cache server, and compares the cache with plain SQL.

mod models;
mod scripts;

use std::path::PathBuf;
use std::process::ExitCode;

use rapidash_testkit::{Product, Server};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{AssertSqlSafe, MySqlPool, PgPool, SqlitePool};

use scripts::Scripts;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

// The names of tables and columns differ by database, and so the structs do. The shop and its audit
// are written once, and compiled against each set.

mod mysql {
    type Db = sqlx::MySql;
    crate::models::models!("PascalCase", "Decimal", "Genre" "MediaType" "Track" "Customer" "Invoice" "InvoiceLine");
    include!("shop.rs");
    include!("audit.rs");
}

mod postgres {
    type Db = sqlx::Postgres;
    crate::models::models!("snake_case", "Decimal", "genre" "media_type" "track" "customer" "invoice" "invoice_line");
    include!("shop.rs");
    include!("audit.rs");
}

mod sqlite {
    type Db = sqlx::Sqlite;
    crate::models::models!("PascalCase", "f64", "Genre" "MediaType" "Track" "Customer" "Invoice" "InvoiceLine");
    include!("shop.rs");
    include!("audit.rs");
}

/// What one run did and found.
struct Summary {
    purchases: u64,
    /// Of the workload alone.
    stats: rapidash::Stats,
    compared: u64,
    mismatches: u64,
}

impl Summary {
    /// Prints the run's line, and tells whether it passed.
    fn report(&self, database: &str, store: &str) -> bool {
        let Self { purchases, stats, compared, mismatches } = self;
        let rate = stats.hit_rate() * 100.0;
        println!(
            "{database:<10}{store:<11}{purchases:>9}{rate:>9.1}%{compared:>10}{mismatches:>12}"
        );
        *mismatches == 0 && stats.hits > 0
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let outcome = match arguments.as_slice() {
        [folder] => run(folder).await,
        _ => Err("expected one argument: the folder with Chinook's mysql.sql, postgres.sql and sqlite.sql".into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(folder: &std::path::Path) -> Result<()> {
    let scripts = Scripts::read(folder)?;
    let (mysql, postgres) = (Server::start(Product::MySql), Server::start(Product::Postgres));
    let files = tempfile::tempdir()?;

    println!("database  cache      purchases  hit rate  compared  mismatches");
    let mut passed = true;
    for (store, name) in [(Product::Memcached, "memcached"), (Product::Redis, "redis")] {
        let store = Server::start(store);
        let create = || sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")));

        create().execute(&MySqlPool::connect(&mysql.url()).await?).await?;
        let pool = MySqlPool::connect(&mysql.database_url(name)).await?;
        passed &= mysql::run(pool, &scripts.mysql, store.url()).await?.report("mysql", name);

        create().execute(&PgPool::connect(&postgres.url()).await?).await?;
        let pool = PgPool::connect(&postgres.database_url(name)).await?;
        passed &=
            postgres::run(pool, &scripts.postgres, store.url()).await?.report("postgres", name);

        let options = SqliteConnectOptions::new().filename(files.path().join(name));
        let options = options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
        let pool = SqlitePool::connect_with(options).await?;
        passed &= sqlite::run(pool, &scripts.sqlite, store.url()).await?.report("sqlite", name);
    }
    if passed { Ok(()) } else { Err("a run had mismatches, or no hits".into()) }
}
