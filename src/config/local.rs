//! `[local_caches.<name>]`, and a keyspace's `local`.

use std::time::Duration;

use super::value::{DAY, MILLISECOND};
use super::{Checked, Config, Given, Table, Value, find};
use crate::Result;
use crate::local::{Expiry, Local, Policy};

/// The keys that a keyspace does not decide for its tier.
pub(super) const KEYS: &[&str] = &["capacity", "policy", "shards", "purge_interval"];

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

pub(super) struct Settings {
    capacity: u64,
    policy: Option<Policy>,
    shards: Option<usize>,
    purge_interval: Option<Duration>,
    ttl: Option<Duration>,
    jitter: Option<f64>,
    expiry: Option<Expiry>,
}

pub(super) fn capacity(value: &Value<'_>) -> Checked<u64> {
    value.integer(1..=1_000_000_000_000)
}

impl Settings {
    pub(super) fn read(table: &Table<'_>) -> Checked<Self> {
        Ok(Self {
            capacity: table.require("capacity", capacity)?,
            policy: table.get("policy", |policy| policy.choice(POLICIES))?,
            shards: table.get("shards", |shards| shards.integer(1..=1024))?,
            purge_interval: table.get("purge_interval", |p| p.duration(MILLISECOND..=30 * DAY))?,
            ttl: None,
            jitter: None,
            expiry: None,
        })
    }

    pub(super) fn read_alone(value: &Value<'_>) -> Checked<Self> {
        let table = value.table(&[KEYS, &["ttl", "jitter", "expiry"]].concat())?;
        Ok(Self {
            ttl: table.get("ttl", Value::period)?,
            jitter: table.get("jitter", Value::share)?,
            expiry: table.get("expiry", |expiry| expiry.choice(EXPIRIES))?,
            ..Self::read(&table)?
        })
    }

    pub(super) fn builder<K, V>(&self) -> Local<K, V> {
        Local::new(self.capacity)
            .given(self.policy, Local::policy)
            .given(self.shards, Local::shards)
            .given(self.purge_interval, Local::purge_interval)
            .given(self.ttl, Local::ttl)
            .given(self.jitter, Local::jitter)
            .given(self.expiry, Local::expiry)
    }
}

impl Config {
    /// Starts setting up the in-process cache `[local_caches.<name>]`.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if there is no such table.
    pub fn local<K, V>(&self, name: &str) -> Result<Local<K, V>> {
        find("local_caches", &self.0.local_caches, name).map(Settings::builder)
    }
}
