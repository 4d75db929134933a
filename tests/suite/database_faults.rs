//! A database that crashes, stops, turns read-only or holds a lock.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rapidash_testkit::{Mode, Proxy};
use sqlx::pool::PoolOptions;

use crate::support::*;

matrix!(postgres: a_backends_crash_counts_as_a_restart);
matrix!(mysql: a_read_only_primary_serves_reads_and_refuses_commits, rows_hit_again_after_an_odd_error_from_commit);
matrix!(each_database_server:
    a_locked_control_table_costs_no_more_connections,
    the_pools_timeout_holds_while_the_database_is_away,
    a_failing_load_is_shared_by_its_readers,
    misses_go_to_the_pool_while_no_connection_can_be_reserved,
    a_transaction_never_waits_for_its_own_lock,
);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "plans", primary_key(id))]
struct Plan {
    id: i64,
    price: i32,
}

const PLANS: &str = "CREATE TABLE plans (id BIGINT PRIMARY KEY, price INT NOT NULL); INSERT INTO plans VALUES (1, 5)";

async fn price<DB: TestDb>(cache: &Cache<DB>) -> rapidash::Result<i32> {
    Ok(Plan::find(1).fetch_one(cache).await?.price)
}

fn warns<DB: TestDb>(cache: &Cache<DB>, of: &str) -> bool {
    cache.status().warnings.iter().any(|warning| warning.contains(of))
}

async fn a_backends_crash_counts_as_a_restart<DB: TestDb>(world: World<DB>) {
    let (_server, world) = world.with_short_lease().on_own_server(&[]).await;
    world.sql(&USERS.replace("CREATE TABLE", "CREATE UNLOGGED TABLE")).await;
    let cache = world.builder().read_write::<User>().warm_up().await.unwrap();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;

    let mut victim = world.pool.acquire().await.unwrap().detach();
    let backend = DB::ints(&mut victim, "SELECT pg_backend_pid()::int8").await[0];
    let killed = std::process::Command::new("kill").args(["-9", &backend.to_string()]).status();
    assert!(killed.unwrap().success());
    let is_gone = async || matches!(User::find(1).fetch_optional(&cache).await, Ok(None));
    eventually("a first read without the row", is_gone).await;
    warm(&cache, User::find(1), &[]).await;
}

async fn a_read_only_primary_serves_reads_and_refuses_commits<DB: TestDb>(world: World<DB>) {
    let (_server, world) = world.with_short_lease().on_own_server(&[]).await;
    // An administrator's writes would go on.
    let user_sql = "CREATE USER app@'127.0.0.1'; GRANT ALL ON rapidash.* TO app@'127.0.0.1'";
    world.sql(&format!("{USERS}; {PLANS}; {user_sql}")).await;
    let pool = connect::<DB>(&world.url.replace("root@", "app@"), 4).await;
    let builder = world.builder_on(pool).servers(&world.servers);
    let cache = builder.read_write::<User>().read_only::<Plan>().warm_up().await.unwrap();

    let mut tx = cache.begin().await.unwrap();
    User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.unwrap();
    world.sql("SET GLOBAL read_only = 1").await;
    assert_fails(tx.commit().await, ErrorKind::Database, "read-only");
    tokio::time::sleep(2 * SHORT_LEASE).await;
    assert_eq!(price(&cache).await.unwrap(), 5);
    assert_eq!(cache.table::<Plan>().await.unwrap().len(), 1);
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;

    world.sql("SET GLOBAL read_only = 0").await;
    set_n(&cache, 1, 2).await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 2)]).await;
}

async fn rows_hit_again_after_an_odd_error_from_commit<DB: TestDb>(world: World<DB>) {
    let (server, world) = world.with_short_lease().on_own_server(&[]).await;
    let user_sql = "CREATE USER app@'127.0.0.1'; GRANT ALL ON rapidash.* TO app@'127.0.0.1'";
    world.sql(&format!("{USERS}; {user_sql}")).await;
    let proxy = Proxy::start(server.port()).await;
    // Error 1290 becomes 1281, which says nothing of the outcome.
    proxy.replace("\x0a\x05#HY000", "\x01\x05#HY000");
    let pool = connect::<DB>(&proxy.rewrite(&world.url).replace("root@", "app@"), 4).await;
    let builder = world.builder_on(pool).servers(&world.servers);
    let cache = builder.read_write::<User>().warm_up().await.unwrap();

    let mut tx = cache.begin().await.unwrap();
    User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.unwrap();
    world.sql("SET GLOBAL read_only = 1").await;
    assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
}

async fn a_locked_control_table_costs_no_more_connections<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(PLANS).await;
    let pool = connect::<DB>(&world.url, 4).await;
    let cache = world.builder_on(pool).read_only::<Plan>().warm_up().await.unwrap();
    let mut locker = world.pool.begin().await.unwrap();
    let lock = DB::pick("LOCK TABLES rapidash_control WRITE", "LOCK TABLE rapidash_control", "");
    DB::run(&mut locker, lock).await.unwrap();
    let waiting = DB::pick(
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%lock'",
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
        "",
    );

    // Past the time after which a poll is given up.
    let until = Instant::now() + Duration::from_secs(7);
    let read = async || {
        while Instant::now() < until {
            assert_eq!(price(&cache).await.unwrap(), 5);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let count = async {
        while Instant::now() < until {
            // The two of the control table, and one that the server has yet to find closed.
            let waiting = world.ints(waiting).await[0];
            assert!(waiting <= 3, "{waiting} connections wait for the lock");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::join!(join_all((0..50).map(|_| read())), count);
    eventually("a warning", async || warns(&cache, "reading the control table")).await;
    DB::run(&mut locker, DB::pick("UNLOCK TABLES", "SELECT 1", "")).await.unwrap();
    drop(locker);
    eventually("a hit", async || counting(&cache, price(&cache)).await.1.queries == 0).await;
    eventually("no warning", async || cache.status().warnings.is_empty()).await;
}

async fn the_pools_timeout_holds_while_the_database_is_away<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(&format!("{USERS}; {PLANS}")).await;
    let (proxy, proxied) = world.proxied_pool(1).await;
    let timeout = Duration::from_secs(2);
    let options = PoolOptions::<DB>::new().max_connections(5).acquire_timeout(timeout);
    let pool = options.connect_with((*proxied.connect_options()).clone()).await.unwrap();
    let builder = world.builder_on(pool).servers(&world.servers);
    let cache = builder.read_write::<User>().read_only::<Plan>().warm_up().await.unwrap();
    proxy.set_mode(Mode::BlackHole);
    eventually("a lapsed view", async || !cache.status().current).await;
    // A busy machine can only make a round longer, so one that is short enough proves the bound.
    within(timeout * 3 / 2, async || {
        let reads = (0..40).map(async |id| {
            let (row, price) = tokio::join!(User::find(id).fetch_optional(&cache), price(&cache));
            assert!(row.is_err() && price.is_err());
        });
        join_all(reads).await;
    })
    .await;
}

#[derive(Debug, Clone, Copy, PartialEq, Field)]
enum Size {
    Small,
    Large,
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "plans", primary_key(id))]
struct SizedPlan {
    id: i64,
    size: Size,
}

async fn a_failing_load_is_shared_by_its_readers<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world
        .sql(&format!("{PLANS}; ALTER TABLE plans ADD size VARCHAR(9) NOT NULL DEFAULT 'Small'"))
        .await;
    let (proxy, pool) = world.proxied_pool(8).await;
    let cache = world.builder_on(pool).read_only::<SizedPlan>().warm_up().await.unwrap();
    world.sql("UPDATE plans SET size = 'Unknown'").await;
    cache.invalidate(Writes::table::<SizedPlan>()).await.unwrap();

    let scan = proxy.pause_reply_to(DB::pick(&b"`plans`"[..], b"\"plans\"", b""));
    proxy.cut();
    let readers = join_all((0..50).map(|_| cache.table::<SizedPlan>()));
    let resume = async {
        scan.reached().await;
        scan.resume();
    };
    let ((tables, ()), used) = counting(&cache, async { tokio::join!(readers, resume) }).await;
    assert!(tables.iter().all(|it| it.as_ref().is_err_and(|e| e.kind() == ErrorKind::Conversion)));
    // The first may have met a connection that was cut.
    assert!((1..=2).contains(&used.queries), "{used:?}");
    assert!(warns(&cache, "plans cannot be loaded"));

    world.sql("UPDATE plans SET size = 'Large'").await;
    assert_eq!(cache.table::<SizedPlan>().await.unwrap().get(1).unwrap().size, Size::Large);
    assert!(!warns(&cache, "plans"));
}

async fn misses_go_to_the_pool_while_no_connection_can_be_reserved<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let (proxy, pool) = world.proxied_pool(1).await;
    let builder = world.builder_on(pool.clone()).servers(&world.servers);
    let cache =
        builder.control_pool(world.pool.clone()).read_write::<User>().warm_up().await.unwrap();
    // The pool keeps a working connection, and no other can be had.
    let working = (*pool.connect_options()).clone();
    pool.set_connect_options((*world.pool.connect_options()).clone());
    proxy.cut();
    drop(pool.acquire().await.unwrap());
    pool.set_connect_options(format!("{}_gone", world.url).parse().unwrap());

    for _ in 0..3 {
        assert_eq!(n_of(&cache, 1).await, 0);
    }
    let is_warned = async || n_of(&cache, 1).await == 0 && warns(&cache, "_gone");
    eventually("a warning with the cause", is_warned).await;
    pool.set_connect_options(working);
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    assert_eq!(cache.status().warnings, [""; 0]);
}

async fn a_transaction_never_waits_for_its_own_lock<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let mut tx = cache.begin().await.unwrap();
    let lock = DB::pick("SELECT * FROM users", "LOCK TABLE users", "");
    DB::run(tx.connection(Writes::none()).await.unwrap(), lock).await.unwrap();
    let read = async {
        // On MySQL, later readers queue behind the migration, which waits for the transaction.
        let is_queued = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%lock'";
        if DB::KIND == Kind::MySql {
            eventually("the migration", async || world.ints(is_queued).await[0] > 0).await;
        }
        assert_eq!(User::find(1).fetch_one(&mut tx).await.unwrap().n, Some(0));
        tx.commit().await.unwrap();
    };
    tokio::join!(read, world.sql("ALTER TABLE users ADD COLUMN note TEXT"));
}
