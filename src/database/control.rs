//! The control table, read and written on connections reserved for it.

use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::Pool;
use tokio::sync::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::{Adapter, Backend, Connection, Record, Statement};
use crate::coherence::{Control, DIGEST_MODULUS, Epoch, Reading};
use crate::schema::catalog::TableName;
use crate::schema::sql_type::{Dialect, SqlType};
use crate::{Error, ErrorKind, Result, Value};

const CLUSTER_ROW: &str = "cluster";
const TABLE_ROW: &str = "table:";

/// A hung connection is given up after this long, and the next call opens another.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Creates the control table, unless it exists. The same SQL is in the package's `migrations/`.
///
/// # Errors
///
/// If the database refuses, for example because the user may not create tables.
pub async fn migrate<DB: Backend>(pool: &Pool<DB>) -> Result<()> {
    let mut connection = Connection::acquire(pool).await?;
    if DB::describe_server(&mut connection).await?.has_control_table {
        return Ok(());
    }
    match connection.command(DB::MIGRATION).await {
        // PostgreSQL refuses all but one of the processes that create it at once.
        Err(_) if DB::describe_server(&mut connection).await?.has_control_table => Ok(()),
        created => created,
    }
}

pub(crate) fn table_name(schema: &str) -> TableName {
    TableName { schema: schema.to_owned(), name: "rapidash_control".to_owned() }
}

/// Renews the epochs, in the order given, so that concurrent writers cannot deadlock on them.
pub(crate) fn renewal(dialect: Dialect, control: &TableName, epochs: &[Epoch]) -> Statement {
    let mut statement = Statement::new(dialect, "INSERT INTO ");
    statement.table(control).push(" (name, epoch) VALUES ").list(
        ", ",
        epochs,
        |s, (table, epoch)| {
            s.push("(")
                .bind_text(&format!("{TABLE_ROW}{table}"))
                .push(", ")
                .bind_int(*epoch)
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

/// Selects a number by which [`Control::is_open`] can later ask after the open transaction, and the
/// digest of `control` if that is given.
pub(crate) fn preparation(dialect: Dialect, control: Option<&TableName>) -> Statement {
    let (ticket, integer) = match dialect {
        Dialect::MySql => ("SELECT CONNECTION_ID(), ", "SIGNED"),
        Dialect::Postgres => ("SELECT txid_current(), ", "BIGINT"),
        // It commits in this process, so the outcome is never in doubt.
        Dialect::Sqlite => ("SELECT 0, ", "INTEGER"),
    };
    let mut statement = Statement::new(dialect, ticket).returning("ii");
    statement.overhead = true;
    match control {
        Some(control) => statement
            .push(&format!("CAST(SUM(epoch % {DIGEST_MODULUS}) AS {integer}) FROM "))
            .table(control),
        None => statement.push("NULL"),
    };
    statement
}

struct Reserved<DB: sqlx::Database> {
    connection: Connection<DB>,
    boot: String,
}

pub(crate) struct ControlTable<DB: sqlx::Database> {
    pool: Pool<DB>,
    name: TableName,
    reader: Mutex<Option<Reserved<DB>>>,
    /// Apart from the reader, so that a write that waits for a lock does not stop the polls.
    writer: Mutex<Option<Reserved<DB>>>,
}

impl<DB: Adapter> ControlTable<DB> {
    /// Opens its own connections the way `pool` does, so a busy pool never delays a poll.
    pub(crate) fn new(pool: &Pool<DB>, name: TableName) -> Self {
        let options = pool.options().clone().min_connections(0).max_connections(2);
        let pool = options.connect_lazy_with((*pool.connect_options()).clone());
        Self { pool, name, reader: Mutex::new(None), writer: Mutex::new(None) }
    }

    /// Runs a statement that is safe to repeat. Returns its rows, their count, and the server's boot.
    async fn run(
        &self,
        slot: &Mutex<Option<Reserved<DB>>>,
        statement: Statement,
    ) -> Result<(Vec<Record>, u64, String)> {
        let attempts = async {
            let mut slot = slot.lock().await;
            loop {
                let (mut reserved, fresh) = match slot.take() {
                    Some(reserved) => (reserved, false),
                    None => {
                        let mut connection = Connection::reserve(&self.pool).await?;
                        let boot = DB::describe_server(&mut connection).await?.boot;
                        (Reserved { connection, boot }, true)
                    }
                };
                let outcome = if statement.columns.is_empty() {
                    reserved
                        .connection
                        .execute(statement.clone())
                        .await
                        .map(|done| (Vec::new(), done.rows))
                } else {
                    reserved.connection.records(statement.clone()).await.map(|records| (records, 0))
                };
                match outcome {
                    Ok((records, rows)) => {
                        return Ok((records, rows, slot.insert(reserved).boot.clone()));
                    }
                    Err(error) if fresh || error.kind() != ErrorKind::Database => {
                        return Err(error);
                    }
                    // The server may have closed it while it was idle.
                    Err(_) => {}
                }
            }
        };
        tokio::time::timeout(TIMEOUT, attempts).await.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Database, "the control table did not answer in time"))
        })
    }

    fn poll(&self, known: Option<i64>) -> Statement {
        // The time in milliseconds; where the database is; which run of it; whether it is a replica.
        let facts = match DB::DIALECT {
            Dialect::MySql => {
                "CAST(UNIX_TIMESTAMP() * 1000 + MICROSECOND(NOW(3)) DIV 1000 AS SIGNED), \
                 CONCAT_WS(' ', @@hostname, @@port, @@server_id), '', @@read_only + 0 <> 0"
            }
            Dialect::Postgres => {
                "(extract(epoch FROM clock_timestamp()) * 1000)::int8, \
                 concat_ws(' ', (pg_control_system()).system_identifier, current_setting('port'), current_database()), \
                 concat_ws(' ', (extract(epoch FROM pg_postmaster_start_time()) * 1000)::int8), \
                 pg_is_in_recovery()::int"
            }
            Dialect::Sqlite => {
                "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER), \
                 (SELECT file FROM pragma_database_list WHERE name = 'main'), '', 0"
            }
        };
        let mut statement = Statement::new(DB::DIALECT, "SELECT name, epoch, CASE WHEN epoch = ")
            .returning("tititti");
        statement.bind(known.map_or(Value::Null, Value::Int), &SqlType::INT);
        statement.push(" THEN NULL ELSE state END, ").push(facts);
        statement.push(" FROM (SELECT 1) AS one LEFT JOIN ").table(&self.name).push(" ON 1 = 1");
        statement
    }
}

impl<DB: Adapter> Control for ControlTable<DB> {
    fn read(&self, known: Option<i64>) -> BoxFuture<'_, Result<Reading>> {
        Box::pin(async move {
            let (records, _, boot) = self.run(&self.reader, self.poll(known)).await?;
            let facts = records.first().ok_or(sqlx::Error::RowNotFound)?;
            let cluster = records.iter().find(|record| record.text(0) == CLUSTER_ROW);
            let epochs = records.iter().filter_map(|record| {
                Some((record.text(0).strip_prefix(TABLE_ROW)?.to_owned(), record.int(1)))
            });
            Ok(Reading {
                revision: cluster.map(|record| record.int(1)),
                state: cluster.map(|record| record.text(2).to_owned()).unwrap_or_default(),
                epochs: epochs.collect(),
                now_ms: facts.int(3).unsigned_abs(),
                place: xxh3_64(format!("{} {}", facts.text(4), self.name).as_bytes()),
                incarnation: xxh3_64(format!("{} {boot}", facts.text(5)).as_bytes()),
                recovery: 0,
                read_only: facts.flag(6),
            })
        })
    }

    fn swap(&self, from: Option<i64>, to: i64, state: String) -> BoxFuture<'_, Result<bool>> {
        let mut s =
            Statement::new(DB::DIALECT, if from.is_some() { "UPDATE " } else { "INSERT INTO " });
        s.table(&self.name);
        if let Some(from) = from {
            s.push(" SET epoch = ").bind_int(to).push(", state = ").bind_text(&state);
            s.push(" WHERE name = ").bind_text(CLUSTER_ROW).push(" AND epoch = ").bind_int(from);
        } else {
            s.push(" (epoch, state, name) VALUES (").bind_int(to).push(", ").bind_text(&state);
            s.push(", ").bind_text(CLUSTER_ROW).push(")");
        }
        Box::pin(async move {
            match self.run(&self.writer, s).await {
                Ok((_, rows, _)) => Ok(rows == 1),
                Err(error) if error.kind() == ErrorKind::UniqueViolation => Ok(false),
                Err(error) => Err(error),
            }
        })
    }

    fn renew<'a>(&'a self, epochs: &'a [Epoch]) -> BoxFuture<'a, Result<()>> {
        let statement = renewal(DB::DIALECT, &self.name, epochs);
        Box::pin(async move { self.run(&self.writer, statement).await.map(drop) })
    }

    fn is_open(&self, ticket: i64) -> BoxFuture<'_, Result<bool>> {
        let (before, after) = match DB::DIALECT {
            Dialect::MySql => {
                ("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE ID = ", "")
            }
            Dialect::Postgres => ("SELECT (txid_status(", ") = 'in progress')::int"),
            Dialect::Sqlite => return Box::pin(async { Ok(false) }),
        };
        let mut statement = Statement::new(DB::DIALECT, before).returning("i");
        statement.bind_int(ticket).push(after);
        Box::pin(
            async move { Ok(self.run(&self.reader, statement).await?.0.iter().any(|r| r.flag(0))) },
        )
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            for slot in [&self.reader, &self.writer] {
                if let Some(reserved) = slot.lock().await.take() {
                    let _ = tokio::time::timeout(TIMEOUT, reserved.connection.close()).await;
                }
            }
        })
    }
}
