//! All three levels at work: `cargo run --release --example quickstart`.
//!
//! It needs nothing installed. For real servers, set `DATABASE_URL` and a space-separated
//! `CACHE_URL`. It creates `rapidash_control`, `rapidash_changes` and two `rapidash_quickstart_*` tables
//! with their triggers, and touches no others. Processes on one database share their cache servers, so
//! if yours already runs Rapidash, give the list that it uses.

use std::env;
use std::error::Error;
use std::time::Duration;

use rapidash::Backend;
use rapidash::prelude::*;
use sqlx::{MySqlPool, PgPool, Pool, SqlitePool};

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "rapidash_quickstart_plans")]
struct Plan {
    #[rapidash(primary_key)]
    id: i64,
    name: String,
    #[rapidash(index)]
    seats: i32,
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "rapidash_quickstart_accounts")]
struct Account {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(unique)]
    email: String,
    plan_id: i64,
}

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS rapidash_quickstart_plans (
        id BIGINT NOT NULL PRIMARY KEY, name VARCHAR(40) NOT NULL, seats INT NOT NULL);
    CREATE TABLE IF NOT EXISTS rapidash_quickstart_accounts (
        id BIGINT NOT NULL PRIMARY KEY, email VARCHAR(80) NOT NULL UNIQUE, plan_id BIGINT NOT NULL);
    DELETE FROM rapidash_quickstart_accounts;
    DELETE FROM rapidash_quickstart_plans;
    INSERT INTO rapidash_quickstart_plans VALUES (1, 'Solo', 1), (2, 'Team', 10), (3, 'Company', 200);
    INSERT INTO rapidash_quickstart_accounts VALUES (1, 'ada@example.com', 1)";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let url = env::var("DATABASE_URL")
        .unwrap_or_else(|_| format!("sqlite://{}/quickstart.db?mode=rwc", folder.path().display()));
    match url.split(':').next() {
        Some("mysql" | "mariadb") => {
            let pool = MySqlPool::connect(&url).await?;
            sqlx::raw_sql(TABLES).execute(&pool).await?;
            tour(pool).await?;
        }
        Some("postgres" | "postgresql") => {
            let pool = PgPool::connect(&url).await?;
            sqlx::raw_sql(TABLES).execute(&pool).await?;
            tour(pool).await?;
        }
        Some("sqlite") => {
            let pool = SqlitePool::connect(&url).await?;
            sqlx::raw_sql(TABLES).execute(&pool).await?;
            tour(pool).await?;
        }
        _ => return Err("DATABASE_URL must start with mysql:, postgres: or sqlite:".into()),
    }
    Ok(())
}

async fn tour<DB: Backend>(pool: Pool<DB>) -> rapidash::Result<()> {
    let servers = env::var("CACHE_URL").unwrap_or_else(|_| "memory://".into());
    // Triggers record every write to the tables, even those of the plain SQL that resets them.
    let cache = Cache::builder(pool)
        .install_triggers()
        .servers(servers.split_whitespace())
        .read_only::<Plan>()
        .read_write::<Account>()
        .warm_up()
        .await?;

    println!("First level: whole tables in this process");
    let plans = cache.table::<Plan>().await?;
    let shared = Plan::query().filter(Plan::SEATS.ge(5)).order_by(Plan::SEATS.asc());
    let names: Vec<_> = plans.select(&shared)?.iter().map(|plan| &plan.name).collect();
    println!("  5 seats or more: {names:?}");
    println!("  served by: {}", shared.explain(&cache)?);

    println!("Second level: rows on the cache servers");
    let ada = Account::query().filter(Account::EMAIL.eq("ada@example.com"));
    for _ in 0..2 {
        let before = cache.stats();
        let account = ada.clone().fetch_one(&cache).await?;
        let queries = (cache.stats() - before).queries;
        println!("  {account:?}, SQL queries: {queries}");
    }
    println!("  served by: {}", ada.explain(&cache)?);

    let mut tx = cache.begin().await?;
    let mut account = ada.clone().fetch_one(&mut tx).await?;
    account.plan_id = 2;
    tx.update(&mut account).await?;
    tx.insert(NewAccount { id: 2, email: "grace@example.com".into(), plan_id: 2 }).await?;
    tx.commit().await?;
    println!("  after a commit: {:?}", ada.fetch_one(&cache).await?);

    let team = Account::query().filter(Account::PLAN_ID.eq(2));
    println!("  accounts on plan 2: {}", team.clone().count(&cache).await?);
    println!("  served by: {}", team.explain(&cache)?);

    println!("Last level: any serde value");
    cache
        .set("quickstart:news", &["Ada upgraded", "Grace joined"])
        .ttl(Duration::from_secs(60))
        .await?;
    let news: Option<Vec<String>> = cache.get("quickstart:news").await?;
    println!("  news: {news:?}");

    let stats = cache.stats();
    println!(
        "Stats: hits {}, misses {}, bypasses {}, value hits {}, SQL queries {}",
        stats.hits, stats.misses, stats.bypasses, stats.value_hits, stats.queries
    );
    cache.close().await;
    Ok(())
}
