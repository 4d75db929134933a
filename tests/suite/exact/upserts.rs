//! An upsert does what the database's own does.

use futures_util::future::join_all;
use rapidash::Sql;

use super::{agree, cached};
use crate::support::*;

matrix!(databases: a_key_may_be_left_to_its_default, raw_sql_means_the_stored_row, racing_upserts_leave_no_old_key);
matrix!(postgres: nulls_collide_where_the_key_says_so, a_repeated_attempt_fires_no_trigger_twice);
matrix!(each_database_server: deletes_cause_no_violation);
matrix!(databases: a_partial_index_is_a_key, a_default_may_be_an_expression, an_unknown_key_loses_no_update);
matrix!(mysql: the_server_may_rewrite_the_key);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "tags", index(name), index(n))]
struct Tag {
    #[rapidash(primary_key, generated)]
    id: i64,
    #[rapidash(default)]
    name: Option<String>,
    n: i32,
}

async fn tags<DB: TestDb>(world: &World<DB>, key: &str) -> Cache<DB> {
    let table = "CREATE TABLE tags (id {id}, name VARCHAR(9) DEFAULT 'none', n INT NOT NULL)";
    cached::<DB, Tag>(world, &format!("{table}; CREATE UNIQUE INDEX tags_key ON tags {key}")).await
}

fn with_n(n: i32) -> rapidash::Query<Tag> {
    Tag::query().filter(Tag::N.eq(n))
}

/// Upserts twice, and expects one row that has left its old entry.
async fn assert_collides<DB: TestDb>(cache: &Cache<DB>, name: Option<Option<String>>) {
    let first = cache.upsert(NewTag { name: name.clone(), n: 1 }, Tag::NAME).await.unwrap();
    warm(cache, with_n(1), std::slice::from_ref(&first)).await;
    let second = cache.upsert(NewTag { name, n: 2 }, Tag::NAME).await.unwrap();
    assert_eq!(second, Tag { n: 2, ..first });
    warm(cache, with_n(1), &[]).await;
}

fn named(name: &str, n: i32) -> NewTag {
    NewTag { name: Some(Some(name.into())), n }
}

async fn a_key_may_be_left_to_its_default<DB: TestDb>(world: World<DB>) {
    let cache = tags(&world, "(name)").await;
    assert_collides(&cache, None).await;
    for _ in 0..2 {
        cache.upsert(NewTag { name: Some(None), n: 3 }, Tag::NAME).await.unwrap();
    }
    assert_eq!(with_n(3).count(&cache).await.unwrap(), 2, "NULLs are distinct");
}

async fn nulls_collide_where_the_key_says_so<DB: TestDb>(world: World<DB>) {
    let cache = tags(&world, "(name) NULLS NOT DISTINCT").await;
    assert_collides(&cache, Some(None)).await;
    assert_eq!(cache.stats().table_invalidations, 0);
}

async fn a_partial_index_is_a_key<DB: TestDb>(world: World<DB>) {
    // MySQL has none, and there the whole index is taken though the struct does not call it unique.
    let cache =
        tags(&world, DB::pick("(name)", "(name) WHERE n > 0", "(name) WHERE (n > 0) -- live"))
            .await;
    if DB::KIND != Kind::MySql {
        world.sql("INSERT INTO tags (name, n) VALUES ('a', 0), ('a', 0)").await;
    }
    assert_collides(&cache, Some(Some("a".into()))).await;
    assert_eq!(with_n(0).count(&cache).await.unwrap(), DB::pick(0, 2, 2));
    assert_eq!(cache.stats().table_invalidations, 0);
}

async fn raw_sql_means_the_stored_row<DB: TestDb>(world: World<DB>) {
    let cache = tags(&world, "(name)").await;
    let triple = || [Tag::N.to_sql(Sql::new("n * ").bind(3))];
    for expected in [2, 6, 18] {
        assert_eq!(
            cache.upsert_with(named("a", 2), Tag::NAME, triple()).await.unwrap().n,
            expected
        );
    }
}

async fn racing_upserts_leave_no_old_key<DB: TestDb>(world: World<DB>) {
    let cache = tags(&world, "(name)").await;
    let upserts = (0..8).map(async |n| {
        for name in ["a", "b", "c", "d"] {
            cache.upsert(named(name, n), Tag::NAME).await.unwrap();
            with_n(n).fetch_all(&cache).await.unwrap();
        }
    });
    join_all(upserts).await;
    agree(&cache, Tag::query().filter(Tag::N.is_in(0..8))).await;
    assert_eq!(Tag::query().count(&cache).await.unwrap(), 4);
}

async fn deletes_cause_no_violation<DB: TestDb>(world: World<DB>) {
    let cache = tags(&world, "(name)").await;
    let work = (0..6).map(async |task| {
        for n in 0..60 {
            match task % 3 {
                0 => drop(Tag::query().delete().execute(&cache).await.unwrap()),
                _ => assert_eq!(cache.upsert(named("a", n), Tag::NAME).await.unwrap().n, n),
            }
        }
    });
    join_all(work).await;
    agree(&cache, Tag::query().filter(Tag::N.is_in(0..60))).await;
}

async fn a_repeated_attempt_fires_no_trigger_twice<DB: TestDb>(world: World<DB>) {
    tags(&world, "(name)").await.close().await;
    world.sql("CREATE TABLE fired (n BIGINT); CREATE FUNCTION fold() RETURNS trigger AS $$
        BEGIN INSERT INTO fired VALUES (1); NEW.name = lower(NEW.name); RETURN NEW; END $$ LANGUAGE plpgsql;
        CREATE TRIGGER fold BEFORE INSERT ON tags FOR EACH ROW EXECUTE FUNCTION fold()").await;
    let builder = world.builder().lease(SHORT_LEASE).trigger(
        "tags",
        "fold",
        rapidash::Effects::tables(["fired"]),
    );
    let cache = builder.read_write::<Tag>().warm_up().await.unwrap();
    assert_collides(&cache, Some(Some("A".into()))).await;
    assert_eq!(world.ints("SELECT count(*) FROM fired").await, [2]);
}

async fn a_default_may_be_an_expression<DB: TestDb>(world: World<DB>) {
    let table =
        "CREATE TABLE tags (id {id}, name VARCHAR(9) DEFAULT (1 + 2) UNIQUE, n INT NOT NULL)";
    assert_collides(&cached::<DB, Tag>(&world, table).await, None).await;
}

async fn an_unknown_key_loses_no_update<DB: TestDb>(world: World<DB>) {
    let cache = tags(&world, "(name)").await;
    let row = cache.insert(NewTag { name: None, n: 1 }).await.unwrap();
    let mut tx = cache.begin().await.unwrap();
    Tag::find(row.id).fetch_one(&mut tx).await.unwrap();
    cache.upsert(NewTag { name: None, n: 5 }, Tag::NAME).await.unwrap();
    let refused = tx.upsert(NewTag { name: None, n: 2 }, Tag::NAME).await;
    assert_fails(refused, ErrorKind::Conflict, "since it was read");
}

async fn the_server_may_rewrite_the_key<DB: TestDb>(world: World<DB>) {
    tags(&world, "(name)").await.close().await;
    world.sql("CREATE TRIGGER mark BEFORE INSERT ON tags FOR EACH ROW SET NEW.name = concat(NEW.name, '!')").await;
    let builder = world.builder().lease(SHORT_LEASE).read_write::<Tag>();
    let cache = builder.trigger("tags", "mark", rapidash::Effects::same_row()).warm_up().await;
    assert_collides(&cache.unwrap(), Some(Some("a".into()))).await;
}
