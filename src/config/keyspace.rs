//! `[keyspaces.<name>]`.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Checked, Config, Given, Value, find, local, servers, tables};
use crate::{Backend, Cache, Key, Keyspace, KeyspaceBuilder, Remote, Result};

const KEYS: &[&str] = &[
    "remote",
    "server_set",
    "local",
    "ttl",
    "jitter",
    "cache_missing",
    "missing_capacity",
    "stale_while_revalidate",
    "refresh_ahead",
    "drop_on_error",
    "soft_timeout",
    "load_timeout",
    "failover",
    "compress_above",
    "locks_on",
    "locking",
    "write_at_once",
];

/// Where [`Config::keyspace`] finds cache servers: a [`Cache`], a [`Remote`], or the [`Config`]
/// itself. The last two take named sets from [`Config::remote_on`], so pass a cache itself rather
/// than its remote. It is not for other types to implement.
pub trait Servers {
    /// The servers of this set, or the default ones.
    #[doc(hidden)]
    fn set(&self, config: &Config, set: Option<&str>) -> Result<Remote>;
}

impl<DB: Backend> Servers for Cache<DB> {
    fn set(&self, _: &Config, set: Option<&str>) -> Result<Remote> {
        set.map_or_else(|| Ok(self.remote().clone()), |set| self.remote_on(set))
    }
}

impl Servers for Remote {
    fn set(&self, config: &Config, set: Option<&str>) -> Result<Remote> {
        set.map_or_else(|| Ok(self.clone()), |set| config.remote_on(set))
    }
}

impl Servers for Config {
    fn set(&self, _: &Config, set: Option<&str>) -> Result<Remote> {
        set.map_or_else(|| self.remote(), |set| self.remote_on(set))
    }
}

/// The settings that name servers, which are found only when the keyspace is set up.
struct Placement {
    remote: bool,
    server_set: Option<String>,
    failover: Option<(Duration, Option<String>)>,
    locks_on: Option<String>,
}

/// Reads the section with stand-in types, and returns it to be read again with the real ones.
pub(super) fn check(value: &Value<'_>, servers: &servers::Settings) -> Checked<toml::Value> {
    read(value, Keyspace::<str, ()>::builder(""), servers).map(|_| value.to_tree())
}

fn read<K: Key + ?Sized, V: Send + Sync + 'static>(
    value: &Value<'_>,
    builder: KeyspaceBuilder<K, V>,
    servers: &servers::Settings,
) -> Checked<(KeyspaceBuilder<K, V>, Placement)> {
    use KeyspaceBuilder as Builder;
    let table = value.table(KEYS)?;
    let set = |value: &Value<'_>| servers.set_name(value);
    let is_on = |key| table.get(key, Value::flag).map(|flag| flag.filter(|&on| on));
    let remote = table.get("remote", Value::flag)?.unwrap_or(true);
    if !remote {
        table.forbid(&["server_set"], "with `remote = false`")?;
    }
    let (local, local_ttl) = table.get("local", |tier| local::tier(tier, remote))?.unzip();
    let missing_ttl = table.get("cache_missing", Value::period)?;
    if missing_ttl.is_none() {
        table.forbid(&["missing_capacity"], "without `cache_missing`")?;
    }
    let missing_apart = missing_ttl.zip(table.get("missing_capacity", local::capacity)?);
    let server_set = table.get("server_set", set)?;
    let builder = builder
        .given(local, Builder::local)
        .given(local_ttl.flatten(), |builder, (ttl, spread)| builder.local_ttl(ttl, spread))
        .given(missing_ttl, Builder::cache_missing)
        .given(missing_apart, |builder, (ttl, most)| builder.cache_missing_apart(ttl, most))
        .given(table.get("ttl", Value::period)?, Builder::ttl)
        .given(table.get("jitter", Value::share)?, Builder::jitter)
        .given(table.get("stale_while_revalidate", Value::delay)?, Builder::stale_while_revalidate)
        .given(table.get("refresh_ahead", Value::period)?, Builder::refresh_ahead)
        .given(is_on("drop_on_error")?, |builder, _| builder.drop_on_error())
        .given(table.get("soft_timeout", Value::delay)?, Builder::soft_timeout)
        .given(table.get("load_timeout", Value::period)?, Builder::load_timeout);
    let failover = table.get("failover", |failover| {
        let copies = failover.table(&["ttl", "server_set"])?;
        Ok((copies.require("ttl", Value::period)?, copies.get("server_set", set)?))
    })?;
    let compress_above = table.get("compress_above", |bytes| bytes.integer(0..=1 << 30))?;
    let locks_on = table.get("locks_on", set)?;
    let builder = builder
        .given(compress_above, Builder::compress_above)
        .given(table.get("locking", tables::locking)?, Builder::locking)
        .given(is_on("write_at_once")?, |builder, _| builder.write_at_once());
    Ok((builder, Placement { remote, server_set, failover, locks_on }))
}

impl Config {
    /// Starts setting up `[keyspaces.<name>]` on the servers of a [`Cache`], of a [`Remote`], or of
    /// this configuration. Loaders and tags are then added in code.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if there is no such keyspace, or no servers for it.
    pub fn keyspace<K: Key + ?Sized, V>(
        &self,
        name: &str,
        servers: &impl Servers,
    ) -> Result<KeyspaceBuilder<K, V>>
    where
        V: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let section = Value::root(find("keyspaces", &self.0.keyspaces, name)?);
        let (builder, own) = read(&section, Keyspace::builder(name), &self.0.servers)?;
        let named = |set: Option<String>| set.map(|set| servers.set(self, Some(&set))).transpose();
        let remote = own.remote.then(|| servers.set(self, own.server_set.as_deref()));
        let (failover_ttl, failover_set) = own.failover.unzip();
        let (remote, failover) = (remote.transpose()?, named(failover_set.flatten())?);
        Ok(builder
            .given(remote.as_ref(), KeyspaceBuilder::remote)
            .given(failover_ttl, |builder, ttl| builder.failover(ttl, failover.as_ref()))
            .given(named(own.locks_on)?.as_ref(), KeyspaceBuilder::locks_on))
    }
}
