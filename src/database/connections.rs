//! Chooses the connection for each piece of work, and begins and ends transactions.
//!
//! What runs for a caller takes one of the pool's connections in the caller's task, as sqlx would.
//! What is stored for everyone is read on a [reserved](super::reserved_pool) one.

use std::sync::Arc;
use std::time::Duration;

use sqlx::{AssertSqlSafe, Pool, SqlSafeStr};

use super::change_log::ChangeLog;
use super::connection::Holder;
use super::report::Reporter;
use super::{Adapter, Capabilities, Connection, Reserved, Statement};
use crate::cluster::Cluster;
use crate::ids::DatabaseId;
use crate::observe::Observer;
use crate::query::ast::Select;
use crate::schema::Table;
use crate::schema::catalog::TableName;
use crate::{Error, Result};

/// How long the server may stay silent in a fill, a table's load or a schema check.
pub(crate) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// A transaction's isolation level. Only `ReadCommitted` transactions read from the cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Isolation {
    /// Each statement sees all that was committed before it.
    #[default]
    ReadCommitted,
    /// All statements see the snapshot of the first.
    RepeatableRead,
    /// As if transactions ran one at a time.
    Serializable,
}

impl Isolation {
    pub(super) fn sql(self) -> &'static str {
        match self {
            Self::ReadCommitted => "READ COMMITTED",
            Self::RepeatableRead => "REPEATABLE READ",
            Self::Serializable => "SERIALIZABLE",
        }
    }
}

pub(crate) struct Connections<DB: sqlx::Database> {
    pub(crate) pool: Pool<DB>,
    pub(crate) reserved: Arc<Reserved<DB>>,
    pub(crate) capabilities: Capabilities,
    reporter: Arc<Reporter>,
}

impl<DB: Adapter> Connections<DB> {
    pub(crate) fn new(
        pool: Pool<DB>,
        control_table: &TableName,
        reserved: usize,
        capabilities: Capabilities,
        observer: &Observer,
    ) -> Self {
        let reserved = Reserved::new(&pool, control_table, reserved, STATEMENT_TIMEOUT);
        Self { pool, reserved, capabilities, reporter: Reporter::new(observer) }
    }

    pub(crate) fn acquire_timeout(&self) -> Duration {
        self.pool.options().get_acquire_timeout()
    }

    /// How much of the pool's `acquire_timeout` a read may spend on the cache's own dealings with
    /// the database, before it turns to the pool with the rest.
    pub(crate) fn patience(&self) -> Duration {
        self.acquire_timeout() / 2
    }

    /// Counts and logs the connection's statements as the application's.
    pub(crate) fn reported(&self, connection: Connection<DB>) -> Connection<DB> {
        connection.reported(&self.reporter)
    }

    /// One of the pool's connections, for a caller that has `waited` already.
    pub(crate) async fn pooled(&self, waited: Duration) -> Result<Connection<DB>> {
        let acquire = Connection::acquire(&self.pool);
        let connection = if waited.is_zero() {
            acquire.await?
        } else {
            let rest = self.acquire_timeout() - waited.min(self.patience());
            tokio::time::timeout(rest, acquire).await.map_err(|_| sqlx::Error::PoolTimedOut)??
        };
        Ok(self.reported(connection))
    }

    /// For a query of a cached table, whose answer must agree with a hit's. That is the pool's
    /// connection, unless it was left in a state that would give other rows.
    pub(crate) async fn reader(
        &self,
        (table, select): (&Table, &Select),
        database: DatabaseId,
        waited: Duration,
    ) -> Result<Connection<DB>> {
        let mut attempts = self.pool.options().get_max_connections();
        loop {
            let mut pooled = self.pooled(waited).await?;
            match pooled.settings_if_current(self.capabilities).await {
                Some(settings) if table.reads_alike(&settings) => return Ok(pooled),
                _ if !select.has_raw_sql() => break,
                // Raw SQL may ask for what the hooks have set, so it stays in the pool's sessions.
                Some(_) => return Ok(pooled),
                None => {
                    // It fails on SQLite if there is no transaction.
                    let _ = pooled.command("ROLLBACK").await;
                    // That has undone the hooks' settings too, so they must run again.
                    if attempts == 0
                        || pooled.settings_if_current(self.capabilities).await.is_none()
                    {
                        return Ok(pooled);
                    }
                    attempts -= 1;
                }
            }
        }
        let alive = |mut connection: Connection<DB>| async move {
            connection.session().await.map(|_| self.reported(connection))
        };
        self.reserved.run(Some(database), self.patience(), alive).await
    }

    /// Runs rare `work` on a reserved connection to whichever server is the primary now.
    pub(crate) async fn on_primary<T, F: Future<Output = Result<T>>>(
        &self,
        cluster: &Cluster,
        work: impl Fn(Connection<DB>) -> F,
    ) -> Result<T> {
        let database = cluster.refresh().await?.state.database();
        self.reserved.run(Some(database), self.acquire_timeout(), work).await
    }

    pub(crate) fn adopt(&self, transaction: sqlx::Transaction<'static, DB>) -> Connection<DB> {
        self.reported(Connection::new(Holder::Transaction(transaction)))
    }

    /// Only a `tagged` transaction can tell its own records in the change log.
    pub(crate) async fn begin(&self, isolation: Isolation, tagged: bool) -> Result<Connection<DB>> {
        let tag = if tagged { ChangeLog::tag(DB::DIALECT) } else { String::new() };
        let begin = DB::begin(isolation);
        let begin = match begin.rsplit_once("; ") {
            Some((settings, last)) => format!("{settings}{tag}; {last}"),
            None => begin,
        };
        let mut attempts = self.pool.options().get_max_connections();
        loop {
            let mut pooled = Connection::acquire(&self.pool).await?;
            // Or a leftover transaction would fail every `BEGIN` on this connection.
            if self.capabilities.begin_keeps_transaction
                && attempts > 0
                && pooled.command("ROLLBACK").await.is_ok()
            {
                attempts -= 1;
                continue;
            }
            let Some(Holder::Pooled(connection)) = pooled.idle.take() else {
                return Err(sqlx::Error::WorkerCrashed.into());
            };
            let report = self.reporter.start(&Statement::command(DB::DIALECT, &begin));
            // In a task, so that the transaction is rolled back rather than leaked if we are dropped.
            let sql = AssertSqlSafe(begin.clone()).into_sql_str();
            let begun = match tokio::spawn(sqlx::Transaction::begin(connection, Some(sql))).await {
                Ok(begun) => begun.map_err(Error::from),
                Err(error) => Err(Error::stopped("BEGIN")(error)),
            };
            report.end(begun.as_ref().map(|_| 0));
            match begun {
                // PostgreSQL's connection was left in a transaction, which sqlx now rolls back.
                Err(error) if attempts > 0 && error.has_state(&["25001", "25P02"]) => attempts -= 1,
                begun => return Ok(self.adopt(begun?)),
            }
        }
    }
}

impl<DB: Adapter> Connection<DB> {
    /// Ends the transaction, and lets the connection go.
    pub(crate) async fn end(mut self, commit: bool) -> Result<()> {
        self.settle().await;
        let report = self
            .report(&Statement::command(DB::DIALECT, if commit { "COMMIT" } else { "ROLLBACK" }));
        let ended = match self.idle.take() {
            Some(Holder::Transaction(transaction)) if commit => transaction.commit().await,
            Some(Holder::Transaction(transaction)) => transaction.rollback().await,
            _ => Err(sqlx::Error::Protocol("no transaction is open".into())),
        };
        let ended = ended.map_err(Error::from);
        if let Some(report) = report {
            report.end(ended.as_ref().map(|()| 0));
        }
        ended
    }
}
