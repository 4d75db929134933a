//! Structs with no key, and with sqlx's attributes.

use super::cached;
use crate::support::*;

matrix!(databases: a_table_with_no_key_is_uncached, sqlx_attributes_keep_their_meaning);
matrix!(sqlite: a_struct_with_no_key_misses_nothing_that_a_trigger_does);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "lines_read")]
struct Line {
    n: i32,
}

async fn a_table_with_no_key_is_uncached<DB: TestDb>(world: World<DB>) {
    world.sql("CREATE TABLE lines_read (n INT NOT NULL)").await;
    assert_fails(
        world.builder().read_write::<Line>().warm_up().await,
        ErrorKind::Schema,
        "register it as uncached",
    );
    let cache = world.builder().uncached::<Line>().warm_up().await.unwrap();
    cache.insert_many([1, 1, 1, 2].map(|n| NewLine { n })).await.unwrap();
    let mut tx = cache.begin().await.unwrap();
    assert_eq!(Line::query().fetch_all(&mut tx).await.unwrap().len(), 4);
    let first = || Line::query().order_by(Line::N.asc()).limit(1);
    assert_eq!(first().update().set(Line::N.to(5)).execute(&mut tx).await.unwrap(), 1);
    assert_eq!(first().delete().execute(&mut tx).await.unwrap(), 1);
    tx.commit().await.unwrap();
    let left = Line::query().order_by(Line::N.asc()).fetch_all(&cache).await.unwrap();
    assert_eq!(left, [1, 2, 5].map(|n| Line { n }));
    assert_fails(cache.delete_row(&left[0]).await, ErrorKind::Usage, "write it by query");
    assert_eq!(cache.insert(NewLine { n: 7 }).await.is_ok(), !is_oracle::<DB>());
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "users")]
struct Signup {
    email: String,
}

async fn a_struct_with_no_key_misses_nothing_that_a_trigger_does<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    world.sql("CREATE TRIGGER enrol AFTER INSERT ON users BEGIN UPDATE users SET team_id = 7 WHERE id = NEW.id; END").await;
    let builder = world.builder().lease(SHORT_LEASE).read_write::<User>().uncached::<Signup>();
    let cache =
        builder.trigger("users", "enrol", rapidash::Effects::same_row()).warm_up().await.unwrap();
    warm(&cache, in_team(7), &[]).await;
    cache.insert(NewSignup { email: "b@x".into() }).await.unwrap();
    assert_eq!(in_team(7).fetch_all(&cache).await.unwrap().len(), 1);
}

/// It is no `Field`, so it goes through the type that `try_from` names.
#[derive(Debug, Clone, PartialEq)]
struct Handle(String);

impl TryFrom<String> for Handle {
    type Error = std::fmt::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.strip_prefix('@').map(|name| Self(name.into())).ok_or(std::fmt::Error)
    }
}

impl From<Handle> for String {
    fn from(handle: Handle) -> Self {
        format!("@{}", handle.0)
    }
}

#[derive(Debug, Clone, PartialEq, Rapidash, sqlx::FromRow)]
#[rapidash(table = "profiles", primary_key(id), index(age))]
struct Profile {
    id: i64,
    #[sqlx(try_from = "i64")]
    age: u8,
    #[sqlx(try_from = "String")]
    handle: Handle,
    #[sqlx(json)]
    likes: Vec<String>,
    #[sqlx(json(nullable))]
    scores: Option<Vec<i32>>,
    #[sqlx(skip)]
    seen: std::collections::BTreeSet<i64>,
}

async fn sqlx_attributes_keep_their_meaning<DB: TestDb>(world: World<DB>) {
    let cache = cached::<DB, Profile>(&world, "CREATE TABLE profiles (id BIGINT PRIMARY KEY, age BIGINT NOT NULL, handle TEXT NOT NULL, likes TEXT NOT NULL, scores TEXT);
        INSERT INTO profiles VALUES (2, 300, '@bo', '[]', NULL), (3, 3, 'cy', '[]', NULL)").await;
    let new = NewProfile {
        id: 1,
        age: 30,
        handle: Handle("al".into()),
        likes: vec!["tea".into()],
        scores: None,
    };
    let mut row = cache.insert(new).await.unwrap();
    (row.scores, row.seen) = (Some(vec![1]), [5].into());
    cache.update(&mut row).await.unwrap();
    let stored = r#"SELECT id FROM profiles WHERE age = 30 AND handle = '@al' AND likes = '["tea"]' AND scores = '[1]'"#;
    assert_eq!((world.ints(stored).await, row.seen.len()), (vec![1], 0));
    warm(&cache, Profile::query().filter(Profile::AGE.eq(30)), &[row]).await;
    assert_fails(Profile::find(2).fetch_one(&cache).await, ErrorKind::Conversion, "Profile.age");
    let refused = Profile::query().filter(Profile::HANDLE.eq("cy")).fetch_one(&cache).await;
    assert_fails(refused, ErrorKind::Conversion, "Profile.handle");
}
