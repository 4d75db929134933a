//! What changes rows without a record, or changes the table under our triggers.

use sqlx::{Postgres, Sqlite};

use super::*;

matrix!(databases: dropped_triggers_send_the_table_to_the_database, a_swapped_table_is_noticed, a_dropped_column_fails_no_write);
matrix!(cache_servers: a_restore_while_nothing_ran_is_noticed);
matrix!(each_database_server: a_truncate_is_noticed, partitions_are_followed);
matrix!(postgres: disabled_triggers_are_noticed_even_once_enabled_again, a_replicas_session_is_recorded, an_heir_is_written_through_its_parent, the_log_cannot_be_dropped_from_under_its_triggers);
matrix!(mysql: a_truncate_without_the_process_privilege_is_warned_of);
matrix!(sqlite: replace_deletes_are_recorded);

/// Each of our triggers, as the statements that drop it and bring it back.
async fn own_ddl<DB: TestDb>(world: &World<DB>) -> Vec<(String, String)> {
    let query = DB::pick(
        "SELECT CONCAT('DROP TRIGGER ', TRIGGER_NAME, '§CREATE TRIGGER ', TRIGGER_NAME, ' ', ACTION_TIMING, ' ', EVENT_MANIPULATION,
            ' ON users FOR EACH ROW ', ACTION_STATEMENT) FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE()",
        "SELECT format('DROP TRIGGER %1$s ON users§%2$s; ALTER TABLE users ENABLE %3$s TRIGGER %1$s', tgname, pg_get_triggerdef(oid),
            CASE tgenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END) FROM pg_trigger WHERE NOT tgisinternal",
        "SELECT 'DROP TRIGGER ' || name || '§' || sql FROM sqlite_master WHERE type = 'trigger'",
    );
    let pairs = DB::texts(&mut world.pool.acquire().await.unwrap(), query).await;
    pairs
        .iter()
        .flat_map(|it| it.split_once('§'))
        .map(|(drop, create)| (drop.into(), create.into()))
        .collect()
}

async fn warm_users<DB: TestDb>(world: &World<DB>) -> Cache<DB> {
    let cache = world.users().await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    cache
}

async fn dropped_triggers_send_the_table_to_the_database<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = warm_users(&world).await;
    let ddl = own_ddl(&world).await;
    let (drop, _) =
        ddl.iter().find(|it| it.0.contains("_update") && !it.0.contains("replace")).unwrap();
    world.sql(&format!("{drop}; UPDATE users SET n = 1")).await;
    assert_fails(cache.check_schema().await, ErrorKind::Schema, "lacks Rapidash's triggers");
    assert_eq!(User::find(1).explain(&cache).unwrap().level, Level::Database);
    assert_eq!((n_of(&cache, 1).await, own_ddl(&world).await.len()), (1, ddl.len() - 1));
    set_n(&cache, 1, 2).await;

    world.builder().read_write::<User>().warm_up().await.unwrap().close().await;
    cache.check_schema().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 2)]).await;
}

async fn a_restore_while_nothing_ran_is_noticed<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    warm_users(&world).await.close().await;
    let start = async || world.builder().read_write::<User>().warm_up().await.unwrap();
    let cache = start().await;
    assert_eq!(
        counting(&cache, n_of(&cache, 1)).await.1.hits,
        1,
        "a restart alone keeps the entries"
    );
    cache.close().await;

    let (drops, creates): (Vec<_>, Vec<_>) = own_ddl(&world).await.into_iter().unzip();
    for sql in drops.iter().chain([&"UPDATE users SET n = 1".to_owned()]).chain(&creates) {
        world.sql(sql).await;
    }
    let cache = start().await;
    assert_eq!((n_of(&cache, 1).await, wipes(&cache, "schema_change")), (1, 1));
}

async fn a_swapped_table_is_noticed<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = warm_users(&world).await;
    world.sql(&USERS.replace("users", "next").replace("10, 0", "10, 1")).await;
    world.sql("ALTER TABLE users RENAME TO previous; ALTER TABLE next RENAME TO users").await;
    assert_fails(cache.check_schema().await, ErrorKind::Schema, "lacks Rapidash's triggers");
    assert_eq!(n_of(&cache, 1).await, 1);

    world.builder().read_write::<User>().warm_up().await.unwrap().close().await;
    cache.check_schema().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    write(&world, &cache, "UPDATE users SET n = 2").await;
    assert_eq!(n_of(&cache, 1).await, 2);
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "users")]
struct Slim {
    #[rapidash(primary_key)]
    id: i64,
    n: Option<i32>,
}

async fn a_dropped_column_fails_no_write<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    world.users().await.close().await;
    let cache = world.builder().read_write::<Slim>().warm_up().await.unwrap();
    if DB::KIND == Kind::Sqlite {
        let dropped = "DROP INDEX users_team; ALTER TABLE users DROP COLUMN team_id";
        let error = DB::run(&mut world.pool.acquire().await.unwrap(), dropped).await.unwrap_err();
        return assert!(error.to_string().contains("error in trigger rapidash_"), "{error}");
    }
    world.sql("ALTER TABLE users DROP COLUMN team_id").await;
    warm(&cache, Slim::find(1), &[Slim { id: 1, n: Some(0) }]).await;
    write(&world, &cache, "UPDATE users SET n = 1").await;
    warm(&cache, Slim::find(1), &[Slim { id: 1, n: Some(1) }]).await;
    let wiped = wipes(&cache, "bad_record");

    cache.check_schema().await.unwrap();
    warm(&cache, Slim::find(1), &[Slim { id: 1, n: Some(1) }]).await;
    write(&world, &cache, "UPDATE users SET n = 2").await;
    warm(&cache, Slim::find(1), &[Slim { id: 1, n: Some(2) }]).await;
    assert!(wiped > 0 && wipes(&cache, "bad_record") == wiped);
}

async fn a_truncate_is_noticed<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = warm_users(&world).await;
    write(&world, &cache, "TRUNCATE users; INSERT INTO users (id, email) VALUES (2, 'b@x')").await;
    if DB::KIND == Kind::MySql {
        cache.check_schema().await.unwrap();
    }
    assert_eq!(User::find(1).fetch_optional(&cache).await.unwrap(), None);
    assert!(wipes(&cache, DB::pick("schema_change", "truncate", "")) > 0);
}

async fn a_truncate_without_the_process_privilege_is_warned_of<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    world.users().await.close().await;
    let pool = limited(&world, &[&format!("ALL ON {}.*", world.schema())]).await;
    let cache = world
        .builder_on(pool)
        .servers(&world.servers)
        .read_write::<User>()
        .warm_up()
        .await
        .unwrap();
    assert!(cache.status().warnings.iter().any(|it| it.contains("grant PROCESS")), "{cache:?}");
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    world.sql("TRUNCATE users").await;
    cache.check_schema().await.unwrap();
    assert_eq!(User::find(1).fetch_optional(&cache).await.unwrap(), None);
}

async fn partitions_are_followed<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let parts = DB::pick(
        "(PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN (20))",
        "; CREATE TABLE low PARTITION OF users FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF users FOR VALUES FROM (10) TO (20)",
        "",
    );
    world.sql(&format!("CREATE TABLE users (id BIGINT PRIMARY KEY, n INT) PARTITION BY RANGE (id) {parts}; INSERT INTO users VALUES (1, 0)")).await;
    let cache = world.builder().read_write::<Slim>().warm_up().await.unwrap();
    let lookups = || [1, 11, 21].map(Slim::find);
    let low = DB::pick("users PARTITION (low)", "low", "");
    for sql in [
        &format!("UPDATE {low} SET n = 1"),
        "UPDATE users SET id = 11 WHERE id = 1",
        &format!("INSERT INTO {low} VALUES (1, 2)"),
    ] {
        agree(&cache, lookups()).await;
        write(&world, &cache, sql).await;
    }
    assert_eq!(
        wipes(&cache, "schema_change") + wipes(&cache, "rows") + wipes(&cache, "bad_record"),
        0
    );
    let changes = DB::pick(
        [
            "ALTER TABLE users TRUNCATE PARTITION low",
            "ALTER TABLE users DROP PARTITION high",
            "ALTER TABLE users ADD PARTITION (PARTITION top VALUES LESS THAN (30)); INSERT INTO users VALUES (21, 0)",
        ],
        [
            "TRUNCATE low",
            "ALTER TABLE users DETACH PARTITION high",
            "CREATE TABLE top (LIKE users); INSERT INTO top VALUES (21, 0); ALTER TABLE users ATTACH PARTITION top FOR VALUES FROM (20) TO (30)",
        ],
        [""; 3],
    );
    for sql in changes {
        agree(&cache, lookups()).await;
        write(&world, &cache, sql).await;
        cache.check_schema().await.unwrap();
    }
    agree(&cache, lookups()).await;
    write(
        &world,
        &cache,
        &format!("UPDATE {} SET n = 3 WHERE id = 21", DB::pick("users", "top", "")),
    )
    .await;
    agree(&cache, lookups()).await;
}

async fn disabled_triggers_are_noticed_even_once_enabled_again(world: World<Postgres>) {
    let world = world.followed().with_short_lease();
    let cache = warm_users(&world).await;
    let ddl = own_ddl(&world).await;
    let name =
        ddl.iter().flat_map(|it| it.0.split(' ')).find(|it| it.ends_with("_update")).unwrap();
    world.sql(&format!("ALTER TABLE users DISABLE TRIGGER {name}; UPDATE users SET n = 1; ALTER TABLE users ENABLE TRIGGER {name}")).await;
    cache.check_schema().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;

    world.sql("ALTER TABLE users DISABLE TRIGGER ALL; UPDATE users SET n = 2").await;
    assert_fails(cache.check_schema().await, ErrorKind::Schema, "lacks Rapidash's triggers");
    assert_eq!(n_of(&cache, 1).await, 2);
}

async fn a_replicas_session_is_recorded(world: World<Postgres>) {
    let world = world.followed();
    let cache = warm_users(&world).await;
    write(&world, &cache, "SET LOCAL session_replication_role = replica; UPDATE users SET n = 1")
        .await;
    assert_eq!(n_of(&cache, 1).await, 1);
    world.assert_invalidated_by_key(&cache);
}

async fn an_heir_is_written_through_its_parent(world: World<Postgres>) {
    let world = world.followed();
    world.sql("CREATE TABLE people (n INT); CREATE TABLE users (id BIGINT PRIMARY KEY) INHERITS (people); INSERT INTO users VALUES (0, 1)").await;
    let cache = world.builder().read_write::<Slim>().warm_up().await.unwrap();
    agree(&cache, [Slim::find(1)]).await;
    write(&world, &cache, "UPDATE people SET n = 1").await;
    warm(&cache, Slim::find(1), &[Slim { id: 1, n: Some(1) }]).await;
}

async fn the_log_cannot_be_dropped_from_under_its_triggers(world: World<Postgres>) {
    let world = world.followed().with_short_lease();
    let cache = warm_users(&world).await;
    let dropped = "DROP FUNCTION rapidash_take_changes; DROP TABLE rapidash_changes";
    assert!(Postgres::run(&mut world.pool.acquire().await.unwrap(), dropped).await.is_err());
    world.sql("DROP TABLE rapidash_changes CASCADE; UPDATE users SET n = 1").await;
    tokio::time::sleep(SHORT_LEASE).await;
    assert_eq!(n_of(&cache, 1).await, 1, "a log that cannot be read may hold anything");
    assert!(cache.check_schema().await.is_err());
    set_n(&cache, 1, 2).await;
}

async fn replace_deletes_are_recorded(world: World<Sqlite>) {
    let world = world.followed().with_short_lease();
    world.sql(&format!("{USERS}; ALTER TABLE users ADD nick TEXT; CREATE UNIQUE INDEX by_nick ON users (lower(nick) DESC) WHERE n > 0")).await;
    let cache = world.builder().read_write::<User>().warm_up().await.unwrap();
    let lookups = || (1..7).map(User::find).chain([by_email("a@x"), by_email("b@x"), in_team(10)]);
    for sql in [
        "REPLACE INTO users (id, email) VALUES (1, 'b@x')",
        "REPLACE INTO users (id, email, n, nick) VALUES (2, 'b@x', 1, 'Max')",
        "REPLACE INTO users (id, email, n, nick) VALUES (3, 'c@x', 1, 'MAX')",
        "INSERT INTO users (id, email, n, nick) VALUES (4, 'd@x', 0, 'max')",
        "UPDATE OR REPLACE users SET n = 1 WHERE id = 4",
    ] {
        agree(&cache, lookups()).await;
        write(&world, &cache, sql).await;
    }
    agree(&cache, lookups()).await;
    assert_eq!(wipes(&cache, "bad_record") + wipes(&cache, "schema_change"), 0);

    world.sql("CREATE UNIQUE INDEX by_n ON users (n)").await;
    cache.check_schema().await.unwrap();
    agree(&cache, lookups()).await;
    write(&world, &cache, "REPLACE INTO users (id, email, n) VALUES (6, 'f@x', 1)").await;
    warm(&cache, User::find(4), &[]).await;
}
