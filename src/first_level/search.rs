//! Picks the index that leaves the fewest rows to look at.

use std::ops::Range;

use smallvec::SmallVec;

use super::rows::Grid;
use super::tree::{Column, Tree};
use crate::query::ast::{Comparator, Expr, Sort};
use crate::schema::sql_type::Dialect;
use crate::schema::{Table, Value};

/// Past this many ranges, further `IN` lists are checked row by row.
const MAX_RANGES: usize = 65_536;

/// Checking this many rows costs no more than searching another tree.
const FEW_ROWS: usize = 24;

/// The filters that an index has already applied, by position.
#[derive(Clone, Copy, Default)]
pub(super) struct Applied(u64);

impl Applied {
    #[inline]
    pub(super) fn add(&mut self, position: usize) {
        self.0 |= 1u64.unbounded_shl(position as u32);
    }

    #[inline]
    pub(super) fn has(self, position: usize) -> bool {
        self.0.unbounded_shr(position as u32) & 1 == 1
    }

    #[inline]
    pub(super) fn any(self) -> bool {
        self.0 != 0
    }

    #[inline]
    pub(super) fn covers(self, filters: &[Expr]) -> bool {
        self.0.count_ones() as usize == filters.len()
    }
}

/// The first filter that confines `field` to some values: its position, those, and whether it is `IS NULL`.
#[inline]
pub(super) fn choices(filters: &[Expr], field: usize) -> Option<(usize, &[Value<'static>], bool)> {
    let mut filters = filters.iter().enumerate();
    filters.find_map(|(at, filter)| filter.choices(field).map(|(values, null)| (at, values, null)))
}

/// Parts of one tree's leaves, in order.
pub(super) struct Scan {
    pub(super) tree: usize,
    pub(super) ranges: SmallVec<[Range<usize>; 2]>,
    pub(super) applied: Applied,
    /// Whether the leaves are already in the query's order, or in its reverse if that is descending.
    pub(super) ordered: bool,
}

pub(super) fn best_scan(
    rows: &dyn Grid,
    trees: &[Tree],
    filters: &[Expr],
    order: &[Sort],
    wanted: usize,
) -> Option<Scan> {
    let (table, mut best) = (rows.table(), None::<(usize, Scan)>);
    for (position, tree) in trees.iter().enumerate() {
        let mut scan = Scan {
            tree: position,
            ranges: SmallVec::from_buf_and_len([0..tree.ids.len(), 0..0], 1),
            applied: Applied::default(),
            ordered: false,
        };
        let fixed = narrow(rows, table, tree, filters, &mut scan);
        scan.ordered = order.is_empty() || is_ordered(table, &trees[0], tree, fixed, order);
        let count: usize = scan.ranges.iter().map(ExactSizeIterator::len).sum();
        let cost = match (scan.ordered, scan.applied.covers(filters)) {
            (true, true) => count.min(wanted),
            (true, false) => count,
            (false, _) => count.saturating_mul(4),
        };
        if best.as_ref().is_none_or(|(least, _)| cost < *least) {
            best = Some((cost, scan));
            if fixed > 0 && cost <= FEW_ROWS {
                break;
            }
        }
    }
    best.map(|(_, scan)| scan)
}

/// Applies equality to a prefix of the tree's columns and a range to the next. Returns how many
/// leading columns have a single value.
fn narrow(rows: &dyn Grid, table: &Table, tree: &Tree, filters: &[Expr], scan: &mut Scan) -> usize {
    let mut fixed = 0;
    for (position, &field) in tree.fields.iter().enumerate() {
        let column = Column { rows, mapped: &table.columns[field], tree, position };
        let few = |found: &(_, &[Value<'_>], _)| found.1.len() * scan.ranges.len() <= MAX_RANGES;
        let Some((filter, values, null)) = choices(filters, field).filter(few) else {
            bound(&column, field, filters, scan);
            break;
        };
        scan.applied.add(filter);
        fixed += usize::from(fixed == position && values.len() == 1);
        if let ([within], [value]) = (&mut scan.ranges[..], values)
            && !value.is_null()
        {
            *within = column.equal(within, value);
            continue;
        }
        for within in std::mem::take(&mut scan.ranges) {
            let values = values.iter().filter(|value| null || !value.is_null());
            scan.ranges.extend(values.map(|value| column.equal(&within, value)));
        }
        if scan.ranges.len() > 1 {
            scan.ranges.retain(|range| range.start < range.end);
            scan.ranges.sort_unstable_by_key(|range| range.start);
            scan.ranges.dedup();
        }
    }
    fixed
}

fn bound(column: &Column<'_>, field: usize, filters: &[Expr], scan: &mut Scan) {
    let nullable = column.mapped.column.nullable;
    for (position, filter) in filters.iter().enumerate() {
        let Expr::Compare(compared, comparator, value) = filter else { continue };
        if *compared != field || comparator.is_equality() || value.is_null() {
            continue;
        }
        scan.applied.add(position);
        for range in &mut scan.ranges {
            let at =
                column.seek(range, value, matches!(comparator, Comparator::Gt | Comparator::Le));
            *range = match comparator {
                Comparator::Gt | Comparator::Ge => at..range.end,
                // NULL sorts first, but is below nothing.
                _ if nullable => column.seek(&(range.start..at), &Value::Null, true)..at,
                _ => range.start..at,
            };
        }
    }
}

fn is_ordered(table: &Table, primary: &Tree, tree: &Tree, fixed: usize, order: &[Sort]) -> bool {
    let constant = |field: &usize| tree.fields[..fixed].contains(field);
    // Ties were left in the primary key's order.
    let ties = primary.fields.iter().filter(|field| !tree.fields.contains(field));
    let mut leaves = tree.fields[fixed..].iter().chain(ties);
    order.iter().filter(|sort| !constant(&sort.field)).all(|sort| {
        let column = &table.columns[sort.field].column;
        leaves.next() == Some(&sort.field)
            && sort.descending == order[order.len() - 1].descending
            && column.comparison.order.as_ref() == Some(&column.comparison.collation)
            && !(column.nullable && table.dialect == Dialect::Postgres)
    })
}
