//! Stores the values that belong to no keyspace.

use std::time::Duration;

use bytes::Bytes;

use super::remote::Remote;
use super::routed_key::{RoutedKey, confirm_all, name_of, place_of};
use crate::Result;
use crate::hot_keys::names::glob;
use crate::observe::ReadMeters;
use crate::routing::Accept;
use crate::routing::keys::{ItemKind, route_to};
use crate::store::Reply;

/// One write to one key.
#[derive(Debug, Clone)]
pub(crate) enum Change {
    Set(Bytes, Duration),
    Add(Bytes, Duration),
    Delete,
}

impl Change {
    pub(super) fn bytes(&self) -> Option<&Bytes> {
        match self {
            Self::Set(bytes, _) | Self::Add(bytes, _) => Some(bytes),
            Self::Delete => None,
        }
    }
}

/// The sets that last-level keys go to.
#[derive(Default)]
pub(crate) struct Pins {
    pub(crate) patterns: Vec<(String, String)>,
    pub(crate) otherwise: String,
}

pub(crate) struct OneOffStore {
    pub(crate) remote: Remote,
    pins: Pins,
    pub(super) ttl: Duration,
    pub(super) meters: ReadMeters,
}

impl OneOffStore {
    pub(crate) fn new(remote: Remote, pins: Pins, ttl: Duration) -> Self {
        Self { meters: ReadMeters::new(&remote.0.observer, "", "", "last"), remote, pins, ttl }
    }

    fn name_of(&self, key: &str) -> String {
        let Pins { patterns, otherwise } = &self.pins;
        let pinned = patterns.iter().find(|(pattern, _)| glob(pattern.as_bytes(), key.as_bytes()));
        name_of(&route_to(pinned.map_or(otherwise, |(_, set)| set)), key)
    }

    pub(super) fn require_server(&self, key: &str) -> Result<()> {
        place_of(&self.remote.router(), &self.name_of(key)).map(drop)
    }

    pub(super) async fn get(&self, keys: &[&str], accept: Accept) -> Result<Vec<Option<Bytes>>> {
        let router = self.remote.router();
        let routed =
            keys.iter().map(|it| RoutedKey::of(&router, ItemKind::OneOff, &self.name_of(it)));
        let routed = routed.collect::<Result<Vec<_>>>()?;
        let replies = router.get(accept, routed.iter().map(RoutedKey::get).collect()).await;
        let found = |reply| if let Ok(Reply::Found(bytes, _)) = reply { Some(bytes) } else { None };
        let values: Vec<_> = replies.into_iter().map(found).collect();
        let hits = values.iter().flatten().count();
        self.meters.hits.add(hits);
        self.meters.misses.add(values.len() - hits);
        Ok(values)
    }

    /// Tells for each change whether it took effect, which only an `add` may not.
    pub(super) async fn apply(&self, changes: &[(String, Change)]) -> Result<Vec<bool>> {
        let router = self.remote.router();
        let names = changes.iter().map(|(key, _)| self.name_of(key));
        let (routed, others) = RoutedKey::for_writes(&router, ItemKind::OneOff, names)?;
        let writes = routed.iter().zip(changes).map(|(at, (_, change))| match change {
            Change::Set(value, ttl) => at.set(value, *ttl),
            Change::Add(value, ttl) => at.add(value, *ttl),
            Change::Delete => at.delete(),
        });
        let ops = writes.chain(others.iter().flatten().map(RoutedKey::delete));
        let replies = confirm_all(&router, ops.collect()).await?;
        Ok(replies.iter().take(changes.len()).map(|reply| *reply != Reply::Refused).collect())
    }
}
