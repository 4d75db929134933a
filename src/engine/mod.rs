//! What the levels share: the pool, the cluster, and the tables as last read.

mod checks;
pub(crate) mod dependencies;
mod following;
mod hooks;
mod options;
mod registration;
mod registry;
mod retry;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

pub use hooks::{Hooks, Touched};
pub use options::{Effects, Level, Locking, Mismatch, TableOptions};
pub(crate) use registration::{ModelId, Registration};
pub(crate) use registry::{Registered, Registry};
pub use retry::Retry;
pub(crate) use watch::{SchemaWatch, Tables};

use crate::cluster::{Cluster, Mode};
use crate::coherence::{EntryReader, Invalidator};
use crate::database::change_log::ChangeLog;
use crate::database::{Adapter, Connection, Connections};
use crate::first_level::{AnySnapshot, TableSource, not_first_level};
use crate::ids::IndexId;
use crate::query::ast::Select;
use crate::schema::catalog::TableName;
use crate::{Error, ErrorKind, Result};

pub(crate) type MismatchHook = Arc<dyn Fn(&Mismatch) + Send + Sync>;

pub(crate) struct Engine<DB: sqlx::Database> {
    pub(crate) database: Arc<Connections<DB>>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) entries: EntryReader,
    pub(crate) invalidator: Invalidator,
    pub(crate) registry: ArcSwap<Registry>,
    pub(crate) watch: SchemaWatch,
    pub(crate) control_table: TableName,
    pub(crate) change_log: ChangeLog,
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
    pub(crate) async fn connection_for(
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

    /// A first-level table's current snapshot, once it is loaded.
    pub(crate) async fn reload_snapshot(&self, model: ModelId) -> Result<Arc<dyn AnySnapshot>> {
        let (registered, name) = (self.registered(model)?, model.def.name);
        let cell = registered.snapshot_cell.as_ref().ok_or_else(|| not_first_level(name))?;
        if registered.outdated {
            let message =
                format!("{name} no longer matches its table; Cache::check_schema says how");
            return Err(Error::new(ErrorKind::Schema, message));
        }
        let (cluster, database) = (self.cluster.clone(), self.database.clone());
        let (table, index) = (registered.table.clone(), registered.whole.id);
        cell.reload(TableSource { cluster, database, table, index }.into()).await
    }
}

impl<DB: sqlx::Database> Engine<DB> {
    /// A first-level table's current snapshot, if having it takes no wait.
    #[inline]
    pub(crate) fn ready_snapshot(&self, registered: &Registered) -> Option<Arc<dyn AnySnapshot>> {
        let view = self.cluster.borrow_view();
        let matching = registered.snapshot_cell.as_ref()?.matching(registered.whole.id, &view);
        matching.filter(|_| !registered.outdated && view.is_valid(self.cluster.env.now()))
    }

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
