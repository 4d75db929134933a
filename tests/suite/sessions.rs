//! No state that is left in a session changes anyone's answer.

use chrono::{DateTime, Utc};
use sqlx::Pool;
use sqlx::pool::PoolOptions;

use crate::support::*;

matrix!(databases: a_leftover_snapshot_is_never_read, raw_sql_and_structs_never_mean_different_tables);
matrix!(each_database_server: a_pool_on_another_server_is_refused, a_sessions_formats_reach_nobody_else);
matrix!(mysql:
    uncommitted_rows_are_never_read,
    a_limit_on_the_session_cuts_nothing_short,
    unsupported_settings_are_named,
    a_statement_binlog_is_named,
    processes_in_different_time_zones_share_nothing_wrong,
);
matrix!(postgres: a_struct_stays_bound_to_its_table, an_aborted_transaction_fails_nobody);

/// A cache on a pool of one connection, so that each use meets what the last one left.
async fn on_one_connection<DB: TestDb>(world: &World<DB>) -> (Cache<DB>, Pool<DB>) {
    let pool = PoolOptions::new().max_connections(1).connect(&world.direct_url()).await.unwrap();
    let builder = world.builder_on(pool.clone()).servers(&world.servers);
    (builder.read_write::<User>().warm_up().await.unwrap(), pool)
}

async fn leave<DB: TestDb>(pool: &Pool<DB>, sql: &str) {
    DB::run(&mut pool.acquire().await.unwrap(), sql).await.unwrap();
}

/// A pool whose connections all start with `sql`.
async fn pool_with<DB: TestDb>(world: &World<DB>, sql: &'static str) -> Pool<DB> {
    let options = PoolOptions::new().max_connections(2);
    let options = options.after_connect(move |connection, _| Box::pin(DB::run(connection, sql)));
    options.connect(&world.direct_url()).await.unwrap()
}

async fn unindexed_n<DB: TestDb>(cache: &Cache<DB>) -> Option<i32> {
    User::query().filter(User::N.ge(0)).fetch_one(cache).await.unwrap().n
}

async fn a_leftover_snapshot_is_never_read<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let (cache, pool) = on_one_connection(&world).await;
    let begin = DB::pick("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN");
    let snapshot = format!("{begin}; SELECT * FROM users");
    leave(&pool, &snapshot).await;
    world.sql("UPDATE users SET n = 1").await;
    assert_eq!(unindexed_n(&cache).await, Some(1));
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    assert_eq!(n_of(&world.other(&cache).await, 1).await, 1);

    User::find(1).update().set(User::N.add(1)).execute(&cache).await.unwrap();
    assert_eq!(n_of(&cache, 1).await, 2);
    leave(&pool, &snapshot).await;
    world.sql("UPDATE users SET n = 3").await;
    let mut tx = cache.begin_with(rapidash::Isolation::RepeatableRead).await.unwrap();
    assert_eq!(User::find(1).fetch_one(&mut tx).await.unwrap().n, Some(3));
}

async fn an_aborted_transaction_fails_nobody<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let (cache, pool) = on_one_connection(&world).await;
    DB::run(&mut pool.acquire().await.unwrap(), "BEGIN; SELECT 1 / 0").await.unwrap_err();
    assert_eq!((n_of(&cache, 1).await, unindexed_n(&cache).await), (0, Some(0)));
    set_n(&cache, 1, 1).await;
    assert_eq!(n_of(&cache, 1).await, 1);
}

async fn uncommitted_rows_are_never_read<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let pool = pool_with(&world, "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED").await;
    let builder = world.builder_on(pool).servers(&world.servers);
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    let mut writer = world.pool.begin().await.unwrap();
    DB::run(&mut writer, "UPDATE users SET n = 99").await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    assert_eq!(unindexed_n(&cache).await, Some(0));
}

async fn a_limit_on_the_session_cuts_nothing_short<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let pool = pool_with(&world, "SET sql_select_limit = 5").await;
    let builder = world.builder_on(pool).servers(&world.servers);
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    cache.insert_many((2..=20).map(|n| new_user(&format!("{n}@x"), 10))).await.unwrap();
    let twenty = || User::query().filter(User::ID.is_in(1..=20)).order_by(User::ID.asc());
    let mut all = User::query().order_by(User::ID.asc()).fetch_all(&cache).await.unwrap();
    assert_eq!(all.len(), 20);
    warm(&cache, twenty(), &all).await;

    let mut tx = cache.begin().await.unwrap();
    twenty().fetch_all(&mut tx).await.unwrap();
    assert_eq!(twenty().update().set(User::TEAM_ID.to(11)).execute(&mut tx).await.unwrap(), 20);
    tx.commit().await.unwrap();
    all.iter_mut().for_each(|user| user.team_id = Some(11));
    warm(&cache, twenty(), &all).await;
}

async fn a_struct_stays_bound_to_its_table<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    world
        .sql(&format!(
            "CREATE SCHEMA other; SET LOCAL search_path = other; {USERS}; UPDATE users SET n = 7"
        ))
        .await;
    let (cache, pool) = on_one_connection(&world.with_short_lease()).await;
    leave(&pool, "SET search_path = other, public").await;
    cache.check_schema().await.unwrap();
    assert_eq!((n_of(&cache, 1).await, unindexed_n(&cache).await), (0, Some(0)));
}

async fn raw_sql_and_structs_never_mean_different_tables<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let other = format!("other_{}", world.url.rsplit('_').next().unwrap());
    let switch = match DB::KIND {
        Kind::Sqlite => "CREATE TEMP TABLE IF NOT EXISTS users (id)".to_owned(),
        _ => {
            world.sql(&format!("CREATE SCHEMA {other}; CREATE TABLE {other}.users (id INT)")).await;
            format!("{} {other}", DB::pick("USE", "SET LOCAL search_path =", ""))
        }
    };
    let (cache, pool) = on_one_connection(&world).await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    for is_adopted in [false, true] {
        let mut tx = if is_adopted {
            let mut begun = pool.begin().await.unwrap();
            DB::run(&mut begun, &switch).await.unwrap();
            cache.adopt(begun, Writes::none()).unwrap()
        } else {
            let mut tx = cache.begin().await.unwrap();
            DB::run(tx.connection(Writes::none()).await.unwrap(), &switch).await.unwrap();
            tx
        };
        let says = "in this transaction that name means a table in";
        assert_fails(User::find(1).fetch_one(&mut tx).await, ErrorKind::Usage, says);
        assert_fails(User::find(1).delete().execute(&mut tx).await, ErrorKind::Usage, says);
        tx.rollback().await.unwrap();
    }
}

async fn a_pool_on_another_server_is_refused<DB: TestDb>(world: World<DB>) {
    let (server, _) = world.on_own_server(&[]).await;
    let name = world.url.rsplit('/').next().unwrap();
    leave(&connect::<DB>(&server.url(), 1).await, &format!("CREATE DATABASE {name}")).await;
    // It has all that a replica would.
    let replica = World::<DB>::open(server.database_url(name), world.store).await;
    replica.sql(USERS).await;
    let builder = replica.builder().control_pool(world.pool.clone()).read_write::<User>();
    assert_fails(builder.warm_up().await, ErrorKind::Config, "the pool leads to a replica");
}

async fn unsupported_settings_are_named<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let mut settings = vec![
        ("SET completion_type = CHAIN", "completion_type is CHAIN"),
        ("SET sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'", "sql_mode has PAD_CHAR_TO_FULL_LENGTH"),
    ];
    settings
        .extend((!is_oracle::<DB>()).then_some(("SET sql_mode = ORACLE", "sql_mode has ORACLE")));
    for (sql, says) in settings {
        let builder = world.builder_on(pool_with(&world, sql).await).servers(&world.servers);
        assert_fails(builder.read_write::<User>().warm_up().await, ErrorKind::Config, says);
    }
    // Left by someone else after warm-up, they fail no write.
    let (cache, pool) = on_one_connection(&world).await;
    leave(&pool, "SET completion_type = CHAIN, autocommit = 0").await;
    for n in 1..=3 {
        set_n(&cache, 1, n).await;
        assert_eq!((n_of(&cache, 1).await, unindexed_n(&cache).await), (n, Some(n)));
    }
}

async fn a_statement_binlog_is_named<DB: TestDb>(world: World<DB>) {
    let args = ["--log-bin=binlog", "--binlog-format=STATEMENT", "--server-id=1"];
    let (_server, world) = world.on_own_server(&args).await;
    world.sql(USERS).await;
    let refused = world.builder().read_write::<User>().warm_up().await;
    assert_fails(refused, ErrorKind::Config, "binlog_format is STATEMENT");
    let cache = world.builder().read_only::<User>().warm_up().await.unwrap();
    assert_eq!(n_of(&cache, 1).await, 0);
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "events", primary_key(id), index(at))]
struct Event {
    id: i64,
    at: DateTime<Utc>,
    span: String,
    n: i32,
}

const NOON: DateTime<Utc> = DateTime::from_timestamp(1_893_499_200, 0).unwrap();

async fn create_events<DB: TestDb>(world: &World<DB>) {
    let (at, span) = DB::pick(("TIMESTAMP", "TEXT"), ("TIMESTAMPTZ", "INTERVAL"), ("", ""));
    let sql = format!(
        "CREATE TABLE events (id BIGINT PRIMARY KEY, at {at} NOT NULL DEFAULT '2001-01-01', span {span} NOT NULL, n INT NOT NULL);
        INSERT INTO events VALUES (1, '2030-01-01 12:00:00', '1 day', 0)"
    );
    world.sql(&sql).await;
}

async fn events_on<DB: TestDb>(world: &World<DB>, pool: Pool<DB>) -> Cache<DB> {
    world.builder_on(pool).servers(&world.servers).read_write::<Event>().warm_up().await.unwrap()
}

async fn a_sessions_formats_reach_nobody_else<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    create_events(&world).await;
    let pool = PoolOptions::new().max_connections(1).connect(&world.direct_url()).await.unwrap();
    let cache = events_on(&world, pool.clone()).await;
    let at_noon = || Event::query().filter(Event::AT.eq(NOON));
    let mut event = Event { id: 1, at: NOON, span: "1 day".into(), n: 0 };
    warm(&cache, at_noon(), &[event.clone()]).await;

    leave(&pool, DB::pick("SET time_zone = '+09:00'", "SET IntervalStyle = iso_8601", "")).await;
    event.n = 1;
    Event::find(1).update().set(Event::N.to(1)).execute(&cache).await.unwrap();
    assert_eq!(Event::query().fetch_all(&cache).await.unwrap(), [event.clone()]);
    warm(&cache, Event::find(1), &[event.clone()]).await;
    warm(&cache, at_noon(), &[event.clone()]).await;
    if DB::KIND == Kind::MySql {
        assert_fails(cache.update(&mut event.clone()).await, ErrorKind::Config, "time_zone");
        assert_eq!(Event::query().fetch_all(&cache).await.unwrap(), [event]);
    }
}

async fn processes_in_different_time_zones_share_nothing_wrong<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    create_events(&world).await;
    let utc = events_on(&world, world.pool.clone()).await;
    let tokyo = events_on(&world, pool_with(&world, "SET time_zone = '+09:00'").await).await;
    let at = |hours| NOON + chrono::TimeDelta::hours(hours);
    for n in 1..=2 {
        Event::find(1).update().set(Event::N.to(n)).execute(&tokyo).await.unwrap();
        for (cache, at) in [(&tokyo, at(9)), (&utc, at(0))] {
            let expected = [Event { id: 1, at, span: "1 day".into(), n }];
            warm(cache, Event::find(1), &expected).await;
            let found = Event::query().filter(Event::AT.eq(at)).fetch_all(cache).await;
            assert_eq!(found.unwrap(), expected);
        }
    }
}
