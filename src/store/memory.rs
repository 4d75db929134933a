//! A store inside this process, bounded in bytes.

use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Identity, Op, Reply, Store, StoreError, StoreFuture, Token};

/// What an item costs besides its key and value: its place in the map.
const ITEM_OVERHEAD: usize = 192;

/// Evicts the oldest item that has not been read since its last turn. Nothing that it does
/// depends on the order of a hash map, so the same calls give the same answers.
pub(crate) struct Memory {
    identity: Identity,
    items: Mutex<Items>,
}

struct Item {
    value: Bytes,
    version: u64,
    expires: Option<Instant>,
    was_read: bool,
}

#[derive(Default)]
struct Items {
    /// Oldest first.
    map: LinkedHashMap<Box<str>, Item>,
    last_version: u64,
    bytes: usize,
    max_bytes: usize,
}

impl Memory {
    pub(crate) fn new(max_bytes: usize, identity: Identity) -> Self {
        Self { identity, items: Mutex::new(Items { max_bytes, ..Items::default() }) }
    }

    fn apply(&self, op: &Op<'_>, now: Instant) -> Reply {
        if let Some(rejection) = op.rejection() {
            return rejection;
        }
        let token = |id| Token::Version { id, connection: self.identity };
        let key = op.key();
        let mut items = self.items.lock();
        let current = items.read(key, now).map(|(value, version)| (value, token(version)));
        if op.token().is_some_and(|named| current.as_ref().is_none_or(|(_, held)| held != named)) {
            return Reply::Refused;
        }
        let (value, ttl) = match (*op, current) {
            (Op::Publish { .. }, _) => return Reply::Done,
            (Op::Get { .. }, Some((value, token))) => return Reply::Found(value, token),
            (Op::Get { .. } | Op::Delete { .. } | Op::DeleteIf { .. }, None) => {
                return Reply::Missing;
            }
            (Op::Delete { .. } | Op::DeleteIf { .. }, Some(_)) => {
                items.remove(key);
                return Reply::Deleted;
            }
            (Op::Add { .. }, Some(_)) => return Reply::Refused,
            (Op::Set { ttl, .. } | Op::Add { ttl, .. } | Op::Swap { ttl, .. }, _) => {
                (Bytes::copy_from_slice(op.payload()), ttl)
            }
            (Op::Append { record, ttl, .. }, current) => {
                let start = current.map(|(value, _)| value).unwrap_or_default();
                ([&start, record].concat().into(), Some(ttl))
            }
            (Op::Increment { by, initial, ttl, .. }, current) => {
                let (start, ttl) = match current {
                    Some((digits, _)) => (number(&digits), items.time_left(key, now)),
                    None => (Some(initial), Some(ttl)),
                };
                let Some(sum) = start.and_then(|start| start.checked_add_signed(by)) else {
                    return Reply::Failed("the item is not a number, or the sum overflows".into());
                };
                (sum.to_string().into(), ttl)
            }
        };
        let echo = matches!(op, Op::Append { .. } | Op::Increment { .. }).then(|| value.clone());
        let expires = ttl.and_then(|ttl| now.checked_add(ttl));
        match (items.insert(key, value, expires, now), echo) {
            (Some(version), Some(value)) => Reply::Found(value, token(version)),
            (Some(version), None) => Reply::Stored(token(version)),
            (None, _) => Reply::Failed("the item is larger than `max_bytes`".into()),
        }
    }
}

impl Item {
    fn is_live(&self, now: Instant) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

impl Items {
    fn read(&mut self, key: &str, now: Instant) -> Option<(Bytes, u64)> {
        let item = self.map.get_mut(key)?;
        if !item.is_live(now) {
            self.remove(key);
            return None;
        }
        item.was_read = true;
        Some((item.value.clone(), item.version))
    }

    fn time_left(&self, key: &str, now: Instant) -> Option<Duration> {
        Some(self.map.get(key)?.expires?.duration_since(now))
    }

    /// Returns the new version, or `None` with nothing changed if the item can never fit.
    fn insert(
        &mut self,
        key: &str,
        value: Bytes,
        expires: Option<Instant>,
        now: Instant,
    ) -> Option<u64> {
        let cost = cost(key, &value);
        let limit = self.max_bytes.checked_sub(cost)?;
        self.remove(key);
        self.shrink_to(limit, now);
        self.last_version += 1;
        let version = self.last_version;
        self.map.insert(key.into(), Item { value, version, expires, was_read: false });
        self.bytes += cost;
        Some(version)
    }

    fn remove(&mut self, key: &str) {
        if let Some(item) = self.map.remove(key) {
            self.bytes -= cost(key, &item.value);
        }
    }

    fn shrink_to(&mut self, limit: usize, now: Instant) {
        while self.bytes > limit
            && let Some((key, item)) = self.map.pop_front()
        {
            if item.was_read && item.is_live(now) {
                self.map.insert(key, Item { was_read: false, ..item });
            } else {
                self.bytes -= cost(&key, &item.value);
            }
        }
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn cost(key: &str, value: &[u8]) -> usize {
    key.len() + value.len() + ITEM_OVERHEAD
}

impl Store for Memory {
    fn run<'a>(
        &'a self,
        expect: Option<Identity>,
        ops: &'a [Op<'a>],
    ) -> StoreFuture<'a, Vec<Reply>> {
        Box::pin(async move {
            if expect.is_some_and(|expect| expect != self.identity) {
                return Err(StoreError::WrongServer);
            }
            // A loop of calls that never wait would otherwise keep every other task from running.
            tokio::task::coop::consume_budget().await;
            let now = Instant::now();
            Ok(ops.iter().map(|op| self.apply(op, now)).collect())
        })
    }

    fn identify(&self) -> StoreFuture<'_, Identity> {
        Box::pin(ready(Ok(self.identity)))
    }

    fn ignores_publish(&self) -> bool {
        true
    }

    fn purge<'a>(&'a self, prefix: &'a str) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let Items { map, bytes, .. } = &mut *self.items.lock();
            map.retain(|key, _| !key.starts_with(prefix));
            *bytes = map.iter().map(|(key, item)| cost(key, &item.value)).sum();
            Ok(())
        })
    }
}
