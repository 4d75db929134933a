//! Tells one database from another, and one run of it from the next.

use xxhash_rust::xxh3::xxh3_64;

use super::{Adapter, Connection, Record, Statement};
use crate::Result;
use crate::ids::DatabaseId;
use crate::schema::catalog::TableName;

/// The server at the other end of a connection.
pub(crate) struct Identity {
    pub(crate) database: DatabaseId,
    pub(super) recovery: u64,
    pub(crate) read_only: bool,
    /// See [`ServerInfo::boot`](super::ServerInfo::boot).
    pub(super) boot: String,
}

impl Identity {
    /// The types of [`Adapter::IDENTITY`]'s columns.
    pub(super) const COLUMNS: &str = "ttti";

    pub(super) async fn read<DB: Adapter>(
        connection: &mut Connection<DB>,
        control_table: &TableName,
    ) -> Result<Self> {
        let boot = DB::describe_server(connection).await?.boot;
        let mut statement = Statement::once(DB::DIALECT, "SELECT ").returning(Self::COLUMNS);
        statement.push(DB::IDENTITY);
        Ok(Self::new(&connection.record(statement).await?, control_table, boot))
    }

    /// From a record that starts with [`Adapter::IDENTITY`]. The first two hashes are stored in the
    /// control table, so every build must compute them alike.
    pub(super) fn new(record: &Record, control_table: &TableName, boot: String) -> Self {
        let place = xxh3_64(format!("{} {control_table}", record.text(0)).as_bytes());
        let incarnation = xxh3_64(format!("{} {boot}", record.text(1)).as_bytes());
        let recovery = xxh3_64(record.text(2).as_bytes());
        let database = DatabaseId { place, incarnation };
        Self { database, recovery, read_only: record.flag(3), boot }
    }
}
