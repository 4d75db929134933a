//! What the levels share: the pool, this process's node, and the tables as last read.

mod checks;
mod hooks;
mod options;
pub(crate) mod reach;
pub(crate) mod registry;
mod retry;
mod watch;

use std::sync::Arc;

use arc_swap::ArcSwap;

pub use hooks::{Hooks, Touched};
pub use options::{Effects, Level, Locking, Mismatch, TableOptions};
pub(crate) use registry::{Registered, Registry};
pub use retry::Retry;
pub(crate) use watch::Watch;

use self::registry::ModelId;
use crate::Result;
use crate::coherence::{Mode, Node};
use crate::database::Source;
use crate::schema::catalog::TableName;

pub(crate) type MismatchHook = Arc<dyn Fn(&Mismatch) + Send + Sync>;

pub(crate) struct Engine<DB: sqlx::Database> {
    pub(crate) database: Arc<Source<DB>>,
    pub(crate) node: Arc<Node>,
    pub(crate) registry: ArcSwap<Registry>,
    pub(crate) watch: Watch,
    pub(crate) control_table: TableName,
    pub(crate) mariadb: bool,
    pub(crate) on_mismatch: Option<MismatchHook>,
    /// Bounds the verifier's work in progress.
    pub(crate) verifying: Arc<tokio::sync::Semaphore>,
    /// The keys of entries whose difference from the database is being confirmed.
    pub(crate) suspects: parking_lot::Mutex<std::collections::HashSet<String>>,
}

impl<DB: sqlx::Database> Engine<DB> {
    #[inline]
    pub(crate) fn registered(&self, model: ModelId) -> Result<Arc<Registered>> {
        self.registry.load().get(model).cloned()
    }

    /// Whether the application gets its rows from the index with this id.
    #[inline]
    pub(crate) fn serves(&self, index: u64) -> bool {
        self.node.glance().index(index).is_some_and(|index| index.active && index.mode == Mode::On)
    }
}
