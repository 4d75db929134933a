//! The settings that need a database.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Checked, Config, Given, Table, Value, resilience, servers, tables};
use crate::cache::{LEASES, SCHEMA_CHECK_INTERVALS};
use crate::{Backend, Builder, Effects, Retry, TableOptions};

pub(super) const KEYS: &[&str] = &[
    "lease",
    "max_bypass_reads",
    "schema_check_interval",
    "value_ttl",
    "values_on",
    "pin_keys",
    "retry",
    "defaults",
    "tables",
    "triggers",
    "install_triggers",
];

#[derive(Debug, PartialEq)]
pub(super) struct Settings {
    pub(super) lease: Option<Duration>,
    pub(super) max_bypass_reads: Option<usize>,
    pub(super) schema_check_interval: Option<Duration>,
    pub(super) value_ttl: Option<Duration>,
    pub(super) values_on: Option<String>,
    pub(super) pins: Vec<(String, String)>,
    pub(super) retry: Option<Retry>,
    pub(super) defaults: Option<TableOptions>,
    pub(super) tables: BTreeMap<String, TableOptions>,
    pub(super) install_triggers: bool,
    pub(super) triggers: BTreeMap<String, BTreeMap<String, Effects>>,
}

impl Settings {
    pub(super) fn read(root: &Table<'_>, servers: &servers::Settings) -> Checked<Self> {
        let interval = |interval: &Value<'_>| interval.duration(SCHEMA_CHECK_INTERVALS);
        let set = |value: &Value<'_>| servers.set_name(value);
        let defaults =
            root.get("defaults", |all| tables::options(all, TableOptions::default(), servers))?;
        let base = || defaults.clone().unwrap_or_default();
        Ok(Self {
            lease: root.get("lease", |lease| lease.duration(LEASES))?,
            max_bypass_reads: root.get("max_bypass_reads", |reads| reads.integer(1..=1_000_000))?,
            schema_check_interval: root.get("schema_check_interval", interval)?,
            value_ttl: root.get("value_ttl", Value::period)?,
            values_on: root.get("values_on", set)?,
            pins: root.list("pin_keys", |pin| {
                let pin = pin.table(&["pattern", "server_set"])?;
                Ok((pin.require("pattern", Value::text)?.into(), pin.require("server_set", set)?))
            })?,
            retry: root.get("retry", resilience::retry)?,
            tables: root.named("tables", |own| tables::options(own, base(), servers))?,
            triggers: root.named("triggers", tables::triggers)?,
            install_triggers: root.get("install_triggers", Value::flag)?.unwrap_or_default(),
            defaults,
        })
    }
}

impl<DB: Backend> Builder<DB> {
    /// Makes the calls that the configuration stands for. What it leaves out stays as it is. Later
    /// calls replace its single values, and add to its servers, pins and triggers.
    ///
    /// A `[tables.…]` section starts from the file's `[defaults]`, and replaces whatever options the
    /// code gives that table.
    pub fn config(self, config: &Config) -> Self {
        let settings = &config.0.cache;
        let mut builder = config.0.servers.apply(self);
        for (pattern, set) in &settings.pins {
            builder = builder.pin_keys(pattern, set);
        }
        for (table, options) in &settings.tables {
            builder = builder.options_for(table, options.clone());
        }
        for (table, triggers) in &settings.triggers {
            for (trigger, effects) in triggers {
                builder = builder.trigger(table, trigger, effects.clone());
            }
        }
        if settings.install_triggers {
            builder = builder.install_triggers();
        }
        builder
            .given(settings.lease, Self::lease)
            .given(settings.max_bypass_reads, Self::max_bypass_reads)
            .given(settings.schema_check_interval, Self::schema_check_interval)
            .given(settings.value_ttl, Self::value_ttl)
            .given(settings.values_on.as_deref(), Self::values_on)
            .given(settings.retry, Self::retry)
            .given(settings.defaults.clone(), Self::default_options)
    }
}
