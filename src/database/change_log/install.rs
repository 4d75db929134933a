//! Runs the DDL, without keeping the application waiting behind its locks.

use std::time::Duration;

use sqlx::Pool;
use tokio::time::Instant;

use super::{Recording, postgres, qualified};
use crate::database::{Adapter, Backend, Connection, STATEMENT_TIMEOUT};
use crate::schema::catalog::TableName;
use crate::schema::sql_type::Dialect;
use crate::{Error, ErrorKind, Result};

/// Between attempts at a lock, during which the application has the table.
const PAUSE: Duration = Duration::from_millis(500);

/// Creates the control table and the change log, unless they exist. The same SQL is in the package's
/// `migrations/`.
///
/// # Errors
///
/// If the database refuses, for example because the user may not create tables.
pub async fn migrate<DB: Backend>(pool: &Pool<DB>) -> Result<()> {
    let mut connection = Connection::acquire(pool).await?;
    for (step, sql) in DB::MIGRATIONS.iter().enumerate() {
        let is_done = async |connection: &mut Connection<DB>| {
            let server = DB::describe_server(connection).await?;
            Ok::<_, Error>([server.has_control_table, server.has_change_log][step])
        };
        if is_done(&mut connection).await? {
            continue;
        }
        // PostgreSQL refuses all but one of the processes that create a table at once.
        if let Err(error) = connection.command(sql).await
            && !is_done(&mut connection).await?
        {
            return Err(error);
        }
    }
    Ok(())
}

/// The SQL that [`migrate`] runs.
pub(crate) fn migration<DB: Adapter>() -> String {
    DB::MIGRATIONS.join("\n")
}

/// Runs the statements for one table. While the table is in use, it tries again until its
/// `patience` ends.
pub(crate) async fn install<DB: Adapter>(
    pool: &Pool<DB>,
    table: &TableName,
    statements: &[String],
    patience: Duration,
) -> Result<()> {
    let (start, end) = match DB::DIALECT {
        Dialect::MySql => ("SET lock_wait_timeout = 1 /*M! , max_statement_time = 0.25 */", "DO 0"),
        // Several statements in one message are one transaction.
        Dialect::Postgres => ("SET LOCAL lock_timeout = '100ms'", "SELECT"),
        Dialect::Sqlite => ("BEGIN IMMEDIATE", "COMMIT"),
    };
    let script = format!("{start};\n{};\n{end}", statements.join(";\n"));
    let deadline = Instant::now() + patience;
    loop {
        let mut connection = Connection::open(pool, STATEMENT_TIMEOUT).await?;
        let done = connection.command(&script).await;
        connection.discard().await;
        let Err(error) = done else { return Ok(()) };
        let fix = match is_lock_timeout(&error) {
            true if Instant::now() < deadline => {
                tokio::time::sleep(PAUSE).await;
                continue;
            }
            true => "it stayed locked; end the long transactions that use it",
            false => "have a user who may create triggers run what `rapidash migrate --sql` prints",
        };
        let message = format!("the triggers of {table} could not be changed; {fix}");
        return Err(Error::caused(ErrorKind::Schema, message, error));
    }
}

/// So is a race with another process that does the same.
fn is_lock_timeout(error: &Error) -> bool {
    let reply = error.as_sqlx().and_then(sqlx::Error::as_database_error);
    error.is_retryable()
        || error.kind() == ErrorKind::UniqueViolation
        || error.has_state(&["55P03", "70100", "XX000", "42710"])
        || reply.is_some_and(|reply| reply.message().starts_with("Lock wait timeout"))
}

/// Drops all triggers that write to the log, and returns the tables that had any.
pub(crate) async fn remove_triggers<DB: Adapter>(
    pool: &Pool<DB>,
    recording: &Recording,
) -> Result<Vec<TableName>> {
    let mut tables: Vec<_> = recording.installed.iter().map(|trigger| trigger.on.clone()).collect();
    tables.sort();
    tables.dedup();
    for table in &tables {
        let own = recording.installed.iter().filter(|trigger| trigger.on == *table);
        install(
            pool,
            table,
            &Vec::from_iter(own.map(|it| recording.drop_statement(it))),
            pool.options().get_acquire_timeout(),
        )
        .await?;
    }
    Ok(tables)
}

/// Drops the log, to which no trigger may write any longer.
pub(crate) async fn remove_log<DB: Adapter>(pool: &Pool<DB>, log: &TableName) -> Result<()> {
    let mut statements = match DB::DIALECT {
        Dialect::Postgres => {
            postgres::function_drops(&mut Connection::acquire(pool).await?, log).await?
        }
        _ => Vec::new(),
    };
    statements.push(format!(
        "DROP TABLE IF EXISTS {}",
        qualified(DB::DIALECT, "", &log.schema, &log.name)
    ));
    install(pool, log, &statements, pool.options().get_acquire_timeout()).await
}
