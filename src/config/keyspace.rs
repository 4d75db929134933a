//! `[keyspaces.<name>]`.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Checked, Config, Given, Value, find, local, servers, tables};
use crate::{Backend, Cache, Key, Keyspace, KeyspaceBuilder, Locking, Remote, Result};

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

pub(super) struct Settings {
    remote: bool,
    server_set: Option<String>,
    local: Option<local::Settings>,
    local_ttl: Option<(Duration, f64)>,
    ttl: Option<Duration>,
    jitter: Option<f64>,
    missing: Option<(Duration, Option<u64>)>,
    stale_while_revalidate: Option<Duration>,
    refresh_ahead: Option<Duration>,
    drop_on_error: bool,
    soft_timeout: Option<Duration>,
    load_timeout: Option<Duration>,
    failover: Option<(Duration, Option<String>)>,
    compress_above: Option<usize>,
    locks_on: Option<String>,
    locking: Option<Locking>,
    write_at_once: bool,
}

impl Settings {
    pub(super) fn read(value: &Value<'_>, servers: &servers::Settings) -> Checked<Self> {
        let table = value.table(KEYS)?;
        let set = |value: &Value<'_>| servers.set_name(value);
        let remote = table.get("remote", Value::flag)?.unwrap_or(true);
        if !remote {
            table.forbid(&["server_set"], "with `remote = false`")?;
        }
        let (local, local_ttl) = table.get("local", |tier| read_tier(tier, remote))?.unzip();
        let missing_ttl = table.get("cache_missing", Value::period)?;
        if missing_ttl.is_none() {
            table.forbid(&["missing_capacity"], "without `cache_missing`")?;
        }
        let missing_capacity = table.get("missing_capacity", local::capacity)?;
        Ok(Self {
            remote,
            server_set: table.get("server_set", set)?,
            local,
            local_ttl: local_ttl.flatten(),
            ttl: table.get("ttl", Value::period)?,
            jitter: table.get("jitter", Value::share)?,
            missing: missing_ttl.map(|ttl| (ttl, missing_capacity)),
            stale_while_revalidate: table.get("stale_while_revalidate", Value::delay)?,
            refresh_ahead: table.get("refresh_ahead", Value::period)?,
            drop_on_error: table.get("drop_on_error", Value::flag)? == Some(true),
            soft_timeout: table.get("soft_timeout", Value::delay)?,
            load_timeout: table.get("load_timeout", Value::period)?,
            failover: table.get("failover", |failover| {
                let copies = failover.table(&["ttl", "server_set"])?;
                Ok((copies.require("ttl", Value::period)?, copies.get("server_set", set)?))
            })?,
            compress_above: table.get("compress_above", |bytes| bytes.integer(0..=1 << 30))?,
            locks_on: table.get("locks_on", set)?,
            locking: table.get("locking", tables::locking)?,
            write_at_once: table.get("write_at_once", Value::flag)? == Some(true),
        })
    }
}

fn read_tier(
    tier: &Value<'_>,
    remote: bool,
) -> Checked<(local::Settings, Option<(Duration, f64)>)> {
    let table = tier.table(&[local::KEYS, &["ttl", "spread"]].concat())?;
    if !remote {
        table.forbid(&["ttl"], "with `remote = false`, where the keyspace's `ttl` holds")?;
    }
    let ttl = table.get("ttl", Value::period)?;
    if ttl.is_none() {
        table.forbid(&["spread"], "without `ttl` beside it")?;
    }
    let spread = table.get("spread", Value::share)?.unwrap_or(0.5);
    Ok((local::Settings::read(&table)?, ttl.map(|ttl| (ttl, spread))))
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
        let own = find("keyspaces", &self.0.keyspaces, name)?;
        let named = |set: Option<&str>| set.map(|set| servers.set(self, Some(set))).transpose();
        let remote =
            own.remote.then(|| servers.set(self, own.server_set.as_deref())).transpose()?;
        let spare = named(own.failover.as_ref().and_then(|(_, set)| set.as_deref()))?;
        Ok(Keyspace::builder(name)
            .given(remote.as_ref(), KeyspaceBuilder::remote)
            .given(own.local.as_ref().map(local::Settings::builder), KeyspaceBuilder::local)
            .given(own.local_ttl, |builder, (ttl, spread)| builder.local_ttl(ttl, spread))
            .given(own.ttl, KeyspaceBuilder::ttl)
            .given(own.jitter, KeyspaceBuilder::jitter)
            .given(own.missing, |builder, (ttl, capacity)| match capacity {
                Some(capacity) => builder.cache_missing_apart(ttl, capacity),
                None => builder.cache_missing(ttl),
            })
            .given(own.stale_while_revalidate, KeyspaceBuilder::stale_while_revalidate)
            .given(own.refresh_ahead, KeyspaceBuilder::refresh_ahead)
            .given(own.drop_on_error.then_some(()), |builder, ()| builder.drop_on_error())
            .given(own.soft_timeout, KeyspaceBuilder::soft_timeout)
            .given(own.load_timeout, KeyspaceBuilder::load_timeout)
            .given(own.failover.as_ref(), |builder, (ttl, _)| {
                builder.failover(*ttl, spare.as_ref())
            })
            .given(own.compress_above, KeyspaceBuilder::compress_above)
            .given(named(own.locks_on.as_deref())?.as_ref(), KeyspaceBuilder::locks_on)
            .given(own.locking, KeyspaceBuilder::locking)
            .given(own.write_at_once.then_some(()), |builder, ()| builder.write_at_once()))
    }
}
