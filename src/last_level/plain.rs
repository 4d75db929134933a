//! Values that belong to no keyspace.

use bytes::Bytes;

use super::spot::{Spot, confirm_all, name_of, place_of};
use super::{Change, closed};
use crate::Result;
use crate::coherence::Accept;
use crate::coherence::Node;
use crate::coherence::gets;
use crate::coherence::route::head;
use crate::store::{Op, Reply};

const KIND: char = 'v';

fn name_in(node: &Node, key: &str) -> String {
    name_of(&head(node.pins.set_of(key)), key)
}

pub(super) fn require_server(node: &Node, key: &str) -> Result<()> {
    place_of(&node.glance(), &head(node.pins.set_of(key))).map(drop)
}

pub(super) async fn get(node: &Node, keys: &[&str], accept: Accept) -> Result<Vec<Option<Bytes>>> {
    if closed::is_closed(node) {
        node.values.misses.add(keys.len());
        return Ok(vec![None; keys.len()]);
    }
    let view = node.view();
    let spots = keys
        .iter()
        .map(|key| Spot::of(&view, KIND, &name_in(node, key)))
        .collect::<Result<Vec<_>>>()?;
    let gets = spots.iter().map(|Spot { server, key }| (*server, Op::Get { key })).collect();
    let found = |reply| if let Ok(Reply::Found(bytes, _)) = reply { Some(bytes) } else { None };
    let values: Vec<_> = gets::get(&view, accept, gets).await.into_iter().map(found).collect();
    let hits = values.iter().flatten().count();
    node.values.hits.add(hits);
    node.values.misses.add(values.len() - hits);
    Ok(values)
}

/// Tells for each change whether it took effect, which only an `add` may not.
pub(super) async fn apply(node: &Node, changes: &[(String, Change)]) -> Result<Vec<bool>> {
    if !changes.is_empty() && closed::is_closed(node) {
        return Err(closed::error());
    }
    let view = node.view();
    let (mut writes, mut elsewhere) = (Vec::new(), Vec::new());
    for (key, change) in changes {
        let (spot, other) = Spot::both(&view, KIND, &name_in(node, key))?;
        writes.push((spot, change));
        elsewhere.extend(other.map(|spot| (spot, &Change::Delete)));
    }
    let ops = writes.iter().chain(&elsewhere).map(|(Spot { server, key }, change)| match change {
        Change::Set(value, ttl) => (*server, Op::Set { key, value, ttl: Some(*ttl) }),
        Change::Add(value, ttl) => (*server, Op::Add { key, value, ttl: Some(*ttl) }),
        Change::Delete => (*server, Op::Delete { key }),
    });
    let replies = confirm_all(&view, ops.collect()).await?;
    Ok(replies.iter().take(writes.len()).map(|reply| *reply != Reply::Refused).collect())
}
