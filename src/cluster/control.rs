//! The control table and the change log, as the cluster needs them.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;

use crate::Result;
use crate::change_log::{Page, RecordId};
use crate::ids::{DatabaseId, Digest, Revision, TableEpoch, TransactionId};

/// A table, and a new epoch for it.
pub(crate) type Renewal = (String, TableEpoch);

/// Small enough that the sum of any number of tables' remainders fits a `BIGINT`.
pub(crate) const DIGEST_MODULUS: i64 = 1 << 40;

/// SQL computes the same.
pub(crate) fn digest(revision: Option<Revision>, epochs: &BTreeMap<String, TableEpoch>) -> Digest {
    let numbers = epochs.values().map(|epoch| epoch.0).chain(revision.map(|it| it.0));
    Digest(numbers.map(|number| number % DIGEST_MODULUS).sum())
}

/// One atomic reading of the control table.
#[derive(Default)]
pub(crate) struct Reading {
    /// `None` until the first process has stored a state.
    pub(crate) revision: Option<Revision>,
    /// Empty if the caller already has this revision.
    pub(crate) state: String,
    pub(crate) epochs: BTreeMap<String, TableEpoch>,
    /// The database's clock, which is the only one that all processes share.
    pub(crate) now_ms: u64,
    pub(crate) database: DatabaseId,
    /// Changes when the database recovers from a crash without restarting.
    pub(crate) recovery: u64,
    /// It is a replica, or a primary that has stopped taking writes.
    pub(crate) read_only: bool,
}

/// Each call is a transaction of its own, and ends in bounded time.
pub(crate) trait Control: Send + Sync + 'static {
    fn read(&self, known: Option<Revision>) -> BoxFuture<'_, Result<Reading>>;

    /// Stores `state` as revision `to`, if the revision is still `from`.
    fn swap(
        &self,
        from: Option<Revision>,
        to: Revision,
        state: String,
    ) -> BoxFuture<'_, Result<bool>>;

    fn renew<'a>(&'a self, epochs: &'a [Renewal]) -> BoxFuture<'a, Result<()>>;

    /// Reads the change log, on a snapshot that starts after the call.
    fn read_log(&self) -> BoxFuture<'_, Result<Page>>;

    /// Deletes those of these records that are still there.
    fn trim_log<'a>(&'a self, records: &'a [RecordId]) -> BoxFuture<'a, Result<()>>;

    /// Whether the transaction could still commit.
    fn is_open(&self, transaction: TransactionId) -> BoxFuture<'_, Result<bool>>;

    /// Closes any connections.
    fn close(&self) -> BoxFuture<'_, ()>;
}
