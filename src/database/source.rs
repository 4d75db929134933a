//! Takes connections from the application's pool, and begins and ends transactions on them.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, Pool};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::connection::{END_LEFTOVER, Holder};
use super::report::Reporter;
use super::reuse::Reuse;
use super::{Adapter, Connection, Statement};
use crate::observe::Observer;
use crate::schema::sql_type::Dialect;
use crate::{Error, Result};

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

/// Connections for the application's statements, which are counted and logged.
pub(crate) struct Source<DB: sqlx::Database> {
    pub(crate) pool: Pool<DB>,
    reporter: Arc<Reporter>,
    readers: Arc<Reuse<DB>>,
    /// On MySQL these are in a new READ COMMITTED transaction, and on PostgreSQL in none.
    writers: Arc<Reuse<DB>>,
    /// One at a time, so that readers who wait for a hung cache server cannot hold the whole pool.
    early: Arc<Semaphore>,
}

/// A connection that is on its way from the pool. If it is not wanted, it goes back.
pub(crate) struct Early<DB: sqlx::Database> {
    task: JoinHandle<Result<Connection<DB>>>,
    _permit: OwnedSemaphorePermit,
}

impl<DB: sqlx::Database> Early<DB> {
    pub(crate) async fn connection(self) -> Result<Connection<DB>> {
        self.task.await.map_err(Error::stopped("connecting"))?
    }
}

impl<DB: Adapter> Source<DB> {
    pub(crate) fn new(pool: Pool<DB>, observer: &Observer) -> Arc<Self> {
        Arc::new(Self {
            reporter: Reporter::new(observer),
            readers: Reuse::new(pool.clone(), drop),
            writers: Reuse::new(pool.clone(), hand_back),
            early: Arc::new(Semaphore::new(1)),
            pool,
        })
    }

    /// For a read of a table whose rows are the same for everyone.
    pub(crate) async fn reader(&self) -> Result<Connection<DB>> {
        let asked = Instant::now();
        let (holder, mut tenure, is_new) = match self.readers.take(&self.writers).await {
            Ok((holder, tenure)) => (holder, tenure, false),
            Err(_errand) => {
                (Holder::Pooled(self.pool.acquire().await?), self.readers.tenure(asked), true)
            }
        };
        let mut connection = Connection::new(holder);
        if is_new && DB::DIALECT == Dialect::MySql {
            // Without autocommit, later reads would share the first one's snapshot.
            let ask =
                if tenure.has_time() { "; SELECT 1 FROM DUAL WHERE @@autocommit" } else { "" };
            let ask = Statement::command(DB::DIALECT, &format!("{END_LEFTOVER}{ask}"));
            if connection.records(ask).await?.is_empty() {
                tenure = tenure.ended();
            }
        }
        connection.tenure = Some(tenure);
        Ok(connection.reported(&self.reporter))
    }

    /// Starts taking a [`reader`](Self::reader), if that would come from the pool and keep nobody waiting.
    pub(crate) fn reader_early(self: &Arc<Self>) -> Option<Early<DB>> {
        if self.readers.was_busy(Instant::now()) || self.pool.num_idle() == 0 {
            return None;
        }
        let (permit, source) = (self.early.clone().try_acquire_owned().ok()?, self.clone());
        Some(Early { task: tokio::spawn(async move { source.reader().await }), _permit: permit })
    }

    /// Straight from the pool, whose hooks may prepare it for the calling task.
    pub(crate) async fn fresh(&self) -> Result<Connection<DB>> {
        Ok(Connection::acquire(&self.pool).await?.reported(&self.reporter))
    }

    pub(crate) fn adopt(&self, transaction: sqlx::Transaction<'static, DB>) -> Connection<DB> {
        Connection::new(Holder::Transaction(transaction)).reported(&self.reporter)
    }

    pub(crate) async fn begin(&self, isolation: Isolation) -> Result<Connection<DB>> {
        let begin = begin_statement(DB::DIALECT, isolation);
        if isolation != Isolation::ReadCommitted || DB::DIALECT == Dialect::Sqlite {
            return self.begin_fresh(begin).await;
        }
        let asked = Instant::now();
        let (mut connection, tenure) = match self.writers.take(&self.readers).await {
            Ok((holder, tenure)) => {
                let mut connection = Connection::new(holder).reported(&self.reporter);
                if DB::DIALECT == Dialect::MySql {
                    self.reporter.start(&Statement::command(DB::DIALECT, CHAINED)).end(Ok(0));
                } else if connection.command(&begin).await.is_err() {
                    drop(connection);
                    return self.begin_fresh(begin).await;
                }
                (connection, tenure)
            }
            Err(_errand) => (self.begin_fresh(begin).await?, self.writers.tenure(asked)),
        };
        connection.tenure = Some(tenure);
        Ok(connection)
    }

    async fn begin_fresh(&self, begin: String) -> Result<Connection<DB>> {
        let report = self.reporter.start(&Statement::command(DB::DIALECT, &begin));
        // In a task, so that the transaction is rolled back rather than leaked if we are dropped.
        let pool = self.pool.clone();
        let begun =
            match tokio::spawn(async move { pool.begin_with(AssertSqlSafe(begin)).await }).await {
                Ok(begun) => begun.map_err(Error::from),
                Err(error) => Err(Error::stopped("BEGIN")(error)),
            };
        report.end(begun.as_ref().map(|_| 0));
        Ok(self.adopt(begun?))
    }
}

const CHAINED: &str = "BEGIN /* sent with the last COMMIT */";

fn begin_statement(dialect: Dialect, isolation: Isolation) -> String {
    let level = match isolation {
        Isolation::ReadCommitted => "READ COMMITTED",
        Isolation::RepeatableRead => "REPEATABLE READ",
        Isolation::Serializable => "SERIALIZABLE",
    };
    match (dialect, isolation) {
        (Dialect::MySql, _) => format!("COMMIT; SET TRANSACTION ISOLATION LEVEL {level}; BEGIN"),
        (Dialect::Postgres, _) => format!("BEGIN ISOLATION LEVEL {level}"),
        // Holding the write lock keeps the snapshot the latest one.
        (Dialect::Sqlite, Isolation::ReadCommitted) => "BEGIN IMMEDIATE".to_owned(),
        (Dialect::Sqlite, _) => "BEGIN".to_owned(),
    }
}

/// sqlx takes a kept connection to be in its first transaction still, and rolls that back.
/// PostgreSQL would log a warning unless there is one.
fn hand_back<DB: Adapter>(holder: Holder<DB>) {
    if let (Dialect::Postgres, Ok(runtime)) = (DB::DIALECT, tokio::runtime::Handle::try_current()) {
        runtime.spawn(async move { Connection::new(holder).command("BEGIN").await });
    }
}

impl<DB: Adapter> Connection<DB> {
    /// Ends the transaction, and lets the connection go.
    pub(crate) async fn end(mut self, commit: bool) -> Result<()> {
        self.settle().await;
        let tenure = self.tenure.take();
        if commit && tenure.as_ref().is_some_and(|tenure| tenure.lasts()) {
            // Not on PostgreSQL, where the next transaction's `now()` would be from before it began.
            let chain = DB::DIALECT == Dialect::MySql;
            self.command(if chain { "COMMIT AND CHAIN" } else { "COMMIT" }).await?;
            tenure.inspect(|tenure| tenure.end(self.idle.take()));
            return Ok(());
        }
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
        tenure.inspect(|tenure| tenure.end(None));
        ended
    }
}
