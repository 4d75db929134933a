//! The dashboard, over HTTP and in a browser.

#[path = "dashboard/page.rs"]
mod page;
#[path = "dashboard/routes.rs"]
mod routes;

use std::time::{Duration, Instant};

use rapidash::hot_keys::HotKeyOptions;
use rapidash::prelude::*;
use rapidash::{Dashboard, Remote};
use serde_json::Value;
use sqlx::{Sqlite, SqlitePool};
use tempfile::TempDir;
use tokio::net::TcpListener;
use ureq::http::{HeaderMap, Request};

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "users")]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    name: String,
}

/// Counts every read, and never decays during a test.
fn exact() -> HotKeyOptions {
    HotKeyOptions::default().sample(1).threshold(5).window(Duration::from_secs(3600))
}

fn remote(options: HotKeyOptions) -> Remote {
    Remote::builder(["memory://"]).hot_keys(options).build().unwrap()
}

/// Of 50 users.
async fn database() -> (SqlitePool, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/test.db?mode=rwc", folder.path().display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let table = "CREATE TABLE users (id BIGINT NOT NULL PRIMARY KEY, name TEXT NOT NULL);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50)
        INSERT INTO users SELECT i, 'Ada' FROM n";
    sqlx::raw_sql(table).execute(&pool).await.unwrap();
    rapidash::migrate(&pool).await.unwrap();
    (pool, folder)
}

/// The users are on the servers, if there are any.
async fn cache(servers: &[&str]) -> (Cache<Sqlite>, TempDir) {
    let (pool, folder) = database().await;
    let builder = Cache::builder(pool).sole_writer().hot_keys(exact());
    let builder = match servers {
        [] => builder.read_only::<User>(),
        // A busy machine must not turn a hit into a bypass.
        _ => builder.servers(servers.to_vec()).timeout(Duration::from_secs(1)).read_write::<User>(),
    };
    (builder.warm_up().await.unwrap(), folder)
}

async fn read_user(cache: &Cache<Sqlite>, id: i64, times: usize) {
    for _ in 0..times {
        User::query().filter(User::ID.eq(id)).fetch_one(cache).await.unwrap();
    }
}

async fn read_value(remote: &Remote, keyspace: &str, key: &str, times: usize) {
    let values = Keyspace::<str, u8>::builder(keyspace).remote(remote).build();
    for _ in 0..times {
        values.get(key).await.unwrap();
    }
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn serve(dashboard: Dashboard) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(dashboard.serve_on(listener));
    url
}

async fn serve_app(app: axum::Router) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Reply {
    fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }
}

/// It blocks, so tests give the dashboard a worker thread.
fn send(request: ureq::http::request::Builder) -> Reply {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build();
    let (head, mut body) = agent.new_agent().run(request.body(()).unwrap()).unwrap().into_parts();
    let text = body.read_to_string().unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, text }
}

fn get(url: impl AsRef<str>) -> Reply {
    send(Request::get(url.as_ref()))
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came true");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
