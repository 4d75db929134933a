//! One-off values by key, on a cache or in a transaction.

use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::one_off::{Change, OneOffStore};
use super::staged_writes::StagedWrites;
use crate::message_pack::{self, MAX_DEPTH};
use crate::observe::Trace;
use crate::routing::Accept;
use crate::store::MAX_VALUE;
use crate::{Error, ErrorKind, Result};

/// The first byte of a stored value. MessagePack with field names follows, so that a struct can
/// gain and lose fields.
pub(super) const FORMAT: u8 = 1;

fn span() -> tracing::Span {
    tracing::debug_span!("rapidash.values")
}

/// The last level as a cache or a transaction sees it.
pub(crate) struct Values<'a> {
    store: &'a OneOffStore,
    pub(super) ttl: Duration,
    /// Where a transaction's writes wait for its commit.
    staged: Option<&'a mut StagedWrites>,
    trace: Trace,
}

pub(super) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Bytes> {
    let mut bytes = vec![FORMAT];
    rmp_serde::encode::write_named(&mut bytes, value).map_err(unserializable)?;
    if bytes.len() > MAX_VALUE {
        return Err(too_large(bytes.len(), MAX_VALUE));
    }
    check_depth(&bytes[1..])?;
    // The type that will read it is not known, so it takes the form that any can read.
    let readable = message_pack::readable(value, &bytes[1..]).filter(|it| it.len() < MAX_VALUE);
    Ok(readable.map_or(bytes, |body| [&[FORMAT], &*body].concat()).into())
}

pub(super) fn unserializable(error: rmp_serde::encode::Error) -> Error {
    Error::caused(ErrorKind::Conversion, "the value cannot be serialized", error)
}

pub(super) fn too_large(size: usize, limit: usize) -> Error {
    let message = format!(
        "the value takes {size} bytes, and the limit is {limit}; split it over several keys"
    );
    Error::new(ErrorKind::Usage, message)
}

/// Refuses to store what every read would take for damage.
pub(super) fn check_depth(packed: &[u8]) -> Result<()> {
    // Each level takes at least a byte.
    if packed.len() <= MAX_DEPTH || message_pack::is_sound(packed) {
        return Ok(());
    }
    let message = format!("a value can nest {MAX_DEPTH} deep; flatten it, or store it as text");
    Err(Error::new(ErrorKind::Usage, message))
}

/// A value that is damaged, or in a format that this build does not know, is a miss.
pub(super) fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<Option<V>> {
    let Some((&FORMAT, body)) = bytes.split_first() else { return Ok(None) };
    if !message_pack::is_sound(body) {
        return Ok(None);
    }
    // The decoder's own message may quote the value.
    message_pack::decode_sound(body).map(Some).ok_or_else(|| {
        let wanted = std::any::type_name::<V>();
        Error::conversion(format!(
            "the cached value is not a {wanted}; read it as the type that was set, or delete it"
        ))
    })
}

impl<'a> Values<'a> {
    pub(crate) fn new(
        store: &'a OneOffStore,
        staged: Option<&'a mut StagedWrites>,
        trace: Trace,
    ) -> Self {
        Self { store, ttl: store.ttl, staged, trace }
    }

    async fn get_raw(&self, keys: &[&str]) -> Result<Vec<Option<Bytes>>> {
        let Some(staged) = self.staged.as_deref().filter(|staged| !staged.is_empty()) else {
            let accept = if self.staged.is_none() { Accept::Copies } else { Accept::Latest };
            return self.store.get(keys, accept).await;
        };
        let unwritten: Vec<_> =
            keys.iter().copied().filter(|key| staged.one_off.get(key).is_none()).collect();
        let mut found = self.store.get(&unwritten, Accept::Latest).await?.into_iter();
        let value = |key: &&str| match staged.one_off.get(key) {
            Some(change) => change.bytes().cloned(),
            None => found.next().flatten(),
        };
        Ok(keys.iter().map(value).collect())
    }

    pub(crate) async fn get_many<V: DeserializeOwned>(
        self,
        keys: &[&str],
    ) -> Result<Vec<Option<V>>> {
        let mut step = self.trace.call("get");
        let found = step.check(self.trace.clone().run(span(), self.get_raw(keys)).await)?;
        step.with(|draft| {
            draft.place(&self.store.meters);
            draft.keys(keys.iter());
            draft.outcomes(found.iter().map(|it| if it.is_some() { "hit" } else { "miss" }));
            draft.packed(found.iter().map(|bytes| bytes.as_ref()?.get(1..)));
        });
        found.iter().map(|bytes| bytes.as_deref().map_or(Ok(None), decode)).collect()
    }

    /// Tells for each change whether it took effect, or in a transaction is expected to.
    pub(crate) async fn write(self, changes: Vec<(String, Change)>) -> Result<Vec<bool>> {
        let mut step = self.trace.call(match changes.first() {
            Some((_, Change::Add(..))) => "add",
            Some((_, Change::Delete)) => "delete",
            _ => "set",
        });
        step.with(|draft| {
            draft.place(&self.store.meters);
            draft.keys(changes.iter().map(|(key, _)| key));
            draft.packed(changes.iter().filter_map(|(_, change)| Some(change.bytes()?.get(1..))));
            draft.outcome(if self.staged.is_some() { "staged" } else { "ok" });
        });
        let applied = self.trace.clone().run(span(), self.apply(changes)).await;
        step.end(&applied);
        applied
    }

    async fn apply(self, changes: Vec<(String, Change)>) -> Result<Vec<bool>> {
        if self.staged.is_none() {
            return self.store.apply(&changes).await;
        }
        changes.iter().try_for_each(|(key, _)| self.store.require_server(key))?;
        let adds = changes.iter().filter(|(_, change)| matches!(change, Change::Add(..)));
        let adds: Vec<_> = adds.map(|(key, _)| key.as_str()).collect();
        let mut taken = self.get_raw(&adds).await?.into_iter();
        let Some(staged) = self.staged else { return Ok(Vec::new()) };
        let stage = |(key, change): (String, Change)| {
            let refused = matches!(change, Change::Add(..)) && taken.next().flatten().is_some();
            !refused && staged.push(key, change)
        };
        Ok(changes.into_iter().map(stage).collect())
    }
}

/// Defines the last level's methods on a type that has `fn values(&self or &mut self) -> Values`.
macro_rules! methods {
    ($($mutable:tt)?) => {
        /// The last-level value of `key`. A server that cannot be reached counts as a miss.
        ///
        /// # Errors
        ///
        /// [`Conversion`](crate::ErrorKind::Conversion) if the value is not a `V`.
        pub async fn get<V: serde::de::DeserializeOwned>(&$($mutable)? self, key: &str) -> $crate::Result<Option<V>> {
            Ok(self.values().get_many(&[key]).await?.pop().flatten())
        }

        /// The values of `keys`, in their order, in one round trip to each server.
        ///
        /// # Errors
        ///
        /// As for [`get`](Self::get).
        pub fn get_many<V: serde::de::DeserializeOwned>(
            &$($mutable)? self,
            keys: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> impl Future<Output = $crate::Result<Vec<Option<V>>>> + Send {
            let keys: Vec<String> = keys.into_iter().map(|key| key.as_ref().to_owned()).collect();
            async move { self.values().get_many(&keys.iter().map(String::as_str).collect::<Vec<_>>()).await }
        }

        /// Stores a last-level value under any string. Await it, after [`Put::ttl`](crate::Put::ttl)
        /// if you like. A transaction stores it on commit.
        pub fn set<V: serde::Serialize + ?Sized>(&$($mutable)? self, key: &str, value: &V) -> $crate::Put<'_, ()> {
            $crate::Put::new(self.values(), $crate::last_level::Change::Set, [(key, value)], drop)
        }

        /// Stores several values, in one round trip to each server.
        pub fn set_many(
            &$($mutable)? self,
            entries: impl IntoIterator<Item = (impl AsRef<str>, impl serde::Serialize)>,
        ) -> $crate::Put<'_, ()> {
            $crate::Put::new(self.values(), $crate::last_level::Change::Set, entries, drop)
        }

        /// Stores a value unless the key has one, and tells whether it did.
        pub fn add<V: serde::Serialize + ?Sized>(&$($mutable)? self, key: &str, value: &V) -> $crate::Put<'_, bool> {
            $crate::Put::new(self.values(), $crate::last_level::Change::Add, [(key, value)], |added| added == [true])
        }

        /// Stores each value whose key has none, and tells for each whether it did.
        pub fn add_many(
            &$($mutable)? self,
            entries: impl IntoIterator<Item = (impl AsRef<str>, impl serde::Serialize)>,
        ) -> $crate::Put<'_, Vec<bool>> {
            $crate::Put::new(self.values(), $crate::last_level::Change::Add, entries, |added| added)
        }

        /// Deletes a last-level value, if there is one. For a row, see [`delete_row`](Self::delete_row).
        ///
        /// # Errors
        ///
        /// [`Unavailable`](crate::ErrorKind::Unavailable) if its server did not confirm that. A
        /// transaction deletes it on commit, and tells of a failure in [`Committed`](crate::Committed).
        pub async fn delete(&$($mutable)? self, key: &str) -> $crate::Result<()> {
            self.delete_many([key]).await
        }

        /// Deletes several values, in one round trip to each server.
        ///
        /// # Errors
        ///
        /// As for [`delete`](Self::delete). Some of them may be gone even so.
        pub fn delete_many(
            &$($mutable)? self,
            keys: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> impl Future<Output = $crate::Result<()>> + Send {
            let changes = keys.into_iter().map(|key| (key.as_ref().to_owned(), $crate::last_level::Change::Delete)).collect();
            async move { self.values().write(changes).await.map(drop) }
        }
    };
}
pub(crate) use methods;
