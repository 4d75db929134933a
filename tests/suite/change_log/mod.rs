//! Followed tables: every writer is seen, and nothing is declared.

mod bounds;
mod cascades;
mod install;
mod locks;
mod outside;
mod schema;
mod transactions;
mod values;

use rapidash::Query;

use crate::support::*;

#[allow(clippy::duplicated_attributes, reason = "they are different indexes")]
#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "posts", index(author), index(editor), index(author, editor))]
struct Post {
    #[rapidash(primary_key)]
    id: i64,
    author: i64,
    editor: Option<i64>,
    n: i32,
}

const POSTS: &str = "CREATE TABLE posts (id BIGINT PRIMARY KEY, author BIGINT NOT NULL, editor BIGINT, n INT NOT NULL,
        FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE,
        FOREIGN KEY (editor) REFERENCES users (id) ON DELETE SET NULL ON UPDATE CASCADE);
    INSERT INTO users (email) VALUES ('b@x');
    INSERT INTO posts VALUES (1, 1, 2, 0), (2, 2, 1, 0), (3, 1, 1, 0)";

const COUNT_RECORDS: &str = "SELECT count(*) FROM rapidash_changes WHERE header <> ''";

/// Creates `users` and `posts`, and a cache of both.
async fn forum<DB: TestDb>(world: &World<DB>) -> Cache<DB> {
    world.sql(USERS).await;
    world.sql(POSTS).await;
    world.builder().read_write::<User>().read_write::<Post>().warm_up().await.unwrap()
}

fn post_lookups() -> impl Iterator<Item = Query<Post>> {
    let each = [1, 2, 3, 5].into_iter().flat_map(|id| {
        let both = |editor| Post::AUTHOR.eq(id).and(editor);
        let pairs = [both(Post::EDITOR.eq(id)), both(Post::EDITOR.is_null())];
        [Post::ID.eq(id), Post::AUTHOR.eq(id), Post::EDITOR.eq(id)].into_iter().chain(pairs)
    });
    each.chain([Post::EDITOR.is_null()]).map(|filter| Post::query().filter(filter))
}

/// Checks each lookup against the database from its first read on, and leaves it a hit.
async fn agree<DB: TestDb, T: Model + PartialEq + std::fmt::Debug>(
    cache: &Cache<DB>,
    lookups: impl IntoIterator<Item = Query<T>>,
) {
    for query in lookups.into_iter().map(|query| query.limit(99)) {
        warm(cache, query.clone(), &query.bypass_cache().fetch_all(cache).await.unwrap()).await;
    }
}

/// How often this cache has invalidated a whole table for that reason.
fn wipes<DB: TestDb>(cache: &Cache<DB>, reason: &str) -> u64 {
    cache.metrics().sum("rapidash_table_invalidations_total", &[("reason", reason)])
}

async fn records<DB: TestDb>(world: &World<DB>) -> i64 {
    world.ints(COUNT_RECORDS).await[0]
}

async fn own_triggers<DB: TestDb>(world: &World<DB>) -> i64 {
    let query = DB::pick(
        "SELECT count(*) FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE() AND TRIGGER_NAME LIKE 'rapidash%'",
        "SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'rapidash%'",
        "SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND name LIKE 'rapidash%'",
    );
    world.ints(query).await[0]
}

/// Runs SQL around the cache, and then has the cache catch up.
async fn write<DB: TestDb>(world: &World<DB>, cache: &Cache<DB>, sql: &str) {
    world.sql(sql).await;
    cache.sync().await.unwrap();
}

/// Adds `count` users, in one statement.
pub(crate) fn many_users<DB: TestDb>(first: i64, count: i64) -> String {
    let digits = "(SELECT 0 AS d UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3 UNION ALL SELECT 4 \
        UNION ALL SELECT 5 UNION ALL SELECT 6 UNION ALL SELECT 7 UNION ALL SELECT 8 UNION ALL SELECT 9)";
    let places = 0..count.max(2).saturating_sub(1).ilog10() + 1;
    let sum =
        Vec::from_iter(places.clone().map(|at| format!("p{at}.d * {}", 10i64.pow(at)))).join(" + ");
    let tables = Vec::from_iter(places.map(|at| format!("{digits} p{at}"))).join(", ");
    let email = DB::pick("CONCAT('u', k)", "'u' || k", "'u' || k");
    format!(
        "INSERT INTO users (id, email, team_id, n) SELECT k, {email}, 20, 0 \
         FROM (SELECT {first} + {sum} AS k FROM {tables}) AS numbers WHERE k < {}",
        first + count
    )
}

/// A pool for a new user with these privileges on these tables.
async fn limited<DB: TestDb>(world: &World<DB>, grants: &[&str]) -> sqlx::Pool<DB> {
    let name = format!("u{}", world.url.rsplit('_').next().unwrap());
    let user = DB::pick(format!("{name}@'127.0.0.1'"), name.clone(), String::new());
    world.sql(&format!("CREATE USER {user}")).await;
    for grant in grants {
        world.sql(&format!("GRANT {grant} TO {user}")).await;
    }
    let mut url = url::Url::parse(&world.direct_url()).unwrap();
    url.set_username(&name).unwrap();
    connect(url.as_str(), 2).await
}
