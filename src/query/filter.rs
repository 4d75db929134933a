//! Conditions on rows, and fragments of raw SQL.

use std::marker::PhantomData;

use super::ast::{Expr, Fragment};
use crate::schema::{Field, FieldType};

/// Filters are walked by recursion, so their nesting is bounded.
pub(crate) const MAX_DEPTH: u8 = 64;

/// A condition on rows of `T`. Make one from a [`Column`](crate::Column), and negate it with `!`.
#[derive(Clone)]
#[must_use]
pub struct Filter<T> {
    pub(crate) expr: Expr,
    depth: u8,
    model: PhantomData<fn() -> T>,
}

impl<T> Filter<T> {
    #[inline]
    pub(crate) fn new(expr: Expr) -> Self {
        Self { expr, depth: 0, model: PhantomData }
    }

    /// A condition in the database's own SQL, which the database always answers.
    pub fn sql(condition: Sql) -> Self {
        Self::new(Expr::Raw(condition.0))
    }

    /// Both conditions.
    pub fn and(self, other: Self) -> Self {
        match self.expr {
            Expr::And(all) => Self::extended(all, self.depth, other, Expr::And),
            one => Self::extended(vec![one], self.depth + 1, other, Expr::And),
        }
    }

    /// Either condition.
    pub fn or(self, other: Self) -> Self {
        match self.expr {
            Expr::Or(any) => Self::extended(any, self.depth, other, Expr::Or),
            one => Self::extended(vec![one], self.depth + 1, other, Expr::Or),
        }
    }

    fn extended(mut list: Vec<Expr>, depth: u8, last: Self, join: fn(Vec<Expr>) -> Expr) -> Self {
        list.push(last.expr);
        Self::nested(join(list), depth.max(last.depth + 1))
    }

    fn nested(expr: Expr, depth: u8) -> Self {
        if depth > MAX_DEPTH { Self::new(Expr::TooDeep) } else { Self { depth, ..Self::new(expr) } }
    }
}

impl<T> std::ops::Not for Filter<T> {
    type Output = Self;

    fn not(self) -> Self {
        Self::nested(Expr::Not(Box::new(self.expr)), self.depth + 1)
    }
}

/// A piece of SQL with bound values, for [`Filter::sql`] and [`Column::to_sql`](crate::Column::to_sql).
///
/// The text must be a constant, so users' input can only enter as a value.
///
/// ```
/// let condition = rapidash::Sql::new("length(name) > ").bind(3).push(" AND visits % 2 = 0");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Sql(pub(crate) Vec<Fragment>);

impl Sql {
    /// Starts with this text.
    pub fn new(text: &'static str) -> Self {
        Self(vec![Fragment::Text(text)])
    }

    /// Adds text.
    pub fn push(mut self, text: &'static str) -> Self {
        self.0.push(Fragment::Text(text));
        self
    }

    /// Adds a placeholder and its value.
    pub fn bind<F: Field>(mut self, value: F) -> Self {
        self.0.push(Fragment::Bound(value.to_value().into_owned(), FieldType::of::<F>()));
        self
    }
}
