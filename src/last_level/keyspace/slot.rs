//! One key's item on a server, and replacing it unless another writer has been there since.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::record::{Header, NO_LOCK, until};
use super::tags::Tokens;
use crate::last_level::routed_key::RoutedKey;
use crate::routing::{OpResult, Router, split};
use crate::store::{Op, Reply, StoreError, Token};

/// A key as a server had it, and all that is needed to replace just that.
pub(super) struct Slot {
    pub(super) router: Arc<Router>,
    pub(super) place: RoutedKey,
    pub(super) terms: u64,
    pub(super) token: Option<Token>,
    /// Unless it was written under other terms.
    pub(super) item: Option<(Header, Bytes)>,
}

impl Slot {
    pub(super) fn is_locked(&self, now: u64) -> bool {
        self.item.as_ref().is_some_and(|(header, _)| now < header.load_lock.1)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.token.is_none()
    }

    /// Whether it holds a record that was written under other tokens than these.
    pub(super) fn predates(&self, tokens: &Tokens) -> bool {
        let mut tags = self.item.iter().flat_map(|(header, _)| &header.tags);
        tags.any(|(tag, own)| tokens.get(tag).is_some_and(|token| token != own))
    }

    /// The tags of the record that it held when it was read.
    pub(super) fn tags(&self) -> Vec<(String, u64)> {
        self.item.iter().flat_map(|(header, _)| header.tags.clone()).collect()
    }

    /// Ends the load lock with this id, if the server has it. The request for it may have been cut short.
    pub(super) async fn release(mut self, id: u64, now: u64) {
        let RoutedKey { server, key } = &self.place;
        if let Ok(Reply::Found(item, token)) = self.router.send_one(*server, Op::Get { key }).await
            && let Some(item) = Header::parse(&item).filter(|item| item.0.load_lock.0 == id)
        {
            (self.item, self.token) = (Some(item), Some(token));
            swap(vec![self.relock(NO_LOCK)], now).await;
        }
    }

    /// The swap that keeps what it holds, under this load lock or none.
    pub(super) fn relock(&mut self, load_lock: (u64, u64)) -> Swap<'_> {
        let (header, body) = self.item.clone().unwrap_or_default();
        let header = Header { terms: self.terms, load_lock, ..header };
        let expires = header.expires.max(load_lock.1);
        let bytes = header.item(&body).ok().filter(|_| header.version != 0 || load_lock.0 != 0);
        (self, bytes.map(|bytes| Item { bytes, expires }))
    }
}

/// A slot and its next item, or `None` to delete it.
pub(super) type Swap<'a> = (&'a mut Slot, Option<Item>);

pub(super) struct Item {
    pub(super) bytes: Vec<u8>,
    pub(super) expires: u64,
}

impl Item {
    pub(super) fn ttl(&self, now: u64) -> Duration {
        until(now, self.expires).max(Duration::from_millis(1))
    }
}

/// Replaces each slot's item, or deletes it, unless another writer has been there since it was read.
/// The slots must come from one read. Tells for each whether it did; a slot can then be swapped again.
pub(super) async fn swap(swaps: Vec<Swap<'_>>, now: u64) -> Vec<Result<bool, StoreError>> {
    let Some((first, _)) = swaps.first() else { return Vec::new() };
    let mut ops = Vec::new();
    for (Slot { place: RoutedKey { server, key }, token, .. }, item) in &swaps {
        let item = item.as_ref().map(|item| (&*item.bytes, item.ttl(now)));
        ops.push((*server, Op::compare_and_set(key, token.as_ref(), item)));
    }
    let replies = split::write(&first.router, ops).await;
    let outcome = |((slot, _), reply): (Swap<'_>, OpResult)| match reply? {
        Reply::Stored(token) => {
            slot.token = Some(token);
            Ok(true)
        }
        Reply::Failed(why) => Err(StoreError::Unavailable(why)),
        reply => Ok(matches!(reply, Reply::Deleted | Reply::Missing)),
    };
    swaps.into_iter().zip(replies).map(outcome).collect()
}
