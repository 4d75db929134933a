//! Row ids by position, for an integer key with few gaps, as auto-increment makes.

use super::rows::Grid;
use crate::schema::Value;

/// Marks a gap. No table has a row with this id.
const GAP: u32 = u32::MAX;

/// A lookup hashes nothing, and need not compare the row's key.
pub(super) struct Dense {
    first: i64,
    ids: Vec<u32>,
}

impl Dense {
    /// `None` unless the unique `field` holds only integers, which fill half of their span or more.
    pub(super) fn new(rows: &dyn Grid, count: u32, field: usize) -> Option<Self> {
        let key = |id| match rows.cell(id, field) {
            Value::Int(n) => Some(n),
            _ => None,
        };
        let (first, last) = (0..count).try_fold((i64::MAX, i64::MIN), |(first, last), id| {
            key(id).map(|key| (first.min(key), last.max(key)))
        })?;
        let span = Some(last.abs_diff(first)).filter(|&span| span < 2 * u64::from(count))?;
        let mut ids = vec![GAP; span as usize + 1];
        for id in 0..count {
            ids[key(id)?.abs_diff(first) as usize] = id;
        }
        Some(Self { first, ids })
    }

    #[inline]
    pub(super) fn find(&self, key: i64) -> Option<u32> {
        // A key below the first wraps to a position past the last.
        let position = usize::try_from(key.wrapping_sub(self.first).cast_unsigned()).ok()?;
        self.ids.get(position).copied().filter(|&id| id != GAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::Table;

    struct Keys<'a>(&'a [i64]);

    impl Grid for Keys<'_> {
        fn table(&self) -> &Table {
            unreachable!("integers need no collation")
        }

        fn cell(&self, id: u32, _: usize) -> Value<'_> {
            Value::Int(self.0[id as usize])
        }
    }

    fn dense(keys: &[i64]) -> Option<Dense> {
        Dense::new(&Keys(keys), keys.len() as u32, 0)
    }

    #[test]
    fn finds_its_keys_and_no_others() {
        let (min, max) = (i64::MIN, i64::MAX);
        for keys in [&[2, -1, 0][..], &[max, max - 2], &[min + 1, min]] {
            let dense = dense(keys).unwrap();
            for key in [min, min + 1, min + 2, -2, -1, 0, 1, 2, 3, max - 2, max - 1, max] {
                let expected = keys.iter().position(|&own| own == key);
                assert_eq!(dense.find(key), expected.map(|id| id as u32));
            }
        }
    }

    #[test]
    fn leaves_sparse_keys_to_the_hash_table() {
        assert!([&[][..], &[1, 5], &[i64::MIN, i64::MAX]].iter().all(|keys| dense(keys).is_none()));
    }
}
