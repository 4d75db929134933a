//! A hash table of row ids for one unique key.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::integers::Integers;
use super::rows::Grid;
use crate::schema::collation::Collation;
use crate::schema::compare::{as_integer, decimal_parts};
use crate::schema::{Table, Value};

pub(super) struct Hashed {
    pub(super) fields: &'static [usize],
    pub(super) ids: HashTable<u32>,
    /// Rows whose key holds a character that only the server can compare.
    pub(super) strays: Vec<u32>,
    /// Stands in for `ids` if every key is one integer.
    pub(super) integers: Option<Integers>,
    hasher: RandomState,
}

impl Hashed {
    pub(super) fn new(rows: &dyn Grid, count: u32, fields: &'static [usize]) -> Self {
        let integers = if let &[field] = fields { Integers::new(rows, count, field) } else { None };
        let count = if integers.is_some() { 0 } else { count };
        let ids = HashTable::with_capacity(count as usize);
        let mut hashed =
            Self { fields, ids, integers, strays: Vec::new(), hasher: RandomState::default() };
        let mut key = Vec::new();
        for id in 0..count {
            key.clear();
            key.extend(fields.iter().map(|&field| rows.cell(id, field)));
            match hashed.hash(rows.table(), &key) {
                _ if key.iter().any(Value::is_null) => {}
                // It has room for every row, so it never rehashes.
                Some(hash) => drop(hashed.ids.insert_unique(hash, id, |_| 0)),
                None => hashed.strays.push(id),
            }
        }
        hashed
    }

    /// The same for values that the database holds equal.
    #[inline(always)]
    pub(super) fn hash<'v>(&self, table: &Table, key: &[impl Borrow<Value<'v>>]) -> Option<u64> {
        let mut hasher = self.hasher.build_hasher();
        for (position, value) in key.iter().map(Borrow::borrow).enumerate() {
            hasher.write_u64(match value {
                Value::Int(n) => n.cast_unsigned(),
                _ => self.hash_other(table.columns[self.fields[position]].collation(), value)?,
            });
        }
        Some(hasher.finish())
    }

    fn hash_other(&self, collation: &Collation, value: &Value<'_>) -> Option<u64> {
        Some(match value {
            Value::Float(x) => as_integer(*x).map_or(x.to_bits(), i64::cast_unsigned),
            Value::BigUint(n) => *n,
            Value::Time(time) => self.hasher.hash_one((time.seconds, time.nanos)),
            Value::Text(text) if matches!(collation, Collation::Binary) => {
                self.hasher.hash_one(text)
            }
            Value::Text(text) => self.hasher.hash_one(collation.equality_bytes(text)?),
            Value::Bytes(bytes) => self.hasher.hash_one(bytes),
            Value::Decimal(text) => self.hasher.hash_one(decimal_parts(text)),
            _ => 0,
        })
    }

    /// The row with this key of stored values.
    #[inline]
    pub(super) fn find<'v>(&self, rows: &dyn Grid, key: &[impl Borrow<Value<'v>>]) -> Option<u32> {
        match (&self.integers, key.first()?.borrow()) {
            (Some(integers), Value::Int(n)) => integers.find(*n),
            (Some(integers), Value::Float(x)) => integers.find(as_integer(*x)?),
            _ => self.find_hashed(rows, key),
        }
    }

    #[inline(never)]
    fn find_hashed<'v>(&self, rows: &dyn Grid, key: &[impl Borrow<Value<'v>>]) -> Option<u32> {
        let table = rows.table();
        let has_key = |&id: &u32| {
            self.fields.iter().zip(key).all(|(&field, value)| {
                let order = table.columns[field].compare(&rows.cell(id, field), value.borrow());
                order == Some(Ordering::Equal)
            })
        };
        self.ids.find(self.hash(table, key)?, has_key).copied()
    }
}
