//! The session variables of MySQL and MariaDB that change which rows are read, or their values.
//!
//! Those that can only make a statement fail, such as `max_join_size`, need no care. Each server
//! skips the other's version comments.

use std::time::Duration;

use sqlx::MySql;

use crate::Result;
use crate::database::{Capabilities, Connection, Statement};
use crate::schema::sql_type::Dialect;

/// `read_only` is a number, except on MariaDB 12, where it is a word.
pub(super) const IDENTITY: &str = "CONCAT_WS(' ', @@hostname, @@port, @@server_id), '', '', \
    CONCAT(@@read_only) NOT IN ('0', 'OFF')";

/// The first two are empty as sqlx sets them.
pub(super) const SESSION: &str = "CONCAT_WS(' ', \
        NULLIF(@@character_set_client, 'utf8mb4'), NULLIF(@@character_set_connection, 'utf8mb4'), \
        NULLIF(COALESCE(@@character_set_results, 'binary'), 'utf8mb4'), \
        IF(@@sql_mode REGEXP 'ORACLE|PAD_CHAR_TO_FULL_LENGTH|EMPTY_STRING_IS_NULL', @@sql_mode, NULL) \
        /*M! , NULLIF(CONCAT(@@system_versioning_asof), 'DEFAULT') */), \
    IF(IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) IN ('+00:00', 'UTC'), '', @@time_zone), \
    DATABASE()";

pub(super) fn is_current(can: Capabilities) -> (&'static str, &'static str) {
    if can.in_transaction_variable {
        (
            "",
            "NOT (@@in_transaction OR @@sql_auto_is_null) AND @@tx_isolation <> 'READ-UNCOMMITTED'",
        )
    } else {
        // No variable shows an open transaction, but `SET TRANSACTION` fails in one. With none,
        // the rollback only takes that setting back.
        (
            "SET TRANSACTION READ WRITE; ROLLBACK AND NO CHAIN NO RELEASE; ",
            "NOT @@sql_auto_is_null AND @@transaction_isolation <> 'READ-UNCOMMITTED'",
        )
    }
}

pub(super) async fn reset(connection: &mut Connection<MySql>, timeout: Duration) -> Result<()> {
    let seconds = timeout.as_secs().saturating_sub(1).max(1);
    // READ COMMITTED could not write the control table under `binlog_format=STATEMENT`.
    let reset = format!(
        "COMMIT AND NO CHAIN NO RELEASE; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; \
         SET autocommit = 1, sql_select_limit = {}, sql_auto_is_null = 0, \
         lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds} \
         /*M! , system_versioning_asof = DEFAULT */",
        u64::MAX
    );
    connection.command(&reset).await
}

pub(super) async fn unsupported(
    connection: &mut Connection<MySql>,
    writes: bool,
) -> Result<Vec<String>> {
    let query = "SELECT @@sql_mode, CONCAT(@@completion_type), \
        @@log_bin AND @@sql_log_bin AND @@binlog_format = 'STATEMENT' LIMIT 1";
    let found =
        connection.record(Statement::command(Dialect::MySql, query).returning("tti")).await?;
    let modes = found.text(0).split(',');
    let mut faults: Vec<_> = modes
        .filter(|mode| ["ORACLE", "PAD_CHAR_TO_FULL_LENGTH", "EMPTY_STRING_IS_NULL"].contains(mode))
        .map(|mode| format!("sql_mode has {mode}, which changes how text compares; leave it out"))
        .collect();
    if writes && found.text(1) != "NO_CHAIN" {
        faults.push(format!(
            "completion_type is {}, so a commit would spoil its connection; set it to NO_CHAIN",
            found.text(1)
        ));
    }
    if writes && found.flag(2) {
        let fault = "binlog_format is STATEMENT, under which READ COMMITTED transactions cannot \
                     write; set it to ROW or MIXED";
        faults.push(fault.to_owned());
    }
    Ok(faults)
}

#[cfg(test)]
mod tests {
    use rapidash_testkit::{Product, Server};

    #[tokio::test]
    #[ignore = "needs servers; run scripts/test"]
    async fn every_form_of_read_only_is_noticed() {
        let pool = sqlx::MySqlPool::connect(&Server::shared(Product::MySql).url()).await.unwrap();
        for (value, read_only) in [
            ("0", 0),
            ("1", 1),
            ("'OFF'", 0),
            ("'ON'", 1),
            ("'NO_LOCK'", 1),
            ("'NO_LOCK_NO_ADMIN'", 1),
        ] {
            let sql = format!("SELECT {}", super::IDENTITY.replace("@@read_only", value));
            let row = sqlx::query(sqlx::AssertSqlSafe(sql)).fetch_one(&pool).await.unwrap();
            assert_eq!(sqlx::Row::get::<i64, _>(&row, 3), read_only, "{value}");
        }
    }
}
