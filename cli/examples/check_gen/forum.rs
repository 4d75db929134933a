// Writes single rows of the forum, and compares the cache with the database after each. It is compiled
// once for each database, beside its `Db` and the `models` that `gen` wrote.

use std::fmt::Debug;
use std::pin::Pin;
use std::time::{Duration, Instant};

use models::*;
use rapidash::prelude::*;
use rapidash::{Isolation, Model, Query, Result};

#[derive(Debug, Clone, Copy)]
enum Writer {
    /// Around the library, followed by `sync`.
    PlainSqlx,
    /// The same SQL, on a connection that a transaction lends.
    LentConnection,
    /// The library's own statements.
    Builder,
}

/// Each writer has a database of its own.
pub async fn check(urls: [&str; 3]) -> Result<()> {
    let writers = [Writer::PlainSqlx, Writer::LentConnection, Writer::Builder];
    for (writer, url) in writers.into_iter().zip(urls) {
        let pool = sqlx::Pool::<Db>::connect(url).await?;
        let builder = register(Cache::builder(pool.clone())).servers(["memory://"]);
        let cache = builder.install_triggers().warm_up().await?;
        let mut before = read_all(&cache, "warm-up").await?;
        for (sql, built) in writes(&cache) {
            match writer {
                Writer::PlainSqlx => {
                    assert_eq!(sqlx::query(sql).execute(&pool).await?.rows_affected(), 1, "{sql}");
                    cache.sync().await?;
                }
                Writer::LentConnection => {
                    let mut tx = cache.begin().await?;
                    sqlx::query(sql).execute(tx.sqlx().await?).await?;
                    tx.commit().await?;
                }
                Writer::Builder => built.await?,
            }
            let write = format!("{}, {writer:?}: {sql}", module_path!());
            let after = read_all(&cache, &write).await?;
            assert_ne!(after, before, "no lookup shows {write}");
            assert_eq!(cache.stats().table_invalidations, 0, "{write}");
            before = after;
        }
        let stats = cache.stats();
        assert_eq!(stats.mismatches, 0);
        println!("{}, {writer:?}: {} hits, and none was stale", module_path!(), stats.hits);
        cache.close().await;
    }
    Ok(())
}

/// A write as SQL, and as the library's call, which does nothing until it is awaited.
type Write<'a> = (&'static str, Pin<Box<dyn Future<Output = Result<()>> + 'a>>);

/// An insert, updates and a delete for each table. Every delete that can cascade does.
fn writes(cache: &Cache<Db>) -> Vec<Write<'_>> {
    macro_rules! write {
        ($sql:literal, $call:expr) => {
            ($sql, Box::pin(async move { $call.await.map(drop) }) as _)
        };
    }
    macro_rules! insert {
        ($sql:literal, $row:expr) => {
            write!($sql, cache.insert($row))
        };
    }
    macro_rules! update {
        ($sql:literal, $row:expr, $assignment:expr) => {
            write!($sql, $row.update().set($assignment).execute(cache))
        };
    }
    macro_rules! delete {
        ($sql:literal, $row:expr) => {
            write!($sql, $row.delete().execute(cache))
        };
    }
    let (post_count, topic_count, like_count, updated_at) = (None, None, None, None);
    vec![
        insert!("INSERT INTO users (name) VALUES ('Di')", NewUsers { name: "Di".into(), post_count, updated_at }),
        insert!(
            "INSERT INTO categories (parent_id, slug) VALUES (1, 'news')",
            NewCategories { parent_id: Some(1), slug: "news".into(), topic_count }
        ),
        insert!(
            "INSERT INTO topics (category_id, author_id, title) VALUES (4, 4, 'Hello')",
            NewTopics { category_id: 4, author_id: Some(4), title: "Hello".into(), post_count, updated_at }
        ),
        insert!(
            "INSERT INTO posts (topic_id, author_id, reply_to_id, body) VALUES (4, 4, 2, 'Hi')",
            NewPosts { topic_id: 4, author_id: Some(4), reply_to_id: Some(2), body: "Hi".into(), like_count, updated_at }
        ),
        insert!("INSERT INTO likes VALUES (5, 3)", NewLikes { post_id: 5, user_id: 3 }),
        insert!("INSERT INTO tags (name) VALUES ('New')", NewTags { name: "New".into() }),
        insert!("INSERT INTO topic_tags VALUES (4, 3)", NewTopicTags { topic_id: 4, tag_id: 3 }),
        insert!("INSERT INTO visits VALUES (4, 2, 1)", NewVisits { topic_id: 4, week: 2, views: 1 }),

        update!("UPDATE users SET name = 'ADA' WHERE id = 1", Users::find(1), Users::NAME.to("ADA")),
        update!("UPDATE users SET name = 'Eve' WHERE id = 3", Users::find(3), Users::NAME.to("Eve")),
        update!("UPDATE categories SET parent_id = 1 WHERE id = 3", Categories::find(3), Categories::PARENT_ID.to(1)),
        update!("UPDATE topics SET title = 'Borrows' WHERE id = 1", Topics::find(1), Topics::TITLE.to("Borrows")),
        update!("UPDATE topics SET category_id = 1 WHERE id = 4", Topics::find(4), Topics::CATEGORY_ID.to(1)),
        update!("UPDATE posts SET body = 'Why not?' WHERE id = 1", Posts::find(1), Posts::BODY.to("Why not?")),
        update!("UPDATE posts SET topic_id = 1 WHERE id = 5", Posts::find(5), Posts::TOPIC_ID.to(1)),
        update!("UPDATE likes SET user_id = 4 WHERE post_id = 4 AND user_id = 1", Likes::find((4, 1)), Likes::USER_ID.to(4)),
        update!("UPDATE tags SET name = 'Old' WHERE id = 3", Tags::find(3), Tags::NAME.to("Old")),
        update!(
            "UPDATE topic_tags SET tag_id = 1 WHERE topic_id = 4 AND tag_id = 3",
            TopicTags::find((4, 3)),
            TopicTags::TAG_ID.to(1)
        ),
        update!("UPDATE visits SET views = views + 1 WHERE topic_id = 1 AND week = 1", Visits::find((1, 1)), Visits::VIEWS.add(1)),
        // To another partition.
        update!("UPDATE visits SET week = 4 WHERE topic_id = 4 AND week = 2", Visits::find((4, 2)), Visits::WEEK.to(4)),

        delete!("DELETE FROM visits WHERE topic_id = 3 AND week = 2", Visits::find((3, 2))),
        delete!("DELETE FROM topic_tags WHERE topic_id = 1 AND tag_id = 1", TopicTags::find((1, 1))),
        delete!("DELETE FROM likes WHERE post_id = 1 AND user_id = 3", Likes::find((1, 3))),
        delete!("DELETE FROM tags WHERE id = 2", Tags::find(2)),
        delete!("DELETE FROM posts WHERE id = 2", Posts::find(2)),
        delete!("DELETE FROM users WHERE id = 2", Users::find(2)),
        delete!("DELETE FROM topics WHERE id = 2", Topics::find(2)),
        delete!("DELETE FROM categories WHERE id = 1", Categories::find(1)),
    ]
}

/// Looks up, by every index, each key that a row ever has. All are cached when it returns.
async fn read_all(cache: &Cache<Db>, write: &str) -> Result<Vec<String>> {
    // At this level, it reads only from the database.
    let (mut database, mut rows) = (cache.begin_with(Isolation::Serializable).await?, Vec::new());
    macro_rules! by {
        ($model:ident: $($column:ident)*, $keys:expr) => {$(
            let queries = $keys.into_iter().map(|key| $model::query().filter($model::$column.eq(key)));
            rows.extend(read(cache, &mut database, queries.collect(), write).await?);
        )*};
    }
    macro_rules! by_pairs {
        ($($model:ident)*) => {$(
            let queries = (1..=5).flat_map(|a| (1..=4).map(move |b| $model::find((a, b))));
            rows.extend(read(cache, &mut database, queries.collect(), write).await?);
        )*};
    }
    by!(Users: ID, 1..=4);
    by!(Users: NAME, ["ada", "BOB", "cY", "di", "eve"]);
    by!(Categories: ID PARENT_ID, 1..=4);
    by!(Categories: SLUG, ["rust", "async", "meta", "news"]);
    by!(Topics: ID CATEGORY_ID AUTHOR_ID, 1..=4);
    by!(Posts: ID TOPIC_ID AUTHOR_ID REPLY_TO_ID LIKE_COUNT, 0..=5);
    by!(Likes: USER_ID, 1..=4);
    by!(Tags: ID, 1..=3);
    by!(Tags: NAME, ["help", "SOLVED", "new", "old"]);
    by!(TopicTags: TAG_ID, 1..=3);
    by!(Visits: WEEK, 1..=4);
    by_pairs!(Likes TopicTags Visits);
    database.rollback().await?;
    Ok(rows)
}

/// Repeats each query until it is a hit. Every answer must be the database's.
async fn read<T: Model + Debug>(
    cache: &Cache<Db>,
    database: &mut Transaction<Db>,
    queries: Vec<Query<T>>,
    write: &str,
) -> Result<Vec<String>> {
    let sorted = |rows: Vec<T>| {
        let mut rows: Vec<_> = rows.iter().map(|row| format!("{row:?}")).collect();
        rows.sort();
        rows
    };
    let mut all = Vec::new();
    for query in queries {
        let (hits, deadline) = (cache.stats().hits, Instant::now() + Duration::from_secs(30));
        let stored = sorted(query.clone().fetch_all(&mut *database).await?);
        assert_eq!(cache.stats().hits, hits, "the cache answered for the database");
        loop {
            assert_eq!(sorted(query.clone().fetch_all(cache).await?), stored, "after {write}");
            if cache.stats().hits > hits {
                break;
            }
            assert!(Instant::now() < deadline, "no hit after {write}: {}", query.explain(cache)?);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        all.extend(stored);
    }
    Ok(all)
}
