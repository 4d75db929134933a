//! Leases, marks, views and fences: the protocol that keeps the second level from going stale.
//!
//! It does no I/O of its own. It reaches the database through [`Control`], [`Loader`] and
//! [`Committer`], and cache servers through the store trait, so that a simulation can run this very
//! code. `docs/consistency.md` gives the argument.

mod admin;
mod changes;
mod cold;
mod commit;
mod entry;
mod env;
mod fill;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
pub(crate) mod gets;
mod guest;
mod marks;
mod node;
mod probe;
mod queue;
mod read;
mod report;
mod ring;
mod roll_call;
pub(crate) mod route;
mod send;
#[cfg(test)]
mod simulation;
pub(crate) mod split;
mod state;
#[cfg(test)]
mod tests;
mod upkeep;
mod view;

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;

pub(crate) use changes::{Changes, EVERY_TABLE, Fresh};
pub(crate) use cold::Coldness;
pub(crate) use commit::{Committer, Outcome, Prepared};
pub(crate) use env::{Env, Instant};
pub(crate) use gets::Accept;
pub(crate) use guest::{Errand, Hit};
pub(crate) use node::{Declared, Node, Settings};
pub(crate) use read::{Answer, Loaded, Loader, Lookup, Ttl};
pub(crate) use send::Purpose;
pub use state::{Health, Mode};
pub(crate) use upkeep::is_private;
pub(crate) use view::{Place, View};

use crate::Result;

/// A table, and a new epoch for it.
pub(crate) type Epoch = (String, i64);

/// Small enough that the sum of any number of tables' remainders fits a `BIGINT`.
pub(crate) const DIGEST_MODULUS: i64 = 1 << 40;

/// Changes with any row of the control table. SQL computes the same.
fn digest(epochs: impl Iterator<Item = i64>) -> i64 {
    epochs.map(|epoch| epoch % DIGEST_MODULUS).sum()
}

/// One atomic reading of the control table.
pub(crate) struct Reading {
    /// `None` until the first process has stored a state.
    pub(crate) revision: Option<i64>,
    /// Empty if the caller already has this revision.
    pub(crate) state: String,
    pub(crate) epochs: BTreeMap<String, i64>,
    /// The database's clock, which is the only one that all processes share.
    pub(crate) now_ms: u64,
    /// Differs between a database and its clone.
    pub(crate) place: u64,
    /// Changes when the database restarts or fails over.
    pub(crate) incarnation: u64,
    /// Changes when the database recovers from a crash without restarting.
    pub(crate) recovery: u64,
    /// It is a replica, or a primary that has stopped taking writes.
    pub(crate) read_only: bool,
}

/// The control table. Each call is a transaction of its own, and ends in bounded time.
pub(crate) trait Control: Send + Sync + 'static {
    fn read(&self, known: Option<i64>) -> BoxFuture<'_, Result<Reading>>;

    /// Stores `state` as revision `to`, if the revision is still `from`.
    fn swap(&self, from: Option<i64>, to: i64, state: String) -> BoxFuture<'_, Result<bool>>;

    fn renew<'a>(&'a self, epochs: &'a [Epoch]) -> BoxFuture<'a, Result<()>>;

    /// Whether the transaction that [`Committer::prepare`] gave this ticket for could still commit.
    fn is_open(&self, ticket: i64) -> BoxFuture<'_, Result<bool>>;

    /// Lets go of any connections.
    fn close(&self) -> BoxFuture<'_, ()>;
}
