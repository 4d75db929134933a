//! The cache servers that last-level values live on.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_util::sync::DropGuard;

use super::closed;
use super::notices::Notices;
use crate::coherence::route::{Seating, head};
use crate::coherence::{Node, View, gets};
use crate::hot_keys::{HotKeyOptions, Report};
use crate::observe::{AccessLog, Metrics, Observer};
use crate::store::{Address, Breaker, Server, ServerOptions};
use crate::{Error, ErrorKind, Result};

/// Cache servers for [`Keyspace`](crate::Keyspace)s and [locks](Self::lock). It needs no database,
/// and is cheap to clone. [`Cache::remote`](crate::Cache::remote) gives a cache's own.
#[derive(Clone)]
pub struct Remote(pub(super) Arc<Inner>);

pub(super) struct Inner {
    ring: Ring,
    /// The server set; empty for the main one.
    pub(super) set: String,
    pub(super) notices: Notices,
    pub(super) observer: Arc<Observer>,
}

#[derive(Clone)]
enum Ring {
    /// The one that a database's processes share.
    Shared(Arc<Membership>),
    Fixed(Arc<View>),
}

/// Keeps the process following the ring until its cache and the last of its remotes are dropped.
struct Membership {
    node: Arc<Node>,
    after_close: OnceLock<Arc<View>>,
    _stop: DropGuard,
}

/// Settings for a [`Remote`].
#[must_use]
pub struct RemoteBuilder {
    servers: Seating,
    prefix: String,
    options: ServerOptions,
    hot_keys: HotKeyOptions,
    access_log: Option<AccessLog>,
}

impl Remote {
    /// Starts setting up these servers, named as for [`Builder::servers`](crate::Builder::servers).
    /// Every process must give the same list.
    pub fn builder(urls: impl IntoIterator<Item = impl Into<String>>) -> RemoteBuilder {
        let mut servers = Seating::default();
        servers.add("", urls);
        RemoteBuilder {
            servers,
            prefix: String::new(),
            options: ServerOptions::default(),
            hot_keys: HotKeyOptions::default(),
            access_log: None,
        }
    }

    /// Dropping this, and all that are made from it, stops the node.
    pub(crate) fn shared(node: Arc<Node>, set: &str) -> Self {
        let (observer, _stop) = (node.observer.clone(), node.stopped.clone().drop_guard());
        let membership = Membership { node, after_close: OnceLock::new(), _stop };
        Self::new(Ring::Shared(membership.into()), set, observer)
    }

    /// Another set of the same ring.
    pub(crate) fn on_set(&self, set: &str) -> Self {
        Self::new(self.0.ring.clone(), set, self.0.observer.clone())
    }

    fn new(ring: Ring, set: &str, observer: Arc<Observer>) -> Self {
        Self(Arc::new(Inner { ring, set: set.to_owned(), notices: Notices::default(), observer }))
    }

    fn fixed(
        addresses: &[Address],
        seats: Vec<String>,
        prefix: &str,
        options: &ServerOptions,
    ) -> Self {
        let open =
            |address: &Address| Server::new(address.name(), address.open(options.timeout), options);
        let servers =
            addresses.iter().map(|address| (address.name().to_owned(), Arc::new(open(address))));
        Self::of(View::fixed(servers.collect(), seats, prefix), options.observer.clone())
    }

    pub(super) fn of(view: View, observer: Arc<Observer>) -> Self {
        Self::new(Ring::Fixed(view.into()), "", observer)
    }

    /// Stands in where a keyspace has no servers.
    pub(super) fn in_process() -> Self {
        let memory: Vec<_> = Address::parse("memory://").into_iter().collect();
        let seats = memory.iter().map(|address| address.name().to_owned()).collect();
        Self::fixed(&memory, seats, "", &ServerOptions::default())
    }

    pub(super) fn view(&self) -> Arc<View> {
        self.0.view()
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(&self.0.ring, Ring::Shared(membership) if closed::is_closed(&membership.node))
    }

    /// The same for remotes of this process that are known to be the same servers.
    pub(super) fn identity(&self) -> u64 {
        let ring = match &self.0.ring {
            Ring::Shared(membership) => Arc::as_ptr(membership).addr(),
            Ring::Fixed(view) => Arc::as_ptr(view).addr(),
        };
        xxhash_rust::xxh3::xxh3_64_with_seed(self.0.set.as_bytes(), ring as u64)
    }

    /// The keys that this process reads most from these servers.
    pub fn hot_keys(&self) -> Report {
        gets::report(&self.0.last_view())
    }

    /// Every metric of these servers and of the keyspaces on them. For a cache's remote, they are
    /// the cache's own.
    pub fn metrics(&self) -> Metrics {
        // Keys cool when the detector is next used, which on an idle process is now.
        gets::catch_up(&self.0.last_view());
        self.0.observer.metrics()
    }

    /// Waits up to five seconds for the access log to be written. Call it before the process exits.
    pub async fn flush_log(&self) {
        self.0.observer.flush().await;
    }

    /// `scope`, with the head that leads names to this remote's set.
    pub(super) fn scope(&self, scope: &str) -> String {
        head(&self.0.set) + scope
    }

    /// Batches of commands sent to the servers so far.
    pub fn round_trips(&self) -> u64 {
        self.0
            .last_view()
            .servers
            .iter()
            .flat_map(|entry| &entry.server)
            .map(|server| server.round_trips())
            .sum()
    }
}

impl Inner {
    /// The view to send commands by.
    pub(super) fn view(&self) -> Arc<View> {
        match &self.ring {
            Ring::Shared(it) if closed::is_closed(&it.node) => {
                it.after_close.get_or_init(|| closed::view(&it.node.view()).into()).clone()
            }
            _ => self.last_view(),
        }
    }

    /// The view that has the servers' figures, even after the cache is closed.
    fn last_view(&self) -> Arc<View> {
        match &self.ring {
            Ring::Shared(membership) => membership.node.view(),
            Ring::Fixed(view) => view.clone(),
        }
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
        let (addresses, seats) = self.servers.resolve()?;
        let plain =
            self.prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let fault = if addresses.is_empty() {
            "there are no servers; give at least one, such as memory://"
        } else if !plain || self.prefix.len() > 16 {
            "the prefix must be at most 16 letters, digits, '-', '_' and '.'"
        } else if let Some(fault) = self.options.fault() {
            fault
        } else {
            return Ok(Remote::fixed(&addresses, seats, &self.prefix, &self.options));
        };
        Err(Error::new(ErrorKind::Config, fault))
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.view().servers.iter().map(|server| &server.name)).finish()
    }
}

impl std::fmt::Debug for RemoteBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // URLs may hold passwords.
        f.debug_struct("RemoteBuilder").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
