//! Settings from a file.
//!
//! Any serde format is first read into a plain tree, which is then checked key by key. Derived
//! readers would quote a misplaced value in their errors, and any value may be a password.

mod access_log;
mod cache;
mod fault;
mod file;
mod hot_keys;
mod keyspace;
mod local;
mod resilience;
mod secret;
mod servers;
mod tables;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

pub use keyspace::Servers;

use crate::suggest::suggest;
use crate::{Error, ErrorKind, Result};
use fault::Checked;
use secret::Environment;
use value::{Table, Value};

/// Checked settings from a TOML file, or from a part of the application's own serde configuration.
/// It is cheap to clone. `docs/configuration.md` lists every key.
///
/// ```
/// let config: rapidash::Config = r#"
///     servers = ["memory://"]
///
///     [keyspaces.names]
///     ttl = "5m"
///     local = { capacity = 1000 }
/// "#.parse()?;
/// let names = config.keyspace::<u64, String>("names", &config)?.build();
/// # Ok::<(), rapidash::Error>(())
/// ```
#[derive(Clone)]
pub struct Config(Arc<Sections>);

struct Sections {
    servers: servers::Settings,
    cache: cache::Settings,
    /// These two are kept as checked trees, since their builders need the types of keys and values.
    keyspaces: BTreeMap<String, toml::Value>,
    local_caches: BTreeMap<String, toml::Value>,
}

const SECTIONS: &[&str] = &["keyspaces", "local_caches"];

impl Config {
    fn read(tree: &toml::Value, environment: Environment<'_>) -> Checked<Self> {
        let root = Value::root(tree).table(&[servers::KEYS, cache::KEYS, SECTIONS].concat())?;
        let servers = servers::Settings::read(&root, environment)?;
        Ok(Self(Arc::new(Sections {
            cache: cache::Settings::read(&root, &servers)?,
            keyspaces: root.named("keyspaces", |own| keyspace::check(own, &servers))?,
            local_caches: root.named("local_caches", local::check)?,
            servers,
        })))
    }
}

fn find<'a, T>(section: &str, all: &'a BTreeMap<String, T>, name: &str) -> Result<&'a T> {
    all.get(name).ok_or_else(|| {
        let fix = suggest(name, all.keys()).unwrap_or_else(|| "add it".into());
        Error::new(ErrorKind::Config, format!("the configuration has no [{section}.{name}]; {fix}"))
    })
}

/// Calls a builder's method if the file gave a value for it.
trait Given: Sized {
    fn given<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<B> Given for B {}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let tree = toml::Value::deserialize(deserializer)?;
        Self::read(&tree, &secret::process).map_err(serde::de::Error::custom)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Server URLs may hold passwords.
        let keyspaces = self.0.keyspaces.keys();
        f.debug_struct("Config").field("keyspaces", &keyspaces).finish_non_exhaustive()
    }
}
