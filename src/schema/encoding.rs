//! Rows as MessagePack.
//!
//! A payload is a flag byte, the count and ids of its columns, and then its rows, which are
//! LZ4-compressed if the flag says so. Each row is an array of stored values.

use std::borrow::Cow;

use bytes::Bytes;
use rmp::Marker;
use rmp::encode::{self, ByteBuf};

use super::compare::as_integer;
use super::{Time, Value};

const PLAIN: u8 = 0;
const COMPRESSED: u8 = 1;
const COMPRESS_ABOVE: usize = 4096;

/// The most that an entry's rows may take before compression.
pub(crate) const MAX_ROW_BYTES: usize = 8 << 20;

const TIMESTAMP_EXT: i8 = -1;
const DECIMAL_EXT: i8 = 1;

/// A [`CatalogColumn::id`](super::catalog::CatalogColumn::id).
type ColumnId = [u8; 8];

/// The columns of a struct, as a payload's header lists them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Shape {
    ids: Vec<ColumnId>,
    pub(crate) hash: u64,
}

impl Shape {
    pub(crate) fn new(ids: impl Iterator<Item = u64>) -> Self {
        let ids: Vec<_> = ids.map(u64::to_be_bytes).collect();
        Self { hash: xxhash_rust::xxh3::xxh3_64(ids.as_flattened()), ids }
    }

    /// Tells payloads apart by the columns that they have.
    pub(crate) fn hash_of(payload: &[u8]) -> Option<u64> {
        split(payload).map(|(_, ids, _)| xxhash_rust::xxh3::xxh3_64(ids.as_flattened()))
    }

    /// Whether the payload has the column with this id.
    pub(crate) fn holds(payload: &[u8], column: u64) -> bool {
        split(payload).is_some_and(|(_, ids, _)| ids.contains(&column.to_be_bytes()))
    }

    pub(crate) fn width_of(payload: &[u8]) -> Option<usize> {
        split(payload).map(|(_, ids, _)| ids.len())
    }

    /// The sum of its rows' fingerprints, which is the same for the same rows in any order.
    pub(crate) fn digest(&self, payload: &[u8]) -> Option<u128> {
        let (rows, mut values) = (self.open(payload)?, Vec::new());
        rows.read_into(&mut values)?;
        let rows = values.chunks_exact(self.ids.len().max(1));
        Some(rows.fold(0, |sum: u128, row| sum.wrapping_add(fingerprint(row.iter()))))
    }

    /// Wraps rows that [`write_row`] wrote.
    pub(crate) fn payload(&self, rows: &[u8]) -> Bytes {
        let compressed = (rows.len() > COMPRESS_ABOVE)
            .then(|| lz4_flex::block::compress_prepend_size(rows))
            .filter(|compressed| compressed.len() < rows.len());
        let flag = if compressed.is_some() { COMPRESSED } else { PLAIN };
        let count = (self.ids.len() as u16).to_be_bytes();
        let body = compressed.as_deref().unwrap_or(rows);
        [&[flag][..], &count, self.ids.as_flattened(), body].concat().into()
    }

    /// Whether the payload has all of these columns. Another build may have written more.
    pub(crate) fn accepts(&self, payload: &[u8]) -> bool {
        split(payload)
            .is_some_and(|(_, ids, _)| ids == self.ids || self.positions_in(ids).is_some())
    }

    fn positions_in(&self, ids: &[ColumnId]) -> Option<Vec<usize>> {
        self.ids.iter().map(|id| ids.iter().position(|other| other == id)).collect()
    }

    /// `None` if the payload is damaged or lacks a column.
    pub(crate) fn open<'a>(&self, payload: &'a [u8]) -> Option<Rows<'a>> {
        let (flag, ids, body) = split(payload)?;
        let positions = if ids == self.ids { None } else { Some(self.positions_in(ids)?) };
        let bytes = match flag {
            PLAIN => Cow::Borrowed(body),
            COMPRESSED => Cow::Owned(crate::lz4::decompress(body, MAX_ROW_BYTES)?),
            _ => return None,
        };
        Some(Rows { bytes, width: ids.len(), positions })
    }
}

fn split(payload: &[u8]) -> Option<(u8, &[ColumnId], &[u8])> {
    let (&[flag, high, low], rest) = payload.split_first_chunk()?;
    let (ids, body) = rest.split_at_checked(usize::from(u16::from_be_bytes([high, low])) * 8)?;
    Some((flag, ids.as_chunks().0, body))
}

/// An opened payload.
pub(crate) struct Rows<'a> {
    bytes: Cow<'a, [u8]>,
    width: usize,
    positions: Option<Vec<usize>>,
}

impl Rows<'_> {
    /// Appends every row's values, in the order of the shape that opened it. `None` if damaged.
    pub(crate) fn read_into<'a>(&'a self, values: &mut Vec<Value<'a>>) -> Option<()> {
        let mut input = Input(&self.bytes);
        while !input.0.is_empty() {
            if rmp::decode::read_array_len(&mut input.0).ok()? as usize != self.width {
                return None;
            }
            let start = values.len();
            for _ in 0..self.width {
                values.push(input.value(true)?);
            }
            if let Some(positions) = &self.positions {
                let row = values.split_off(start);
                values.extend(positions.iter().map(|&position| row[position].clone()));
            }
        }
        Some(())
    }
}

pub(crate) fn write_row(out: &mut ByteBuf, row: &[Value<'_>]) {
    // Writing to memory cannot fail.
    let _ = encode::write_array_len(out, row.len() as u32);
    for value in row {
        let _ = match value {
            Value::Null | Value::Invalid(_) => encode::write_nil(out).ok(),
            Value::Int(n) => encode::write_sint(out, *n).ok().map(drop),
            Value::BigUint(n) => encode::write_u64(out, *n).ok(),
            Value::Float(x) => encode::write_f64(out, *x).ok(),
            Value::Text(text) => encode::write_str(out, text).ok(),
            Value::Bytes(bytes) => encode::write_bin(out, bytes).ok(),
            Value::Decimal(text) => write_ext(out, DECIMAL_EXT, &[text.as_bytes()]),
            Value::Time(time) => write_ext(
                out,
                TIMESTAMP_EXT,
                &[&time.nanos.to_be_bytes(), &time.seconds.to_be_bytes()],
            ),
            Value::Array(items) => {
                write_row(out, items);
                None
            }
        };
    }
}

fn write_ext(out: &mut ByteBuf, ext: i8, parts: &[&[u8]]) -> Option<()> {
    let len = parts.iter().map(|part| part.len() as u32).sum();
    encode::write_ext_meta(out, len, ext).ok()?;
    parts.iter().for_each(|part| out.as_mut_vec().extend_from_slice(part));
    Some(())
}

/// A digest of stored values, to tell whether a row has changed.
pub(crate) fn fingerprint<'a>(values: impl Iterator<Item = &'a Value<'a>>) -> u128 {
    let mut out = ByteBuf::with_capacity(256);
    for value in values {
        // SQLite may hand back the same whole number as an integer or as a float.
        let whole = if let Value::Float(x) = value { as_integer(*x).map(Value::Int) } else { None };
        write_row(&mut out, std::slice::from_ref(whole.as_ref().unwrap_or(value)));
    }
    xxhash_rust::xxh3::xxh3_128(out.as_slice())
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    #[inline]
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn len(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)))
    }

    #[inline]
    fn value(&mut self, outermost: bool) -> Option<Value<'a>> {
        let [byte] = self.fixed()?;
        // The markers of each sized family are consecutive, and double the width of the length.
        let width = |first: Marker| 1usize << (byte - first.to_u8());
        Some(match Marker::from_u8(byte) {
            Marker::Null => Value::Null,
            Marker::FixPos(n) => Value::Int(n.into()),
            Marker::FixNeg(n) => Value::Int(n.into()),
            Marker::U8 => Value::Int(u8::from_be_bytes(self.fixed()?).into()),
            Marker::U16 => Value::Int(u16::from_be_bytes(self.fixed()?).into()),
            Marker::U32 => Value::Int(u32::from_be_bytes(self.fixed()?).into()),
            Marker::U64 => u64::from_be_bytes(self.fixed()?).into(),
            Marker::I8 => Value::Int(i8::from_be_bytes(self.fixed()?).into()),
            Marker::I16 => Value::Int(i16::from_be_bytes(self.fixed()?).into()),
            Marker::I32 => Value::Int(i32::from_be_bytes(self.fixed()?).into()),
            Marker::I64 => Value::Int(i64::from_be_bytes(self.fixed()?)),
            Marker::F64 => Value::Float(f64::from_be_bytes(self.fixed()?)),
            Marker::FixStr(len) => Value::Text(self.text(len.into())?),
            Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                let len = self.len(width(Marker::Str8))?;
                Value::Text(self.text(len)?)
            }
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                let len = self.len(width(Marker::Bin8))?;
                Value::Bytes(self.take(len)?.into())
            }
            Marker::FixExt1
            | Marker::FixExt2
            | Marker::FixExt4
            | Marker::FixExt8
            | Marker::FixExt16 => self.ext(width(Marker::FixExt1))?,
            Marker::Ext8 | Marker::Ext16 | Marker::Ext32 => {
                let len = self.len(width(Marker::Ext8))?;
                self.ext(len)?
            }
            Marker::FixArray(len) if outermost => self.array(len.into())?,
            Marker::Array16 | Marker::Array32 if outermost => {
                let len = self.len(2 * width(Marker::Array16))?;
                self.array(len)?
            }
            _ => return None,
        })
    }

    fn text(&mut self, len: usize) -> Option<Cow<'a, str>> {
        str::from_utf8(self.take(len)?).ok().map(Cow::Borrowed)
    }

    fn ext(&mut self, len: usize) -> Option<Value<'a>> {
        match (i8::from_be_bytes(self.fixed()?), len) {
            (DECIMAL_EXT, _) => self.text(len).map(Value::Decimal),
            (TIMESTAMP_EXT, 12) => {
                let nanos = u32::from_be_bytes(self.fixed()?);
                Some(Value::Time(Time::new(i64::from_be_bytes(self.fixed()?), nanos)))
            }
            _ => None,
        }
    }

    fn array(&mut self, len: usize) -> Option<Value<'a>> {
        (0..len).map(|_| self.value(false)).collect::<Option<_>>().map(Value::Array)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<Value<'static>> {
        let mut row = vec![Value::Null, Value::BigUint(u64::MAX), Value::Float(-0.5)];
        row.extend((0..64).flat_map(|bits| [i64::MAX >> bits, i64::MIN >> bits]).map(Value::Int));
        for len in [0, 1, 2, 4, 8, 16, 31, 32, 255, 256, 70_000] {
            row.push(Value::Text("x".repeat(len).into()));
            row.push(Value::Decimal("1".repeat(len).into()));
            row.push(Value::Bytes(vec![7; len].into()));
            row.push(Value::Array(vec![Value::Int(1); len]));
        }
        row.push(Value::Time(Time::new(-1, 999_999_999)));
        row
    }

    fn payload_of(shape: &Shape, row: &[Value<'_>]) -> Bytes {
        let mut out = ByteBuf::new();
        write_row(&mut out, row);
        shape.payload(out.as_slice())
    }

    fn read(shape: &Shape, payload: &[u8]) -> Option<Vec<Value<'static>>> {
        let (rows, mut values) = (shape.open(payload)?, Vec::new());
        rows.read_into(&mut values)?;
        Some(values.into_iter().map(Value::into_owned).collect())
    }

    #[test]
    fn every_value_survives_compression() {
        let row = sample();
        let shape = Shape::new(0..row.len() as u64);
        let payload = payload_of(&shape, &row);
        assert!(payload.len() < 10_000);
        assert_eq!(read(&shape, &payload), Some(row));
    }

    #[test]
    fn a_struct_reads_a_payload_with_more_columns_but_not_fewer() {
        let payload = payload_of(&Shape::new(1..4), &[10, 20, 30].map(Value::Int));
        let narrow = Shape::new([3, 1].into_iter());
        assert_eq!(read(&narrow, &payload), Some(vec![Value::Int(30), Value::Int(10)]));
        assert!(!Shape::new(1..5).accepts(&payload));
    }

    #[test]
    fn damage_is_a_miss_or_whole_rows() {
        let row = sample();
        let shape = Shape::new(0..row.len() as u64);
        let (payload, mut rng) = (payload_of(&shape, &row), fastrand::Rng::with_seed(1));
        for _ in 0..200 {
            let mut damaged = payload.to_vec();
            damaged[rng.usize(..payload.len())] = rng.u8(..);
            assert!(read(&shape, &damaged).is_none_or(|values| values.len() % row.len() == 0));
            assert_eq!(read(&shape, &payload[..rng.usize(..payload.len())]), None);
        }
    }
}
