//! Last-level values on the cache servers.

use bytes::Bytes;

use super::Change;
use crate::coherence::{Node, Place, View};
use crate::schema::key::{push_escaped, shortened};
use crate::store::{Op, Reply, StoreError};
use crate::{Error, ErrorKind, Result};

pub(super) fn require_servers(view: &View) -> Result<()> {
    view.place("").map(drop).ok_or_else(no_servers)
}

fn no_servers() -> Error {
    Error::new(
        ErrorKind::Usage,
        "the last level needs a cache server; add .servers([\"memory://\"]) or others to the builder",
    )
}

fn name_of(key: &str) -> String {
    let mut name = String::with_capacity(key.len());
    push_escaped(&mut name, key.as_bytes());
    shortened(name)
}

/// The salt keeps a key that leaves a server and comes back from finding its old value there.
fn located(view: &View, name: &str, place: Place) -> (usize, String) {
    (place.server, format!("{}v:{:016x}:{name}", view.prefix, place.salt))
}

pub(super) async fn get(node: &Node, keys: &[&str]) -> Result<Vec<Option<Bytes>>> {
    let view = node.view();
    let locate = |key: &&str| {
        let name = name_of(key);
        Some(located(&view, &name, view.place(&name)?))
    };
    let (servers, keys): (Vec<_>, Vec<_>) =
        keys.iter().map(locate).collect::<Option<_>>().ok_or_else(no_servers)?;
    let ops: Vec<_> = keys.iter().map(|key| Op::Get { key }).collect();
    let found = |reply| if let Ok(Reply::Found(bytes, _)) = reply { Some(bytes) } else { None };
    let values: Vec<_> = view.send(false, &servers, &ops).await.into_iter().map(found).collect();
    let hits = values.iter().flatten().count();
    node.counters.value_hits.add(hits);
    node.counters.value_misses.add(values.len() - hits);
    Ok(values)
}

/// Tells for each change whether it took effect, which only an `add` may not.
pub(crate) async fn apply(node: &Node, changes: &[(String, Change)]) -> Result<Vec<bool>> {
    let view = node.view();
    let (mut writes, mut elsewhere) = (Vec::new(), Vec::new());
    for (key, change) in changes {
        let name = name_of(key);
        writes.push((located(&view, &name, view.place(&name).ok_or_else(no_servers)?), change));
        // While the ring changes, some processes read the key in its other place.
        elsewhere.extend(
            view.other_place(&name).map(|place| (located(&view, &name, place), &Change::Delete)),
        );
    }
    let ops = writes.iter().chain(&elsewhere).map(|((server, key), change)| match change {
        Change::Set(value, ttl) => (*server, Op::Set { key, value, ttl: Some(*ttl) }),
        Change::Add(value, ttl) => (*server, Op::Add { key, value, ttl: Some(*ttl) }),
        Change::Delete => (*server, Op::Delete { key }),
    });
    let (servers, ops): (Vec<_>, Vec<_>) = ops.unzip();
    let replies =
        view.send(false, &servers, &ops).await.into_iter().zip(&servers).take(changes.len());
    let outcome = |(reply, &server): (Result<Reply, StoreError>, &usize)| {
        let error = match reply {
            Ok(Reply::Failed(why)) => StoreError::Unavailable(why),
            Ok(reply) => return Ok(reply != Reply::Refused),
            Err(error) => error,
        };
        Err(Error::caused(
            ErrorKind::Unavailable,
            format!("writing to {}", view.servers[server].name),
            error,
        ))
    };
    replies.map(outcome).collect()
}
