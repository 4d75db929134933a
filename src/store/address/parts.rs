//! A URL taken apart. Unlike a web URL, it may list several hosts or none.

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{Credentials, Place, Tls};
use crate::{Error, ErrorKind, Result};

pub(super) const FORMS: &str = "write memcached://host:port, redis://host:port or memory://";

pub(super) fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("the cache URL {problem}"))
}

const ESCAPE: &str = "percent-encode any of `/ ? # @` in a password";

pub(super) struct Parts<'a> {
    /// With a stand-in for the hosts.
    url: Url,
    pub(super) hosts: &'a str,
}

impl<'a> Parts<'a> {
    pub(super) fn split(text: &'a str) -> Result<Self> {
        let no_scheme = || invalid(format!("has no scheme; {FORMS}"));
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(no_scheme)?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if tail.contains(['#', '@']) || tail.matches('?').count() > 1 {
            return Err(invalid(format!("has a stray `?`, `#` or `@`; {ESCAPE}")));
        }
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let url = Url::parse(&format!("{scheme}://{login}host{tail}"))
            .map_err(|error| invalid(format!("is malformed ({error}); {FORMS}, and {ESCAPE}")))?;
        Ok(Self { url, hosts })
    }

    pub(super) fn scheme(&self) -> &str {
        self.url.scheme()
    }

    /// Still percent-encoded, and without the slashes at its ends.
    pub(super) fn path(&self) -> &str {
        self.url.path().trim_matches('/')
    }

    /// Sorted, so that their order is no part of a name.
    pub(super) fn places(&self, default_port: u16) -> Result<Vec<Place>> {
        let places = self.hosts.split(',').map(|host| place(host, default_port));
        let mut places = places.collect::<Result<Vec<_>>>()?;
        places.sort();
        places.dedup();
        Ok(places)
    }

    pub(super) fn credentials(&self) -> Result<Option<Credentials>> {
        Ok(match (self.url.username(), self.url.password()) {
            ("", None) => None,
            (user, password) => {
                Some(Credentials { user: decode(user)?, password: decode(password.unwrap_or(""))? })
            }
        })
    }

    pub(super) fn sentinel_credentials(&self) -> Result<Option<Credentials>> {
        let user = self.parameter("sentinel_user")?;
        match self.parameter("sentinel_password")? {
            Some(password) => Ok(Some(Credentials { user: user.unwrap_or_default(), password })),
            None if user.is_none() => Ok(None),
            None => Err(invalid("has `sentinel_user` without `sentinel_password`")),
        }
    }

    pub(super) fn tls(&self) -> Result<Tls> {
        let client = match (self.parameter("cert")?, self.parameter("key")?) {
            (Some(chain), Some(key)) => Some((chain, key)),
            (None, None) => None,
            _ => return Err(invalid("has only one of `cert` and `key`; give both or neither")),
        };
        Ok(Tls { ca: self.parameter("ca")?, client })
    }

    pub(super) fn parameter(&self, name: &str) -> Result<Option<String>> {
        self.pairs().filter(|pair| pair.0 == name).last().map(|pair| decode(pair.1)).transpose()
    }

    pub(super) fn allow_only(&self, known: &[&str]) -> Result<()> {
        let Some((name, _)) = self.pairs().find(|(name, _)| !known.contains(name)) else {
            return Ok(());
        };
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        let takes = format!("{}:// takes {known}", self.scheme());
        // What looks like a name may be the rest of a password.
        let plain = name.len() <= 20 && name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
        if !plain || self.pairs().any(|(other, _)| other != name && other.contains("password")) {
            return Err(invalid(format!("has an unknown parameter; {takes}; write `&` as %26")));
        }
        Err(invalid(format!("has the unknown parameter `{name}`; {takes}")))
    }

    /// Not `Url::query_pairs`, which would turn a `+` in a password or path into a space.
    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
    }
}

fn place(text: &str, default_port: u16) -> Result<Place> {
    let unusable = |error| invalid(format!("has no usable host and port ({error}); {FORMS}"));
    let url = Url::parse(&format!("tcp://{text}")).map_err(unusable)?;
    // Parsed again because `Url` normalises the hosts of web schemes only.
    let host = match Host::parse(url.host_str().unwrap_or_default()).map_err(unusable)? {
        Host::Ipv6(address) => address.to_string(),
        Host::Domain(name) if name.contains(',') => {
            return Err(unusable(url::ParseError::InvalidDomainCharacter));
        }
        host => host.to_string(),
    };
    match url.port().unwrap_or(default_port) {
        0 => Err(invalid(format!("has port 0; leave the port out for {default_port}"))),
        port => Ok(Place::Tcp { host, port }),
    }
}

pub(super) fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(invalid("has a part that is not UTF-8; write a `%` in it as %25")),
    }
}
