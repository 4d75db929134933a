//! The rows that a write has locked.

use crate::query::ast::Expr;
use crate::schema::{Table, Value};

/// A statement that matches more rows than this invalidates its whole table instead.
pub(crate) const MAX_ROWS: usize = 10_000;

/// Primary keys, as stored values.
#[derive(Default)]
pub(crate) struct PrimaryKeys(pub(crate) Vec<Vec<Value<'static>>>);

impl PrimaryKeys {
    pub(crate) fn add(&mut self, table: &Table, row: &[Value<'_>]) {
        self.0.push(
            table.def.primary_key().iter().map(|&field| row[field].clone().into_owned()).collect(),
        );
    }

    /// In parts that each fit one statement.
    pub(crate) fn parts(self, table: &Table) -> Vec<Self> {
        let size = if table.def.primary_key().len() == 1 { MAX_ROWS } else { 512 };
        if self.0.len() <= size && !self.0.is_empty() {
            return vec![self];
        }
        self.0.chunks(size).map(|part| Self(part.to_vec())).collect()
    }

    pub(crate) fn filter(&self, table: &Table) -> Expr {
        Expr::any_key(table.def.primary_key(), self.0.iter().map(Vec::as_slice))
    }
}
