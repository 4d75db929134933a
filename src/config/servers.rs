//! The cache servers, and how they are called.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::secret::{self, Environment};
use super::{Checked, Config, Given, Table, Value, find, resilience, suggest};
use crate::hot_keys::HotKeyOptions;
use crate::observe::AccessLog;
use crate::store::{Address, ServerOptions};
use crate::{Backend, Breaker, Builder, Remote, RemoteBuilder, Result};

pub(super) const KEYS: &[&str] = &[
    "servers",
    "server_sets",
    "prefix",
    "timeout",
    "server_retries",
    "breaker",
    "hot_keys",
    "access_log",
];

/// The name that `servers` has among the sets.
const MAIN_SET: &str = "";

pub(super) struct Settings {
    pub(super) servers: Vec<Server>,
    sets: BTreeMap<String, Vec<Server>>,
    prefix: Option<String>,
    timeout: Option<Duration>,
    retries: Option<u32>,
    pub(super) breaker: Option<Breaker>,
    pub(super) hot_keys: Option<HotKeyOptions>,
    access_log: Option<AccessLog>,
    /// By set, so that keyspaces share connections, breakers and `memory://`.
    remotes: Mutex<BTreeMap<String, Remote>>,
}

/// It has no `Debug`, as the URL may hold a password.
pub(super) struct Server {
    pub(super) url: String,
    pub(super) weight: Option<u32>,
}

impl Server {
    fn read(value: &Value<'_>, environment: Environment<'_>) -> Checked<Self> {
        let url = |value: &Value<'_>| {
            let url = secret::expand(value.text()?, environment).map_err(|why| value.fault(why))?;
            Address::parse(&url).map_err(|error| value.fault(format!("is wrong: {error}")))?;
            Ok(url)
        };
        if !value.is_table() {
            return Ok(Self { url: url(value)?, weight: None });
        }
        let table = value.table(&["url", "weight"])?;
        let weight = table.get("weight", |weight| weight.integer(1..=100))?;
        Ok(Self { url: table.require("url", url)?, weight })
    }
}

fn urls(servers: &[Server]) -> impl Iterator<Item = &str> {
    servers.iter().map(|server| server.url.as_str())
}

/// Whether this may become part of every key on a server.
fn is_short(name: &str, marks: &str) -> bool {
    name.len() <= 16 && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn prefix(value: &Value<'_>) -> Checked<String> {
    let prefix = value.text()?;
    if !is_short(prefix, "-_.") {
        return Err(value.fault("must be at most 16 letters, digits, `-`, `_` and `.`"));
    }
    Ok(prefix.to_owned())
}

impl Settings {
    pub(super) fn read(root: &Table<'_>, environment: Environment<'_>) -> Checked<Self> {
        let server = |value: &Value<'_>| Server::read(value, environment);
        let set = |value: &Value<'_>| match value.list(server)? {
            servers if servers.is_empty() => Err(value.fault("is empty; list a server's URL")),
            _ if !is_short(value.key(), "-_") => {
                Err(value.fault("needs a name of at most 16 letters, digits, `-` and `_`"))
            }
            servers => Ok(servers),
        };
        Ok(Self {
            servers: root.list("servers", server)?,
            sets: root.named("server_sets", set)?,
            prefix: root.get("prefix", prefix)?,
            timeout: root.get("timeout", |timeout| timeout.duration(ServerOptions::TIMEOUTS))?,
            retries: root.get("server_retries", |retries| retries.integer(0..=100))?,
            breaker: root.get("breaker", resilience::breaker)?,
            hot_keys: root.get("hot_keys", super::hot_keys::read)?,
            access_log: root.get("access_log", super::access_log::read)?,
            remotes: Mutex::default(),
        })
    }

    /// Reads the name of a set. A file that has no sets may name those of the code or the ring.
    pub(super) fn set_name(&self, value: &Value<'_>) -> Checked<String> {
        if value.text()? == MAIN_SET {
            return Ok(MAIN_SET.into());
        }
        let name = value.name()?;
        if self.sets.is_empty() || self.sets.contains_key(&name) {
            return Ok(name);
        }
        let fix = suggest(&name, self.sets.keys()).unwrap_or_default();
        Err(value.fault(format!("is not in [server_sets]; {fix}")))
    }

    pub(super) fn apply<DB: Backend>(&self, mut builder: Builder<DB>) -> Builder<DB> {
        builder = builder.servers(urls(&self.servers));
        for (name, servers) in &self.sets {
            builder = builder.server_set(name, urls(servers));
        }
        for server in self.servers.iter().chain(self.sets.values().flatten()) {
            builder = builder.given(server.weight, |b, weight| b.weight(&server.url, weight));
        }
        builder
            .given(self.timeout, Builder::timeout)
            .given(self.retries, Builder::server_retries)
            .given(self.breaker.clone(), Builder::breaker)
            .given(self.hot_keys.clone(), Builder::hot_keys)
            .given(self.access_log.clone(), Builder::access_log)
    }

    fn remote(&self, servers: &[Server]) -> Result<Remote> {
        let mut builder = Remote::builder(urls(servers));
        for server in servers {
            builder = builder.given(server.weight, |b, weight| b.weight(&server.url, weight));
        }
        builder
            .given(self.prefix.as_deref(), RemoteBuilder::prefix)
            .given(self.timeout, RemoteBuilder::timeout)
            .given(self.retries, RemoteBuilder::server_retries)
            .given(self.breaker.clone(), RemoteBuilder::breaker)
            .given(self.hot_keys.clone(), RemoteBuilder::hot_keys)
            .given(self.access_log.clone(), RemoteBuilder::access_log)
            .build()
    }
}

impl Config {
    /// The file's `servers`, for a program with no database. Every call gives the same [`Remote`].
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if there are no servers.
    pub fn remote(&self) -> Result<Remote> {
        self.remote_on(MAIN_SET)
    }

    /// The same for one of `[server_sets]`.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if there is no such set.
    pub fn remote_on(&self, set: &str) -> Result<Remote> {
        let settings = &self.0.servers;
        let mut remotes = settings.remotes.lock();
        if let Some(remote) = remotes.get(set) {
            return Ok(remote.clone());
        }
        let remote = settings.remote(match set {
            MAIN_SET => &settings.servers,
            _ => find("server_sets", &settings.sets, set)?,
        })?;
        remotes.insert(set.to_owned(), remote.clone());
        Ok(remote)
    }
}
