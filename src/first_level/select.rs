//! Answers a query with row ids. It is not generic, so it is compiled once for all structs.

use super::indexes::{Found, Indexes};
use super::rows::{Grid, Row};
use super::search::{Applied, Scan, best_scan};
use crate::query::ast::{Expr, Select};
use crate::query::evaluate::{arrange, matches, page_end};
use crate::query::prove::{Reason, prepare, prove_order};
use crate::schema::Table;

/// How many rows go through the filters together: one for each bit of a mask.
const BATCH: usize = u64::BITS as usize;

/// The positions of the bits that are set, lowest first.
#[inline]
fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

/// The filters that an index has left to be checked row by row.
struct Sieve<'a> {
    rows: &'a dyn Grid,
    table: &'a Table,
    filters: &'a [Expr],
    applied: Applied,
}

impl Sieve<'_> {
    /// Adds those rows that pass, of a batch that is not empty.
    fn sift(&self, batch: &[u32], found: &mut Found) -> Result<(), Reason> {
        let Self { rows, table, filters, applied } = *self;
        let mut passing = u64::MAX >> (BATCH - batch.len());
        for (_, filter) in filters.iter().enumerate().filter(|(at, _)| !applied.has(*at)) {
            for at in bits(passing) {
                // With no branch on the answer, which the processor could not predict.
                passing ^= u64::from(!matches(filter, table, Row { rows, id: batch[at] })?) << at;
            }
        }
        bits(passing).for_each(|at| found.push(batch[at]));
        Ok(())
    }

    /// Adds the scan's rows that pass, and looks at none beyond the one that makes them `enough`.
    fn collect(
        &self,
        leaves: &[u32],
        scan: &Scan,
        backwards: bool,
        enough: usize,
        found: &mut Found,
    ) -> Result<(), Reason> {
        let mut ranges = scan.ranges.iter().map(|range| &leaves[range.clone()]);
        while let Some(mut rest) = if backwards { ranges.next_back() } else { ranges.next() } {
            while let from = found.len()
                && let count @ 1.. = rest.len().min(enough - from).min(BATCH)
            {
                let batch;
                if backwards {
                    (rest, batch) = rest.split_at(rest.len() - count);
                    self.sift(batch, found)?;
                    found[from..].reverse();
                } else {
                    (batch, rest) = rest.split_at(count);
                    self.sift(batch, found)?;
                }
            }
        }
        Ok(())
    }
}

impl Indexes {
    /// Returns the columns of the index that found the rows; none if every row was looked at.
    pub(super) fn select(
        &self,
        rows: &dyn Grid,
        select: &Select,
        found: &mut Found,
    ) -> Result<&'static [usize], Reason> {
        let table = rows.table();
        let filters = &*prepare(select, table)?;
        prove_order(select, table)?;
        let (mut order, end) = (select.total_order(table), page_end(select));

        let index = if let Some((index, applied)) = self.by_unique_key(rows, filters, found) {
            if !applied.covers(filters) {
                let sieve = Sieve { rows, table, filters, applied };
                let candidates = std::mem::take(found);
                candidates.chunks(BATCH).try_for_each(|batch| sieve.sift(batch, found))?;
            }
            index
        } else {
            let scan = best_scan(rows, &self.trees, filters, &order, end).ok_or(Reason::NoIndex)?;
            let backwards = scan.ordered && order.last().is_some_and(|sort| sort.descending);
            let enough = if scan.ordered { end } else { usize::MAX };
            let sieve = Sieve { rows, table, filters, applied: scan.applied };
            sieve.collect(&self.trees[scan.tree].ids, &scan, backwards, enough, found)?;
            let used = scan.applied.any() || scan.ordered && !order.is_empty();
            if scan.ordered {
                order.clear();
            }
            if used { table.indexes[scan.tree].fields } else { &[] }
        };

        if !order.is_empty() || select.is_paged() {
            let mut ids = std::mem::take(found).into_vec();
            arrange(&mut ids, |&id| Row { rows, id }, &order, select, table)?;
            *found = Found::from_vec(ids);
        }
        Ok(index)
    }
}
