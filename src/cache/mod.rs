//! The handle that an application keeps.

mod builder;
mod operate;

use std::sync::Arc;

use sqlx::Pool;

pub use builder::Builder;
pub(crate) use builder::{LEASES, SCHEMA_CHECK_INTERVALS};
pub use operate::{ChangeLogStatus, ServerStatus, Status};

use crate::Result;
use crate::cluster::servers::Credentials;
use crate::database::Backend;
use crate::engine::{Engine, Hooks, ModelId, Retry};
use crate::first_level::Snapshot;
use crate::last_level::{Key, Keyspace, KeyspaceBuilder, OneOffStore, Remote, Values};
use crate::observe::Trace;
use crate::routing::sets::require_set;
use crate::schema::Model;

/// All three levels over one database. Like sqlx's `Pool`, it is cheap to clone and to share.
pub struct Cache<DB: Backend>(pub(crate) Arc<Shared<DB>>);

pub(crate) struct Shared<DB: Backend> {
    pub(crate) engine: Arc<Engine<DB>>,
    /// Its remote stops the background work, once no keyspace or lock has that either.
    pub(crate) values: OneOffStore,
    pub(crate) hooks: Hooks,
    pub(crate) retry: Retry,
    servers: Arc<Credentials>,
}

impl<DB: Backend> Cache<DB> {
    /// Starts setting up a cache on the application's own pool.
    pub fn builder(pool: Pool<DB>) -> Builder<DB> {
        Builder::new(pool)
    }

    /// The pool that it was built on. Writes that go straight to it are seen within a lease, or
    /// after [`sync`](Self::sync).
    pub fn pool(&self) -> &Pool<DB> {
        &self.0.engine.database.pool
    }

    /// The current snapshot of a first-level table. It is ready at once, except while the table is
    /// being reloaded.
    ///
    /// # Errors
    ///
    /// If `T` is not registered as read-only, or if the database has not been reachable for a
    /// lease, so that the snapshot is not known to be current.
    pub async fn table<T: Model>(&self) -> Result<Snapshot<T>> {
        let engine = &self.0.engine;
        let ready = {
            let registry = engine.registry.load();
            let registered = registry.get(ModelId::of::<T>())?;
            let (ready, meters) = (engine.ready_snapshot(registered), registered.meters(None));
            match ready {
                Some(_) => meters.hits.add(1),
                None => meters.misses.add(registered.snapshot_cell.is_some().into()),
            }
            ready
        };
        match ready {
            Some(snapshot) => snapshot.snapshot(),
            None => engine.reload_snapshot(ModelId::of::<T>()).await?.snapshot(),
        }
    }

    /// Starts setting up a keyspace on this cache's servers. For one that a file describes, use
    /// [`Config::keyspace`](crate::Config::keyspace).
    pub fn keyspace<K: Key + ?Sized, V>(&self, name: &str) -> KeyspaceBuilder<K, V>
    where
        V: serde::Serialize + serde::de::DeserializeOwned + Send + Sync + 'static,
    {
        Keyspace::builder(name).remote(self.remote())
    }

    /// This cache's servers, for locks and keyspaces. They keep following the ring if the cache is
    /// dropped, and count as unreachable once it is [closed](Self::close).
    pub fn remote(&self) -> &Remote {
        &self.0.values.remote
    }

    /// The second-level entries and values that this process reads most.
    pub fn hot_keys(&self) -> crate::hot_keys::Report {
        self.0.values.remote.hot_keys()
    }

    /// One of this cache's [server sets](Builder::server_set), to pin keyspaces or locks to.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if the set has no servers.
    pub fn remote_on(&self, set: &str) -> Result<Remote> {
        require_set(self.0.engine.cluster.view().vnodes(), set)?;
        Ok(self.0.values.remote.on_set(set))
    }

    fn values(&self) -> Values<'_> {
        Values::new(&self.0.values, None, Trace::begin(&self.0.engine.cluster.observer))
    }

    crate::last_level::methods!();
}

impl<DB: Backend> Clone for Cache<DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<DB: Backend> std::fmt::Debug for Cache<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let status = self.status();
        f.debug_struct("Cache").field("database", &DB::NAME).field("status", &status).finish()
    }
}
