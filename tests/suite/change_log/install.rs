//! Which tables are followed, and how they get their triggers.

use std::time::Duration;

use rapidash::Config;

use super::*;

matrix!(databases: there_is_no_unsafe_default, names_stay_text, processes_may_install_at_once, a_file_gives_either_fix);
matrix!(cache_servers: triggers_grow_with_the_indexes_of_any_build);
matrix!(each_database_server: installing_does_not_queue_the_application);
matrix!(mysql: a_table_with_no_transactions_cannot_be_followed);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "users", index(n))]
struct ByN {
    #[rapidash(primary_key)]
    id: i64,
    n: Option<i32>,
}

fn bare<DB: TestDb>(world: &World<DB>) -> rapidash::Builder<DB> {
    Cache::builder(world.pool.clone()).lease(world.lease).servers(&world.servers)
}

async fn there_is_no_unsafe_default<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(USERS).await;
    let command = format!("rapidash migrate --sql '{}.users(email,id,team_id)'", world.schema());
    for fix in [".install_triggers()", &command, ".sole_writer()"] {
        assert_fails(bare(&world).read_write::<User>().warm_up().await, ErrorKind::Schema, fix);
    }
    assert_fails(
        bare(&world).read_only::<User>().warm_up().await,
        ErrorKind::Schema,
        ".sole_writer()",
    );
    bare(&world).uncached::<User>().install_triggers().warm_up().await.unwrap().close().await;

    // A database from before the change log.
    world.sql(&format!("DROP TABLE rapidash_changes {}", DB::pick("", "CASCADE", ""))).await;
    let cache = bare(&world).read_write::<User>().sole_writer().warm_up().await.unwrap();
    set_n(&cache, 1, 1).await;
    assert_eq!((own_triggers(&world).await, cache.status().change_log), (0, None));
    cache.close().await;

    bare(&world).read_write::<User>().install_triggers().warm_up().await.unwrap().close().await;
    let cache = bare(&world).read_write::<User>().warm_up().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 1)]).await;
    write(&world, &cache, "UPDATE users SET n = 2").await;
    assert_eq!(n_of(&cache, 1).await, 2);
    assert_fails(
        bare(&world).read_write::<ByN>().warm_up().await,
        ErrorKind::Schema,
        "do not record all of its indexed columns",
    );
}

async fn triggers_grow_with_the_indexes_of_any_build<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    let cache = world.users().await;
    let installed = own_triggers(&world).await;
    let by_n = |n| ByN::query().filter(ByN::N.eq(n));
    // This build installs nothing, so at first its index is not recorded.
    let other = bare(&world).sole_writer().read_write::<ByN>().warm_up().await.unwrap();
    agree(&other, [by_n(0), by_n(1)]).await;
    write(&world, &cache, "UPDATE users SET n = 1").await;
    agree(&other, [by_n(0), by_n(1), by_n(2)]).await;
    assert!(wipes(&cache, "unrecorded_column") + wipes(&other, "unrecorded_column") > 0);

    cache.check_schema().await.unwrap();
    // A restart of the first build keeps the other's column.
    world.builder().read_write::<User>().warm_up().await.unwrap().close().await;
    other.check_schema().await.unwrap();
    agree(&other, [by_n(1), by_n(2)]).await;
    let wiped = || wipes(&cache, "unrecorded_column") + wipes(&other, "unrecorded_column");
    let before = wiped();
    write(&world, &cache, "UPDATE users SET n = 2").await;
    agree(&other, [by_n(1), by_n(2)]).await;
    assert_eq!((wiped(), own_triggers(&world).await), (before, installed));
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "it's $rapidash$ \\ -- é", index(odd), index(recorded))]
struct Odd {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(column = "a'; $rapidash$ \\ b")]
    odd: i64,
    recorded: i64,
}

async fn names_stay_text<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let quoted =
        |name: &str| DB::pick(format!("`{name}`"), format!("\"{name}\""), format!("\"{name}\""));
    let (table, column) = (quoted("it's $rapidash$ \\ -- é"), quoted("a'; $rapidash$ \\ b"));
    world.sql(&format!("{USERS}; CREATE TABLE {table} (id BIGINT PRIMARY KEY, {column} BIGINT NOT NULL, recorded BIGINT NOT NULL,
        FOREIGN KEY (recorded) REFERENCES users (id) ON DELETE CASCADE)")).await;
    let cache = world.builder().read_write::<Odd>().warm_up().await.unwrap();
    let lookups =
        || [Odd::ODD.eq(7), Odd::RECORDED.eq(1)].map(|filter| Odd::query().filter(filter));
    for sql in [format!("INSERT INTO {table} VALUES (1, 7, 1)"), "DELETE FROM users".to_owned()] {
        agree(&cache, lookups()).await;
        write(&world, &cache, &sql).await;
    }
    agree(&cache, lookups()).await;
    world.assert_invalidated_by_key(&cache);
}

async fn processes_may_install_at_once<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    world
        .sql(&format!("{USERS}; DROP TABLE rapidash_changes {}", DB::pick("", "CASCADE", "")))
        .await;
    let start = async |at: usize| {
        let builder = world.builder();
        if at.is_multiple_of(2) {
            builder.read_write::<User>()
        } else {
            builder.read_write::<ByN>()
        }
        .warm_up()
        .await
    };
    let caches = futures_util::future::try_join_all((0..4).map(start)).await.unwrap();
    for cache in caches.iter().chain(&caches) {
        cache.check_schema().await.unwrap();
    }
    assert_eq!(own_triggers(&world).await, DB::pick(3, 5, 5));
    write(&world, &caches[0], "UPDATE users SET n = 1").await;
    assert_eq!(caches.iter().map(|cache| wipes(cache, "unrecorded_column")).sum::<u64>(), 0);
}

async fn a_file_gives_either_fix<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let start = async |text: &str| {
        let config: Config = text.parse().unwrap();
        bare(&world).lease(SHORT_LEASE).config(&config).read_write::<User>().warm_up().await
    };
    assert_fails(
        start("[defaults]\nsole_writer = true\n[tables.users]\nsole_writer = false").await,
        ErrorKind::Schema,
        "lacks",
    );
    start("install_triggers = true\n[defaults]\nsole_writer = true").await.unwrap().close().await;
    assert_eq!(own_triggers(&world).await, 0);
    start("install_triggers = true").await.unwrap();
    assert!(own_triggers(&world).await > 0);
}

async fn installing_does_not_queue_the_application<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    world.sql(USERS).await;
    let mut long = world.pool.begin().await.unwrap();
    DB::run(&mut long, "UPDATE users SET n = 1 WHERE id = 1").await.unwrap();
    let impatient = sqlx::pool::PoolOptions::<DB>::new().acquire_timeout(Duration::from_secs(3));
    let impatient = world.builder_on(impatient.connect(&world.direct_url()).await.unwrap());
    let installing = tokio::spawn(impatient.servers(&world.servers).read_write::<User>().warm_up());
    // Each of these would wait for the long transaction, behind a lock that stayed in the queue.
    let mut id = 1;
    while !installing.is_finished() {
        id += 1;
        world.sql(&format!("INSERT INTO users (id, email) VALUES ({id}, '{id}')")).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_fails(installing.await.unwrap(), ErrorKind::Schema, "it stayed locked");

    let installing = tokio::spawn(world.builder().read_write::<User>().warm_up());
    tokio::time::sleep(Duration::from_secs(1)).await;
    long.commit().await.unwrap();
    assert_eq!(n_of(&installing.await.unwrap().unwrap(), 1).await, 1);
}

async fn a_table_with_no_transactions_cannot_be_followed<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    world
        .sql(&format!(
            "{USERS}; ALTER TABLE users MODIFY email VARCHAR(99) NOT NULL, ENGINE = MyISAM"
        ))
        .await;
    assert_fails(
        world.builder().read_only::<User>().warm_up().await,
        ErrorKind::Schema,
        "move it to InnoDB",
    );
    assert_eq!(own_triggers(&world).await, 0);
}
