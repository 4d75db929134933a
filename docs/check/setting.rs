use std::time::Duration;

use rapidash::local::Local;
use rapidash::prelude::*;
use rapidash::*;
use sqlx::{PgPool, Postgres};

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "users", unique(email))]
struct User {
    #[rapidash(primary_key, generated)]
    id: i64,
    email: String,
    visits: i32,
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "user_logins", index(user_id))]
struct UserLogin {
    #[rapidash(primary_key)]
    id: i64,
    user_id: i64,
    session_id: i64,
    name: Option<String>,
    created_at: chrono::DateTime<chrono::Utc>,
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "events", index(start_week))]
struct Event {
    #[rapidash(primary_key)]
    id: i64,
    start_week: i32,
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "posts", index(user_id))]
struct Post {
    #[rapidash(primary_key)]
    id: i64,
    user_id: i64,
}

type Order = Post;
type Rank = u32;

struct Comment {
    author_id: Option<i64>,
}

async fn load_ranks(pool: &PgPool, region: &str) -> sqlx::Result<Vec<Rank>> {
    Ok(Vec::new())
}

mod models {
    pub fn register<DB: rapidash::Backend>(builder: rapidash::Builder<DB>) -> rapidash::Builder<DB> {
        builder
    }
}

async fn example(
    pool: PgPool,
    urls: Vec<String>,
    builder: Builder<Postgres>,
    cache: Cache<Postgres>,
    mut tx: Transaction<Postgres>,
    users: Vec<User>,
    comments: Vec<Comment>,
    free_seats: Keyspace<str, i32>,
    options: hot_keys::HotKeyOptions,
    client: redis::Client,
    require_admin: axum::Extension<()>,
) -> Result<(), Box<dyn std::error::Error>> {
    // The example.
    Ok(())
}
