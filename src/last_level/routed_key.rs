//! Where a last-level item lives, and writes that must reach it.

use std::time::Duration;

use crate::routing::keys::{self, ItemKind};
use crate::routing::{OpResult, Place, Router, split};
use crate::schema::key::{push_escaped, shortened};
use crate::store::{Op, Reply, StoreError};
use crate::{Error, ErrorKind, Result};

/// A key on one server.
#[derive(Debug, Clone)]
pub(super) struct RoutedKey {
    pub(super) server: usize,
    pub(super) key: String,
}

/// A user's key, in characters that every store takes. `scope` is a keyspace's name and a colon.
pub(super) fn name_of(scope: &str, key: &str) -> String {
    name_in(String::new(), scope, key)
}

/// The same, in the room that another name has left.
pub(super) fn name_in(mut name: String, scope: &str, key: &str) -> String {
    name.clear();
    name.reserve(scope.len() + key.len());
    name.push_str(scope);
    push_escaped(&mut name, key.as_bytes());
    shortened(name)
}

pub(super) fn place_of(router: &Router, name: &str) -> Result<Place> {
    router.place(name).ok_or_else(|| {
        let message = "the last level needs a cache server; add .servers([\"memory://\"]) or others to the builder";
        Error::new(ErrorKind::Usage, message)
    })
}

impl RoutedKey {
    /// Where the item of this kind and name is read.
    pub(super) fn of(router: &Router, kind: ItemKind, name: &str) -> Result<Self> {
        Ok(Self::at(router, kind, name, place_of(router, name)?))
    }

    /// Where each item is read, and while the ring changes, where some processes read it instead.
    pub(super) fn for_writes(
        router: &Router,
        kind: ItemKind,
        names: impl IntoIterator<Item = String>,
    ) -> Result<(Vec<Self>, Vec<Option<Self>>)> {
        let other =
            |name: &str| router.other_place(name).map(|it| Self::at(router, kind, name, it));
        names.into_iter().map(|name| Ok((Self::of(router, kind, &name)?, other(&name)))).collect()
    }

    fn at(router: &Router, kind: ItemKind, name: &str, place: Place) -> Self {
        Self { server: place.server, key: keys::item(&router.prefix, kind, place.salt, name) }
    }

    pub(super) fn get(&self) -> (usize, Op<'_>) {
        (self.server, Op::Get { key: &self.key })
    }

    pub(super) fn set<'a>(&'a self, value: &'a [u8], ttl: Duration) -> (usize, Op<'a>) {
        (self.server, Op::Set { key: &self.key, value, ttl: Some(ttl) })
    }

    pub(super) fn add<'a>(&'a self, value: &'a [u8], ttl: Duration) -> (usize, Op<'a>) {
        (self.server, Op::Add { key: &self.key, value, ttl: Some(ttl) })
    }

    pub(super) fn delete(&self) -> (usize, Op<'_>) {
        (self.server, Op::Delete { key: &self.key })
    }
}

/// Writes, and fails unless every server carried its part out.
pub(super) async fn confirm_all(router: &Router, ops: Vec<(usize, Op<'_>)>) -> Result<Vec<Reply>> {
    let servers: Vec<_> = ops.iter().map(|op| op.0).collect();
    let replies = servers.into_iter().zip(split::write(router, ops).await);
    replies.map(|(server, reply)| confirmed(router, server, reply)).collect()
}

/// Sends one command, and fails unless its server carried it out.
pub(super) async fn confirm(router: &Router, (server, op): (usize, Op<'_>)) -> Result<Reply> {
    confirmed(router, server, router.send_one(server, op).await)
}

/// Turns a write that a server did not carry out into an error.
pub(super) fn confirmed(router: &Router, server: usize, reply: OpResult) -> Result<Reply> {
    let error = match reply {
        Ok(Reply::Failed(why)) => StoreError::Unavailable(why),
        Ok(reply) => return Ok(reply),
        Err(error) => error,
    };
    let message = format!("writing to {}", router.servers[server].name);
    Err(Error::caused(ErrorKind::Unavailable, message, error))
}
