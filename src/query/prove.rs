//! Decides whether a query can be answered in process exactly as the database would answer it.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::ast::{Expr, Select};
use crate::schema::{Mapped, Table, Value};

/// `IN` lists longer than this are sorted by [`prepare`], and searched rather than scanned.
pub(crate) const SORTED_ABOVE: usize = 16;

/// Why the database has to answer a query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Uncached,
    Bypass,
    Locking,
    RawSql,
    NoIndex,
    TooManyKeys,
    Equality(usize),
    Order(usize),
    Operand(usize),
    /// A stored value holds a character whose weight was not learned.
    Stored(usize),
    NotServed,
    SchemaChanged,
}

impl Reason {
    /// For metrics and the access log.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Uncached => "uncached",
            Self::Bypass => "requested",
            Self::Locking => "row_lock",
            Self::RawSql => "raw_sql",
            Self::NoIndex => "no_index",
            Self::TooManyKeys => "too_many_keys",
            Self::Equality(_) | Self::Order(_) | Self::Operand(_) | Self::Stored(_) => "comparison",
            Self::NotServed => "mode",
            Self::SchemaChanged => "schema_changed",
        }
    }

    pub(crate) fn describe(self, table: &Table) -> String {
        let column = |field: usize| {
            let column = &table.columns[field].column;
            format!("column {} ({})", column.name, column.declared)
        };
        match self {
            Self::Uncached => "the table is registered as uncached".into(),
            Self::Bypass => "the query bypasses the cache".into(),
            Self::Locking => "the query takes row locks".into(),
            Self::RawSql => "the query has LIKE or raw SQL".into(),
            Self::NoIndex => "no declared index has an equality or IN filter on each of its columns".into(),
            Self::TooManyKeys => "the query names too many index entries".into(),
            Self::Equality(f) => format!("only the server knows when values of {} are equal", column(f)),
            Self::Order(f) => format!("only the server knows the order of {}", column(f)),
            Self::Operand(f) => format!("only the server knows how {} compares with this value", column(f)),
            Self::Stored(f) => format!("{} holds a value that only the server can compare", column(f)),
            Self::NotServed => "the table's mode, or an index that is still being added, keeps reads on the database".into(),
            Self::SchemaChanged => "the table no longer matches its struct".into(),
        }
    }
}

/// Checks the query's filters, and brings their operands to the form that the database compares.
#[inline]
pub(crate) fn prepare<'a>(select: &'a Select, table: &Table) -> Result<Cow<'a, [Expr]>, Reason> {
    if select.bypass {
        return Err(Reason::Bypass);
    }
    if select.lock.is_some() {
        return Err(Reason::Locking);
    }
    let mut ready = true;
    for filter in &select.filters {
        ready &= prove(filter, table)?;
    }
    if ready {
        return Ok(Cow::Borrowed(&select.filters));
    }
    let mut filters = select.filters.to_vec();
    filters.iter_mut().for_each(|filter| normalize(filter, table));
    Ok(Cow::Owned(filters))
}

/// `Ok(false)` if the filter needs [`normalize`] first.
#[inline]
fn prove(expr: &Expr, table: &Table) -> Result<bool, Reason> {
    match expr {
        Expr::Compare(field, comparator, value) => {
            prove_operands(table, *field, std::slice::from_ref(value), comparator.is_equality())
        }
        Expr::In(field, values) => {
            Ok(prove_operands(table, *field, values, true)? && values.len() <= SORTED_ABOVE)
        }
        Expr::IsNull(field) if table.columns[*field].has_odd_nulls() => {
            Err(Reason::Equality(*field))
        }
        Expr::IsNull(_) => Ok(true),
        Expr::And(list) | Expr::Or(list) => prove_all(list, table),
        Expr::Not(inner) => prove_all(std::slice::from_ref(inner), table),
        Expr::InRows(..) | Expr::Like(..) | Expr::Raw(_) | Expr::TooDeep => Err(Reason::RawSql),
    }
}

fn prove_all(list: &[Expr], table: &Table) -> Result<bool, Reason> {
    list.iter().try_fold(true, |ready, expr| Ok(prove(expr, table)? && ready))
}

#[inline]
fn prove_operands(
    table: &Table,
    field: usize,
    operands: &[Value<'_>],
    equality: bool,
) -> Result<bool, Reason> {
    let mapped = &table.columns[field];
    if !mapped.column.comparison.equality {
        return Err(Reason::Equality(field));
    }
    if !equality && !mapped.column.comparison.range {
        return Err(Reason::Order(field));
    }
    let mut ready = true;
    for operand in operands {
        let stored = mapped.stored(operand);
        if !mapped.can_compare_with(stored.as_ref().unwrap_or(operand), equality) {
            return Err(Reason::Operand(field));
        }
        ready &= stored.is_none();
    }
    Ok(ready)
}

fn normalize(expr: &mut Expr, table: &Table) {
    let store = |mapped: &Mapped, value: &mut Value<'static>| {
        if let Some(stored) = mapped.stored(value) {
            *value = stored;
        }
    };
    match expr {
        Expr::Compare(field, _, value) => store(&table.columns[*field], value),
        Expr::In(field, values) => {
            let mapped = &table.columns[*field];
            values.iter_mut().for_each(|value| store(mapped, value));
            values.sort_by(|a, b| mapped.compare(a, b).unwrap_or(Ordering::Equal));
            values.dedup_by(|a, b| mapped.compare(a, b) == Some(Ordering::Equal));
        }
        Expr::And(list) | Expr::Or(list) => list.iter_mut().for_each(|expr| normalize(expr, table)),
        Expr::Not(inner) => normalize(inner, table),
        _ => {}
    }
}

#[inline]
pub(crate) fn prove_order(select: &Select, table: &Table) -> Result<(), Reason> {
    let unknown = |field: &usize| table.columns[*field].column.comparison.order.is_none();
    match select.order.iter().map(|sort| sort.field).find(unknown) {
        Some(field) if !select.any_order => Err(Reason::Order(field)),
        _ => Ok(()),
    }
}
