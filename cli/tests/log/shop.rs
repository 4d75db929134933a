//! A real log, of a small shop on SQLite.

use std::error::Error;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use rapidash::observe::AccessLog;
use rapidash::prelude::*;

pub(crate) const MARKUP: &str = "</script><b>bold</b><!--";
const ESCAPE: &str = "\x1b[2J\u{9b}\u{202e}";

/// More than a JavaScript number can hold.
pub(crate) const POINTS: i64 = 9_007_199_254_740_993;

pub(crate) static LOG: LazyLock<String> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(trade(folder.path())).unwrap();
    std::fs::read_to_string(folder.path().join("access.jsonl")).unwrap()
});

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "users")]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    name: String,
    points: i64,
    #[rapidash(secret)]
    token: String,
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "orders")]
struct Order {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(index)]
    user_id: i64,
    status: String,
}

const TABLES: &str = "
    CREATE TABLE users (
        id BIGINT NOT NULL PRIMARY KEY, name TEXT NOT NULL, points BIGINT NOT NULL, token TEXT NOT NULL);
    CREATE TABLE orders (id BIGINT NOT NULL PRIMARY KEY, user_id BIGINT NOT NULL, status TEXT NOT NULL);
    INSERT INTO users VALUES (1, 'Ada', 120, 'hunter2'), (2, 'Grace', 45, 'hunter2');
    INSERT INTO orders VALUES (1, 1, 'open'), (2, 2, 'open'), (3, 1, 'open'), (4, 1, 'open'),
        (5, 2, 'open'), (6, 1, 'open'), (7, 2, 'open'), (8, 1, 'open'), (9, 2, 'paid')";

async fn trade(folder: &Path) -> Result<(), Box<dyn Error>> {
    let url = format!("sqlite://{}/shop.db?mode=rwc", folder.display());
    let pool = sqlx::SqlitePool::connect(&url).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;
    rapidash::migrate(&pool).await?;
    let cache = Cache::builder(pool)
        .sole_writer()
        .servers(["memory://"])
        // A busy machine must not turn a hit into a bypass.
        .lease(std::time::Duration::from_secs(30))
        .timeout(std::time::Duration::from_secs(10))
        .access_log(AccessLog::file(folder.join("access.jsonl")).values(true))
        .read_write::<User>()
        .read_write::<Order>()
        .warm_up()
        .await?;

    User::find(1).fetch_one(&cache).await?;
    // Leaves time for the fill, and parts this read from the loop below.
    let pause = || tokio::time::sleep(Duration::from_millis(200));
    pause().await;

    let mut tx = cache.begin().await?;
    let mut ada = User::find(1).fetch_one(&mut tx).await?;
    ada.points += 30;
    tx.update(&mut ada).await?;
    tx.commit().await?;
    pause().await;

    let open = Order::query().filter(Order::STATUS.eq("open")).fetch_all(&cache).await?;
    let mut tx = cache.begin().await?;
    for order in open {
        User::find(order.user_id).fetch_one(&mut tx).await?;
    }
    tx.commit().await?;
    pause().await;

    let offers = cache.keyspace::<str, Vec<String>>("offers").build();
    for _ in 0..2 {
        let load = || async { Ok::<_, std::io::Error>(vec!["tea".to_owned()]) };
        offers.get_or_load("today", load).await?;
    }

    let (name, token) = (format!("{MARKUP}{ESCAPE}"), "hunter2".to_owned());
    let mut tx = cache.begin().await?;
    tx.insert(NewUser { id: 3, name, points: POINTS, token }).await?;
    tx.commit().await?;
    User::find(3).fetch_one(&cache).await?;
    cache.close().await;
    Ok(())
}
