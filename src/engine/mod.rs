//! What the levels share: the pool, the cluster, and the tables as last read.

mod checks;
mod hooks;
mod options;
pub(crate) mod reach;
pub(crate) mod registry;
mod retry;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

pub use hooks::{Hooks, Touched};
pub use options::{Effects, Level, Locking, Mismatch, TableOptions};
pub(crate) use registry::{Registered, Registry};
pub use retry::Retry;
pub(crate) use watch::Watch;

use self::registry::ModelId;
use crate::Result;
use crate::cluster::{Cluster, Mode};
use crate::coherence::{EntryReader, Invalidator};
use crate::database::{Adapter, Connection, Source};
use crate::ids::IndexId;
use crate::query::ast::Select;
use crate::schema::catalog::TableName;

pub(crate) type MismatchHook = Arc<dyn Fn(&Mismatch) + Send + Sync>;

pub(crate) struct Engine<DB: sqlx::Database> {
    pub(crate) database: Source<DB>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) entries: EntryReader,
    pub(crate) invalidator: Invalidator,
    pub(crate) registry: ArcSwap<Registry>,
    pub(crate) watch: Watch,
    pub(crate) control_table: TableName,
    /// That of the connection on which warm-up bound the structs to their tables.
    pub(crate) search_path: String,
    pub(crate) on_mismatch: Option<MismatchHook>,
    /// Bounds the verifier's work in progress.
    pub(crate) verifying: Arc<tokio::sync::Semaphore>,
    /// The keys of entries whose difference from the database is being confirmed.
    pub(crate) suspects: parking_lot::Mutex<std::collections::HashSet<String>>,
}

impl<DB: Adapter> Engine<DB> {
    /// The connection for a query outside a transaction, whose caller has `waited` already.
    pub(crate) async fn reader(
        &self,
        registered: &Registered,
        select: &Select,
        waited: Duration,
    ) -> Result<Connection<DB>> {
        // Such a table's rows may depend on who asks, which the pool's hooks may say.
        if registered.level == Level::Database || registered.outdated {
            return self.database.pooled(waited).await;
        }
        let primary = self.cluster.borrow_view().state.database();
        self.database.reader((&registered.table, select), primary, waited).await
    }
}

impl<DB: sqlx::Database> Engine<DB> {
    #[inline]
    pub(crate) fn registered(&self, model: ModelId) -> Result<Arc<Registered>> {
        self.registry.load().get(model).cloned()
    }

    /// Whether the application gets its rows from the index with this id.
    #[inline]
    pub(crate) fn serves(&self, index: IndexId) -> bool {
        self.cluster
            .borrow_view()
            .index(index)
            .is_some_and(|index| index.active && index.mode == Mode::On)
    }
}
