//! Row ids by position, for an integer key with few gaps, as auto-increment makes.

/// Marks a gap. No table has a row with this id.
const GAP: u32 = u32::MAX;

/// A lookup hashes nothing, and need not compare the row's key.
pub(super) struct Dense {
    first: i64,
    ids: Vec<u32>,
}

impl Dense {
    /// `None` unless the rows' `keys` fill half of their span or more.
    pub(super) fn new(keys: &[i64]) -> Option<Self> {
        let (first, last) = (*keys.iter().min()?, *keys.iter().max()?);
        let span = Some(last.abs_diff(first)).filter(|&span| span < 2 * keys.len() as u64)?;
        let mut ids = vec![GAP; span as usize + 1];
        for (key, id) in keys.iter().zip(0..) {
            ids[key.abs_diff(first) as usize] = id;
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
