//! A database connection on which any future may be dropped.
//!
//! A statement owns the connection while it runs. If its caller goes away, the next user of the
//! connection, or a task of its own, runs it to the end: sqlx's MySQL driver loses its place in the
//! protocol when it is stopped while preparing.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::stream::{BoxStream, StreamExt};
use smallvec::SmallVec;
use sqlx::pool::PoolConnection;
use sqlx::{Either, Pool};
use tokio::time::Instant;

use super::report::{Report, Reporter};
use super::reserved_pool::Checkout;
use super::{Adapter, Done, Record, Statement, Wire};
use crate::schema::Value;
use crate::{Error, ErrorKind, Result};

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
    /// Set once a task has taken over an abandoned statement.
    draining: bool,
    done: Done,
    reporter: Option<Arc<Reporter>>,
    /// Set on a reserved connection.
    pub(super) checkout: Option<Checkout<DB>>,
    /// When a reserved connection is given up, unless the server says something first.
    silent_until: Option<Instant>,
    /// The first statement that failed, even if nobody waited for it.
    pub(crate) failure: Option<Error>,
}

impl<DB: sqlx::Database> Connection<DB> {
    pub(super) fn new(holder: Holder<DB>) -> Self {
        Self::holding(Some(holder))
    }

    fn holding(idle: Option<Holder<DB>>) -> Self {
        Self {
            idle,
            running: None,
            draining: false,
            done: Done::default(),
            reporter: None,
            checkout: None,
            silent_until: None,
            failure: None,
        }
    }

    /// One of the pool's connections, as its hooks leave it for the calling task.
    pub(crate) async fn acquire(pool: &Pool<DB>) -> Result<Self> {
        Ok(Self::new(Holder::Pooled(pool.acquire().await?)))
    }

    /// Runs any abandoned statement to its end.
    pub(crate) async fn settle(&mut self) {
        while let Ok(Some(_)) = self.next().await {}
    }

    pub(crate) async fn next(&mut self) -> Result<Option<DB::Row>> {
        let Some(running) = &mut self.running else { return Ok(None) };
        // Most rows have arrived already, and need no timer.
        let event = match (&self.checkout, running.next().now_or_never()) {
            (_, Some(event)) => event,
            (None, None) => running.next().await,
            (Some(checkout), None) => {
                let deadline = self.silent_until.get_or_insert(Instant::now() + checkout.timeout());
                tokio::time::timeout_at(*deadline, running.next()).await.unwrap_or(None)
            }
        };
        self.silent_until = None;
        let outcome = match event {
            Some(Event::Row(row)) => return Ok(Some(row)),
            Some(Event::End(holder, outcome)) => {
                self.idle = Some(holder);
                outcome
            }
            None => Err(Error::new(ErrorKind::Database, "the database did not answer in time")),
        };
        self.running = None;
        self.done = outcome.inspect_err(|error| _ = self.failure.get_or_insert(error.clone()))?;
        Ok(None)
    }
}

impl<DB: Adapter> Connection<DB> {
    /// Counts and logs its statements from here on.
    pub(super) fn reported(mut self, reporter: &Arc<Reporter>) -> Self {
        self.reporter = Some(reporter.clone());
        self
    }

    pub(super) fn report(&self, statement: &Statement) -> Option<Report> {
        self.reporter.as_ref().map(|reporter| reporter.start(statement))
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

    pub(crate) async fn raw(&mut self) -> Result<&mut DB::Connection> {
        self.settle().await;
        self.idle.as_mut().map(Holder::raw).ok_or_else(ended)
    }
}

impl<DB: sqlx::Database> Drop for Connection<DB> {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if self.running.is_some() && !self.draining {
            // A reserved one counts against its limit until the server is done with it.
            let mut abandoned = std::mem::replace(self, Self::holding(None));
            abandoned.draining = true;
            runtime.spawn(async move { abandoned.settle().await });
        } else if let (Some(Holder::Own(connection)), Some(checkout)) =
            (self.idle.take(), self.checkout.take())
        {
            checkout.give_back(connection, self.failure.as_ref());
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
