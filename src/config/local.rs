//! `[local_caches.<name>]`, and a keyspace's `local`.

use std::time::Duration;

use super::value::{DAY, MILLISECOND};
use super::{Checked, Config, Given, Table, Value, find};
use crate::Result;
use crate::local::{Expiry, Local, Policy};

/// The keys that a keyspace does not decide for its tier.
const KEYS: &[&str] = &["capacity", "policy", "shards", "purge_interval"];

const POLICIES: &[(&str, Policy)] = &[
    ("quick", Policy::Quick),
    ("lru", Policy::Lru),
    ("lfu", Policy::Lfu),
    ("two_queue", Policy::TwoQueue),
    ("arc", Policy::Arc),
];
const EXPIRIES: &[(&str, Expiry)] = &[
    ("after_create", Expiry::AfterCreate),
    ("after_update", Expiry::AfterUpdate),
    ("after_read", Expiry::AfterRead),
];

pub(super) fn capacity(value: &Value<'_>) -> Checked<u64> {
    value.integer(1..=1_000_000_000_000)
}

/// Reads the section with stand-in types, and returns it to be read again with the real ones.
pub(super) fn check(value: &Value<'_>) -> Checked<toml::Value> {
    standalone::<(), ()>(value).map(|_| value.to_tree())
}

fn standalone<K, V>(value: &Value<'_>) -> Checked<Local<K, V>> {
    let table = value.table(&[KEYS, &["ttl", "jitter", "expiry"]].concat())?;
    let (ttl, jitter) = (table.get("ttl", Value::period)?, table.get("jitter", Value::share)?);
    let expiry = table.get("expiry", |expiry| expiry.choice(EXPIRIES))?;
    let local = read(&table)?.given(ttl, Local::ttl).given(jitter, Local::jitter);
    Ok(local.given(expiry, Local::expiry))
}

/// A keyspace's local tier, and the TTL and spread of its copies.
type Tier<V> = (Local<String, V>, Option<(Duration, f64)>);

pub(super) fn tier<V>(value: &Value<'_>, has_remote: bool) -> Checked<Tier<V>> {
    let table = value.table(&[KEYS, &["ttl", "spread"]].concat())?;
    if !has_remote {
        table.forbid(&["ttl"], "with `remote = false`, where the keyspace's `ttl` holds")?;
    }
    let ttl = table.get("ttl", Value::period)?;
    if ttl.is_none() {
        table.forbid(&["spread"], "without `ttl` beside it")?;
    }
    let spread = table.get("spread", Value::share)?.unwrap_or(0.5);
    Ok((read(&table)?, ttl.map(|ttl| (ttl, spread))))
}

fn read<K, V>(table: &Table<'_>) -> Checked<Local<K, V>> {
    let interval = |interval: &Value<'_>| interval.duration(MILLISECOND..=30 * DAY);
    Ok(Local::new(table.require("capacity", capacity)?)
        .given(table.get("policy", |policy| policy.choice(POLICIES))?, Local::policy)
        .given(table.get("shards", |shards| shards.integer(1..=1024))?, Local::shards)
        .given(table.get("purge_interval", interval)?, Local::purge_interval))
}

impl Config {
    /// Starts setting up the in-process cache `[local_caches.<name>]`.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if there is no such table.
    pub fn local<K, V>(&self, name: &str) -> Result<Local<K, V>> {
        Ok(standalone(&Value::root(find("local_caches", &self.0.local_caches, name)?))?)
    }
}
