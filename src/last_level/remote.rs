//! The cache servers that last-level values live on.

use std::sync::Arc;
use std::time::Duration;

use super::notices::Notices;
use crate::coherence::route::{Seating, head};
use crate::coherence::{Node, Place, View};
use crate::hot_keys::servers;
use crate::hot_keys::{HotKeyOptions, Report};
use crate::observe::{AccessLog, Metrics, Observer};
use crate::schema::key::{push_escaped, shortened};
use crate::store::{Address, Breaker, Op, Reply, Server, ServerOptions, StoreError};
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

enum Ring {
    /// The one that a database's processes share.
    Shared(Arc<Node>),
    Fixed(Arc<View>),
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

    pub(crate) fn shared(node: Arc<Node>, set: &str) -> Self {
        Self(Arc::new(Inner {
            observer: node.observer.clone(),
            ring: Ring::Shared(node),
            set: set.to_owned(),
            notices: Notices::default(),
        }))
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
        let view = View::fixed(servers.collect(), seats, prefix);
        Self(Arc::new(Inner {
            observer: options.observer.clone(),
            ring: Ring::Fixed(view.into()),
            set: String::new(),
            notices: Notices::default(),
        }))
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

    /// The same for remotes of this process that are known to be the same servers.
    pub(super) fn identity(&self) -> u64 {
        let ring = match &self.0.ring {
            Ring::Shared(node) => Arc::as_ptr(node).addr(),
            Ring::Fixed(view) => Arc::as_ptr(view).addr(),
        };
        xxhash_rust::xxh3::xxh3_64_with_seed(self.0.set.as_bytes(), ring as u64)
    }

    /// The keys that this process reads most from these servers.
    pub fn hot_keys(&self) -> Report {
        servers::report(&self.view())
    }

    /// Every metric of these servers and of the keyspaces on them. For a cache's remote, they are
    /// the cache's own.
    pub fn metrics(&self) -> Metrics {
        // Keys cool when the detector is next used, which on an idle process is now.
        servers::catch_up(&self.view());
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
        self.view()
            .servers
            .iter()
            .flat_map(|entry| &entry.server)
            .map(|server| server.round_trips())
            .sum()
    }
}

impl Inner {
    pub(super) fn view(&self) -> Arc<View> {
        match &self.ring {
            Ring::Shared(node) => node.view(),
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
        } else if !(Duration::from_millis(1)..=Duration::from_secs(60))
            .contains(&self.options.timeout)
        {
            "timeout must be from 1 ms to a minute"
        } else {
            return Ok(Remote::fixed(&addresses, seats, &self.prefix, &self.options));
        };
        Err(Error::new(ErrorKind::Config, fault))
    }
}

/// A key on one server.
#[derive(Debug, Clone)]
pub(super) struct Spot {
    pub(super) server: usize,
    pub(super) key: String,
}

/// A user's key, in characters that every store takes. `scope` is a keyspace's name and a colon.
pub(super) fn name_of(scope: &str, key: &str) -> String {
    name_in(String::new(), scope, key)
}

/// The same, in the room that another name has left.
pub(super) fn name_in(mut name: String, scope: &str, key: &str) -> String {
    name.clear();
    name.reserve(scope.len() + key.len());
    name.push_str(scope);
    push_escaped(&mut name, key.as_bytes());
    shortened(name)
}

pub(super) fn place_of(view: &View, name: &str) -> Result<Place> {
    view.place(name).ok_or_else(|| {
        let message = "the last level needs a cache server; add .servers([\"memory://\"]) or others to the builder";
        Error::new(ErrorKind::Usage, message)
    })
}

impl Spot {
    /// Where the item of this kind and name is read.
    pub(super) fn of(view: &View, kind: char, name: &str) -> Result<Self> {
        Ok(Self::at(view, kind, name, place_of(view, name)?))
    }

    /// The same, and while the ring changes, where some processes read it instead.
    pub(super) fn both(view: &View, kind: char, name: &str) -> Result<(Self, Option<Self>)> {
        let other = view.other_place(name).map(|place| Self::at(view, kind, name, place));
        Ok((Self::of(view, kind, name)?, other))
    }

    /// The salt keeps a key that leaves a server and comes back from finding its old value there.
    fn at(view: &View, kind: char, name: &str, place: Place) -> Self {
        let mut key = String::with_capacity(view.prefix.len() + 19 + name.len());
        key.push_str(&view.prefix);
        key.extend([kind, ':']);
        let digit = |at: usize| b"0123456789abcdef"[(place.salt >> (60 - 4 * at)) as usize & 15];
        key.push_str(str::from_utf8(&std::array::from_fn::<_, 16, _>(digit)).unwrap_or_default());
        key.push(':');
        key.push_str(name);
        Self { server: place.server, key }
    }
}

/// Writes, and fails unless every server carried its part out.
pub(super) async fn confirm_all(view: &View, ops: Vec<(usize, Op<'_>)>) -> Result<Vec<Reply>> {
    let servers: Vec<_> = ops.iter().map(|op| op.0).collect();
    let replies = servers::write(view, ops).await;
    servers.into_iter().zip(replies).map(|(server, reply)| confirmed(view, server, reply)).collect()
}

/// Turns a write that a server did not carry out into an error.
pub(super) fn confirmed(
    view: &View,
    server: usize,
    reply: Result<Reply, StoreError>,
) -> Result<Reply> {
    let error = match reply {
        Ok(Reply::Failed(why)) => StoreError::Unavailable(why),
        Ok(reply) => return Ok(reply),
        Err(error) => error,
    };
    Err(Error::caused(
        ErrorKind::Unavailable,
        format!("writing to {}", view.servers[server].name),
        error,
    ))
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
