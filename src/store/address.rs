//! A cache server's URL.
//!
//! No error here quotes the URL: in a mistyped one, any part may be the password.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{Memory, Store};
use crate::{Error, ErrorKind, Result};

const DEFAULT_MAX_BYTES: usize = 64 * 1024 * 1024;
const FORMS: &str = "write memcached://host:port, redis://host:port or memory://";

/// A checked URL. `Debug` and `Display` show its name alone.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Address {
    name: String,
    target: Target,
}

#[derive(Clone, PartialEq, Eq)]
enum Target {
    Memory { max_bytes: usize },
    Memcached(Endpoint),
    Redis(Endpoint),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) database: u32,
    pub(super) credentials: Option<Credentials>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Credentials {
    /// Empty for the default user.
    pub(super) user: String,
    pub(super) password: String,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        if !text.contains("://") {
            return Err(invalid(format!("has no scheme; {FORMS}")));
        }
        let escape = "percent-encode any of `/ ? # @` in a password";
        let url = Url::parse(text.trim())
            .map_err(|error| invalid(format!("is malformed ({error}); {FORMS}, and {escape}")))?;
        if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
            return Err(invalid(format!("has a stray `#` or `@`; {escape}")));
        }
        let target = match url.scheme() {
            "memory" => memory(&url)?,
            "memcached" if cfg!(feature = "memcached") => memcached(&url)?,
            "redis" if cfg!(feature = "redis") => redis(&url)?,
            scheme @ ("memcached" | "redis") => {
                return Err(invalid(format!("needs rapidash-orm's cargo feature `{scheme}`")));
            }
            "rediss" => {
                return Err(invalid(
                    "asks for TLS, which is not supported; use redis:// via a tunnel",
                ));
            }
            scheme => return Err(invalid(format!("has the unknown scheme `{scheme}`; {FORMS}"))),
        };
        let name = match &target {
            Target::Memory { max_bytes: DEFAULT_MAX_BYTES } => "memory://".into(),
            Target::Memory { max_bytes } => format!("memory://?max_bytes={max_bytes}"),
            Target::Memcached(endpoint) => format!("memcached://{endpoint}"),
            Target::Redis(endpoint) => format!("redis://{endpoint}"),
        };
        Ok(Self { name, target })
    }

    /// The canonical URL, without credentials. It parses to the same name.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn scheme(&self) -> &'static str {
        match self.target {
            Target::Memory { .. } => "memory",
            Target::Memcached(_) => "memcached",
            Target::Redis(_) => "redis",
        }
    }

    /// This address with the user and password of `other`, if that has the same scheme.
    pub(crate) fn with_credentials_of(&self, other: &Self) -> Self {
        let mut address = self.clone();
        if let (Target::Redis(ours), Target::Redis(theirs)) = (&mut address.target, &other.target) {
            ours.credentials.clone_from(&theirs.credentials);
        }
        address
    }

    /// A store that connects on first use. `timeout` is that of the [`Server`](super::Server)
    /// that will call it.
    #[cfg_attr(not(any(feature = "memcached", feature = "redis")), expect(unused_variables))]
    pub(crate) fn open(&self, timeout: Duration) -> Arc<dyn Store> {
        match self.target.clone() {
            Target::Memory { max_bytes } => {
                Arc::new(Memory::new(max_bytes, RandomState::new().hash_one(std::process::id())))
            }
            #[cfg(feature = "memcached")]
            Target::Memcached(to) => Arc::new(super::memcached::Memcached::new(to, timeout)),
            #[cfg(feature = "redis")]
            Target::Redis(to) => Arc::new(super::redis::Redis::new(to, timeout)),
            #[cfg(not(all(feature = "memcached", feature = "redis")))]
            _ => unreachable!("`parse` refuses a scheme whose feature is off"),
        }
    }
}

fn memory(url: &Url) -> Result<Target> {
    if !url.authority().is_empty() || !path(url).is_empty() {
        return Err(invalid("gives memory:// a host or path; write memory://?max_bytes=N at most"));
    }
    let mut max_bytes = DEFAULT_MAX_BYTES;
    for (name, value) in url.query_pairs() {
        if name != "max_bytes" {
            return Err(invalid(format!("has the unknown parameter `{name}`; use `max_bytes`")));
        }
        max_bytes = value.parse().ok().filter(|&bytes| bytes > 0).ok_or_else(|| {
            invalid("has a bad `max_bytes`; write a positive number of bytes, such as 67108864")
        })?;
    }
    Ok(Target::Memory { max_bytes })
}

fn memcached(url: &Url) -> Result<Target> {
    let endpoint = endpoint(url, 11211)?;
    if endpoint.credentials.is_some() || !path(url).is_empty() {
        return Err(invalid("gives Memcached credentials or a path; write memcached://host:port"));
    }
    Ok(Target::Memcached(endpoint))
}

fn redis(url: &Url) -> Result<Target> {
    let database = match path(url) {
        "" => 0,
        number => number.parse().map_err(|_| {
            invalid("has a path that is not a database number; write redis://host:port/0")
        })?,
    };
    Ok(Target::Redis(Endpoint { database, ..endpoint(url, 6379)? }))
}

fn endpoint(url: &Url, default_port: u16) -> Result<Endpoint> {
    if let Some((name, _)) = url.query_pairs().next() {
        let scheme = url.scheme();
        return Err(invalid(format!("has the unknown parameter `{name}`; {scheme}:// takes none")));
    }
    // Parsed again because `Url` normalises the hosts of web schemes only.
    let host = match Host::parse(url.host_str().unwrap_or_default()) {
        Ok(Host::Ipv6(address)) => address.to_string(),
        Ok(Host::Domain(name)) if name.contains(',') => {
            return Err(invalid("lists several hosts; give each server a URL of its own"));
        }
        Ok(host) => host.to_string(),
        Err(error) => return Err(invalid(format!("has no usable host ({error}); {FORMS}"))),
    };
    let port = url.port().unwrap_or(default_port);
    if port == 0 {
        return Err(invalid(format!("has port 0; leave the port out for {default_port}")));
    }
    let decode = |text| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(invalid("has credentials that are not UTF-8; write a `%` in them as %25")),
    };
    let credentials = match (url.username(), url.password()) {
        ("", None) => None,
        (user, password) => {
            Some(Credentials { user: decode(user)?, password: decode(password.unwrap_or(""))? })
        }
    };
    Ok(Endpoint { host, port, database: 0, credentials })
}

fn path(url: &Url) -> &str {
    url.path().trim_matches('/')
}

fn invalid(problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("the cache URL {problem}"))
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, database, .. } = self;
        let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{host}{close}:{port}")?;
        if *database == 0 { Ok(()) } else { write!(f, "/{database}") }
    }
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
