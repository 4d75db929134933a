//! Server sets and weights.
//!
//! A ring is made of seats: a server has one in a set for each unit of its weight. A key says itself
//! where it goes, in a head of the form `/set/shard/`, so every process routes it alike.

use std::collections::BTreeSet;

use crate::hot_keys::names::glob;
use crate::store::Address;
use crate::{Error, ErrorKind, Result};

const MAX_WEIGHT: u32 = 100;

/// The seats of `server` in `set`. The main set's name is empty.
pub(crate) fn seats(set: &str, server: &str, weight: u32) -> Result<Vec<String>> {
    if !(1..=MAX_WEIGHT).contains(&weight) {
        let message = format!("the weight of {server} must be from 1 to {MAX_WEIGHT}");
        return Err(Error::new(ErrorKind::Config, message));
    }
    let plain = set.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !plain || set.len() > 16 {
        let message =
            format!("name the server set {set:?} with at most 16 letters, digits, '-' and '_'");
        return Err(Error::new(ErrorKind::Config, message));
    }
    let seat = |n| match (set, n) {
        ("", 0) => server.to_owned(),
        _ => format!("{set}#{n}@{server}"),
    };
    Ok((0..weight).map(seat).collect())
}

/// A seat's set and server.
pub(crate) fn occupant(seat: &str) -> (&str, &str) {
    let parts = seat.split_once('@').filter(|(head, _)| !head.contains(':'));
    parts.and_then(|(head, server)| Some((head.split_once('#')?.0, server))).unwrap_or(("", seat))
}

pub(super) fn servers_of<'a>(seats: impl IntoIterator<Item = &'a String>) -> BTreeSet<&'a str> {
    seats.into_iter().map(|seat| occupant(seat).1).collect()
}

pub(crate) fn require_set(seats: &[String], set: &str) -> Result<()> {
    if seats.iter().any(|seat| occupant(seat).0 == set) {
        return Ok(());
    }
    let message = match set {
        "" => "read_write tables need a cache server; add .servers([\"memory://\"]) or others to the builder".to_owned(),
        _ => format!("there is no server set {set:?}; add .server_set({set:?}, […]) to the builder, or correct the name"),
    };
    Err(Error::new(ErrorKind::Config, message))
}

/// What a key starts with to go to `set`.
pub(crate) fn head(set: &str) -> String {
    if set.is_empty() { String::new() } else { format!("/{set}//") }
}

/// A key's set, and the part of it that picks the server.
#[inline]
pub(super) fn destination(key: &str) -> (&str, &str) {
    let Some((set, rest)) = key.strip_prefix('/').and_then(|rest| rest.split_once('/')) else {
        return ("", key);
    };
    match rest.split_once('/') {
        Some(("", rest)) => (set, rest),
        Some((shard, _)) => (set, shard),
        None => (set, rest),
    }
}

/// The servers that a builder was given. URLs may hold passwords, so it is not `Debug`.
#[derive(Default)]
pub(crate) struct Seating {
    /// Pairs of a set and a URL.
    urls: Vec<(String, String)>,
    weights: Vec<(String, u32)>,
}

impl Seating {
    pub(crate) fn add(&mut self, set: &str, urls: impl IntoIterator<Item = impl Into<String>>) {
        self.urls.extend(urls.into_iter().map(|url| (set.to_owned(), url.into())));
    }

    pub(crate) fn weigh(&mut self, url: String, weight: u32) {
        self.weights.push((url, weight));
    }

    /// The servers, and their seats in order.
    pub(crate) fn resolve(&self) -> Result<(Vec<Address>, Vec<String>)> {
        let addresses: Vec<_> =
            self.urls.iter().map(|(_, url)| Address::parse(url)).collect::<Result<_>>()?;
        let mut weights = foldhash::HashMap::default();
        for (url, weight) in &self.weights {
            let name = Address::parse(url)?.name().to_owned();
            if addresses.iter().all(|address| address.name() != name) {
                let message = format!("{name} has a weight but is not among the servers; add it");
                return Err(Error::new(ErrorKind::Config, message));
            }
            weights.insert(name, *weight);
        }
        let mut all = BTreeSet::new();
        for ((set, _), address) in self.urls.iter().zip(&addresses) {
            all.extend(seats(set, address.name(), *weights.get(address.name()).unwrap_or(&1))?);
        }
        Ok((addresses, all.into_iter().collect()))
    }
}

/// The sets that last-level keys go to.
#[derive(Default)]
pub(crate) struct Pins {
    pub(crate) patterns: Vec<(String, String)>,
    pub(crate) otherwise: String,
}

impl Pins {
    pub(crate) fn set_of(&self, key: &str) -> &str {
        let pinned =
            self.patterns.iter().find(|(pattern, _)| glob(pattern.as_bytes(), key.as_bytes()));
        pinned.map_or(&self.otherwise, |(_, set)| set)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds of different releases must read each other's seats and keys.
    #[test]
    fn the_forms_are_fixed() {
        let server = "redis+unix:///run/a#1@b";
        assert_eq!(seats("", server, 2).unwrap(), [server, "#1@redis+unix:///run/a#1@b"]);
        for set in ["", "rows"] {
            assert!(seats(set, server, 3).unwrap().iter().all(|s| occupant(s) == (set, server)));
            assert_eq!(destination(&(head(set) + "a:b")), (set, "a:b"));
        }
        assert_eq!(destination("/rows/00ff/a:b"), ("rows", "00ff"));
    }
}
