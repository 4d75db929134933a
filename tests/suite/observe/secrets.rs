//! Secret columns appear nowhere.

use std::sync::{Arc, Mutex};

use rapidash::hot_keys::HotKeyOptions;
use rapidash::observe::AccessLog;
use rapidash::{Filter, Hooks, Sql};

use super::Tape;
use crate::support::*;

matrix!(everywhere: a_secret_column_appears_nowhere);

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
        by_email(email).fetch_one(&cache).await.unwrap();
        let filters = [
            Guarded::EMAIL.is_in([email, "hunter2b"]),
            Guarded::EMAIL.eq(email).and(Guarded::TEAM_ID.eq(77)),
            Guarded::EMAIL.like("hunter2%"),
            Filter::sql(Sql::new("email = ").bind(email.to_owned())),
        ];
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
