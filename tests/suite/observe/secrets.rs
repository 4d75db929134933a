//! Secret columns appear nowhere.

use std::sync::{Arc, Mutex};

use rapidash::hot_keys::HotKeyOptions;
use rapidash::observe::AccessLog;
use rapidash::{Filter, Hooks, Sql};

use super::Tape;
use crate::support::*;

matrix!(everywhere: a_secret_column_appears_nowhere);
matrix!(databases: a_foreign_key_carries_the_secret);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "users", unique(email), index(team_id, email))]
struct Guarded {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(secret)]
    email: String,
    team_id: Option<i32>,
}

async fn a_secret_column_appears_nowhere<DB: TestDb>(world: World<DB>) {
    let (world, tape) = (world.with_short_lease(), Tape::default());
    world.sql(USERS).await;
    let _subscription = tape.subscribe();
    let reported = Arc::new(Mutex::new(String::new()));
    let (touched, mismatched) = (reported.clone(), reported.clone());
    let hooks = Hooks::new().after_commit(move |written| {
        *touched.lock().unwrap() += &format!("{written:?}");
        async {}
    });
    let cache = (world.builder().access_log(AccessLog::writer(tape.clone()).values(true)))
        .hot_keys(HotKeyOptions::default().sample(1))
        .hooks(hooks)
        .on_mismatch(move |mismatch| *mismatched.lock().unwrap() += &format!("{mismatch:?}"))
        .options::<Guarded>(options().shard_by("email"))
        .options::<User>(options().verify(1.0))
        // `User` maps the same column, and does not call it secret.
        .read_write::<User>()
        .read_write::<Guarded>();
    let cache = cache.warm_up().await.unwrap();

    let long = "hunter2".repeat(35);
    for email in ["hunter2@x", &long] {
        let mut user = cache.insert(new_user(email, 77)).await.unwrap();
        cache.insert(new_user(email, 77)).await.unwrap_err();
        cache.set("profile", &[email]).await.unwrap();
        by_email(email).fetch_one(&cache).await.unwrap();
        let filters = [
            Guarded::EMAIL.is_in([email, "hunter2b"]),
            Guarded::EMAIL.eq(email).and(Guarded::TEAM_ID.eq(77)),
            Guarded::EMAIL.like("hunter2%"),
            Filter::sql(Sql::new("email = ").bind(email.to_owned())),
        ];
        let raw = Filter::sql(Sql::new("email = ").bind(email.to_owned()));
        User::query().filter(raw).fetch_one(&cache).await.unwrap();
        let new = NewGuarded { id: 0, email: email.into(), team_id: None };
        *reported.lock().unwrap() += &format!("{new:?} {filters:?}");
        for filter in filters {
            assert!(!Guarded::query().filter(filter).fetch_all(&cache).await.unwrap().is_empty());
        }
        user.email.push('c');
        cache.update(&mut user).await.unwrap();
    }
    eventually("a mismatch", async || {
        world.sql("UPDATE users SET n = n + 1").await;
        by_email("hunter2@xc").fetch_one(&cache).await.unwrap();
        tokio::time::sleep(3 * SHORT_LEASE).await;
        reported.lock().unwrap().contains("Mismatch")
    })
    .await;
    let hot = format!("{:?}", cache.hot_keys());
    cache.close().await;

    let (log, reported) = (tape.take(), reported.lock().unwrap().clone());
    assert!([&log, &reported].iter().all(|it| it.contains("users:team_id,email:77:<secret>")));
    for shown in [log, hot, reported] {
        assert!(shown.contains("users:email:<secret>"), "{shown}");
        // MySQL's keys hold the weights of the letters, and a long key ends in a hash.
        let plain =
            shown.to_lowercase().replace("%00", "").replace("\\0", "").replace("\\u0000", "");
        assert!(!plain.contains("hunter") && !plain.contains('#'), "{shown}");
    }
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "invites", index(email))]
struct Invite {
    #[rapidash(primary_key)]
    id: i32,
    email: String,
}

async fn a_foreign_key_carries_the_secret<DB: TestDb>(world: World<DB>) {
    let invites = "CREATE TABLE invites (id INT PRIMARY KEY, email VARCHAR(255) NOT NULL,
            FOREIGN KEY (email) REFERENCES users (email) ON DELETE CASCADE);
        INSERT INTO invites VALUES (1, 'a@x')";
    world.sql(USERS).await;
    world.sql(invites).await;
    let tape = Tape::default();
    let builder = world.builder().access_log(AccessLog::writer(tape.clone()).values(true));
    let cache = builder.read_write::<Guarded>().read_write::<Invite>().warm_up().await.unwrap();
    Invite::find(1).fetch_one(&cache).await.unwrap();
    Guarded::find(1).delete().execute(&cache).await.unwrap();
    cache.close().await;
    let log = tape.take();
    assert!(log.contains("invites:email:<secret>") && !log.contains("a@x"), "{log}");
}
