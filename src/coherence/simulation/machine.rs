//! A cache server's memory, and the commands that it carries out one at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::world::World;
use crate::store::{Identity, Op, Reply, Token};

/// An [`Op`] that can outlive its caller.
pub(super) enum Command {
    Get,
    Set(Bytes, Duration),
    Add(Bytes, Duration),
    Swap(Token, Bytes, Duration),
    DeleteIf(Token),
    Append(Bytes, Duration),
    /// Memcached's own append, which neither creates an item nor changes its TTL.
    Extend(Bytes),
    GetAndTouch(Duration),
}

impl Command {
    pub(super) fn of(op: &Op<'_>) -> Self {
        let own = Bytes::copy_from_slice;
        match *op {
            Op::Get { .. } => Self::Get,
            Op::Set { value, ttl: Some(ttl), .. } => Self::Set(own(value), ttl),
            Op::Add { value, ttl: Some(ttl), .. } => Self::Add(own(value), ttl),
            Op::Swap { token, value, ttl: Some(ttl), .. } => {
                Self::Swap(token.clone(), own(value), ttl)
            }
            Op::DeleteIf { token, .. } => Self::DeleteIf(token.clone()),
            Op::Append { record, ttl, .. } => Self::Append(own(record), ttl),
            _ => panic!("entries have a TTL and are deleted by token, unlike {op:?}"),
        }
    }
}

#[derive(Clone)]
struct Item {
    bytes: Bytes,
    version: u64,
    expires: Duration,
}

pub(super) struct Machine {
    pub(super) identity: Identity,
    /// Like Memcached. Otherwise it is like Redis, whose tokens are the items' bytes.
    pub(super) versioned: bool,
    items: BTreeMap<String, Item>,
    saved: BTreeMap<String, Item>,
    versions: u64,
}

impl Machine {
    pub(super) fn new(identity: Identity, versioned: bool) -> Arc<Mutex<Self>> {
        let (items, saved) = Default::default();
        Arc::new(Mutex::new(Self { identity, versioned, items, saved, versions: 0 }))
    }

    pub(super) fn save(&mut self) {
        self.saved = self.items.clone();
    }

    pub(super) fn restart(&mut self, identity: Identity) {
        self.items = if self.versioned { BTreeMap::new() } else { self.saved.clone() };
        (self.identity, self.versions) = (identity, 0);
    }

    pub(super) fn evict_all(&mut self, world: &World) {
        self.items.clear();
        world.history.lock().lose_mark(world.now(), None);
    }

    fn token(&self, item: &Item) -> Token {
        if self.versioned {
            Token::Version { id: item.version, connection: self.identity }
        } else {
            Token::Content(item.bytes.clone())
        }
    }

    fn put(&mut self, key: &str, bytes: Bytes, expires: Duration) -> Token {
        self.versions += 1;
        let item = Item { bytes, version: self.versions, expires };
        let token = self.token(&item);
        self.items.insert(key.to_owned(), item);
        token
    }

    pub(super) fn apply(&mut self, world: &World, key: &str, command: &Command) -> Reply {
        let now = world.now();
        if world.chance(world.plan.eviction) && self.items.remove(key).is_some() {
            trace!(world, "{key} is evicted");
            world.history.lock().lose_mark(now, Some(key));
        }
        let item = self.items.get(key).filter(|item| now < item.expires).cloned();
        match (command, item) {
            (Command::Get, Some(item)) => Reply::Found(item.bytes.clone(), self.token(&item)),
            (Command::Get, None) => Reply::Missing,
            (Command::Set(value, ttl), _) | (Command::Add(value, ttl), None) => {
                Reply::Stored(self.put(key, value.clone(), now + *ttl))
            }
            (Command::Swap(token, value, ttl), Some(item)) if *token == self.token(&item) => {
                if value.starts_with(b"V") && !item.bytes.starts_with(b"L") {
                    world.count("write-through");
                }
                Reply::Stored(self.put(key, value.clone(), now + *ttl))
            }
            (Command::DeleteIf(token), Some(item)) if *token == self.token(&item) => {
                self.items.remove(key);
                Reply::Deleted
            }
            (Command::Append(record, ttl), item) => {
                let start = item.map(|item| item.bytes).unwrap_or_default();
                let bytes = Bytes::from([&start[..], record].concat());
                Reply::Found(bytes.clone(), self.put(key, bytes, now + *ttl))
            }
            (Command::Extend(record), Some(item)) => {
                let bytes = [&item.bytes[..], record].concat().into();
                Reply::Stored(self.put(key, bytes, item.expires))
            }
            (Command::GetAndTouch(ttl), Some(item)) => {
                let found = Reply::Found(item.bytes.clone(), self.token(&item));
                self.items.insert(key.to_owned(), Item { expires: now + *ttl, ..item });
                found
            }
            (Command::GetAndTouch(_), None) => {
                world.history.lock().lose_mark(now, Some(key));
                Reply::Missing
            }
            _ => Reply::Refused,
        }
    }
}
