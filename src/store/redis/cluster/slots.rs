//! Which slot a key is in, and who a node says has each slot.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crc::{CRC_16_XMODEM, Crc};
use redis::Value;

use crate::store::address::Place;
use crate::store::redis::connection::RedisConnection;
use crate::store::{Result, mismatch, unavailable};

pub(super) const SLOTS: usize = 16384;

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

pub(super) fn slot_of(key: &str) -> usize {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    usize::from(CRC.checksum(hashed.as_bytes())) % SLOTS
}

pub(super) struct Shard {
    pub(super) place: Place,
    pub(super) slots: Vec<RangeInclusive<usize>>,
}

/// The primaries that have slots, by node id. Never empty.
pub(super) type Shards = BTreeMap<String, Shard>;

/// What `node` knows of the cluster, unless it finds the cluster down or itself cut off.
pub(super) async fn survey(node: &RedisConnection) -> Result<Shards> {
    let mut questions = redis::pipe();
    questions.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("SLOTS");
    let (info, ranges): (String, Vec<Vec<Value>>) =
        questions.query_async(&mut node.socket()).await.map_err(unavailable)?;
    if !info.lines().any(|line| line == "cluster_state:ok") || ranges.is_empty() {
        return Err(unavailable(format!("{} finds the cluster down", node.endpoint.place)));
    }
    let mut shards = Shards::new();
    for range in &ranges {
        let (id, place, slots) = parse_range(range, &node.endpoint.place).ok_or_else(mismatch)?;
        shards.entry(id).or_insert(Shard { place, slots: Vec::new() }).slots.push(slots);
    }
    Ok(shards)
}

fn parse_range(range: &[Value], asked: &Place) -> Option<(String, Place, RangeInclusive<usize>)> {
    let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = range else {
        return None;
    };
    let [host, Value::Int(port), Value::BulkString(id), ..] = &primary[..] else { return None };
    let host = match host {
        Value::BulkString(host) => str::from_utf8(host).ok()?,
        Value::Nil => "",
        _ => return None,
    };
    let slot = |number: i64| usize::try_from(number).ok().filter(|&slot| slot < SLOTS);
    let place = announced(host, u16::try_from(*port).ok()?, asked);
    Some((String::from_utf8(id.clone()).ok()?, place, slot(*first)?..=slot(*last)?))
}

/// A node leaves the host out to mean the one by which it was reached.
pub(super) fn announced(host: &str, port: u16, asked: &Place) -> Place {
    match asked {
        Place::Tcp { host: same, .. } if host.is_empty() => Place::Tcp { host: same.clone(), port },
        _ => Place::Tcp { host: host.to_owned(), port },
    }
}
