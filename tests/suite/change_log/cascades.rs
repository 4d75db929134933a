//! Foreign keys' actions, which on InnoDB fire no triggers.

use super::*;

matrix!(databases: cascades_invalidate_just_their_rows, cascades_pass_through_uncached_tables, a_tree_is_followed, a_natural_key_is_followed, a_new_foreign_key_is_taken_up);
matrix!(mysql: a_cascade_sees_a_child_that_its_snapshot_does_not);

async fn cascades_invalidate_just_their_rows<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = forum(&world).await;
    for sql in [
        "UPDATE users SET id = 5 WHERE id = 1",
        "UPDATE users SET id = 1 WHERE id = 5",
        // The statement uses the table that the cascade reaches.
        "DELETE FROM users WHERE id IN (SELECT author FROM posts WHERE id = 2)",
    ] {
        agree(&cache, post_lookups()).await;
        write(&world, &cache, sql).await;
    }
    agree(&cache, post_lookups()).await;
    let (deleted, used) = counting(&cache, User::find(1).delete().execute(&cache)).await;
    assert_eq!((deleted.unwrap(), used.queries), (1, 2), "it reads no children");
    agree(&cache, post_lookups()).await;
    world.assert_invalidated_by_key(&cache);
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "notes", index(post), index(parent))]
struct Note {
    #[rapidash(primary_key)]
    id: i64,
    post: i64,
    parent: Option<i64>,
}

/// Only `notes` is cached.
async fn notes<DB: TestDb>(world: &World<DB>, parent: &str) -> Cache<DB> {
    world.sql(&format!("{USERS}; {POSTS};
        CREATE TABLE notes (id BIGINT PRIMARY KEY, post BIGINT NOT NULL, parent BIGINT,
            FOREIGN KEY (post) REFERENCES posts (id) ON DELETE CASCADE, FOREIGN KEY (parent) REFERENCES notes (id) ON DELETE {parent});
        INSERT INTO notes VALUES (1, 1, NULL), (2, 2, 1), (3, 2, 2), (4, 2, 3), (5, 2, 4), (6, 3, NULL)")).await;
    world.builder().read_write::<Note>().warm_up().await.unwrap()
}

fn note_lookups() -> impl Iterator<Item = Query<Note>> {
    let each = (1..8).flat_map(|id| [Note::ID.eq(id), Note::POST.eq(id), Note::PARENT.eq(id)]);
    each.chain([Note::PARENT.is_null()]).map(|filter| Note::query().filter(filter))
}

async fn cascades_pass_through_uncached_tables<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = notes(&world, "SET NULL").await;
    for sql in
        ["DELETE FROM notes WHERE id = 4", "DELETE FROM users WHERE id = 1", "DELETE FROM posts"]
    {
        agree(&cache, note_lookups()).await;
        write(&world, &cache, sql).await;
    }
    agree(&cache, note_lookups()).await;
    world.assert_invalidated_by_key(&cache);
}

async fn a_tree_is_followed<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = notes(&world, "CASCADE").await;
    for (sql, is_exact) in [
        ("DELETE FROM notes WHERE id = 5", true),
        ("DELETE FROM notes WHERE id = 3", DB::KIND != Kind::MySql),
        ("DELETE FROM users WHERE id = 1", true),
    ] {
        agree(&cache, note_lookups()).await;
        let before = wipes(&cache, "cascade");
        write(&world, &cache, sql).await;
        assert_eq!(wipes(&cache, "cascade") == before, is_exact, "{sql}");
    }
    agree(&cache, note_lookups()).await;
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "logins", index(email))]
struct Login {
    #[rapidash(primary_key)]
    id: i64,
    email: String,
}

async fn a_natural_key_is_followed<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    world.sql(&format!("{USERS}; CREATE TABLE logins (id BIGINT PRIMARY KEY, email VARCHAR(255) NOT NULL,
        FOREIGN KEY (email) REFERENCES users (email) ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO logins VALUES (1, 'a@x')")).await;
    let cache = world.builder().read_write::<Login>().warm_up().await.unwrap();
    let lookups = || {
        ["a@x", "b@x"]
            .map(|it| Login::query().filter(Login::EMAIL.eq(it)))
            .into_iter()
            .chain([Login::find(1)])
    };
    for sql in
        ["UPDATE users SET email = 'A@x'", "UPDATE users SET email = 'b@x'", "DELETE FROM users"]
    {
        agree(&cache, lookups()).await;
        assert_eq!(wipes(&cache, "cascade"), 0);
        write(&world, &cache, sql).await;
    }
    agree(&cache, lookups()).await;
}

async fn a_new_foreign_key_is_taken_up<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = notes(&world, "SET NULL").await;
    world.sql("CREATE TABLE teams (id INT PRIMARY KEY); INSERT INTO teams VALUES (10)").await;
    world.sql(DB::pick(
        "ALTER TABLE users ADD FOREIGN KEY (team_id) REFERENCES teams (id) ON DELETE CASCADE",
        "ALTER TABLE users ADD FOREIGN KEY (team_id) REFERENCES teams (id) ON DELETE CASCADE",
        "ALTER TABLE users ADD team INT REFERENCES teams (id) ON DELETE CASCADE; UPDATE users SET team = team_id",
    )).await;
    cache.check_schema().await.unwrap();
    agree(&cache, note_lookups()).await;
    write(&world, &cache, "DELETE FROM teams").await;
    warm(&cache, Note::find(1), &[]).await;
    agree(&cache, note_lookups()).await;
    assert_eq!(wipes(&cache, "cascade"), 0);
}

async fn a_cascade_sees_a_child_that_its_snapshot_does_not<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = notes(&world, "SET NULL").await;
    let mut old = world.pool.begin().await.unwrap();
    assert_eq!(DB::ints(&mut old, "SELECT count(*) FROM notes").await, [6]);
    write(
        &world,
        &cache,
        "INSERT INTO posts VALUES (7, 1, NULL, 0); INSERT INTO notes VALUES (7, 7, NULL)",
    )
    .await;
    DB::run(&mut old, "DELETE FROM users WHERE id = 1").await.unwrap();
    agree(&cache, note_lookups()).await;
    old.commit().await.unwrap();
    cache.sync().await.unwrap();
    warm(&cache, Note::find(7), &[]).await;
    world.assert_invalidated_by_key(&cache);
}
