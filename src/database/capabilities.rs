//! What a database can do, so that no caller has to ask which one it is.

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Capabilities {
    /// `INSERT` and `DELETE` take `RETURNING`.
    pub(crate) insert_and_delete_returning: bool,
    pub(crate) update_returning: bool,
    /// A prepared statement can be a `BEGIN NOT ATOMIC` block of several.
    pub(crate) compound_statements: bool,
    /// A `DELETE` by a prefix of the primary key never scans the table, however much of it matches.
    pub(crate) deletes_by_key_range: bool,
    /// A row of defaults is written `DEFAULT VALUES`, rather than with empty lists.
    pub(crate) default_values: bool,
    /// An upsert can name its key, with `ON CONFLICT`.
    pub(crate) conflict_targets: bool,
    /// `DEFAULT(column)` is an expression.
    pub(crate) default_function: bool,
    /// `UPDATE` and `DELETE` take `ORDER BY` and `LIMIT`.
    pub(crate) ordered_writes: bool,
    /// The system columns that name a row of a table with no key.
    pub(crate) row_id: Option<&'static str>,
    /// After a failed statement, a transaction goes on only from a savepoint.
    pub(crate) errors_abort_transaction: bool,
    /// A row that is locked for an update can still gain children.
    pub(crate) non_key_locks: bool,
    /// `FOR UPDATE OF` locks only one table of a join.
    pub(crate) lock_of: bool,
    /// An open write transaction keeps all others from writing.
    pub(crate) single_writer: bool,
    /// `BEGIN` inside a transaction fails, and leaves that open.
    pub(crate) begin_keeps_transaction: bool,
    /// A variable shows whether the session is in a transaction.
    pub(crate) in_transaction_variable: bool,
    /// Timestamps are read and written in the session's time zone, with no offset.
    pub(crate) local_timestamps: bool,
}
