//! A keyspace's entry, and its form on a server.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lz4_flex::block::compress_prepend_size;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::last_level::values::{check_depth, too_large, unserializable};
use crate::store::MAX_VALUE;
use crate::{Error, Result, lz4, message_pack};

const FORMAT: u8 = 1;

pub(super) const NO_LOCK: (u64, u64) = (0, 0);

/// The most that a value may take before compression.
const MAX_PLAIN: usize = 16 << 20;

/// Times are in milliseconds since 1970.
#[derive(Debug)]
pub(super) struct Record<V> {
    /// `None` if the loader found nothing.
    pub(super) value: Option<Arc<V>>,
    /// Drawn at each write, and never 0.
    pub(super) version: u64,
    pub(super) fresh_until: u64,
    /// Until then it may be served stale.
    pub(super) expires: u64,
    pub(super) tags: Vec<String>,
}

impl<V> Clone for Record<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), tags: self.tags.clone(), ..*self }
    }
}

pub(super) fn version_of<V>(record: Option<&Record<V>>) -> u64 {
    record.map_or(0, |record| record.version)
}

pub(super) fn after(now: u64, duration: Duration) -> u64 {
    now.saturating_add(duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
}

pub(super) fn until(now: u64, time: u64) -> Duration {
    Duration::from_millis(time.saturating_sub(now))
}

/// An item is the format's number, this as a MessagePack array, and then the value.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Header {
    /// The keyspace's generation on this server, and the name of the value's type, hashed together.
    pub(super) terms: u64,
    /// A loader's id, and until when others should leave the key to it.
    pub(super) load_lock: (u64, u64),
    /// 0 for a load lock with no record beneath it.
    pub(super) version: u64,
    pub(super) fresh_until: u64,
    pub(super) expires: u64,
    /// Each tag with the token that it had.
    pub(super) tags: Vec<(String, u64)>,
    pub(super) compressed: bool,
    /// Of the value as it is stored.
    pub(super) checksum: u32,
}

impl Header {
    pub(super) fn parse(item: &Bytes) -> Option<(Self, Bytes)> {
        let rest = item.strip_prefix(&[FORMAT])?;
        let body = message_pack::after_value(rest)?;
        let header = rmp_serde::from_slice(&rest[..rest.len() - body.len()]).ok()?;
        Some((header, item.slice_ref(body)))
    }

    pub(super) fn item(&self, body: &[u8]) -> Result<Vec<u8>> {
        let mut item = vec![FORMAT];
        rmp_serde::encode::write(&mut item, self).map_err(unserializable)?;
        item.extend_from_slice(body);
        // Room is left for a load lock.
        let limit = MAX_VALUE - if self.load_lock.0 == 0 { 16 } else { 0 };
        if item.len() > limit { Err(too_large(item.len(), limit)) } else { Ok(item) }
    }
}

pub(super) fn checksum(body: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(body) as u32
}

/// Refuses a value that no read would find. It keeps the compact form where that reads back the
/// same, since it is smaller and every build knows it.
fn encode<V: Serialize + DeserializeOwned>(value: &V) -> Result<Vec<u8>> {
    let compact = rmp_serde::to_vec_named(value).map_err(unserializable)?;
    check_depth(&compact)?;
    let read = message_pack::decode::<V>(&compact);
    if let Some(readable) = message_pack::readable(value, &compact) {
        // An untagged enum may have been read as another variant.
        let again = read.as_ref().and_then(|read| message_pack::readable(read, &compact));
        if again.as_ref() != Some(&readable) && message_pack::decode::<V>(&readable).is_some() {
            return Ok(readable);
        }
    }
    let name = std::any::type_name::<V>();
    read.map(|_| compact).ok_or_else(|| {
        Error::conversion(format!(
            "the value cannot be read back as a {name}; make its Deserialize accept what its Serialize writes"
        ))
    })
}

/// Serde for `V`, behind pointers, so that only keyspaces with servers need it.
pub(super) struct Codec<V> {
    encode: fn(&V) -> Result<Vec<u8>>,
    decode: fn(&[u8]) -> Option<V>,
    /// The same for types of the same name, wherever they are defined.
    pub(super) type_id: u64,
}

impl<V> Codec<V> {
    pub(super) fn new() -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        let pieces =
            std::any::type_name::<V>().split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
        let name: String = pieces.filter(|piece| !piece.ends_with(':')).collect();
        let type_id = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
        Self { encode, decode: |bytes| message_pack::decode(bytes), type_id }
    }

    /// The body of an item, which is empty for a missing key, and whether it is compressed.
    pub(super) fn body(&self, value: Option<&V>, compress_above: usize) -> Result<(Vec<u8>, bool)> {
        let plain = value.map(self.encode).transpose()?.unwrap_or_default();
        if plain.len() > MAX_PLAIN {
            return Err(too_large(plain.len(), MAX_PLAIN));
        }
        let packed = (plain.len() > compress_above).then(|| compress_prepend_size(&plain));
        let smaller = packed.filter(|packed| packed.len() < plain.len());
        Ok(smaller.map_or((plain, false), |packed| (packed, true)))
    }

    /// `None` for a damaged item, or one that this `V` does not fit.
    pub(super) fn record(&self, header: &Header, body: &[u8]) -> Option<Record<V>> {
        if header.checksum != checksum(body) {
            return None;
        }
        let plain = if header.compressed {
            Cow::Owned(lz4::decompress(body, MAX_PLAIN)?)
        } else {
            Cow::Borrowed(body)
        };
        let value = if plain.is_empty() { None } else { Some(Arc::new((self.decode)(&plain)?)) };
        let tags = header.tags.iter().map(|(tag, _)| tag.clone()).collect();
        let Header { version, fresh_until, expires, .. } = *header;
        Some(Record { value, version, fresh_until, expires, tags })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_of_the_first_format_opens() {
        let item = Bytes::from_static(
            b"\x01\x98\x05\x92\x00\x00\x07\x08\x09\x91\x92\xa1t\x03\xc2\xce\x90\xe4\xb2\x0f\xa2hi",
        );
        let (header, body) = Header::parse(&item).unwrap();
        assert_eq!(header.checksum, checksum(&body));
        assert!(Codec::<String>::new().record(&header, b"\xa2ho").is_none());
        let record = Codec::<String>::new().record(&header, &body).unwrap();
        assert_eq!((record.value.unwrap().as_str(), record.version, record.expires), ("hi", 7, 9));
        assert_eq!(
            (header.item(&body).unwrap(), record.tags),
            (item.to_vec(), vec!["t".to_owned()])
        );
        assert_eq!(Codec::<Vec<String>>::new().type_id, xxhash_rust::xxh3::xxh3_64(b"Vec<String>"));
        for len in 0..item.len() - body.len() {
            assert!(Header::parse(&item.slice(..len)).is_none());
        }
    }
}
