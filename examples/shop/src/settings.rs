//! What the environment can set.

use std::env::{self, VarError};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail};
use rapidash::Dashboard;

/// It has no `Debug`, since its URLs may hold passwords.
pub(crate) struct Settings {
    pub(crate) database_url: Option<String>,
    pub(crate) cache_urls: Vec<String>,
    pub(crate) listen: SocketAddr,
    pub(crate) dashboard: SocketAddr,
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self> {
        let servers = variable("CACHE_URL")?.unwrap_or_else(|| "memory://".into());
        let listen = variable("LISTEN")?.unwrap_or_else(|| "127.0.0.1:3000".into());
        let port = match variable("DASHBOARD_PORT")? {
            Some(port) => port.parse().context("DASHBOARD_PORT must be from 0 to 65535")?,
            None => Dashboard::DEFAULT_ADDRESS.port(),
        };
        Ok(Self {
            database_url: variable("DATABASE_URL")?,
            cache_urls: servers.split_whitespace().map(String::from).collect(),
            listen: listen.parse().context("LISTEN must be an address such as 127.0.0.1:3000")?,
            // The dashboard has no login, so only its port can be chosen.
            dashboard: (Ipv4Addr::LOCALHOST, port).into(),
        })
    }
}

fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.trim().is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        // This error's own message quotes the value.
        Err(VarError::NotUnicode(_)) => bail!("{name} must be UTF-8"),
    }
}
