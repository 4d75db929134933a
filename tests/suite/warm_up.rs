//! What warm-up refuses, and how it says so.

use std::time::Duration;

use crate::support::*;

matrix!(databases: every_mismatch_is_reported_at_once, the_control_table_is_created_by_an_explicit_call, bad_settings_name_their_fix);

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "users", unique(team_id))]
struct Wrong {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(generated)]
    email: i64,
    team_id: i32,
    nickname: String,
    #[rapidash(column = "TeamId")]
    team: Option<i32>,
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "nowhere")]
struct Lost {
    #[rapidash(primary_key)]
    id: i64,
}

async fn every_mismatch_is_reported_at_once<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let error = world
        .builder()
        .read_write::<Wrong>()
        .read_only::<Lost>()
        .read_write::<User>()
        .warm_up()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Schema);
    let expected = [
        ("Wrong.email", "which i64 cannot hold; use String"),
        ("Wrong.email", "has no default for column email"),
        ("Wrong.team_id", "can be NULL; use Option<i32>"),
        (
            "Wrong.nickname",
            "has no column nickname; remove the field, mark it #[rapidash(skip)], or name one of",
        ),
        ("Wrong.team", "add #[rapidash(column = \"team_id\")]"),
        ("Wrong:", "keeps (team_id) unique; add a unique constraint, or declare it with `index`"),
        ("Lost:", "there is no table nowhere"),
    ];
    let message = error.to_string();
    assert_eq!(message.lines().count(), 1 + expected.len(), "{message}");
    for (line, (place, fix)) in message.lines().skip(1).zip(expected) {
        assert!(line.starts_with(&format!("- {place}")) && line.contains(fix), "{line}");
    }
}

async fn the_control_table_is_created_by_an_explicit_call<DB: TestDb>(world: World<DB>) {
    world.sql("DROP TABLE rapidash_control").await;
    assert_fails(world.builder().warm_up().await, ErrorKind::Schema, "rapidash::migrate(&pool)");
    let at_once =
        futures_util::future::join_all((0..4).map(|_| rapidash::migrate(&world.pool))).await;
    at_once.into_iter().for_each(Result::unwrap);
    assert!(world.builder().warm_up().await.unwrap().status().current);
}

async fn bad_settings_name_their_fix<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let users = || world.builder().read_write::<User>();
    let refusals = [
        (users().read_only::<User>(), "registered more than once"),
        (world.builder().options::<User>(options()), "not registered"),
        (users().options::<User>(options().ttl(Duration::ZERO)), "ttl is zero"),
        (users().default_options(options().jitter(f64::NAN)), "jitter"),
        (users().lease(Duration::ZERO), "lease must be"),
        (users().servers(["localhost:11211"]), "memcached://"),
        (world.builder_on(world.pool.clone()).read_write::<User>(), "need a cache server"),
        (users().lease(Duration::from_secs(2)), "all must agree"),
    ];
    for (builder, says) in refusals {
        assert_fails(builder.warm_up().await, ErrorKind::Config, says);
    }
    let builder = users().servers(["redis://:hunter2@127.0.0.1:port"]);
    assert!(!format!("{builder:?}").contains("hunter2"));
    assert!(!format!("{:?}", builder.warm_up().await.unwrap_err()).contains("hunter2"));
}
