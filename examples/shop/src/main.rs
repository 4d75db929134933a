//! A shop on all three of Rapidash's levels. `README.md` has its settings and its routes.

mod error;
mod leaderboard;
mod models;
mod orders;
mod server;
mod settings;
mod shop;
mod top_ups;
mod users;

use anyhow::{Context, bail};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{MySqlPool, PgPool, SqlitePool};

use crate::settings::Settings;

const CANNOT_CONNECT: &str = "cannot connect to the database; check DATABASE_URL";
const CANNOT_MIGRATE: &str = "cannot migrate the database; give the shop an empty one of its own";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let settings = Settings::from_env()?;
    let Some(url) = &settings.database_url else {
        let folder = tempfile::tempdir().context("cannot make a folder; set DATABASE_URL")?;
        let file = SqliteConnectOptions::new().filename(folder.path().join("shop.db"));
        return on_sqlite(file, &settings).await;
    };
    // A service with one kind of database keeps one arm, and needs no `DB` parameter anywhere.
    match url.split(':').next() {
        Some("mysql" | "mariadb") => {
            let pool = MySqlPool::connect(url).await.context(CANNOT_CONNECT)?;
            sqlx::migrate!("migrations/mysql").run(&pool).await.context(CANNOT_MIGRATE)?;
            server::run(pool, &settings).await
        }
        Some("postgres" | "postgresql") => {
            let pool = PgPool::connect(url).await.context(CANNOT_CONNECT)?;
            sqlx::migrate!("migrations/postgres").run(&pool).await.context(CANNOT_MIGRATE)?;
            server::run(pool, &settings).await
        }
        Some("sqlite") => on_sqlite(url.parse().context(CANNOT_CONNECT)?, &settings).await,
        _ => bail!("DATABASE_URL must start with mysql:, postgres: or sqlite:"),
    }
}

async fn on_sqlite(file: SqliteConnectOptions, settings: &Settings) -> anyhow::Result<()> {
    // With a write-ahead log, readers do not wait for the writer.
    let file = file.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
    let pool = SqlitePool::connect_with(file).await.context(CANNOT_CONNECT)?;
    sqlx::migrate!("migrations/sqlite").run(&pool).await.context(CANNOT_MIGRATE)?;
    server::run(pool, settings).await
}
