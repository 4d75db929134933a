//! Filters, sorts and pages rows in process, for queries that [`prove`](super::prove) let through.

use std::cmp::Ordering;

use super::ast::{Comparator, Expr, Select, Sort};
use super::prove::{Reason, SORTED_ABOVE};
use crate::schema::collation::Collation;
use crate::schema::{Mapped, Table, Value};

/// A row's stored values, by field.
pub(crate) trait Cells: Copy {
    fn cell(&self, field: usize) -> Value<'_>;
}

impl Cells for &[Value<'_>] {
    #[inline]
    fn cell(&self, field: usize) -> Value<'_> {
        self[field].borrowed()
    }
}

/// SQL's three truth values, ordered so that `AND` is the least and `OR` the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    False,
    Null,
    True,
}

impl From<bool> for Truth {
    #[inline]
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

#[inline]
pub(crate) fn matches(filter: &Expr, table: &Table, row: impl Cells) -> Result<bool, Reason> {
    if let Expr::Compare(field, comparator, Value::Int(operand)) = filter
        && let Value::Int(value) = row.cell(*field)
    {
        return Ok(comparator.holds(value.cmp(operand)));
    }
    if let Expr::Compare(field, Comparator::Eq, Value::Text(operand)) = filter
        && matches!(table.columns[*field].collation(), Collation::Binary)
        && let Value::Text(value) = row.cell(*field)
    {
        return Ok(value == *operand);
    }
    Ok(truth(filter, table, row)? == Truth::True)
}

fn truth(expr: &Expr, table: &Table, row: impl Cells) -> Result<Truth, Reason> {
    Ok(match expr {
        Expr::Compare(field, comparator, operand) => {
            let value = row.cell(*field);
            if value.is_null() || operand.is_null() {
                return Ok(Truth::Null);
            }
            let order = table.columns[*field].compare(&value, operand);
            comparator.holds(order.ok_or(Reason::Stored(*field))?).into()
        }
        Expr::In(field, operands) => is_in(&table.columns[*field], &row.cell(*field), operands)
            .ok_or(Reason::Stored(*field))?,
        Expr::IsNull(field) => row.cell(*field).is_null().into(),
        Expr::And(all) => all.iter().try_fold(Truth::True, |so_far, expr| match so_far {
            Truth::False => Ok(so_far),
            _ => Ok(so_far.min(truth(expr, table, row)?)),
        })?,
        Expr::Or(any) => any.iter().try_fold(Truth::False, |so_far, expr| match so_far {
            Truth::True => Ok(so_far),
            _ => Ok(so_far.max(truth(expr, table, row)?)),
        })?,
        Expr::Not(inner) => match truth(inner, table, row)? {
            Truth::Null => Truth::Null,
            known => (known == Truth::False).into(),
        },
        Expr::InRows(..) | Expr::Like(..) | Expr::Raw(_) | Expr::TooDeep => {
            return Err(Reason::RawSql);
        }
    })
}

fn is_in(mapped: &Mapped, value: &Value<'_>, mut operands: &[Value<'_>]) -> Option<Truth> {
    if value.is_null() {
        return Some(if operands.is_empty() { Truth::False } else { Truth::Null });
    }
    let head = &operands[..operands.len().min(SORTED_ABOVE)];
    let otherwise = if head.iter().any(Value::is_null) { Truth::Null } else { Truth::False };
    if operands.len() > SORTED_ABOVE {
        mapped.compare(value, value)?;
        let at = operands.partition_point(|o| mapped.compare(o, value) == Some(Ordering::Less));
        operands = operands.get(at..=at).unwrap_or_default();
    }
    for operand in operands {
        if mapped.compare(value, operand)?.is_eq() {
            return Some(Truth::True);
        }
    }
    Some(otherwise)
}

/// Sorts `rows` by `order`, and cuts them to the query's offset and limit.
pub(crate) fn arrange<R, C: Cells>(
    rows: &mut Vec<R>,
    cells: impl Fn(&R) -> C,
    order: &[Sort],
    select: &Select,
    table: &Table,
) -> Result<(), Reason> {
    let end = page_end(select);
    if rows.len() > 1 && !order.is_empty() {
        // The primary key that breaks ties may have an order that only the server knows.
        let known = order
            .iter()
            .take_while(|sort| table.columns[sort.field].column.comparison.order.is_some());
        let (order, unknown) = order.split_at(known.count());
        // Checked first, since a comparison that gave up half-way would not be a total order.
        for &Sort { field, .. } in order {
            if !rows.iter().all(|row| table.columns[field].can_order(&cells(row).cell(field))) {
                return Err(Reason::Stored(field));
            }
        }
        let by_order = |a: &R, b: &R| {
            let (a, b) = (cells(a), cells(b));
            let each = order.iter().filter_map(|&Sort { field, descending }| {
                let order = table.columns[field].order(&a.cell(field), &b.cell(field))?;
                Some(if descending { order.reverse() } else { order })
            });
            each.into_iter().find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        };
        if end < rows.len() {
            rows.select_nth_unstable_by(end, by_order);
            rows.truncate(end + 1);
        }
        rows.sort_unstable_by(by_order);
        if let Some(sort) = unknown.first().filter(|_| select.is_paged())
            && rows.windows(2).any(|pair| by_order(&pair[0], &pair[1]).is_eq())
        {
            return Err(Reason::Order(sort.field));
        }
    }
    rows.truncate(end);
    if select.offset > 0 {
        rows.drain(..rows.len().min(saturating(select.offset)));
    }
    Ok(())
}

/// How many rows, in order, are enough to answer the query.
#[inline]
pub(crate) fn page_end(select: &Select) -> usize {
    select.limit.map_or(usize::MAX, |limit| saturating(limit.saturating_add(select.offset)))
}

#[inline]
fn saturating(n: u64) -> usize {
    usize::try_from(n).unwrap_or(usize::MAX)
}
