//! Row ids by a unique key that holds only integers. A lookup looks at no row.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::rows::Grid;

/// Marks a gap. No table has a row with this id.
const GAP: u32 = u32::MAX;

pub(super) enum Integers {
    /// The first key, and ids by their distance from it, for keys that fill half of their span or
    /// more, as auto-increment makes. A lookup hashes nothing, and compares no key.
    Dense(i64, Vec<u32>),
    /// Keys are held as bytes, so that an entry takes twelve and not sixteen.
    Sparse(HashTable<([u8; 8], u32)>, RandomState),
}

impl Integers {
    /// `None` if any row has something else in `field`.
    pub(super) fn new(rows: &dyn Grid, count: u32, field: usize) -> Option<Self> {
        let keys: Vec<_> =
            (0..count).map(|id| rows.cell(id, field).as_int()).collect::<Option<_>>()?;
        if let (Some(&first), Some(last)) = (keys.iter().min(), keys.iter().max())
            && last.abs_diff(first) < 2 * u64::from(count)
        {
            let mut ids = vec![GAP; last.abs_diff(first) as usize + 1];
            keys.iter().zip(0..).for_each(|(key, id)| ids[key.abs_diff(first) as usize] = id);
            return Some(Self::Dense(first, ids));
        }
        let (mut ids, hasher) = (HashTable::with_capacity(keys.len()), RandomState::default());
        for (key, id) in keys.into_iter().zip(0..) {
            // It has room for every row, so it never rehashes.
            ids.insert_unique(hasher.hash_one(key), (key.to_ne_bytes(), id), |_| 0);
        }
        Some(Self::Sparse(ids, hasher))
    }

    #[inline]
    pub(super) fn find(&self, key: i64) -> Option<u32> {
        match self {
            Self::Dense(first, ids) => {
                // A key below the first wraps to a position past the last.
                let position = usize::try_from(key.wrapping_sub(*first).cast_unsigned()).ok()?;
                ids.get(position).copied().filter(|&id| id != GAP)
            }
            Self::Sparse(ids, hasher) => ids
                .find(hasher.hash_one(key), |(own, _)| i64::from_ne_bytes(*own) == key)
                .map(|&(_, id)| id),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{Table, Value};

    impl Grid for Vec<Value<'_>> {
        fn table(&self) -> &Table {
            unreachable!("integers need no collation")
        }

        fn cell(&self, id: u32, _: usize) -> Value<'_> {
            self[id as usize].borrowed()
        }
    }

    #[test]
    fn finds_its_keys_and_no_others() {
        let (min, max) = (i64::MIN, i64::MAX);
        let dense = [&[2, -1, 0][..], &[max, max - 2], &[min + 1, min]];
        for keys in dense.into_iter().chain([&[][..], &[3, -2], &[max, min, 0]]) {
            let rows: Vec<_> = keys.iter().copied().map(Value::Int).collect();
            let integers = Integers::new(&rows, keys.len() as u32, 0).unwrap();
            assert_eq!(matches!(integers, Integers::Dense(..)), dense.contains(&keys));
            for key in [min, min + 1, min + 2, -2, -1, 0, 1, 2, 3, max - 2, max - 1, max] {
                let expected = keys.iter().position(|&own| own == key);
                assert_eq!(integers.find(key), expected.map(|id| id as u32));
            }
        }
    }

    #[test]
    fn leaves_other_keys_to_the_hash_table() {
        for other in [Value::Null, Value::BigUint(u64::MAX), Value::Float(2.0)] {
            assert!(Integers::new(&vec![Value::Int(1), other], 2, 0).is_none());
        }
    }
}
