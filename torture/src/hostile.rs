//! A pool whose hooks set a tenant for each task, and whose connections come back with open
//! transactions and changed settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sqlx::pool::PoolOptions;
use sqlx::{MySql, Postgres};

use crate::history::Event;
use crate::tables::Database;

tokio::task_local! {
    pub(crate) static TENANT: i64;
}

/// It fails, and leaves its transaction aborted.
const ABORT: &str = "BEGIN; SELECT 1 / 0";

/// The SQL that changes a database's session.
pub(crate) trait Session {
    /// The tenant follows it.
    const SET_TENANT: &str;
    /// What another user of the pool may leave behind.
    const LEFTOVERS: &[&str];
    /// Takes the last leftover away.
    const RESET: &str;
    /// Creates a table of the same name that no answer may come from.
    const DECOY: &str;
    /// Makes raw SQL mean the real tables, without which the library refuses the transaction.
    const OWN_TABLES: &str;
}

impl Session for MySql {
    const SET_TENANT: &str = "SET @tenant =";
    const LEFTOVERS: &[&str] = &[
        "START TRANSACTION WITH CONSISTENT SNAPSHOT",
        "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
        "SET sql_select_limit = 1",
        "SET autocommit = 0; SELECT stamp FROM items WHERE id = 0",
        "SET completion_type = 'CHAIN'",
        "SET time_zone = '+05:30'",
        "SET sql_auto_is_null = 1",
        "USE decoy",
    ];
    const RESET: &str = "ROLLBACK AND NO CHAIN; USE rapidash;
        SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
        SET sql_select_limit = DEFAULT, autocommit = 1, completion_type = DEFAULT,
            time_zone = '+00:00', sql_auto_is_null = 0, @tenant = NULL";
    const DECOY: &str = "CREATE DATABASE decoy; CREATE TABLE decoy.items LIKE items";
    const OWN_TABLES: &str = "USE rapidash";
}

impl Session for Postgres {
    const SET_TENANT: &str = "SET torture.tenant =";
    const LEFTOVERS: &[&str] = &[
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1",
        ABORT,
        "SET search_path = decoy, public",
        "SET default_transaction_isolation = 'serializable'",
        "SET TimeZone = 'Asia/Kolkata'",
        "SET DateStyle = 'German'",
        "SET IntervalStyle = 'iso_8601'",
    ];
    const RESET: &str = "ROLLBACK; RESET ALL";
    const DECOY: &str = "CREATE SCHEMA decoy; CREATE TABLE decoy.items (LIKE items)";
    const OWN_TABLES: &str = "SET LOCAL search_path TO DEFAULT";
}

/// Leaves nothing behind until it is started, so that warm-up binds the real tables.
#[derive(Default)]
pub(crate) struct HostilePool {
    started: Arc<AtomicBool>,
}

impl HostilePool {
    pub(crate) fn options<DB: Database>(&self) -> PoolOptions<DB> {
        let started = self.started.clone();
        PoolOptions::<DB>::new()
            .after_connect(|connection, _| Box::pin(set_tenant::<DB>(connection)))
            .before_acquire(|connection, _| {
                Box::pin(async move { set_tenant::<DB>(connection).await.map(|()| true) })
            })
            .after_release(move |connection, _| {
                let started = started.load(Relaxed);
                Box::pin(async move {
                    if started {
                        leave_something::<DB>(connection).await?;
                    }
                    Ok(true)
                })
            })
    }

    pub(crate) fn start(&self) {
        self.started.store(true, Relaxed);
    }
}

async fn set_tenant<DB: Database>(connection: &mut DB::Connection) -> sqlx::Result<()> {
    let Ok(tenant) = TENANT.try_with(|tenant| *tenant) else { return Ok(()) };
    DB::run(connection, &format!("{} {tenant}", DB::SET_TENANT)).await
}

async fn leave_something<DB: Database>(connection: &mut DB::Connection) -> sqlx::Result<()> {
    for sql in [DB::RESET, DB::LEFTOVERS[fastrand::usize(..DB::LEFTOVERS.len())]] {
        match DB::run(connection, sql).await {
            // The pool would only close the connection, and the run would be a tame one.
            Err(sqlx::Error::Database(error)) if sql != ABORT => {
                Event::Error(format!("{sql}: {error}")).record();
            }
            Err(error) if sql != ABORT => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
