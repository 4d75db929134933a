//! The cache servers that last-level values live on.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio_util::sync::DropGuard;

use super::closed;
use super::notices::{Listener, Notices};
use crate::cluster::Cluster;
use crate::hot_keys::{HotKeyOptions, Report};
use crate::observe::{AccessLog, Metrics, Observer};
use crate::routing::Router;
use crate::routing::keys::route_to;
use crate::routing::sets::ServerList;
use crate::store::{Address, Breaker, Server, ServerOptions};
use crate::{Error, ErrorKind, Result};

/// Cache servers for [`Keyspace`](crate::Keyspace)s and [locks](Self::lock). It needs no database,
/// and is cheap to clone. [`Cache::remote`](crate::Cache::remote) gives a cache's own.
#[derive(Clone)]
pub struct Remote(pub(super) Arc<Inner>);

pub(super) struct Inner {
    routing: Routing,
    /// The server set; empty for the main one.
    pub(super) set: String,
    notices: Notices,
    pub(super) observer: Arc<Observer>,
}

#[derive(Clone)]
enum Routing {
    /// By the ring that a database's processes share.
    Shared(Arc<Membership>),
    Fixed(Arc<Router>),
}

/// Keeps the process following the ring until its cache and the last of its remotes are dropped.
struct Membership {
    cluster: Arc<Cluster>,
    after_close: OnceLock<Arc<Router>>,
    _stop: DropGuard,
}

/// Settings for a [`Remote`].
#[must_use]
pub struct RemoteBuilder {
    servers: ServerList,
    prefix: String,
    options: ServerOptions,
    hot_keys: HotKeyOptions,
    access_log: Option<AccessLog>,
}

impl Remote {
    /// Starts setting up these servers, named as for [`Builder::servers`](crate::Builder::servers).
    /// Every process must give the same list.
    pub fn builder(urls: impl IntoIterator<Item = impl Into<String>>) -> RemoteBuilder {
        let mut servers = ServerList::default();
        servers.add("", urls);
        RemoteBuilder {
            servers,
            prefix: String::new(),
            options: ServerOptions::default(),
            hot_keys: HotKeyOptions::default(),
            access_log: None,
        }
    }

    /// Dropping this, and all that are made from it, stops the cluster's background work.
    pub(crate) fn shared(cluster: Arc<Cluster>, set: &str) -> Self {
        let (observer, _stop) =
            (cluster.observer.clone(), cluster.tasks.stopped.clone().drop_guard());
        let membership = Membership { cluster, after_close: OnceLock::new(), _stop };
        Self::new(Routing::Shared(membership.into()), set, observer)
    }

    /// Another set of the same ring.
    pub(crate) fn on_set(&self, set: &str) -> Self {
        Self::new(self.0.routing.clone(), set, self.0.observer.clone())
    }

    fn new(routing: Routing, set: &str, observer: Arc<Observer>) -> Self {
        let (set, notices) = (set.to_owned(), Notices::default());
        Self(Arc::new(Inner { routing, set, notices, observer }))
    }

    fn fixed(
        addresses: &[Address],
        vnodes: &[String],
        prefix: &str,
        options: &ServerOptions,
    ) -> Self {
        let open =
            |address: &Address| Server::new(address.name(), address.open(options.timeout), options);
        let router = Router::fixed(prefix, addresses.iter().map(open).collect(), vnodes);
        Self::of(router, options.observer.clone())
    }

    pub(super) fn of(router: Router, observer: Arc<Observer>) -> Self {
        Self::new(Routing::Fixed(router.into()), "", observer)
    }

    /// Stands in where a keyspace has no servers.
    pub(super) fn in_process() -> Self {
        let memory: Vec<_> = Address::parse("memory://").into_iter().collect();
        let vnodes: Vec<_> = memory.iter().map(|address| address.name().to_owned()).collect();
        Self::fixed(&memory, &vnodes, "", &ServerOptions::default())
    }

    /// The router to send commands by.
    pub(super) fn router(&self) -> Arc<Router> {
        match &self.0.routing {
            Routing::Shared(it) if it.cluster.tasks.are_closed() => {
                it.after_close.get_or_init(|| closed::router(&self.last_router()).into()).clone()
            }
            _ => self.last_router(),
        }
    }

    /// The router that has the servers' figures, even after the cache is closed.
    fn last_router(&self) -> Arc<Router> {
        match &self.0.routing {
            Routing::Shared(membership) => membership.cluster.borrow_view().router.clone(),
            Routing::Fixed(router) => router.clone(),
        }
    }

    /// Passes other processes' notices on. Must be called on a runtime.
    pub(super) fn listen(&self, listener: Weak<dyn Listener>) {
        self.0.notices.listen(listener, Arc::downgrade(&self.0));
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(&self.0.routing, Routing::Shared(membership) if membership.cluster.tasks.are_closed())
    }

    /// The same for remotes of this process that are known to be the same servers.
    pub(super) fn identity(&self) -> u64 {
        let ring = match &self.0.routing {
            Routing::Shared(membership) => Arc::as_ptr(membership).addr(),
            Routing::Fixed(router) => Arc::as_ptr(router).addr(),
        };
        xxhash_rust::xxh3::xxh3_64_with_seed(self.0.set.as_bytes(), ring as u64)
    }

    /// The keys that this process reads most from these servers.
    pub fn hot_keys(&self) -> Report {
        self.last_router().hot_keys(&self.0.observer.secrets.load())
    }

    /// Every metric of these servers and of the keyspaces on them. For a cache's remote, they are
    /// the cache's own.
    pub fn metrics(&self) -> Metrics {
        // Keys cool when the detector is next used, which on an idle process is now.
        self.last_router().age_hot_keys();
        self.0.observer.metrics()
    }

    /// Waits up to five seconds for the access log to be written. Call it before the process exits.
    pub async fn flush_log(&self) {
        self.0.observer.flush().await;
    }

    /// `scope`, with the route that leads names to this remote's set.
    pub(super) fn scope(&self, scope: &str) -> String {
        route_to(&self.0.set) + scope
    }

    /// Batches of commands sent to the servers so far.
    pub fn round_trips(&self) -> u64 {
        let router = self.last_router();
        router.servers.iter().flat_map(|entry| &entry.client).map(|it| it.round_trips()).sum()
    }
}

impl RemoteBuilder {
    /// Keeps these keys apart from other applications' on the same servers. At most 16 letters,
    /// digits, `-`, `_` and `.`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// How long a server may take to answer. The default is 250 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }

    /// See [`Builder::weight`](crate::Builder::weight).
    pub fn weight(mut self, url: impl Into<String>, weight: u32) -> Self {
        self.servers.weigh(url.into(), weight);
        self
    }

    /// See [`Builder::server_retries`](crate::Builder::server_retries).
    pub fn server_retries(mut self, retries: u32) -> Self {
        self.options.retries = retries;
        self
    }

    /// The settings of each server's circuit breaker.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.options.breaker = breaker;
        self
    }

    /// How hot keys are found, and the policies for them.
    pub fn hot_keys(self, hot_keys: HotKeyOptions) -> Self {
        Self { hot_keys, ..self }
    }

    /// Logs every step. The default is no log.
    pub fn access_log(self, log: AccessLog) -> Self {
        Self { access_log: Some(log), ..self }
    }

    /// Checks the settings. Connections are made when they are first needed.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) for a bad URL, prefix, timeout, log file or hot-key option, or for no
    /// servers.
    pub fn build(mut self) -> Result<Remote> {
        self.options.observe(self.hot_keys, self.access_log.as_ref())?;
        let (addresses, vnodes) = self.servers.resolve()?;
        let plain =
            self.prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let fault = if addresses.is_empty() {
            "there are no servers; give at least one, such as memory://"
        } else if !plain || self.prefix.len() > 16 {
            "the prefix must be at most 16 letters, digits, '-', '_' and '.'"
        } else if let Some(fault) = self.options.fault() {
            fault
        } else {
            return Ok(Remote::fixed(&addresses, &vnodes, &self.prefix, &self.options));
        };
        Err(Error::new(ErrorKind::Config, fault))
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.router().servers.iter().map(|server| &server.name)).finish()
    }
}

impl std::fmt::Debug for RemoteBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // URLs may hold passwords.
        f.debug_struct("RemoteBuilder").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
