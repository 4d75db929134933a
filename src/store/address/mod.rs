//! A cache server's URL.
//!
//! No error here quotes the URL: in a mistyped one, any part may be the password.

mod endpoint;
mod parts;
mod remote;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::endpoint::{Credentials, Endpoint, Place, Tls};
use self::parts::{Parts, invalid};
#[cfg(any(feature = "memcached", feature = "redis"))]
pub(super) use self::remote::Kind;
pub(super) use self::remote::Remote;
use super::{Memory, Store};
use crate::Result;

const DEFAULT_MAX_BYTES: usize = 64 * 1024 * 1024;

/// A checked URL. `Debug` and `Display` show its name alone.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Address {
    name: String,
    target: Target,
}

#[derive(Clone, PartialEq, Eq)]
enum Target {
    Memory { max_bytes: usize },
    Remote(Box<Remote>),
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let parts = Parts::split(text)?;
        if parts.scheme() == "memory" {
            return memory(&parts);
        }
        let remote = Box::new(Remote::parse(&parts)?);
        Ok(Self { name: remote.name(), target: Target::Remote(remote) })
    }

    /// The canonical URL, without credentials or TLS files. It parses to the same name.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn scheme(&self) -> &'static str {
        match &self.target {
            Target::Memory { .. } => "memory",
            Target::Remote(remote) => remote.scheme,
        }
    }

    /// This address with the users, passwords and TLS files of `other`, if that has the same
    /// scheme. So a password that was given for TLS is never sent in the clear.
    pub(crate) fn with_credentials_of(&self, other: &Self) -> Self {
        let mut address = self.clone();
        if let (Target::Remote(ours), Target::Remote(theirs)) = (&mut address.target, &other.target)
            && ours.scheme == theirs.scheme
        {
            ours.endpoint.credentials.clone_from(&theirs.endpoint.credentials);
            ours.endpoint.tls.clone_from(&theirs.endpoint.tls);
            ours.sentinel_credentials.clone_from(&theirs.sentinel_credentials);
        }
        address
    }

    /// A store that connects on first use. `timeout` is that of the [`Server`](super::Server)
    /// that will call it.
    #[cfg_attr(not(any(feature = "memcached", feature = "redis")), expect(unused_variables))]
    pub(crate) fn open(&self, timeout: Duration) -> Arc<dyn Store> {
        match &self.target {
            Target::Memory { max_bytes } => {
                Arc::new(Memory::new(*max_bytes, RandomState::new().hash_one(std::process::id())))
            }
            Target::Remote(remote) => match remote.kind {
                #[cfg(feature = "memcached")]
                Kind::Memcached => super::memcached::open(&remote.endpoint, timeout),
                #[cfg(feature = "redis")]
                Kind::Redis | Kind::Sentinel | Kind::Cluster => super::redis::open(remote, timeout),
                #[cfg(not(all(feature = "memcached", feature = "redis")))]
                _ => unreachable!("`parse` refuses a scheme whose feature is off"),
            },
        }
    }
}

fn memory(parts: &Parts<'_>) -> Result<Address> {
    if !parts.hosts.is_empty() || !parts.path().is_empty() || parts.credentials()?.is_some() {
        return Err(invalid("gives memory:// a host or path; write memory://?max_bytes=N at most"));
    }
    parts.allow_only(&["max_bytes"])?;
    let max_bytes = match parts.parameter("max_bytes")? {
        None => DEFAULT_MAX_BYTES,
        Some(value) => value.parse().ok().filter(|&bytes| bytes > 0).ok_or_else(|| {
            invalid("has a bad `max_bytes`; write a positive number of bytes, such as 67108864")
        })?,
    };
    let name = match max_bytes {
        DEFAULT_MAX_BYTES => "memory://".into(),
        _ => format!("memory://?max_bytes={max_bytes}"),
    };
    Ok(Address { name, target: Target::Memory { max_bytes } })
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Address").field(&self.name).finish()
    }
}
