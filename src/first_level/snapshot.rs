//! One version of a first-level table, and queries on it.

use std::sync::Arc;

use super::indexes::{Found, Indexes};
use super::rows::Rows;
use crate::query::prove::Reason;
use crate::query::{IntoKey, Query};
use crate::schema::{Model, Table, Value};
use crate::{Error, ErrorKind, Result};

/// A whole first-level table as of one moment. Reading it takes no lock and copies no row.
///
/// It never changes. Take a new one from [`Cache::table`](crate::Cache::table) for each unit of
/// work, which costs about as much as cloning an `Arc`.
pub struct Snapshot<T>(pub(super) Arc<Indexed<T>>);

pub(super) struct Indexed<T> {
    pub(super) rows: Rows<T>,
    pub(super) indexes: Indexes,
}

impl<T: Model> Indexed<T> {
    pub(super) fn new(mut rows: Rows<T>) -> Self {
        rows.shrink();
        let exact_key = T::DEF.primary_key().iter().all(|&field| rows.is_exact(field));
        Self { indexes: Indexes::new(&rows, rows.structs.len() as u32, exact_key), rows }
    }
}

impl<T: Model> Snapshot<T> {
    /// The row with this primary key.
    #[inline]
    pub fn get(&self, key: impl IntoKey<T::Key>) -> Option<&T> {
        let Indexed { rows, indexes } = &*self.0;
        let integer = |key: &[Value<'_>]| if let [Value::Int(n)] = key { Some(*n) } else { None };
        if indexes.plain_key
            && let Some(integers) = &indexes.primary.integers
            && let Some(key) = key.with_values(integer)
        {
            return rows.structs.get(integers.find(key)? as usize);
        }
        self.get_hashed(key)
    }

    #[inline]
    fn get_hashed(&self, key: impl IntoKey<T::Key>) -> Option<&T> {
        let Indexed { rows, indexes } = &*self.0;
        let primary = &indexes.primary;
        let id = key.with_values(|key| {
            if !indexes.plain_key {
                return indexes.by_converted_key(rows, key);
            }
            let has_key = |&id: &u32| {
                let row = &rows.structs[id as usize];
                T::DEF.primary_key().iter().zip(key).all(|(&field, value)| {
                    match (row.value(field), value) {
                        (Value::Int(a), Value::Int(b)) => a == *b,
                        (own, _) => own == *value,
                    }
                })
            };
            primary.ids.find(primary.hash(&rows.table, key)?, has_key).copied()
        });
        rows.structs.get(id? as usize)
    }

    /// The rows that the query selects.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Usage`] if only the database can answer it, for example because it sorts by a
    /// collation that is not known here. [`Query::fetch_all`] runs such a query too.
    #[inline]
    pub fn select(&self, query: &Query<T>) -> Result<Vec<&T>> {
        let (rows, mut found) = (&self.0.rows, Found::new());
        match self.0.indexes.select(rows, &query.select, &mut found) {
            Ok(_) => Ok(found.iter().map(|&id| &rows.structs[id as usize]).collect()),
            Err(reason) => Err(refusal(&rows.table, reason)),
        }
    }

    /// Every row, in the order of the primary key's values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> + DoubleEndedIterator {
        self.0.indexes.trees[0].ids.iter().map(|&id| &self.0.rows.structs[id as usize])
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.0.rows.structs.len()
    }

    /// Whether the table has no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[cold]
fn refusal(table: &Table, reason: Reason) -> Error {
    let (name, reason) = (table.def.name, reason.describe(table));
    let message =
        format!("a snapshot of {name} cannot answer this query: {reason}; run it with fetch_all");
    Error::new(ErrorKind::Usage, message)
}

impl<T> Clone for Snapshot<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Model> std::fmt::Debug for Snapshot<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Snapshot<{}>({} rows)", T::DEF.name, self.len())
    }
}
