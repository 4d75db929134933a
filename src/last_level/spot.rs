//! Where a last-level item lives, and whether a write reached it.

use crate::coherence::{Place, View, split};
use crate::schema::key::{push_escaped, shortened};
use crate::store::{Op, Reply, StoreError};
use crate::{Error, ErrorKind, Result};

/// A key on one server.
#[derive(Debug, Clone)]
pub(super) struct Spot {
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

pub(super) fn place_of(view: &View, name: &str) -> Result<Place> {
    view.place(name).ok_or_else(|| {
        let message = "the last level needs a cache server; add .servers([\"memory://\"]) or others to the builder";
        Error::new(ErrorKind::Usage, message)
    })
}

impl Spot {
    /// Where the item of this kind and name is read.
    pub(super) fn of(view: &View, kind: char, name: &str) -> Result<Self> {
        Ok(Self::at(view, kind, name, place_of(view, name)?))
    }

    /// The same, and while the ring changes, where some processes read it instead.
    pub(super) fn both(view: &View, kind: char, name: &str) -> Result<(Self, Option<Self>)> {
        let other = view.other_place(name).map(|place| Self::at(view, kind, name, place));
        Ok((Self::of(view, kind, name)?, other))
    }

    /// The salt keeps a key that leaves a server and comes back from finding its old value there.
    fn at(view: &View, kind: char, name: &str, place: Place) -> Self {
        let mut key = String::with_capacity(view.prefix.len() + 19 + name.len());
        key.push_str(&view.prefix);
        key.extend([kind, ':']);
        let digit = |at: usize| b"0123456789abcdef"[(place.salt >> (60 - 4 * at)) as usize & 15];
        key.push_str(str::from_utf8(&std::array::from_fn::<_, 16, _>(digit)).unwrap_or_default());
        key.push(':');
        key.push_str(name);
        Self { server: place.server, key }
    }
}

/// Writes, and fails unless every server carried its part out.
pub(super) async fn confirm_all(view: &View, ops: Vec<(usize, Op<'_>)>) -> Result<Vec<Reply>> {
    let servers: Vec<_> = ops.iter().map(|op| op.0).collect();
    let replies = split::write(view, ops).await;
    servers.into_iter().zip(replies).map(|(server, reply)| confirmed(view, server, reply)).collect()
}

/// Turns a write that a server did not carry out into an error.
pub(super) fn confirmed(
    view: &View,
    server: usize,
    reply: Result<Reply, StoreError>,
) -> Result<Reply> {
    let error = match reply {
        Ok(Reply::Failed(why)) => StoreError::Unavailable(why),
        Ok(reply) => return Ok(reply),
        Err(error) => error,
    };
    Err(Error::caused(
        ErrorKind::Unavailable,
        format!("writing to {}", view.servers[server].name),
        error,
    ))
}
