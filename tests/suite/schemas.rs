//! Schemas in which it is hard to tell which entries a write changes, or how a page is cut.

use chrono::NaiveDateTime;
use rapidash::Effects;
use sqlx::{MySql, Postgres, Sqlite};
use uuid::Uuid;

use crate::support::*;

matrix!(databases: two_keys_can_null_one_row, pages_join_up_whatever_the_primary_key, a_write_through_a_view_reaches_its_table);

macro_rules! only {
    ($($name:ident $database:ident $test:ident,)*) => {$(
        mod $test {
            #[test]
            #[ignore = "needs servers; run scripts/test"]
            fn $name() {
                crate::support::run::<super::$database, _>(super::Store::Redis, super::$test);
            }
        }
    )*};
}

only! {
    postgres_redis Postgres postgres_cascades_past_a_policy,
    postgres_redis Postgres postgres_deferred_triggers_and_keys,
    postgres_redis Postgres postgres_partitions_are_cached_by_their_root,
    postgres_redis Postgres postgres_updates_let_children_be_inserted,
    mysql_redis MySql mysql_timestamps_that_update_themselves_move_rows,
    sqlite_redis Sqlite sqlite_uuids_that_sqlx_wrote_are_found,
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "posts", index(author, editor))]
struct Post {
    #[rapidash(primary_key)]
    id: i64,
    author: Option<i64>,
    editor: Option<i64>,
}

async fn two_keys_can_null_one_row<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    // InnoDB has no SET DEFAULT.
    let action = DB::pick("SET NULL", "SET NULL", "SET DEFAULT");
    world.sql(&format!("CREATE TABLE posts (id BIGINT PRIMARY KEY, author BIGINT, editor BIGINT,
        FOREIGN KEY (author) REFERENCES users (id) ON DELETE SET NULL, FOREIGN KEY (editor) REFERENCES users (id) ON DELETE {action});
        INSERT INTO posts VALUES (1, 1, 1)")).await;
    let cache = world.builder().read_write::<User>().read_write::<Post>().warm_up().await.unwrap();
    let orphans = || Post::query().filter(Post::AUTHOR.is_null()).filter(Post::EDITOR.is_null());
    warm(&cache, orphans(), &[]).await;
    User::find(1).delete().execute(&cache).await.unwrap();
    warm(&cache, orphans(), &[Post { id: 1, author: None, editor: None }]).await;
}

async fn pages_join_up_whatever_the_primary_key<DB: TestDb>(world: World<DB>) {
    #[derive(Debug, Clone, PartialEq, Rapidash)]
    #[rapidash(table = "tickets", index(team))]
    struct Ticket {
        #[rapidash(primary_key)]
        code: String,
        team: i32,
        status: i32,
    }
    let text =
        DB::pick("VARCHAR(9) COLLATE utf8mb4_turkish_ci", "TEXT COLLATE \"und-x-icu\"", "TEXT");
    world
        .sql(&format!(
            "CREATE TABLE tickets (code {text} PRIMARY KEY, team INT NOT NULL, status INT NOT NULL)"
        ))
        .await;
    let cache = world.builder().read_write::<Ticket>().warm_up().await.unwrap();
    let code = |n: i32| format!("{}{}", ["a", "B"][n as usize % 2], n * 37 % 101);
    cache
        .insert_many((0..100).map(|n| NewTicket { code: code(n), team: 1, status: n % 3 }))
        .await
        .unwrap();
    let query = || Ticket::query().filter(Ticket::TEAM.eq(1)).order_by(Ticket::STATUS.asc());
    let all = query().bypass_cache().fetch_all(&cache).await.unwrap();
    for (page, expected) in (0..).zip(all.chunks(7)) {
        assert_eq!(query().limit(7).offset(page * 7).fetch_all(&cache).await.unwrap(), expected);
    }
}

async fn a_write_through_a_view_reaches_its_table<DB: TestDb>(world: World<DB>) {
    #[derive(Debug, Clone, Rapidash)]
    #[rapidash(table = "seen")]
    struct Seen {
        #[rapidash(primary_key)]
        id: i64,
    }
    let world = world.with_short_lease();
    world.sql(&format!("{USERS}; CREATE VIEW seen AS SELECT id, n FROM users")).await;
    let cache = world.builder().read_write::<User>().uncached::<Seen>().warm_up().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    let mut tx = cache.begin().await.unwrap();
    let sql = format!("UPDATE {} SET n = 1", DB::pick("seen", "seen", "users"));
    DB::run(tx.connection(Writes::rows::<Seen>([1])).await.unwrap(), &sql).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(n_of(&cache, 1).await, 1);
}

async fn postgres_cascades_past_a_policy(world: World<Postgres>) {
    let world = world.with_short_lease();
    world.sql(&format!("{USERS};
        CREATE TABLE blogs (id BIGINT PRIMARY KEY, owner BIGINT REFERENCES users ON DELETE CASCADE);
        CREATE TABLE posts (id BIGINT PRIMARY KEY, author BIGINT REFERENCES blogs ON DELETE CASCADE, editor BIGINT);
        INSERT INTO blogs VALUES (5, 1); INSERT INTO posts VALUES (1, 5, NULL);
        ALTER TABLE blogs ENABLE ROW LEVEL SECURITY;
        CREATE ROLE tenant LOGIN; GRANT ALL ON users, blogs, posts TO tenant;
        GRANT SELECT, INSERT, UPDATE ON rapidash_control TO tenant")).await;
    let name = world.url.rsplit('/').next().unwrap();
    let mut url = url::Url::parse(&Server::shared(Product::Postgres).direct_url(name)).unwrap();
    url.set_username("tenant").unwrap();
    let builder = world.builder_on(connect(url.as_str(), 2).await).servers(&world.servers);
    let cache = builder.read_write::<User>().read_write::<Post>().warm_up().await.unwrap();
    warm(&cache, Post::find(1), &[Post { id: 1, author: Some(5), editor: None }]).await;
    User::find(1).delete().execute(&cache).await.unwrap();
    warm(&cache, Post::find(1), &[]).await;
}

async fn postgres_deferred_triggers_and_keys(world: World<Postgres>) {
    let world = world.with_short_lease();
    world.sql(&format!("{USERS}; ALTER TABLE users ADD UNIQUE (n) DEFERRABLE;
        CREATE FUNCTION late() RETURNS trigger AS $$ BEGIN UPDATE users SET team_id = 20 WHERE id = NEW.id; RETURN NEW; END $$ LANGUAGE plpgsql;
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON users INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late();
        CREATE RULE told AS ON INSERT TO users DO ALSO NOTIFY users")).await;
    let builder =
        || world.builder().trigger("users", "late", Effects::same_row()).read_write::<User>();
    assert_fails(builder().warm_up().await, ErrorKind::Schema, "trigger told");
    let cache = builder().trigger("users", "told", Effects::same_row()).warm_up().await.unwrap();
    warm(&cache, in_team(20), &[]).await;
    cache.upsert(NewUser { n: Some(1), ..new_user("b@x", 10) }, User::EMAIL).await.unwrap();
    warm(&cache, in_team(20), &[user(2, "b@x", 20, 1)]).await;
}

async fn postgres_partitions_are_cached_by_their_root(world: World<Postgres>) {
    #[derive(Debug, Clone, Rapidash)]
    #[rapidash(table = "low")]
    struct Low {
        #[rapidash(primary_key)]
        id: i64,
    }
    world.sql("CREATE TABLE posts (id BIGINT PRIMARY KEY, author BIGINT, editor BIGINT) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF posts FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF posts DEFAULT").await;
    assert_fails(
        world.builder().read_write::<Low>().warm_up().await,
        ErrorKind::Schema,
        "partition",
    );
    let cache = world.builder().read_write::<Post>().warm_up().await.unwrap();
    let post = cache.insert(NewPost { id: 1, author: None, editor: None }).await.unwrap();
    warm(&cache, Post::find(11), &[]).await;
    Post::find(1).update().set(Post::ID.add(10)).execute(&cache).await.unwrap();
    warm(&cache, Post::query().filter(Post::ID.is_in([1, 11])), &[Post { id: 11, ..post }]).await;
}

async fn postgres_updates_let_children_be_inserted(world: World<Postgres>) {
    world.sql(&format!("{USERS}; CREATE TABLE posts (id BIGINT PRIMARY KEY, author BIGINT REFERENCES users, editor BIGINT)")).await;
    let cache = world.builder().read_write::<User>().read_write::<Post>().warm_up().await.unwrap();
    let (mut a, mut b) = (cache.begin().await.unwrap(), cache.begin().await.unwrap());
    for (id, tx) in [(1, &mut a), (2, &mut b)] {
        tx.insert(NewPost { id, author: Some(1), editor: None }).await.unwrap();
    }
    for (n, mut tx) in [(1, a), (2, b)] {
        tokio::time::timeout(world.lease / 2, tx.update(&mut user(1, "a@x", 10, n)))
            .await
            .unwrap()
            .unwrap();
        tx.commit().await.unwrap();
    }
    assert_eq!(n_of(&cache, 1).await, 2);
}

async fn mysql_timestamps_that_update_themselves_move_rows(world: World<MySql>) {
    #[derive(Debug, Clone, PartialEq, Rapidash)]
    #[rapidash(table = "notes", index(edited))]
    struct Note {
        #[rapidash(primary_key)]
        id: i64,
        n: i32,
        #[rapidash(generated)]
        edited: NaiveDateTime,
    }
    world
        .sql(
            "CREATE TABLE notes (id BIGINT PRIMARY KEY, n INT NOT NULL,
        edited DATETIME NOT NULL DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP)",
        )
        .await;
    let cache = world.builder().read_write::<Note>().warm_up().await.unwrap();
    let note = cache.insert(NewNote { id: 1, n: 0 }).await.unwrap();
    let untouched = Note::query().filter(Note::EDITED.eq(note.edited));
    warm(&cache, untouched.clone(), &[note]).await;
    Note::find(1).update().set(Note::N.add(1)).execute(&cache).await.unwrap();
    warm(&cache, untouched, &[]).await;
}

async fn sqlite_uuids_that_sqlx_wrote_are_found(world: World<Sqlite>) {
    #[derive(Debug, Clone, PartialEq, Rapidash)]
    #[rapidash(table = "tokens")]
    struct Token {
        #[rapidash(primary_key)]
        id: Uuid,
    }
    let id = Uuid::from_u128(7);
    world.sql("CREATE TABLE tokens (id TEXT PRIMARY KEY)").await;
    sqlx::query("INSERT INTO tokens VALUES (?)").bind(id).execute(&world.pool).await.unwrap();
    let cache = world.builder().read_write::<Token>().warm_up().await.unwrap();
    warm(&cache, Token::find(id), &[Token { id }]).await;
    cache.delete_row(&Token { id }).await.unwrap();
    warm(&cache, Token::find(id), &[]).await;
}
