//! A B+tree over one index. A snapshot never changes, so the tree is built bottom-up with full
//! nodes and no pointers: each level is an array, and a node's children follow from its position.
//!
//! Keys are 64-bit prefixes of the values. Where a prefix does not settle a comparison, the row does.

use std::cmp::Ordering;
use std::ops::Range;

use super::rows::Grid;
use crate::schema::collation::prefix_of;
use crate::schema::{Mapped, Value};

/// Two cache lines of keys.
const FANOUT: usize = 16;

pub(super) struct Tree {
    /// The index's columns, up to the first that cannot be compared in process.
    pub(super) fields: &'static [usize],
    /// The leaves: row ids in index order, `NULL` first.
    pub(super) ids: Vec<u32>,
    /// For each column, the prefixes of `ids`.
    keys: Vec<Option<Prefixes>>,
    /// The levels above the first column's prefixes, root first. A key is its child's last.
    branches: Vec<Vec<u64>>,
}

struct Prefixes {
    numbers: Vec<u64>,
    family: Family,
    exact: bool,
}

/// Prefixes of different families say nothing about each other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Null,
    Int,
    Time,
    Text,
    Bytes,
}

/// Also tells whether the number stands for this value alone.
#[inline]
fn prefix(mapped: &Mapped, value: &Value<'_>) -> Option<(Family, u64, bool)> {
    let unsigned = |n: i64| n.cast_unsigned() ^ 1 << 63;
    Some(match value {
        Value::Null => (Family::Null, 0, true),
        Value::Int(n) => (Family::Int, unsigned(*n), *n != i64::MIN),
        Value::Time(time) => {
            let micros =
                time.seconds.checked_mul(1_000_000)?.checked_add((time.nanos / 1000).into())?;
            (Family::Time, unsigned(micros), time.nanos % 1000 == 0 && micros != i64::MIN)
        }
        Value::Text(text) => (Family::Text, mapped.collation().sort_prefix(text)?, false),
        Value::Bytes(bytes) => (Family::Bytes, prefix_of(bytes, b""), false),
        _ => return None,
    })
}

impl Prefixes {
    /// By row id.
    fn of(rows: &dyn Grid, count: usize, field: usize) -> Option<Self> {
        let (mapped, numbers) = (&rows.table().columns[field], Vec::with_capacity(count));
        let mut prefixes = Self { numbers, family: Family::Null, exact: true };
        for id in 0..count as u32 {
            let (family, number, exact) = prefix(mapped, &rows.cell(id, field))?;
            if prefixes.family == Family::Null {
                prefixes.family = family;
            }
            prefixes.admits(family).then(|| prefixes.numbers.push(number))?;
            prefixes.exact &= exact;
        }
        Some(prefixes)
    }

    #[inline]
    fn admits(&self, family: Family) -> bool {
        family == self.family || family == Family::Null
    }
}

impl Tree {
    /// Rows with equal keys keep the order that `ids` gives them.
    pub(super) fn new(rows: &dyn Grid, fields: &'static [usize], mut ids: Vec<u32>) -> Self {
        let comparable = |&&field: &&usize| {
            let mapped = &rows.table().columns[field];
            let known = |&id: &u32| {
                let value = rows.cell(id, field);
                mapped.compare(&value, &value).is_some()
            };
            mapped.column.comparison.equality && ids.iter().all(known)
        };
        let fields = &fields[..fields.iter().take_while(comparable).count()];
        let mut keys: Vec<_> =
            fields.iter().map(|&field| Prefixes::of(rows, ids.len(), field)).collect();
        sort(rows, &mut ids, fields, &keys);
        for prefixes in keys.iter_mut().flatten() {
            prefixes.numbers = ids.iter().map(|&id| prefixes.numbers[id as usize]).collect();
        }

        let mut branches = Vec::<Vec<u64>>::new();
        if let Some(Some(leaves)) = keys.first() {
            while let level = branches.first().unwrap_or(&leaves.numbers)
                && level.len() > FANOUT
            {
                let parents =
                    level.chunks(FANOUT).filter_map(|node| node.last().copied()).collect();
                branches.insert(0, parents);
            }
        }
        Self { fields, ids, keys, branches }
    }

    /// How many leaves are below `number`.
    #[inline]
    fn descend(&self, leaves: &[u64], number: u64) -> usize {
        if leaves.last().is_none_or(|&last| last < number) {
            return leaves.len();
        }
        let down = |node: usize, level: &[u64]| {
            node * FANOUT + count_below(&level[node * FANOUT..], number)
        };
        down(self.branches.iter().fold(0, |node, level| down(node, level)), leaves)
    }
}

/// How many of the first node's `keys` are below `number`, which is not above all of them.
#[inline]
fn count_below(keys: &[u64], number: u64) -> usize {
    let Some(node) = keys.first_chunk::<FANOUT>() else {
        return keys.partition_point(|&key| key < number);
    };
    // The quarter and then the key, with no branch to mispredict.
    let below = |at: usize| usize::from(node[at] < number);
    let start = 4 * (below(3) + below(7) + below(11));
    start + below(start) + below(start + 1) + below(start + 2)
}

/// Searches one of a tree's columns, within leaves whose columns before it are constant.
pub(super) struct Column<'a> {
    pub(super) rows: &'a dyn Grid,
    pub(super) mapped: &'a Mapped,
    pub(super) tree: &'a Tree,
    pub(super) position: usize,
}

impl Column<'_> {
    /// The part of `within` that equals `operand`.
    #[inline]
    pub(super) fn equal(&self, within: &Range<usize>, operand: &Value<'_>) -> Range<usize> {
        self.seek(within, operand, false)..self.seek(within, operand, true)
    }

    /// The first position in `within` that is not below `operand`, or is above it if `past`.
    #[inline]
    pub(super) fn seek(&self, within: &Range<usize>, operand: &Value<'_>, past: bool) -> usize {
        let mut within = within.clone();
        if let Some(keys) = &self.tree.keys[self.position]
            && let Some((_, number, exact)) =
                prefix(self.mapped, operand).filter(|found| keys.admits(found.0))
        {
            let first_from = |number: Option<u64>| match number {
                None => within.end,
                Some(number) if self.position == 0 => {
                    self.tree.descend(&keys.numbers, number).max(within.start).min(within.end)
                }
                Some(number) => {
                    within.start + keys.numbers[within.clone()].partition_point(|&key| key < number)
                }
            };
            if keys.exact && exact {
                return first_from(number.checked_add(past.into()));
            }
            within = first_from(Some(number))..first_from(number.checked_add(1));
        }
        self.seek_by_rows(within, operand, past)
    }

    #[inline(never)]
    fn seek_by_rows(&self, within: Range<usize>, operand: &Value<'_>, past: bool) -> usize {
        let field = self.tree.fields[self.position];
        let is_before = |&id: &u32| match self.mapped.compare(&self.rows.cell(id, field), operand) {
            Some(Ordering::Equal) => past,
            order => order == Some(Ordering::Less),
        };
        within.start + self.tree.ids[within].partition_point(is_before)
    }
}

/// A stable sort, one column at a time, that looks at rows only where their prefixes tie.
fn sort(rows: &dyn Grid, ids: &mut [u32], fields: &[usize], keys: &[Option<Prefixes>]) {
    let (Some(&field), Some(prefixes), 2..) = (fields.first(), keys.first(), ids.len()) else {
        return;
    };
    let number = |id: &u32| prefixes.as_ref().map_or(0, |prefixes| prefixes.numbers[*id as usize]);
    if !ids.is_sorted_by_key(number) {
        ids.sort_by_cached_key(number);
    }
    let exact = prefixes.as_ref().is_some_and(|prefixes| prefixes.exact);
    if exact && fields.len() == 1 {
        return;
    }
    let mapped = &rows.table().columns[field];
    let order = |a: &u32, b: &u32| {
        mapped.compare(&rows.cell(*a, field), &rows.cell(*b, field)).unwrap_or(Ordering::Equal)
    };
    for tied in ids.chunk_by_mut(|a, b| number(a) == number(b)) {
        if !exact {
            tied.sort_by(order);
        }
        for equal in tied.chunk_by_mut(|a, b| exact || order(a, b).is_eq()) {
            sort(rows, equal, &fields[1..], &keys[1..]);
        }
    }
}
