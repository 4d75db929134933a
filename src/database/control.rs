//! The control table and the change log, read and written on connections reserved for them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::Pool;

use super::change_log::ChangeLog;
use super::identity::Identity;
use super::{Adapter, Connection, Record, Reserved, Statement};
use crate::change_log::{Page, RecordId};
use crate::cluster::{Control, Reading, Renewal};
use crate::ids::{Revision, TableEpoch, TransactionId};
use crate::schema::catalog::TableName;
use crate::schema::sql_type::{Dialect, SqlType};
use crate::{Error, ErrorKind, Result, Value};

const CLUSTER_ROW: &str = "cluster";
const TABLE_ROW: &str = "table:";

/// A hung connection is given up after this long, and the next call opens another.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn table_name(schema: &str) -> TableName {
    TableName { schema: schema.to_owned(), name: "rapidash_control".to_owned() }
}

/// Renews the epochs, in the order given, so that concurrent writers cannot deadlock on them.
pub(crate) fn renewal(dialect: Dialect, control: &TableName, epochs: &[Renewal]) -> Statement {
    let mut statement = Statement::new(dialect, "INSERT INTO ");
    statement.table(control).push(" (name, epoch) VALUES ").list(
        ", ",
        epochs,
        |s, (table, epoch)| {
            s.push("(")
                .bind_text(&format!("{TABLE_ROW}{table}"))
                .push(", ")
                .bind_int(epoch.0)
                .push(")");
        },
    );
    statement.push(match dialect {
        Dialect::MySql => " ON DUPLICATE KEY UPDATE epoch = (VALUES(epoch)",
        _ => " ON CONFLICT (name) DO UPDATE SET epoch = (excluded.epoch",
    });
    // Added rather than set, so that a statement which is sent twice cannot bring an epoch back.
    statement.push(&format!(" + rapidash_control.epoch % {0}) % {0}", 1i64 << 62));
    statement
}

pub(crate) struct ControlTable<DB: sqlx::Database> {
    name: TableName,
    log: ChangeLog,
    reader: Arc<Reserved<DB>>,
    /// Apart from the reader, so that a write that waits for a lock does not stop the polls.
    writer: Arc<Reserved<DB>>,
}

impl<DB: Adapter> ControlTable<DB> {
    /// Opens its own connections the way `pool` does, so a busy pool never delays a poll.
    pub(crate) fn new(pool: &Pool<DB>, name: TableName) -> Self {
        let [reader, writer] = [(); 2].map(|()| Reserved::new(pool, &name, 1, TIMEOUT));
        Self { log: ChangeLog::new(DB::DIALECT, &name), name, reader, writer }
    }

    /// Runs a statement that is safe to repeat, and counts the rows that it wrote.
    async fn write(&self, statement: Statement) -> Result<u64> {
        let write = |mut connection: Connection<DB>| {
            let statement = statement.clone();
            async move {
                let written = connection.execute(statement).await;
                if written.as_ref().is_err_and(|error| error.kind() == ErrorKind::Database) {
                    // It may be to a server that is no longer the primary.
                    connection.discard().await;
                }
                Ok(written?.rows)
            }
        };
        in_time(async {
            loop {
                match self.writer.run(None, TIMEOUT, write).await {
                    // As under a default isolation level above READ COMMITTED.
                    Err(error) if error.is_retryable() => {}
                    written => return written,
                }
            }
        })
        .await
    }

    async fn poll(
        &self,
        mut connection: Connection<DB>,
        known: Option<Revision>,
    ) -> Result<Reading> {
        let mut s =
            Statement::new(DB::DIALECT, "SELECT ").returning(&[Identity::COLUMNS, "itit"].concat());
        s.push(DB::IDENTITY).push(", ").push(DB::NOW_MS).push(", name, epoch, CASE WHEN epoch = ");
        s.bind(known.map_or(Value::Null, |it| Value::Int(it.0)), &SqlType::INT);
        s.push(" THEN NULL ELSE state END FROM (SELECT 1) AS one LEFT JOIN ");
        s.table(&self.name).push(" ON 1 = 1");

        let records = connection.records(s).await?;
        let facts = records.first().ok_or(sqlx::Error::RowNotFound)?;
        let boot = connection.opened()?.identity.boot.clone();
        let Identity { database, recovery, read_only, .. } = Identity::new(facts, &self.name, boot);
        if read_only {
            // The host's name may lead to a new primary by now.
            connection.discard().await;
        }
        let cluster = records.iter().find(|record| record.text(5) == CLUSTER_ROW);
        let epoch = |it: &Record| {
            Some((it.text(5).strip_prefix(TABLE_ROW)?.to_owned(), TableEpoch(it.int(6))))
        };
        Ok(Reading {
            revision: cluster.map(|record| Revision(record.int(6))),
            state: cluster.map(|record| record.text(7).to_owned()).unwrap_or_default(),
            epochs: records.iter().filter_map(epoch).collect(),
            now_ms: facts.int(4).unsigned_abs(),
            database,
            recovery,
            read_only,
        })
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Database, "the control table did not answer in time"))
    })
}

impl<DB: Adapter> Control for ControlTable<DB> {
    fn read(&self, known: Option<Revision>) -> BoxFuture<'_, Result<Reading>> {
        let poll = move |connection| self.poll(connection, known);
        Box::pin(in_time(self.reader.run(None, TIMEOUT, poll)))
    }

    fn swap(
        &self,
        from: Option<Revision>,
        to: Revision,
        state: String,
    ) -> BoxFuture<'_, Result<bool>> {
        let mut s =
            Statement::new(DB::DIALECT, if from.is_some() { "UPDATE " } else { "INSERT INTO " });
        s.table(&self.name);
        if let Some(from) = from {
            s.push(" SET epoch = ").bind_int(to.0).push(", state = ").bind_text(&state);
            s.push(" WHERE name = ").bind_text(CLUSTER_ROW).push(" AND epoch = ").bind_int(from.0);
        } else {
            s.push(" (epoch, state, name) VALUES (").bind_int(to.0).push(", ").bind_text(&state);
            s.push(", ").bind_text(CLUSTER_ROW).push(")");
        }
        Box::pin(async move {
            match self.write(s).await {
                Ok(rows) => Ok(rows == 1),
                Err(error) if error.kind() == ErrorKind::UniqueViolation => Ok(false),
                Err(error) => Err(error),
            }
        })
    }

    fn renew<'a>(&'a self, epochs: &'a [Renewal]) -> BoxFuture<'a, Result<()>> {
        let statement = renewal(DB::DIALECT, &self.name, epochs);
        Box::pin(async move { self.write(statement).await.map(drop) })
    }

    fn read_log(&self) -> BoxFuture<'_, Result<Page>> {
        let read = move |mut connection| async move { self.log.read(&mut connection).await };
        Box::pin(in_time(self.reader.run(None, TIMEOUT, read)))
    }

    fn trim_log<'a>(&'a self, records: &'a [RecordId]) -> BoxFuture<'a, Result<()>> {
        let deletion = self.log.deletion(records);
        Box::pin(async move { self.write(deletion).await.map(|_| self.log.note_deleted(records)) })
    }

    fn is_open(&self, transaction: TransactionId) -> BoxFuture<'_, Result<bool>> {
        let (before, after) = match DB::DIALECT {
            Dialect::MySql => {
                ("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE ID = ", "")
            }
            Dialect::Postgres => ("SELECT (txid_status(", ") = 'in progress')::int"),
            Dialect::Sqlite => return Box::pin(async { Ok(false) }),
        };
        let mut statement = Statement::new(DB::DIALECT, before).returning("i");
        statement.bind_int(transaction.0).push(after);
        let ask = move |mut connection: Connection<DB>| {
            let statement = statement.clone();
            async move { Ok(connection.int(statement).await? != 0) }
        };
        Box::pin(in_time(self.reader.run(None, TIMEOUT, ask)))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            _ = futures_util::future::join(self.reader.close(), self.writer.close()).await
        })
    }
}
