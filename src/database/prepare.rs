//! What a transaction is asked before it commits.

use super::change_log::ChangeLog;
use super::session::SessionState;
use super::{Adapter, Capabilities, Connection, Record, Statement};
use crate::change_log::Logged;
use crate::cluster::{DIGEST_MODULUS, Layout};
use crate::coherence::Prepared;
use crate::ids::{Digest, TransactionId};
use crate::schema::catalog::TableName;
use crate::schema::sql_type::Dialect;
use crate::{Result, Value};

/// Where a transaction's own records are, and the indexes to find their keys in.
pub(crate) struct OwnRecords<'a> {
    pub(crate) log: &'a ChangeLog,
    pub(crate) layout: &'a Layout,
    pub(crate) can: Capabilities,
}

/// Asks the open transaction for a number by which `Control::is_open` can later ask after it, for
/// the digest of `control` if that is given, and for its session's state. It takes its `own` records in
/// the same round trip.
pub(crate) async fn prepare<DB: Adapter>(
    connection: &mut Connection<DB>,
    control: Option<&TableName>,
    own: Option<OwnRecords<'_>>,
) -> Result<(Prepared, SessionState)> {
    let (id, integer) = match DB::DIALECT {
        Dialect::MySql => (", CONNECTION_ID(), ", "SIGNED"),
        Dialect::Postgres => (", txid_current(), ", "BIGINT"),
        // It commits in this process, so the outcome is never in doubt.
        Dialect::Sqlite => (", 0, ", "INTEGER"),
    };
    let mut statement = Statement::new(DB::DIALECT, "SELECT ").returning("tttii");
    statement.overhead = true;
    statement.push(DB::SESSION).push(id);
    match control {
        Some(control) => statement
            .push(&format!("CAST(SUM(epoch % {DIGEST_MODULUS}) AS {integer}) FROM "))
            .table(control),
        None => statement.push("NULL"),
    };
    statement.push(" LIMIT 1");
    own.iter().for_each(|own| own.log.take_after(&mut statement, own.can));
    let (mut facts, mut logged, mut last) = (None, Logged::default(), (String::new(), None));
    let mut sort = |row: &[Value<'_>]| {
        let text = |at: usize| row[at].as_text().unwrap_or_default();
        match &own {
            Some(own) if row[3].is_null() => {
                if last.0 != text(0) {
                    last = (text(0).to_owned(), own.log.header(text(0)));
                }
                logged.add(last.1.as_ref(), text(1), |table| own.layout.indexes_of(table));
            }
            _ => facts = Some(Record(row.iter().cloned().map(Value::into_owned).collect())),
        }
        Ok(())
    };
    connection.fetch(statement, &mut sort).await?;
    let record = facts.ok_or(sqlx::Error::RowNotFound)?;
    let digest = record.0.get(4).and_then(Value::as_int).map(Digest);
    Ok((Prepared { id: TransactionId(record.int(3)), digest, logged }, SessionState::new(&record)))
}
