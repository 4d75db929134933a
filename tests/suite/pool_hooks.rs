//! Whatever runs for a caller uses the application's pool as sqlx would.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use sqlx::Pool;
use sqlx::pool::PoolOptions;

use crate::support::*;

matrix!(each_database_server: each_write_runs_as_its_own_tenant, waiters_are_served_in_order);
matrix!(postgres: a_delete_under_row_security_spares_other_tenants, a_leftover_transaction_costs_raw_sql_no_tenant);
matrix!(databases: each_call_is_one_checkout, a_full_pool_fails_as_in_sqlx_and_misses_still_fill);

tokio::task_local!(static TENANT: i32);

/// Its hooks give each connection the calling task's tenant.
async fn tenant_pool<DB: TestDb>(world: &World<DB>, on_connect: String) -> Pool<DB> {
    async fn set_tenant<DB: TestDb>(connection: &mut DB::Connection) -> sqlx::Result<()> {
        let tenant = TENANT.try_with(|tenant| *tenant).unwrap_or(0);
        let name = DB::pick("@tenant", "app.tenant", "");
        DB::run(connection, &format!("SET {name} = {tenant}")).await
    }
    let options = PoolOptions::new().max_connections(2).after_connect(move |connection, _| {
        let on_connect = on_connect.clone();
        Box::pin(async move {
            DB::run(connection, &on_connect).await?;
            set_tenant::<DB>(connection).await
        })
    });
    let options = options.before_acquire(|connection, _| {
        Box::pin(async move { set_tenant::<DB>(connection).await.map(|()| true) })
    });
    options.connect(&world.direct_url()).await.unwrap()
}

async fn each_write_runs_as_its_own_tenant<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let pool = tenant_pool(&world, "SELECT 1".into()).await;
    let cache = world.builder_on(pool).servers(&world.servers);
    let cache = cache.read_write::<User>().warm_up().await.unwrap();
    let tenant = DB::pick("@tenant", "current_setting('app.tenant')::int", "");
    let write = || User::find(1).update().set(User::N.to_sql(rapidash::Sql::new(tenant)));
    for round in 1..=40 {
        let written = TENANT.scope(round, async {
            if round % 4 < 2 {
                return write().execute(&cache).await;
            }
            let mut tx = cache.begin().await?;
            let rows = write().execute(&mut tx).await?;
            tx.commit().await.map(|_| rows)
        });
        assert_eq!((written.await.unwrap(), n_of(&cache, 1).await), (1, round));
    }
}

async fn a_leftover_transaction_costs_raw_sql_no_tenant<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let pool = tenant_pool(&world, "SELECT 1".into()).await;
    let cache = world.builder_on(pool.clone()).servers(&world.servers);
    let cache = cache.read_write::<User>().warm_up().await.unwrap();
    for mut connection in [pool.acquire().await.unwrap(), pool.acquire().await.unwrap()] {
        DB::run(&mut connection, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    }
    world.sql("UPDATE users SET n = 7").await;
    let own = User::query().filter(rapidash::Filter::sql(rapidash::Sql::new(
        "n = current_setting('app.tenant')::int",
    )));
    assert_eq!(TENANT.scope(7, own.count(&cache)).await.unwrap(), 1);
}

async fn a_delete_under_row_security_spares_other_tenants<DB: TestDb>(world: World<DB>) {
    let role = format!("tenant_{}", world.url.rsplit('_').next().unwrap());
    world.sql(USERS).await;
    world
        .sql(&format!(
            "INSERT INTO users (email, team_id) VALUES ('b@x', 20), ('c@x', 30), ('d@x', 40);
            CREATE ROLE {role}; GRANT ALL ON users, rapidash_control TO {role};
            ALTER TABLE users ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own ON users USING (team_id = current_setting('app.tenant')::int)"
        ))
        .await;
    let pool = tenant_pool(&world, format!("SET ROLE {role}")).await;
    let cache = world.builder_on(pool).uncached::<User>().warm_up().await.unwrap();
    for tenant in [10, 30] {
        let deleted = TENANT.scope(tenant, User::query().delete().execute(&cache));
        assert_eq!(deleted.await.unwrap(), 1);
    }
    assert_eq!(world.ints("SELECT id FROM users ORDER BY id").await, [2, 4]);
    let seen = TENANT.scope(40, User::query().fetch_one(&cache)).await.unwrap();
    assert_eq!(seen.email, "d@x");
}

async fn each_call_is_one_checkout<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let (acquired, released) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (before, after) = (acquired.clone(), released.clone());
    let options = PoolOptions::<DB>::new().max_connections(1).before_acquire(move |_, _| {
        before.fetch_add(1, SeqCst);
        Box::pin(async { Ok(true) })
    });
    let options = options.after_release(move |_, _| {
        after.fetch_add(1, SeqCst);
        Box::pin(async { Ok(true) })
    });
    let pool = options.connect(&world.direct_url()).await.unwrap();
    let cache = world.builder_on(pool.clone()).servers(&world.servers);
    let cache = cache.read_write::<User>().warm_up().await.unwrap();
    let counts = async || {
        eventually("the connection's return", async || pool.num_idle() == 1).await;
        (acquired.swap(0, SeqCst), released.swap(0, SeqCst))
    };
    counts().await;
    for n in 1..=10 {
        set_n(&cache, 1, n).await;
        let unindexed = User::query().filter(User::N.eq(n));
        assert_eq!(unindexed.count(&cache).await.unwrap(), 1);
    }
    assert_eq!(counts().await, (20, 20));
}

async fn a_full_pool_fails_as_in_sqlx_and_misses_still_fill<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let options = PoolOptions::<DB>::new().max_connections(1);
    let options = options.acquire_timeout(Duration::from_secs(3));
    let pool = options.connect(&world.direct_url()).await.unwrap();
    let cache = world.builder_on(pool.clone()).servers(&world.servers);
    let cache = cache.read_write::<User>().warm_up().await.unwrap();
    let _held = pool.acquire().await.unwrap();
    eventually("a miss", async || User::find(1).fetch_one(&cache).await.is_ok()).await;
    let write = User::find(1).update().set(User::N.to(1)).execute(&cache);
    let (written, read) = tokio::join!(write, User::query().count(&cache));
    for error in [written.unwrap_err(), read.unwrap_err()] {
        assert!(matches!(error.as_sqlx(), Some(sqlx::Error::PoolTimedOut)), "{error:?}");
    }
}

async fn waiters_are_served_in_order<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let pool = connect::<DB>(&world.url, 1).await;
    let cache = world.builder_on(pool.clone()).uncached::<User>().warm_up().await.unwrap();
    let held = pool.acquire().await.unwrap();
    // The library's callers and sqlx's own take turns in one queue.
    let insert = async |n: usize| {
        let email = format!("{n}@x");
        if n % 3 == 2 {
            let sql = format!("INSERT INTO users (email) VALUES ('{email}')");
            DB::run(&mut pool.acquire().await.unwrap(), &sql).await.unwrap();
        } else {
            cache.insert(new_user(&email, 1)).await.unwrap();
        }
    };
    let mut all = Box::pin(tokio::task::unconstrained(join_all((0..60).map(insert))));
    assert!(futures_util::FutureExt::now_or_never(&mut all).is_none());
    drop(held);
    all.await;
    let users = User::query().order_by(User::ID.asc()).offset(1).fetch_all(&cache).await.unwrap();
    let emails: Vec<_> = users.into_iter().map(|user| user.email).collect();
    assert_eq!(emails, Vec::from_iter((0..60).map(|n| format!("{n}@x"))));
}
