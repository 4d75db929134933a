//! Rows that the database changes on its own: by foreign keys, triggers and generated columns.

use std::time::Duration;

use rapidash::{Effects, Query};

use crate::support::*;

matrix!(everywhere: deletes_cascade_or_set_null, updates_cascade);
matrix!(cache_servers: cascades_pass_through_uncached_tables_and_trees);
matrix!(databases: triggers_must_be_declared, generated_columns_move_rows, schema_changes_are_noticed, tables_that_change_unseen_are_refused);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "posts", index(author), index(editor))]
struct Post {
    #[rapidash(primary_key)]
    id: i64,
    author: i64,
    editor: Option<i64>,
}

const POSTS: &str =
    "CREATE TABLE posts (id BIGINT PRIMARY KEY, author BIGINT NOT NULL, editor BIGINT,
        FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE,
        FOREIGN KEY (editor) REFERENCES users (id) ON DELETE SET NULL ON UPDATE SET NULL);
    INSERT INTO users (email) VALUES ('b@x');
    INSERT INTO posts VALUES (1, 1, 2), (2, 2, 1)";

async fn posts<DB: TestDb>(world: &World<DB>) -> Cache<DB> {
    world.sql(USERS).await;
    world.sql(POSTS).await;
    world.builder().read_write::<User>().read_write::<Post>().warm_up().await.unwrap()
}

/// Warms each lookup, and checks it against the database.
async fn agree<DB: TestDb, T: Model + PartialEq + std::fmt::Debug>(
    cache: &Cache<DB>,
    lookups: impl IntoIterator<Item = Query<T>>,
) {
    for query in lookups.into_iter().map(|query| query.limit(99)) {
        warm(cache, query.clone(), &query.bypass_cache().fetch_all(cache).await.unwrap()).await;
    }
}

fn post_lookups() -> impl Iterator<Item = Query<Post>> {
    let each = [1, 2, 5]
        .into_iter()
        .flat_map(|id| [Post::ID.eq(id), Post::AUTHOR.eq(id), Post::EDITOR.eq(id)]);
    each.chain([Post::EDITOR.is_null()]).map(|filter| Post::query().filter(filter))
}

pub(crate) async fn deletes_cascade_or_set_null<DB: TestDb>(world: World<DB>) {
    let cache = posts(&world).await;
    agree(&cache, post_lookups()).await;
    let mut tx = cache.begin().await.unwrap();
    Post::find(2).fetch_one(&mut tx).await.unwrap();
    by_email("a@x").delete().execute(&mut tx).await.unwrap();
    assert_eq!(Post::find(1).fetch_optional(&mut tx).await.unwrap(), None);
    let mut orphan = Post::find(2).fetch_one(&mut tx).await.unwrap();
    tx.update(&mut orphan).await.expect("our own cascade is no conflict");
    tx.commit().await.unwrap();

    assert_eq!(orphan, Post { id: 2, author: 2, editor: None });
    agree(&cache, post_lookups()).await;
    world.assert_invalidated_by_key(&cache);
}

pub(crate) async fn updates_cascade<DB: TestDb>(world: World<DB>) {
    let cache = posts(&world).await;
    agree(&cache, post_lookups()).await;
    let (_, used) = counting(&cache, set_n(&cache, 1, 1)).await;
    assert_eq!(used.invalidations, 3, "other columns do not cascade");

    User::find(1).update().set(User::ID.to(5)).execute(&cache).await.unwrap();
    warm(&cache, Post::find(1), &[Post { id: 1, author: 5, editor: Some(2) }]).await;
    agree(&cache, post_lookups()).await;

    let mut tx = cache.begin().await.unwrap();
    DB::run(
        tx.connection(Writes::rows::<User>([5])).await.unwrap(),
        "DELETE FROM users WHERE id = 5",
    )
    .await
    .unwrap();
    tx.commit().await.unwrap();
    warm(&cache, Post::find(1), &[]).await;
    world.assert_invalidated_by_key(&cache);
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "comments", index(post), index(parent))]
struct Comment {
    #[rapidash(primary_key)]
    id: i64,
    post: Option<i64>,
    parent: Option<i64>,
}

async fn cascades_pass_through_uncached_tables_and_trees<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    world.sql(POSTS).await;
    world.sql("CREATE TABLE comments (id BIGINT PRIMARY KEY, post BIGINT, parent BIGINT,
        FOREIGN KEY (post) REFERENCES posts (id) ON DELETE CASCADE, FOREIGN KEY (parent) REFERENCES comments (id) ON DELETE CASCADE)").await;
    let reader = world.builder().read_write::<Comment>().warm_up().await.unwrap();
    // This build knows neither posts nor comments.
    let writer = world.builder().uncached::<User>().warm_up().await.unwrap();
    let thread = |post, ids: std::ops::Range<i64>| {
        let first = ids.start;
        ids.map(move |id| NewComment {
            id,
            post: (id == first).then_some(post),
            parent: (id > first).then_some(id - 1),
        })
    };
    reader.insert_many(thread(1, 1..4).chain(thread(2, 10..21))).await.unwrap();
    let lookups = || {
        [Comment::ID.is_in(0..25), Comment::PARENT.is_in(0..25), Comment::POST.is_in([1, 2])]
            .map(|f| Comment::query().filter(f))
    };

    for (id, left, tables) in [(1, 11, 0), (2, 0, 1)] {
        agree(&reader, lookups()).await;
        User::find(id).delete().execute(&writer).await.unwrap();
        assert_eq!(
            (Comment::query().count(&reader).await.unwrap(), writer.stats().table_invalidations),
            (left, tables)
        );
    }
    agree(&reader, lookups()).await;
}

/// Creates a trigger that runs `body` when a user is updated. `before` says whether it edits `NEW`.
pub(crate) async fn create_trigger<DB: TestDb>(
    world: &World<DB>,
    name: &str,
    before: bool,
    body: &str,
) {
    let time = if before && DB::KIND != Kind::Sqlite { "BEFORE" } else { "AFTER" };
    let head = format!("CREATE TRIGGER {name} {time} UPDATE ON users FOR EACH ROW");
    let function = format!(
        "CREATE FUNCTION {name}() RETURNS trigger AS $$ BEGIN {body}; RETURN NEW; END $$ LANGUAGE plpgsql"
    );
    world
        .sql(&DB::pick(
            format!("{head} {body}"),
            format!("{function}; {head} EXECUTE FUNCTION {name}()"),
            format!("{head} BEGIN {body}; END"),
        ))
        .await;
}

async fn triggers_must_be_declared<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    world.sql(POSTS).await;
    let follow = DB::pick(
        "SET NEW.team_id = NEW.n",
        "NEW.team_id = NEW.n",
        "UPDATE users SET team_id = NEW.n WHERE id = NEW.id",
    );
    create_trigger(&world, "follow", true, follow).await;
    create_trigger(&world, "edit", false, "UPDATE posts SET editor = NEW.id").await;
    let builder = || world.builder().read_write::<User>().read_write::<Post>();
    assert_fails(
        builder().warm_up().await,
        ErrorKind::Schema,
        r#"add .trigger("users", "follow", Effects::same_row())"#,
    );
    let builder = || builder().trigger("users", "follow", Effects::same_row());
    assert_fails(
        builder().trigger("users", "edit", Effects::tables(["post"])).warm_up().await,
        ErrorKind::Schema,
        "no such table",
    );

    let cache =
        builder().trigger("users", "edit", Effects::tables(["posts"])).warm_up().await.unwrap();
    agree(&cache, post_lookups()).await;
    agree(&cache, [in_team(10), in_team(20)]).await;
    let mut row = user(1, "a@x", 10, 20);
    cache.update(&mut row).await.unwrap();
    assert_eq!((&row, cache.stats().table_invalidations), (&user(1, "a@x", 20, 20), 1));
    warm(&cache, Post::find(1), &[Post { id: 1, author: 1, editor: Some(1) }]).await;
    agree(&cache, [in_team(10), in_team(20), User::find(1)]).await;
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "items", index(doubled))]
struct Item {
    #[rapidash(primary_key)]
    id: i64,
    n: i32,
    #[rapidash(generated)]
    doubled: Option<i32>,
}

async fn generated_columns_move_rows<DB: TestDb>(world: World<DB>) {
    world.sql("CREATE TABLE items (id BIGINT PRIMARY KEY, n INT NOT NULL, doubled INT GENERATED ALWAYS AS (n * 2) STORED)").await;
    let cache = world.builder().read_write::<Item>().warm_up().await.unwrap();
    let with = |doubled| Item::query().filter(Item::DOUBLED.eq(doubled));
    let item = cache.insert(NewItem { id: 1, n: 1 }).await.unwrap();
    warm(&cache, with(2), &[item]).await;
    warm(&cache, with(4), &[]).await;
    Item::find(1).update().set(Item::N.add(1)).execute(&cache).await.unwrap();
    warm(&cache, with(2), &[]).await;
    warm(&cache, with(4), &[Item { id: 1, n: 2, doubled: Some(4) }]).await;
}

async fn schema_changes_are_noticed<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    world.sql("CREATE TABLE posts (id BIGINT PRIMARY KEY, author BIGINT NOT NULL, editor BIGINT); INSERT INTO posts VALUES (1, 1, NULL)").await;
    let builder = world.builder().schema_check_interval(Duration::from_millis(300));
    let cache = builder.read_write::<User>().read_write::<Post>().warm_up().await.unwrap();
    let post = |editor| [Post { id: 1, author: 1, editor }];
    warm(&cache, Post::find(1), &post(None)).await;

    // A write before the trigger is noticed is made good when it is.
    create_trigger(&world, "edit", false, "UPDATE posts SET editor = NEW.n").await;
    set_n(&cache, 1, 7).await;
    eventually("the check", async || {
        Post::find(1).fetch_all(&cache).await.unwrap() == post(Some(7))
    })
    .await;
    assert_fails(cache.check_schema().await, ErrorKind::Schema, "trigger edit");
    warm(&cache, Post::find(1), &post(Some(7))).await;
    set_n(&cache, 1, 8).await;
    warm(&cache, Post::find(1), &post(Some(8))).await;

    world
        .sql(DB::pick("DROP TRIGGER edit", "DROP TRIGGER edit ON users", "DROP TRIGGER edit"))
        .await;
    world.sql("DROP TABLE posts").await;
    world.sql(POSTS).await;
    cache.check_schema().await.unwrap();
    agree(&cache, post_lookups()).await;
    User::find(1).delete().execute(&cache).await.unwrap();
    warm(&cache, Post::find(1), &[]).await;

    world.sql("DROP TABLE posts; CREATE TABLE posts (id BIGINT NOT NULL, author BIGINT NOT NULL, editor BIGINT)").await;
    assert_fails(cache.check_schema().await, ErrorKind::Schema, "has no unique key");
    assert!(
        Post::find(2)
            .explain(&cache)
            .unwrap()
            .to_string()
            .ends_with("no longer matches its struct")
    );
    assert_eq!(Post::find(2).count(&cache).await.unwrap(), 0);
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "seen")]
struct Seen {
    #[rapidash(primary_key)]
    id: i64,
}

async fn tables_that_change_unseen_are_refused<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    world.sql("CREATE VIEW seen AS SELECT id FROM users").await;
    assert_fails(
        world.builder().read_write::<Seen>().warm_up().await,
        ErrorKind::Schema,
        "register it as uncached",
    );
    let cache = world.builder().uncached::<Seen>().warm_up().await.unwrap();
    assert_eq!(Seen::query().fetch_all(&cache).await.unwrap(), [Seen { id: 1 }]);
    assert_fails(Seen::find(1).delete().execute(&cache).await, ErrorKind::Usage, "base table");

    let cached = async || world.builder().read_write::<User>().warm_up().await;
    match DB::KIND {
        Kind::MySql => {
            world.sql("ALTER TABLE users DROP KEY email, MODIFY email VARCHAR(99) NOT NULL UNIQUE, ENGINE = MyISAM").await;
            assert_fails(cached().await, ErrorKind::Schema, "no transactions");
        }
        Kind::Postgres => {
            world.sql("ALTER TABLE users ENABLE ROW LEVEL SECURITY").await;
            assert_fails(cached().await, ErrorKind::Schema, "row-level security");
        }
        Kind::Sqlite => {
            // This one can be cached, as long as every write may have deleted any row.
            world.sql("DROP VIEW seen; DROP TABLE users").await;
            world.sql(&USERS.replace("UNIQUE", "UNIQUE ON CONFLICT REPLACE")).await;
            cache.close().await;
            let cache = cached().await.unwrap();
            warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
            cache.insert(NewUser { id: Some(2), ..new_user("a@x", 10) }).await.unwrap();
            warm(&cache, User::find(1), &[]).await;
        }
    }
}
