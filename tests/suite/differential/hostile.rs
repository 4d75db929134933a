//! A pool whose hooks set a tenant for each task, and whose connections come back with open
//! transactions and changed settings.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rapidash::{Builder, Effects};
use sqlx::Pool;
use sqlx::pool::PoolOptions;

use crate::support::*;

tokio::task_local! {
    pub(super) static TENANT: i64;
}

const EVENTS: [&str; 3] = ["insert", "update", "delete"];

/// It fails, and leaves its transaction aborted.
const ABORT: &str = "BEGIN; SELECT 1 / 0";

/// What another user of the pool may leave behind. There is a prime number of each, so that no
/// rhythm of the test meets only some.
fn leftovers<DB: TestDb>() -> &'static [&'static str] {
    DB::pick(
        &[
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT",
            "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
            "SET sql_select_limit = 1",
            "SET autocommit = 0; SELECT COUNT(*) FROM live",
            "SET completion_type = 'CHAIN'",
            "SET time_zone = '+05:30'",
            // `id IS NULL` now finds the row with the id that this insert was given.
            "SET sql_auto_is_null = 1; CREATE TEMPORARY TABLE ids (id SERIAL) ENGINE = MEMORY;
             INSERT INTO ids SELECT MAX(id) - 1 FROM live; INSERT INTO ids VALUES (NULL); DROP TEMPORARY TABLE ids",
        ],
        &[
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT COUNT(*) FROM live",
            ABORT,
            "SET search_path = decoy, public",
            "SET default_transaction_isolation = 'serializable'",
            "SET TimeZone = 'Asia/Kolkata'",
            "SET DateStyle = 'German'",
            "SET IntervalStyle = 'iso_8601'",
        ],
        &["BEGIN DEFERRED; SELECT COUNT(*) FROM live", "SELECT 1", "SELECT 1"],
    )
}

pub(super) struct Hostile<DB: TestDb> {
    pub(super) pool: Pool<DB>,
    /// How often each leftover has been left. It stays empty until `start`.
    left: Arc<OnceLock<Vec<AtomicUsize>>>,
}

impl<DB: TestDb> Hostile<DB> {
    /// The tables under test must exist.
    pub(super) async fn new(world: &World<DB>) -> Self {
        world.sql(&schema::<DB>()).await;
        let left = Arc::<OnceLock<Vec<AtomicUsize>>>::default();
        let (counts, turn) = (left.clone(), AtomicUsize::new(0));
        let options = PoolOptions::<DB>::new()
            .max_connections(4)
            .min_connections(4)
            .after_connect(|connection, _| {
                Box::pin(async move {
                    if DB::KIND == Kind::Sqlite {
                        DB::run(connection, &sqlite_session()).await?;
                    }
                    set_tenant::<DB>(connection).await
                })
            })
            .before_acquire(|connection, _| {
                Box::pin(async move { set_tenant::<DB>(connection).await.map(|()| true) })
            })
            .after_release(move |connection, _| {
                let (counts, turn) = (counts.clone(), turn.fetch_add(1, Relaxed));
                Box::pin(async move {
                    let Some(counts) = counts.get() else { return Ok(true) };
                    reset::<DB>(connection).await?;
                    let at = turn % counts.len();
                    let sql = leftovers::<DB>()[at];
                    if DB::run(connection, sql).await.is_err() == (sql == ABORT) {
                        counts[at].fetch_add(1, Relaxed);
                    }
                    Ok(true)
                })
            });
        // A pooler would pass these settings on to the oracle's connections.
        let url = match (through_pgbouncer::<DB>(), world.url.rsplit_once('/')) {
            (true, Some((_, name))) => Server::shared(Product::Postgres).direct_url(name),
            _ => world.url.clone(),
        };
        Self { pool: options.connect(&url).await.unwrap(), left }
    }

    pub(super) fn builder(&self, world: &World<DB>) -> Builder<DB> {
        let builder = world.builder_on(self.pool.clone()).servers(&world.servers);
        let declared = if DB::KIND == Kind::Sqlite { &[][..] } else { &EVENTS };
        declared.iter().fold(builder, |builder, event| {
            builder.trigger("live", format!("audit_{event}"), Effects::tables(["audit"]))
        })
    }

    /// From now on, every connection that comes back gets a leftover.
    pub(super) fn start(&self) {
        self.left.get_or_init(|| leftovers::<DB>().iter().map(|_| AtomicUsize::new(0)).collect());
    }

    pub(super) fn assert_left_everything(&self) {
        let left = self.left.get().unwrap();
        assert!(left.iter().all(|count| count.load(Relaxed) >= 20), "leftovers: {left:?}");
    }
}

/// Makes every write to `live` note its session's tenant in `audit`.
fn schema<DB: TestDb>() -> String {
    let trigger = |event| {
        let action = DB::pick("INSERT INTO audit VALUES (@tenant)", "EXECUTE FUNCTION audit()", "");
        format!("CREATE TRIGGER audit_{event} AFTER {event} ON live FOR EACH ROW {action};")
    };
    let triggers = EVENTS.map(trigger).concat();
    let postgres = format!(
        "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO audit VALUES (NULLIF(current_setting('test.tenant', true), '')::bigint); RETURN NULL;
         END $$; {triggers}
         CREATE SCHEMA decoy; CREATE TABLE decoy.live (LIKE live); CREATE TABLE decoy.frozen (LIKE live);
         INSERT INTO decoy.live (id) VALUES (1); INSERT INTO decoy.frozen (id) VALUES (1)"
    );
    format!("CREATE TABLE audit (tenant BIGINT); {}", DB::pick(&*triggers, &postgres, ""))
}

/// SQLite has no session variables, but each connection has its own temporary tables and triggers.
fn sqlite_session() -> String {
    let trigger = |event| {
        format!(
            "CREATE TEMP TRIGGER audit_{event} AFTER {event} ON main.live
             BEGIN INSERT INTO audit SELECT tenant FROM session; END;"
        )
    };
    format!("CREATE TEMP TABLE session AS SELECT 0 AS tenant; {}", EVENTS.map(trigger).concat())
}

async fn set_tenant<DB: TestDb>(connection: &mut DB::Connection) -> sqlx::Result<()> {
    let Ok(tenant) = TENANT.try_with(|tenant| *tenant) else { return Ok(()) };
    let set = DB::pick("SET @tenant =", "SET test.tenant =", "UPDATE session SET tenant =");
    // Few writes get another time zone, as each invalidates the table whole and waits a lease.
    let zone = if tenant % 100 == 0 { "+05:30" } else { "+00:00" };
    let zone = DB::pick(format!(", time_zone = '{zone}'"), String::new(), String::new());
    DB::run(connection, &format!("{set} {tenant}{zone}")).await
}

/// Takes the last leftover away, so that each is met alone.
async fn reset<DB: TestDb>(connection: &mut DB::Connection) -> sqlx::Result<()> {
    let sql = DB::pick(
        "ROLLBACK AND NO CHAIN; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
         SET sql_select_limit = DEFAULT, autocommit = 1, completion_type = DEFAULT, time_zone = '+00:00',
             sql_auto_is_null = 0, @tenant = NULL",
        "ROLLBACK; RESET ALL",
        // The savepoint gives `ROLLBACK` a transaction to end, if there was none.
        "SAVEPOINT leftover; ROLLBACK; UPDATE session SET tenant = 0",
    );
    DB::run(connection, sql).await
}
