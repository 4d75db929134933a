//! Selects, beside a struct's columns, whatever else the keys of some indexes are made of.

use std::sync::Arc;

use crate::database::Statement;
use crate::schema::key::{IndexSpec, KeyColumn};
use crate::schema::{Mapped, Value};

pub(crate) struct Capture {
    pub(super) indexes: Vec<Arc<IndexSpec>>,
    /// For each index, where its columns are in a result's row.
    positions: Vec<Vec<usize>>,
    /// Selected after the struct's columns.
    extra: Vec<KeyColumn>,
}

impl Capture {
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
        self.keys_without(row, |_| false)
    }

    /// The same, once some columns have been set to `NULL`.
    pub(super) fn keys_without<'a>(
        &'a self,
        row: &'a [Value<'a>],
        nulled: impl Fn(&str) -> bool + 'a,
    ) -> impl Iterator<Item = (&'a IndexSpec, String)> {
        self.indexes.iter().zip(&self.positions).map(move |(index, positions)| {
            let values = index.columns.iter().zip(positions);
            (
                &**index,
                index.key(values.map(
                    |(column, &at)| if nulled(&column.name) { &Value::Null } else { &row[at] },
                )),
            )
        })
    }
}
