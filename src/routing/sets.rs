//! Server sets and weights.
//!
//! A ring is made of virtual nodes: a server has one in a set for each unit of its weight.

use std::collections::BTreeSet;

use crate::store::Address;
use crate::{Error, ErrorKind, Result};

const MAX_WEIGHT: u32 = 100;

/// The virtual nodes of `server` in `set`. The main set's name is empty.
pub(crate) fn vnodes(set: &str, server: &str, weight: u32) -> Result<Vec<String>> {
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
    let vnode = |n| match (set, n) {
        ("", 0) => server.to_owned(),
        _ => format!("{set}#{n}@{server}"),
    };
    Ok((0..weight).map(vnode).collect())
}

pub(crate) fn set_and_server(vnode: &str) -> (&str, &str) {
    let parts = vnode.split_once('@').filter(|(head, _)| !head.contains(':'));
    parts.and_then(|(head, server)| Some((head.split_once('#')?.0, server))).unwrap_or(("", vnode))
}

pub(crate) fn servers_of<'a>(vnodes: impl IntoIterator<Item = &'a String>) -> BTreeSet<&'a str> {
    vnodes.into_iter().map(|vnode| set_and_server(vnode).1).collect()
}

/// Whether it is a `memory://` store, which only one process can reach.
pub(crate) fn is_in_process(vnode: &str) -> bool {
    set_and_server(vnode).1.starts_with("memory:")
}

pub(crate) fn require_set(vnodes: &[String], set: &str) -> Result<()> {
    if vnodes.iter().any(|vnode| set_and_server(vnode).0 == set) {
        return Ok(());
    }
    let message = match set {
        "" => "read_write tables need a cache server; add .servers([\"memory://\"]) or others to the builder".to_owned(),
        _ => format!("there is no server set {set:?}; add .server_set({set:?}, […]) to the builder, or correct the name"),
    };
    Err(Error::new(ErrorKind::Config, message))
}

/// The servers that a builder was given. URLs may hold passwords, so it is not `Debug`.
#[derive(Default)]
pub(crate) struct ServerList {
    /// Pairs of a set and a URL.
    urls: Vec<(String, String)>,
    weights: Vec<(String, u32)>,
}

impl ServerList {
    pub(crate) fn add(&mut self, set: &str, urls: impl IntoIterator<Item = impl Into<String>>) {
        self.urls.extend(urls.into_iter().map(|url| (set.to_owned(), url.into())));
    }

    pub(crate) fn weigh(&mut self, url: String, weight: u32) {
        self.weights.push((url, weight));
    }

    /// The servers, and their virtual nodes in order.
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
            all.extend(vnodes(set, address.name(), *weights.get(address.name()).unwrap_or(&1))?);
        }
        Ok((addresses, all.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds of different releases must read each other's rings.
    #[test]
    fn the_forms_are_fixed() {
        let server = "redis+unix:///run/a#1@b";
        assert_eq!(vnodes("", server, 2).unwrap(), [server, "#1@redis+unix:///run/a#1@b"]);
        for set in ["", "rows"] {
            assert!(
                vnodes(set, server, 3).unwrap().iter().all(|s| set_and_server(s) == (set, server))
            );
        }
    }
}
