//! A list of cache servers, and the rings that spread keys over them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::keys::{self, split_route};
use super::ring::{Ring, Slots};
use super::sets::set_and_server;
use crate::store::{Identity, Server, StoreError, Tracker};

/// It never changes. A cluster makes a new one whenever its shared state does.
#[derive(Clone, Default)]
pub(crate) struct Router {
    /// Starts every key.
    pub(crate) prefix: String,
    /// Everything else names a server by its position here.
    pub(crate) servers: Vec<RoutedServer>,
    /// The ring that is read, and during a change the one that is only written.
    rings: Vec<Routes>,
}

#[derive(Clone)]
pub(crate) struct RoutedServer {
    pub(crate) name: String,
    /// An error if this build cannot speak to it.
    pub(crate) client: Result<Arc<Server>, StoreError>,
    /// The only run of the server that rows may be sent to.
    pub(crate) identity: Option<Identity>,
}

#[derive(Clone)]
struct Routes {
    ring: Ring,
    sets: Arc<[(String, Slots)]>,
    /// The server of each of the ring's members.
    servers: Vec<usize>,
}

/// Where a key lives.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub(crate) server: usize,
    /// Changes whenever the key moves.
    pub(crate) salt: u64,
}

impl Router {
    /// Takes over the slots that `previous` has ranked for the same rings.
    pub(crate) fn new<'a>(
        namespace: &str,
        servers: Vec<RoutedServer>,
        rings: impl Iterator<Item = &'a Ring>,
        previous: &Self,
    ) -> Self {
        let position = |vnode| servers.iter().position(|it| it.name == set_and_server(vnode).1);
        let rings = rings.map(|ring| {
            let (known, vnodes) =
                (previous.rings.iter().find(|it| it.ring == *ring), ring.vnodes());
            let sets = || {
                let names: BTreeSet<_> = vnodes.clone().map(|it| set_and_server(it).0).collect();
                names.into_iter().map(|set| (set.to_owned(), Slots::new(ring, set))).collect()
            };
            Routes {
                ring: ring.clone(),
                sets: known.map_or_else(sets, |known| known.sets.clone()),
                servers: vnodes.map_while(|vnode| position(vnode)).collect(),
            }
        });
        Self { prefix: keys::prefix(namespace), rings: rings.collect(), servers }
    }

    /// For servers that no cluster manages, which hold only last-level values.
    pub(crate) fn fixed(namespace: &str, servers: Vec<Server>, vnodes: &[String]) -> Self {
        let routed = |server: Server| RoutedServer {
            name: server.name().to_owned(),
            client: Ok(server.into()),
            identity: None,
        };
        let mut servers: Vec<_> = servers.into_iter().rev().map(routed).collect();
        // The last address for a name counts.
        servers.sort_by(|a, b| a.name.cmp(&b.name));
        servers.dedup_by(|a, b| a.name == b.name);
        let ring = Ring::default().changed_to(vnodes, || 0);
        Self::new(namespace, servers, [&ring].into_iter(), &Self::default())
    }

    /// The servers that hold any of the set's keys.
    pub(crate) fn servers_in(&self, set: &str) -> BTreeSet<usize> {
        let vnodes = self.rings.iter().flat_map(|it| it.ring.vnodes().zip(&it.servers));
        vnodes.filter(|it| set_and_server(it.0).0 == set).map(|(_, &server)| server).collect()
    }

    /// Where `name` is read. `None` if its set has no servers.
    #[inline]
    pub(crate) fn place(&self, name: &str) -> Option<Place> {
        self.rings.first()?.place(name)
    }

    /// Where `name` is written as well, while the ring changes.
    pub(crate) fn other_place(&self, name: &str) -> Option<Place> {
        let other = self.rings.get(1)?.place(name)?;
        self.place(name).is_none_or(|read| read.salt != other.salt).then_some(other)
    }

    pub(crate) fn entry_key(&self, key: &str) -> String {
        keys::entry(&self.prefix, key)
    }

    /// A server's client and its tracker of hot keys, if it has both.
    pub(super) fn tracked(&self, server: usize) -> Option<(&Server, &Tracker)> {
        let client = self.servers.get(server)?.client.as_deref().ok()?;
        Some((client, client.hot_keys()?))
    }
}

impl Routes {
    #[inline]
    fn place(&self, name: &str) -> Option<Place> {
        let (set, shard, rest) = split_route(name);
        let slots = &self.sets.iter().find(|(name, _)| name == set)?.1;
        let slot = slots.of(if shard.is_empty() { rest } else { shard })?;
        Some(Place { server: *self.servers.get(slot.member)?, salt: slot.salt })
    }
}
