//! The protocol's numbers, each with a type of its own.

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($integer:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        pub(crate) struct $name(pub(crate) $integer);
    )*};
}

ids! {
    /// A cached index. It never leaves the process, so it may differ between releases.
    IndexId(u64);
    /// Drawn anew to invalidate all entries of a database, an index or a server at once.
    Epoch(u64);
    /// A table's epoch in its own row of the control table, which any SQL can renew.
    TableEpoch(i64);
    /// A hash of the epochs that an entry depends on. A value is a hit only under the current one.
    Stamp(u64);
    /// A version of the shared state.
    Revision(i64);
    /// A sum that changes with any row of the control table.
    Digest(i64);
    /// Drawn at each change of phase. A process that has seen one for a whole lease knows that
    /// every valid view shows that phase or a later one.
    Step(u64);
    /// The process that holds a fill lease.
    ProcessId(u64);
    /// One load of entries from the database.
    FillId(u64);
    /// The commit or invalidation that a mark belongs to.
    WriterId(u64);
    /// The database's name for an open transaction.
    TransactionId(i64);
}

/// One run of one database.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct DatabaseId {
    /// Differs between a database and its clone.
    pub(crate) place: u64,
    /// Changes when the database restarts or fails over.
    pub(crate) incarnation: u64,
}
