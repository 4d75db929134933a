//! This process's clients for the cache servers, and asking those servers who they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::state::State;
use crate::routing::sets::{servers_of, set_and_server};
use crate::store::{Identity, Server, StoreError};

/// Makes the client for a server's name, without connecting.
pub(super) type Open = Box<dyn Fn(&str) -> Result<Server, StoreError> + Send + Sync>;

pub(crate) struct Clients {
    open: Open,
    by_name: Mutex<BTreeMap<String, Arc<Server>>>,
    /// Round trips to servers that have left the ring.
    past_round_trips: AtomicU64,
}

impl Clients {
    pub(super) fn new(open: Open) -> Self {
        Self { open, by_name: Mutex::default(), past_round_trips: AtomicU64::new(0) }
    }

    pub(super) fn get(&self, name: &str) -> Result<Arc<Server>, StoreError> {
        let mut clients = self.by_name.lock();
        if let Some(client) = clients.get(name) {
            return Ok(client.clone());
        }
        let client = Arc::new((self.open)(name)?);
        clients.insert(name.to_owned(), client.clone());
        Ok(client)
    }

    pub(crate) async fn identify(&self, name: &str) -> Result<Identity, StoreError> {
        self.get(name)?.identify().await
    }

    pub(super) async fn probe<'a>(&self, vnodes: impl IntoIterator<Item = &'a String>) -> Probes {
        let names: Vec<_> = servers_of(vnodes).into_iter().map(str::to_owned).collect();
        let probes = names.into_iter().map(|name| async move {
            let answer = self.identify(&name).await;
            (name, answer)
        });
        Probes(join_all(probes).await.into_iter().collect())
    }

    /// Keeps those of this process's `own` list while the ring has yet to take it, since they are
    /// probed in each round.
    pub(super) fn drop_unused(&self, state: &State, own: &[String]) {
        let listed = own.iter().filter(|_| own != state.configured);
        let coming = servers_of(state.wanted.iter().chain(listed));
        self.by_name.lock().retain(|name, client| {
            let kept = state.servers.contains_key(name) || coming.contains(&**name);
            self.past_round_trips.fetch_add(if kept { 0 } else { client.round_trips() }, SeqCst);
            kept
        });
    }

    pub(crate) fn round_trips(&self) -> u64 {
        let clients = self.by_name.lock();
        clients.values().map(|client| client.round_trips()).sum::<u64>()
            + self.past_round_trips.load(SeqCst)
    }
}

/// Each server's answer, by name. It also tells two names for one server from two servers.
#[derive(Default)]
pub(super) struct Probes(BTreeMap<String, Result<Identity, StoreError>>);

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
    pub(super) fn names_of(&self, name: &str, identity: Identity) -> impl Iterator<Item = &str> {
        let names = self.0.keys().map(String::as_str);
        names.filter(move |other| {
            self.identity(other) == Some(identity)
                && other.split(':').next() == name.split(':').next()
        })
    }

    /// The virtual nodes, sorted, with one name for each server: the one that it has in `ring`, if any.
    pub(super) fn merged(&self, vnodes: &[String], ring: &[String]) -> Vec<String> {
        let in_ring = servers_of(ring);
        let renamed = vnodes.iter().map(|vnode| {
            let name = set_and_server(vnode).1;
            let identity = self.identity(name).filter(|_| !in_ring.contains(name));
            let names = identity.into_iter().flat_map(|identity| self.names_of(name, identity));
            let known = names.min_by_key(|other| !in_ring.contains(other)).unwrap_or(name);
            [&vnode[..vnode.len() - name.len()], known].concat()
        });
        renamed.collect::<BTreeSet<_>>().into_iter().collect()
    }
}
