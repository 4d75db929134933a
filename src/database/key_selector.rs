//! Selects, beside a struct's columns, whatever else the keys of some indexes are made of.

use std::sync::Arc;

use super::statement::Statement;
use crate::schema::key::{IndexSpec, KeyColumn};
use crate::schema::{Mapped, Value};

pub(crate) struct KeySelector {
    pub(crate) indexes: Vec<Arc<IndexSpec>>,
    /// For each index, where its columns are in a result's row.
    positions: Vec<Vec<usize>>,
    /// Selected after the struct's columns.
    pub(crate) extra: Vec<KeyColumn>,
}

impl KeySelector {
    /// Leaves out the index that stands for a whole table, which has no keys.
    pub(crate) fn new(columns: &[Mapped], indexes: &[Arc<IndexSpec>]) -> Self {
        let indexes: Vec<_> =
            indexes.iter().filter(|index| !index.columns.is_empty()).cloned().collect();
        let mut extra = Vec::new();
        let mut position = |key: &KeyColumn| {
            let same = |mapped: &Mapped| {
                mapped.column.name == key.name && mapped.column.ty.class == key.class
            };
            columns.iter().position(same).filter(|_| !key.fold.on_server()).unwrap_or_else(|| {
                if !extra.contains(key) {
                    extra.push(key.clone());
                }
                columns.len() + extra.iter().take_while(|other| *other != key).count()
            })
        };
        let positions =
            indexes.iter().map(|index| index.columns.iter().map(&mut position).collect()).collect();
        Self { indexes, positions, extra }
    }

    pub(crate) fn output(&self, statement: &mut Statement, qualifier: &str) {
        for key in &self.extra {
            statement.output_key(qualifier, key);
        }
    }

    /// The key of the entry that holds `row`, for each index.
    pub(crate) fn keys<'a>(
        &'a self,
        row: &'a [Value<'a>],
    ) -> impl Iterator<Item = (&'a IndexSpec, String)> {
        let indexes = self.indexes.iter().zip(&self.positions);
        indexes
            .map(|(index, positions)| (&**index, index.key(positions.iter().map(|&at| &row[at]))))
    }
}
