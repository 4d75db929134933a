//! A database connection on which any future may be dropped.
//!
//! A statement owns the connection while it runs. If its caller goes away, the next user of the
//! connection, or a task of its own, runs it to the end: sqlx's MySQL driver loses its place in the
//! protocol when it is stopped while preparing.

use std::sync::Arc;

use futures_util::stream::{BoxStream, StreamExt};
use smallvec::SmallVec;
use sqlx::pool::PoolConnection;
use sqlx::{Either, Pool};

use super::report::{Report, Reporter};
use super::reuse::Tenure;
use super::{Adapter, Done, Record, Statement, Wire};
use crate::schema::Value;
use crate::schema::sql_type::Dialect;
use crate::{Error, ErrorKind, Result};

/// On MySQL, a `begin()` that the application cancelled leaves its transaction open in the pool, and
/// a read from that old snapshot would fill the cache with old rows.
pub(super) const END_LEFTOVER: &str = "COMMIT AND NO CHAIN";

/// Takes each row of a result.
pub(crate) type Sink<'a> = &'a mut (dyn FnMut(&[Value<'_>]) -> Result<()> + Send);

pub(super) enum Holder<DB: sqlx::Database> {
    Pooled(PoolConnection<DB>),
    Transaction(sqlx::Transaction<'static, DB>),
    Own(DB::Connection),
}

impl<DB: sqlx::Database> Holder<DB> {
    fn raw(&mut self) -> &mut DB::Connection {
        match self {
            Self::Pooled(connection) => connection,
            Self::Transaction(transaction) => transaction,
            Self::Own(connection) => connection,
        }
    }
}

enum Event<DB: sqlx::Database> {
    Row(DB::Row),
    End(Holder<DB>, Result<Done>),
}

pub(crate) struct Connection<DB: sqlx::Database> {
    pub(super) idle: Option<Holder<DB>>,
    running: Option<BoxStream<'static, Event<DB>>>,
    returns_to_pool: bool,
    done: Done,
    reporter: Option<Arc<Reporter>>,
    pub(super) tenure: Option<Tenure<DB>>,
    /// The first statement that failed, even if nobody waited for it.
    pub(crate) failure: Option<Error>,
}

impl<DB: Adapter> Connection<DB> {
    pub(super) fn new(holder: Holder<DB>) -> Self {
        let returns_to_pool = !matches!(holder, Holder::Own(_));
        Self {
            idle: Some(holder),
            running: None,
            returns_to_pool,
            done: Done::default(),
            reporter: None,
            tenure: None,
            failure: None,
        }
    }

    /// A connection on which each statement reads a snapshot of its own.
    pub(crate) async fn acquire(pool: &Pool<DB>) -> Result<Self> {
        let mut connection = Self::new(Holder::Pooled(pool.acquire().await?));
        if DB::DIALECT == Dialect::MySql {
            connection.command(END_LEFTOVER).await?;
        }
        Ok(connection)
    }

    /// A connection that never goes back to `pool`.
    pub(crate) async fn reserve(pool: &Pool<DB>) -> Result<Self> {
        let mut connection = Self::new(Holder::Own(pool.acquire().await?.detach()));
        if DB::DIALECT == Dialect::MySql {
            connection.command(&format!("{END_LEFTOVER}; SET autocommit = 1")).await?;
        }
        Ok(connection)
    }

    /// Counts and logs its statements from here on.
    pub(super) fn reported(mut self, reporter: &Arc<Reporter>) -> Self {
        self.reporter = Some(reporter.clone());
        self
    }

    pub(super) fn report(&self, statement: &Statement) -> Option<Report> {
        self.reporter.as_ref().map(|reporter| reporter.start(statement))
    }

    /// Runs any abandoned statement to its end.
    pub(crate) async fn settle(&mut self) {
        while let Ok(Some(_)) = self.next().await {}
    }

    /// Starts a statement, whose rows [`next`](Self::next) returns.
    pub(crate) async fn start(&mut self, statement: Statement) -> Result<()> {
        statement.check()?;
        self.settle().await;
        let mut holder = self.idle.take().ok_or_else(ended)?;
        let report = self.report(&statement);
        self.running = Some(Box::pin(async_stream::stream! {
            let (mut outcome, mut rows) = (Ok(Done::default()), 0);
            {
                let mut results = DB::execute(holder.raw(), statement);
                while let Some(item) = results.next().await {
                    match item {
                        Ok(Either::Right(row)) => {
                            rows += 1;
                            yield Event::Row(row);
                        }
                        Ok(Either::Left(done)) => outcome = Ok(done),
                        Err(error) => {
                            outcome = Err(Error::from(error));
                            break;
                        }
                    }
                }
            }
            if let Some(report) = report {
                report.end(outcome.as_ref().map(|done| if rows > 0 { rows } else { done.rows }));
            }
            yield Event::End(holder, outcome);
        }));
        Ok(())
    }

    pub(crate) async fn next(&mut self) -> Result<Option<DB::Row>> {
        let Some(running) = &mut self.running else { return Ok(None) };
        match running.next().await.ok_or_else(ended)? {
            Event::Row(row) => Ok(Some(row)),
            Event::End(holder, outcome) => {
                (self.idle, self.running) = (Some(holder), None);
                self.done = outcome.inspect_err(|error| {
                    self.failure.get_or_insert_with(|| error.clone());
                })?;
                Ok(None)
            }
        }
    }

    pub(crate) async fn fetch(&mut self, mut statement: Statement, sink: Sink<'_>) -> Result<Done> {
        let columns = std::mem::take(&mut statement.columns);
        self.start(statement).await?;
        while let Some(row) = self.next().await? {
            sink(&decode::<DB>(&row, &columns)?)?;
        }
        Ok(self.done)
    }

    pub(crate) async fn execute(&mut self, statement: Statement) -> Result<Done> {
        self.fetch(statement, &mut |_| Ok(())).await
    }

    pub(crate) async fn command(&mut self, text: &str) -> Result<()> {
        self.execute(Statement::command(DB::DIALECT, text)).await.map(drop)
    }

    pub(super) async fn records(&mut self, statement: Statement) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let mut collect = |row: &[Value<'_>]| {
            records.push(Record(row.iter().cloned().map(Value::into_owned).collect()));
            Ok(())
        };
        self.fetch(statement, &mut collect).await?;
        Ok(records)
    }

    pub(super) async fn record(&mut self, statement: Statement) -> Result<Record> {
        Ok(self.records(statement).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    /// The integer that a one-row, one-column statement selects.
    pub(crate) async fn int(&mut self, statement: Statement) -> Result<i64> {
        Ok(self.record(statement).await?.int(0))
    }

    /// The borrower may leave state on it for the pool's hooks to reset, so it is not kept afterwards.
    pub(crate) async fn raw(&mut self) -> Result<&mut DB::Connection> {
        self.tenure = None;
        self.settle().await;
        self.idle.as_mut().map(Holder::raw).ok_or_else(ended)
    }

    /// Says goodbye to the server, which would otherwise log an aborted connection.
    pub(super) async fn close(mut self) {
        if let Some(Holder::Own(connection)) = self.idle.take() {
            let _ = sqlx::Connection::close(connection).await;
        }
    }
}

impl<DB: sqlx::Database> Drop for Connection<DB> {
    fn drop(&mut self) {
        if let Some(tenure) = self.tenure.take() {
            let is_fit = self.failure.is_none() && tenure.lasts();
            tenure.end(self.idle.take_if(|holder| is_fit && matches!(holder, Holder::Pooled(_))));
        }
        if let Some(running) = self.running.take().filter(|_| self.returns_to_pool)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(running.for_each(|_| async {}));
        }
    }
}

pub(crate) fn decode<'r, DB: Adapter>(
    row: &'r DB::Row,
    columns: &[Wire],
) -> Result<SmallVec<[Value<'r>; 16]>> {
    let mut values = SmallVec::new();
    for (position, &wire) in columns.iter().enumerate() {
        values.push(DB::decode(row, position, wire)?);
    }
    Ok(values)
}

fn ended() -> Error {
    Error::new(ErrorKind::Database, "the connection was lost")
}
