//! Asks cache servers who they are, which also tells two names for one server from two servers.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::node::Node;
use super::route::{occupant, servers_of};
use crate::store::{Identity, StoreError};

/// Each server's answer, by name.
#[derive(Default)]
pub(crate) struct Probes(BTreeMap<String, Result<Identity, StoreError>>);

impl Node {
    pub(crate) async fn probe<'a>(&self, seats: impl IntoIterator<Item = &'a String>) -> Probes {
        let names: Vec<_> = servers_of(seats).into_iter().map(str::to_owned).collect();
        let probes = names.into_iter().map(|name| async move {
            let answer = async { self.server(&name)?.identify().await }.await;
            (name, answer)
        });
        Probes(join_all(probes).await.into_iter().collect())
    }
}

impl Probes {
    pub(super) fn identity(&self, name: &str) -> Option<Identity> {
        self.0.get(name)?.as_ref().ok().copied()
    }

    pub(super) fn error(&self, name: &str) -> Option<&StoreError> {
        self.0.get(name)?.as_ref().err()
    }

    pub(super) fn all_answered(&self) -> bool {
        self.0.values().all(Result::is_ok)
    }

    /// The names under which the server with this identity answered. Another scheme makes another
    /// store, so that a ring can move to TLS.
    pub(crate) fn names_of(&self, name: &str, identity: Identity) -> impl Iterator<Item = &str> {
        let names = self.0.keys().map(String::as_str);
        names.filter(move |other| {
            self.identity(other) == Some(identity)
                && other.split(':').next() == name.split(':').next()
        })
    }

    /// The seats, sorted, with one name for each server: the one that it has in `ring`, if any.
    pub(super) fn merged(&self, seats: &[String], ring: &[String]) -> Vec<String> {
        let seated = servers_of(ring);
        let renamed = seats.iter().map(|seat| {
            let name = occupant(seat).1;
            let identity = self.identity(name).filter(|_| !seated.contains(name));
            let names = identity.into_iter().flat_map(|identity| self.names_of(name, identity));
            let known = names.min_by_key(|other| !seated.contains(other)).unwrap_or(name);
            [&seat[..seat.len() - name.len()], known].concat()
        });
        renamed.collect::<BTreeSet<_>>().into_iter().collect()
    }
}
