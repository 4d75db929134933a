//! The rows that a write has locked.

use crate::database::MAX_BOUND;
use crate::query::ast::Expr;
use crate::schema::{Table, Value};

/// A statement that matches more rows than this invalidates its whole table instead.
pub(super) const MAX_ROWS: usize = 10_000;

/// Primary keys, as stored values.
#[derive(Default)]
pub(crate) struct PrimaryKeys(pub(crate) Vec<Vec<Value<'static>>>);

impl PrimaryKeys {
    pub(crate) fn add(&mut self, table: &Table, row: &[Value<'_>]) {
        self.0.push(
            table.def.primary_key().iter().map(|&field| row[field].clone().into_owned()).collect(),
        );
    }

    /// How many fit one statement, beside its other values.
    pub(crate) fn most(table: &Table) -> usize {
        MAX_ROWS.min((MAX_BOUND - 2000) / table.def.primary_key().len().max(1))
    }

    pub(crate) fn filter(&self, table: &Table) -> Expr {
        let fields = table.def.primary_key();
        // A long chain of `OR` is slow to plan.
        if fields.len() > 1 && self.0.len() > 64 && !self.0.iter().flatten().any(Value::is_null) {
            return Expr::InRows(fields.to_vec(), self.0.clone());
        }
        Expr::any_key(fields, self.0.iter().map(Vec::as_slice))
    }
}
