//! The URLs of stores outside this process.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::parts::{FORMS, Parts, decode, invalid};
use super::{Credentials, Endpoint, Place};
use crate::Result;

const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_PATH: &AsciiSet = &IN_SEGMENT.remove(b'/');

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum Kind {
    Memcached,
    Redis,
    Sentinel,
    Cluster,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Tcp,
    Tls,
    Unix,
}

const SCHEMES: [(&str, Kind, Transport); 10] = [
    ("memcached", Kind::Memcached, Transport::Tcp),
    ("memcacheds", Kind::Memcached, Transport::Tls),
    ("memcached+unix", Kind::Memcached, Transport::Unix),
    ("redis", Kind::Redis, Transport::Tcp),
    ("rediss", Kind::Redis, Transport::Tls),
    ("redis+unix", Kind::Redis, Transport::Unix),
    ("redis+sentinel", Kind::Sentinel, Transport::Tcp),
    ("rediss+sentinel", Kind::Sentinel, Transport::Tls),
    ("redis+cluster", Kind::Cluster, Transport::Tcp),
    ("rediss+cluster", Kind::Cluster, Transport::Tls),
];

#[derive(Clone, PartialEq, Eq)]
pub(in crate::store) struct Remote {
    pub(super) scheme: &'static str,
    pub(in crate::store) kind: Kind,
    /// The one server, the sentinels, or a cluster's seeds.
    pub(in crate::store) places: Vec<Place>,
    /// The first of the places, with the way into any server that holds data.
    pub(in crate::store) endpoint: Endpoint,
    /// What the sentinels call the master.
    pub(in crate::store) service: String,
    pub(in crate::store) sentinel_credentials: Option<Credentials>,
}

impl Remote {
    pub(super) fn parse(parts: &Parts<'_>) -> Result<Self> {
        let (scheme, kind, transport) = scheme(parts.scheme())?;
        parts.allow_only(&parameters(kind, transport))?;
        let (places, service, database) = match transport {
            Transport::Unix => (vec![socket(parts)?], String::new(), parts.parameter("db")?),
            _ => {
                let (service, database) = path(kind, parts.path())?;
                (hosts(kind, parts)?, service, database.map(str::to_owned))
            }
        };
        let database = database.map_or(Ok(0), |number| number.parse()).map_err(|_| {
            invalid("has something else where a database number belongs; write one such as 0")
        })?;
        let credentials = parts.credentials()?;
        // The protocol sends the two with a space between them.
        let is_word = |text: &str| !text.is_empty() && !text.contains(char::is_whitespace);
        if kind == Kind::Memcached
            && credentials.as_ref().is_some_and(|c| !is_word(&c.user) || !is_word(&c.password))
        {
            return Err(invalid("needs both a user and a password for Memcached, without spaces"));
        }
        let tls = (transport == Transport::Tls).then(|| parts.tls()).transpose()?;
        let endpoint = Endpoint { place: places[0].clone(), database, credentials, tls };
        let sentinel_credentials = parts.sentinel_credentials()?;
        Ok(Self { scheme, kind, places, endpoint, service, sentinel_credentials })
    }

    pub(super) fn name(&self) -> String {
        let hosts: Vec<_> = self.places.iter().map(Place::to_string).collect();
        let (place, before_database) = match &self.endpoint.place {
            Place::Unix(path) => (utf8_percent_encode(path, IN_PATH).to_string(), "?db="),
            Place::Tcp { .. } => (hosts.join(","), "/"),
        };
        let mut name = format!("{}://{place}", self.scheme);
        if self.kind == Kind::Sentinel {
            name += &format!("/{}", utf8_percent_encode(&self.service, IN_SEGMENT));
        }
        if self.endpoint.database != 0 {
            name += &format!("{before_database}{}", self.endpoint.database);
        }
        name
    }
}

fn scheme(given: &str) -> Result<(&'static str, Kind, Transport)> {
    let canonical = given.replacen("valkey", "redis", 1);
    let Some(&(name, kind, transport)) = SCHEMES.iter().find(|known| known.0 == canonical) else {
        let known = SCHEMES.map(|known| known.0).join(", ");
        return Err(invalid(format!("has the unknown scheme `{given}`; use memory, {known}")));
    };
    let needs = [
        ("memcached", kind == Kind::Memcached, cfg!(feature = "memcached")),
        ("redis", kind != Kind::Memcached, cfg!(feature = "redis")),
        ("tls", transport == Transport::Tls, cfg!(feature = "tls")),
    ];
    if let Some((feature, ..)) = needs.iter().find(|&&(_, needed, enabled)| needed && !enabled) {
        return Err(invalid(format!("needs rapidash-orm's cargo feature `{feature}`")));
    }
    Ok((name, kind, transport))
}

fn parameters(kind: Kind, transport: Transport) -> Vec<&'static str> {
    let mut known = match (kind, transport) {
        (Kind::Redis, Transport::Unix) => vec!["db"],
        (Kind::Sentinel, _) => vec!["sentinel_user", "sentinel_password"],
        _ => Vec::new(),
    };
    if transport == Transport::Tls {
        known.extend(["ca", "cert", "key"]);
    }
    known
}

fn socket(parts: &Parts<'_>) -> Result<Place> {
    if !parts.hosts.is_empty() || parts.path().is_empty() {
        let scheme = parts.scheme();
        return Err(invalid(format!("needs an absolute path; write {scheme}:///path/to/socket")));
    }
    Ok(Place::Unix(format!("/{}", decode(parts.path())?)))
}

/// Never empty.
fn hosts(kind: Kind, parts: &Parts<'_>) -> Result<Vec<Place>> {
    let places = parts.places(match kind {
        Kind::Memcached => 11211,
        Kind::Redis | Kind::Cluster => 6379,
        Kind::Sentinel => 26379,
    })?;
    if places.len() > 1 && matches!(kind, Kind::Memcached | Kind::Redis) {
        return Err(invalid("lists several hosts; give each server a URL of its own"));
    }
    Ok(places)
}

/// The service and the database that a path names.
fn path(kind: Kind, path: &str) -> Result<(String, Option<&str>)> {
    match (kind, path) {
        // It may hold a password, which must not become part of the store's name.
        _ if path.contains(['=', '&', ';']) => {
            Err(invalid("has a parameter in its path; start parameters with `?`"))
        }
        (Kind::Sentinel, "") => {
            Err(invalid("names no service; write redis+sentinel://host:port,host:port/service"))
        }
        (Kind::Sentinel, _) => match path.split_once('/') {
            Some((service, database)) => Ok((decode(service)?, Some(database))),
            None => Ok((decode(path)?, None)),
        },
        (_, "") | (Kind::Cluster, "0") => Ok((String::new(), None)),
        (Kind::Redis, _) => Ok((String::new(), Some(path))),
        (Kind::Cluster, _) => Err(invalid("has a path, but a cluster has only database 0")),
        (Kind::Memcached, _) => Err(invalid(format!("gives Memcached a path; {FORMS}"))),
    }
}
