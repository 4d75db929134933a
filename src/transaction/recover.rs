//! Cleans up after a commit that did not run to its end.

use crate::Result;
use crate::cache::Cache;
use crate::change_log::EVERY_TABLE;
use crate::database::Backend;
use crate::engine::Touched;
use crate::invalidation::Writes;

impl<DB: Backend> Cache<DB> {
    /// Drops what a commit may have left stale, given the record that a
    /// [`before_commit`](crate::Hooks::before_commit) hook saved: its tables are invalidated whole,
    /// which takes one lease, and its one-off values are deleted. Keyspaces' entries are left to
    /// the caller.
    ///
    /// Call it once that transaction has ended in the database. It is safe whether or not the
    /// transaction committed, and safe to repeat.
    ///
    /// # Errors
    ///
    /// As for [`invalidate`](Self::invalidate), or [`Unavailable`](crate::ErrorKind::Unavailable)
    /// if a value's server does not answer.
    pub async fn recover(&self, touched: &Touched) -> Result<()> {
        // Not by `entries`, whose secret values are masked.
        let tables = touched.tables.iter().map(|table| match table.as_str() {
            EVERY_TABLE => Writes::anything(),
            name => Writes::named(name),
        });
        // Rows first, or a value that is deleted now could be computed again from the old ones.
        if let Some(writes) = tables.reduce(Writes::and) {
            self.invalidate(writes).await?;
        }
        self.delete_many(&touched.values).await
    }
}
