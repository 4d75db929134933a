//! What must hold of any bytes that are read as a value, a keyspace's item or a notice.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::record::{Codec, Header, checksum};
use crate::last_level::notices::Notice;
use crate::last_level::values::{FORMAT, decode};

/// Recurses in each way that serde has.
#[derive(Serialize, Deserialize)]
enum Tree {
    Leaf,
    One(Box<Tree>),
    Many(Vec<Tree>),
    Named(BTreeMap<String, Tree>),
    Fields { text: String, wide: i128, next: Option<Box<Tree>> },
}

pub(crate) fn value(bytes: &[u8]) {
    let item = [&[FORMAT], bytes].concat();
    let _ = (decode::<Tree>(&item), decode::<serde_json::Value>(&item));
}

pub(crate) fn item(bytes: &[u8]) {
    let Some((header, body)) = Header::parse(&Bytes::copy_from_slice(bytes)) else { return };
    // A reader that takes a load lock writes back what it found.
    if let Ok(again) = header.item(&body) {
        assert_eq!(Header::parse(&again.into()).map(|item| item.1).as_ref(), Some(&body));
    }
    record(header, &body);
}

pub(crate) fn body(bytes: &[u8], compressed: bool) {
    record(Header { compressed, ..Header::default() }, bytes);
}

pub(crate) fn notice(bytes: &[u8]) {
    let Some(again) = Notice::parse(bytes).map(|notice| notice.to_bytes()) else { return };
    assert_eq!(Notice::parse(&again).map(|notice| notice.to_bytes()).as_ref(), Some(&again));
}

/// With the checksum made right, which no fuzzer could do.
fn record(header: Header, body: &[u8]) {
    let header = Header { checksum: checksum(body), ..header };
    Codec::<Tree>::new().record(&header, body);
    Codec::<serde_json::Value>::new().record(&header, body);
}
