//! MessagePack for last-level values, whose structure is checked before serde sees it.
//!
//! `rmp_serde` follows enums to any depth, and serde reserves up to 1 MiB for each array that
//! claims to be long, so a few bytes could otherwise exhaust the stack or the heap.

use rmp::Marker;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// How deep values may nest: as deep as `rmp_serde` follows arrays and maps. A debug build's frames
/// are so large that this would overflow one of tokio's stacks.
pub(crate) const MAX_DEPTH: usize = if cfg!(debug_assertions) { 256 } else { 1023 };

/// Leads a value in which types such as `IpAddr` have their human-readable form, and not their compact
/// one. Serde expects that form in whatever it buffers: tagged and untagged enums, and flattened
/// fields. No MessagePack value starts with this byte, so a build that does not know it has a miss.
const READABLE: u8 = 0xc1;

/// The value in the human-readable form, if that differs from `compact` and is sound.
pub(crate) fn readable(value: &(impl Serialize + ?Sized), compact: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(compact.len() + 1);
    bytes.push(READABLE);
    let serializer = rmp_serde::Serializer::new(&mut bytes);
    value.serialize(&mut serializer.with_struct_map().with_human_readable()).ok()?;
    (bytes[1..] != *compact && is_sound(&bytes)).then_some(bytes)
}

/// `None` unless `bytes` are one sound value, and it is a `T`.
pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    is_sound(bytes).then(|| decode_sound(bytes))?
}

/// The same for bytes that [`is_sound`] has passed.
pub(crate) fn decode_sound<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    let Some(body) = bytes.strip_prefix(&[READABLE]) else {
        return rmp_serde::from_slice(bytes).ok();
    };
    T::deserialize(&mut rmp_serde::Deserializer::from_read_ref(body).with_human_readable()).ok()
}

/// Whether `bytes` are one whole value, within [`MAX_DEPTH`].
pub(crate) fn is_sound(bytes: &[u8]) -> bool {
    after_value(bytes.strip_prefix(&[READABLE]).unwrap_or(bytes)).is_some_and(<[u8]>::is_empty)
}

/// What follows the first value, if that is sound.
pub(crate) fn after_value(mut bytes: &[u8]) -> Option<&[u8]> {
    // How many items the innermost array or map still lacks, and those around it.
    let (mut lacking, mut outer) = (1, SmallVec::<[usize; 16]>::new());
    loop {
        while lacking == 0 {
            let Some(next) = outer.pop() else { return Some(bytes) };
            lacking = next;
        }
        lacking -= 1;
        match head(&mut bytes)? {
            Follows::Bytes(count) => bytes = bytes.get(count..)?,
            Follows::Items(_) if outer.len() == MAX_DEPTH => return None,
            Follows::Items(count) => outer.push(std::mem::replace(&mut lacking, count)),
        }
    }
}

enum Follows {
    Bytes(usize),
    Items(usize),
}

/// Takes a marker and its length.
#[inline]
fn head(bytes: &mut &[u8]) -> Option<Follows> {
    use Follows::{Bytes, Items};
    let marker = Marker::from_u8(*bytes.split_off_first()?);
    let mut length = |width: usize| {
        Some(bytes.split_off(..width)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    };
    Some(match marker {
        Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => {
            Bytes(0)
        }
        Marker::U8 | Marker::I8 => Bytes(1),
        Marker::U16 | Marker::I16 | Marker::FixExt1 => Bytes(2),
        Marker::U32 | Marker::I32 | Marker::F32 => Bytes(4),
        Marker::U64 | Marker::I64 | Marker::F64 => Bytes(8),
        Marker::FixStr(count) => Bytes(count.into()),
        Marker::Str8 | Marker::Bin8 => Bytes(length(1)?),
        Marker::Str16 | Marker::Bin16 => Bytes(length(2)?),
        Marker::Str32 | Marker::Bin32 => Bytes(length(4)?),
        // An extension's type takes a byte.
        Marker::FixExt2 => Bytes(3),
        Marker::FixExt4 => Bytes(5),
        Marker::FixExt8 => Bytes(9),
        Marker::FixExt16 => Bytes(17),
        Marker::Ext8 => Bytes(length(1)? + 1),
        Marker::Ext16 => Bytes(length(2)? + 1),
        Marker::Ext32 => Bytes(length(4)?.checked_add(1)?),
        Marker::FixArray(count) => Items(count.into()),
        Marker::Array16 => Items(length(2)?),
        Marker::Array32 => Items(length(4)?),
        Marker::FixMap(count) => Items(2 * usize::from(count)),
        Marker::Map16 => Items(2 * length(2)?),
        Marker::Map32 => Items(length(4)?.checked_mul(2)?),
        Marker::Reserved => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    #[test]
    fn a_value_of_each_marker_ends_where_the_decoder_ends_it() {
        for marker in 0..=u8::MAX {
            for length in [&[2][..], &[0, 2], &[0, 0, 0, 2]] {
                let bytes = [&[marker], length, &[1; 40]].concat();
                let mut rest = &bytes[..];
                let read = rmp_serde::from_read::<_, IgnoredAny>(&mut rest);
                assert_eq!(after_value(&bytes), read.ok().map(|_| rest), "{bytes:x?}");
            }
        }
    }

    #[test]
    fn nesting_ends_at_the_limit() {
        #[derive(Deserialize)]
        enum Chain {
            End,
            Link(#[expect(dead_code)] Box<Chain>),
        }
        for (depth, sound) in [(MAX_DEPTH, true), (MAX_DEPTH + 1, false), (400_000, false)] {
            let nested = |level: &[u8]| [level.repeat(depth), vec![0]].concat();
            assert_eq!(decode::<Chain>(&nested(b"\x81\x01")).is_some(), sound);
            assert_eq!(decode::<serde_json::Value>(&nested(b"\x81\xa1a")).is_some(), sound);
        }
    }

    #[test]
    fn both_forms_are_fixed_and_open() {
        let address = std::net::IpAddr::from([1, 2, 3, 4]);
        let (compact, text) = (&b"\x81\xa2V4\x94\x01\x02\x03\x04"[..], &b"\xc1\xa71.2.3.4"[..]);
        assert_eq!((decode(compact), decode(text)), (Some(address), Some(address)));
        assert_eq!(readable(&address, compact).unwrap(), text);
        assert_eq!(readable("hi", b"\xa2hi"), None);
    }

    #[test]
    fn false_lengths_and_spare_bytes_are_unsound() {
        for bytes in [&b""[..], b"\xdd\xff\xff\xff\xff\x01", b"\xdb\xff\xff\xff\xffa", b"junk"] {
            assert!(!is_sound(bytes), "{bytes:x?}");
        }
    }
}
