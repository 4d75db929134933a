//! One version of a first-level table, and queries on it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::hashed::Hashed;
use super::rows::{Grid, Rows};
use super::search::{Applied, best_scan, choices};
use super::tree::Tree;
use crate::query::ast::{Expr, Select};
use crate::query::evaluate::{arrange, matches, page_end};
use crate::query::prove::{Reason, SORTED_ABOVE, prepare, prove_order};
use crate::query::{IntoKey, Query};
use crate::schema::collation::Collation;
use crate::schema::{Kind, Model, Table, Value};
use crate::{Error, ErrorKind, Result};

/// A whole first-level table as of one moment. Reading it takes no lock and copies no row.
///
/// It never changes. Take a new one from [`Cache::table`](crate::Cache::table) for each unit of
/// work, which costs about as much as cloning an `Arc`.
pub struct Snapshot<T>(pub(super) Arc<Indexed<T>>);

pub(super) struct Indexed<T> {
    /// The epochs that it was loaded under.
    pub(super) stamp: u64,
    pub(super) rows: Rows<T>,
    primary: Hashed,
    unique: Vec<Hashed>,
    /// One for each of the struct's indexes.
    trees: Vec<Tree>,
    /// Whether primary keys are equal just when their values are identical.
    plain_key: bool,
}

impl<T: Model> Indexed<T> {
    pub(super) fn new(mut rows: Rows<T>, stamp: u64) -> Self {
        rows.shrink();
        let (table, count, key) = (&rows.table, rows.ids().end, T::DEF.primary_key());
        let unique = table.indexes[1..].iter().filter(|index| index.unique && table.can_key(index));
        let unique = unique.map(|index| Hashed::new(&rows, count, index.fields)).collect();
        let mut trees = vec![Tree::new(&rows, key, rows.ids().collect())];
        for index in &table.indexes[1..] {
            trees.push(Tree::new(&rows, index.fields, trees[0].ids.clone()));
        }
        let plain_key = key.iter().all(|&field| {
            let mapped = &table.columns[field];
            let plain = matches!(
                mapped.field.ty.kind,
                Kind::Int { .. } | Kind::Text | Kind::Enum(_) | Kind::Bytes | Kind::Uuid
            );
            plain && rows.is_exact(field) && *mapped.collation() == Collation::Binary
        });
        Self { stamp, primary: Hashed::new(&rows, count, key), rows, unique, trees, plain_key }
    }

    #[inline(never)]
    fn get_converted(&self, key: &[Value<'_>]) -> Option<u32> {
        let fields = self.primary.fields;
        let stored =
            |(&field, value): (&usize, &Value<'_>)| self.rows.table.columns[field].stored(value);
        let converted: SmallVec<[_; 2]> = fields.iter().zip(key).map(stored).collect();
        let key: SmallVec<[_; 2]> = converted
            .iter()
            .zip(key)
            .map(|(c, value)| c.as_ref().unwrap_or(value).borrowed())
            .collect();
        let identical = |id: &u32| {
            fields.iter().zip(&key).all(|(&field, value)| self.rows.cell(*id, field) == *value)
        };
        self.primary
            .find(&self.rows, &key)
            .or_else(|| self.primary.strays.iter().copied().find(identical))
    }

    /// Looks rows up by a unique key, if the filters name one value of it, or any number for a
    /// single column.
    #[inline]
    fn by_unique_key(
        &self,
        filters: &[Expr],
        found: &mut SmallVec<[u32; 16]>,
    ) -> Option<(&'static [usize], Applied)> {
        std::iter::once(&self.primary)
            .chain(&self.unique)
            .filter(|hashed| hashed.strays.is_empty())
            .find_map(|hashed| {
                let mut applied = Applied::default();
                let mut values_of = |field| {
                    let (position, values, _) = choices(filters, field).filter(|found| !found.2)?;
                    applied.add(position);
                    Some(values)
                };
                if let &[field] = hashed.fields {
                    let values = values_of(field)?;
                    for id in values
                        .iter()
                        .filter_map(|value| hashed.find(&self.rows, std::slice::from_ref(value)))
                    {
                        // Longer lists have had their duplicates removed.
                        if values.len() > SORTED_ABOVE || !found.contains(&id) {
                            found.push(id);
                        }
                    }
                } else {
                    let single = |&field: &usize| {
                        values_of(field)
                            .filter(|values| values.len() == 1)
                            .map(|values| values[0].borrowed())
                    };
                    let key: SmallVec<[_; 4]> =
                        hashed.fields.iter().map(single).collect::<Option<_>>()?;
                    found.extend(hashed.find(&self.rows, &key));
                }
                Some((hashed.fields, applied))
            })
    }
}

impl<T: Model> Snapshot<T> {
    /// The row with this primary key.
    #[inline]
    pub fn get(&self, key: impl IntoKey<T::Key>) -> Option<&T> {
        let integer = |key: &[Value<'_>]| if let [Value::Int(n)] = key { Some(*n) } else { None };
        if self.0.plain_key
            && let Some(dense) = &self.0.primary.dense
            && let Some(key) = key.with_values(integer)
        {
            return self.0.rows.structs.get(dense.find(key)? as usize);
        }
        self.get_hashed(key)
    }

    #[inline]
    fn get_hashed(&self, key: impl IntoKey<T::Key>) -> Option<&T> {
        let Indexed { rows, primary, plain_key, .. } = &*self.0;
        let id = key.with_values(|key| {
            if !plain_key {
                return self.0.get_converted(key);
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
        self.run(&query.select).map(|(rows, _)| rows).map_err(|reason| self.refusal(reason))
    }

    #[cold]
    fn refusal(&self, reason: Reason) -> Error {
        let (name, reason) = (T::DEF.name, reason.describe(self.table()));
        Error::new(
            ErrorKind::Usage,
            format!(
                "a snapshot of {name} cannot answer this query: {reason}; run it with fetch_all"
            ),
        )
    }

    /// Every row, in the order of the primary key's values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> + DoubleEndedIterator {
        self.0.trees[0].ids.iter().map(|&id| &self.0.rows.structs[id as usize])
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.0.rows.structs.len()
    }

    /// Whether the table has no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn table(&self) -> &Table {
        &self.0.rows.table
    }

    /// The rows, and the columns of the index that found them; none if every row was looked at.
    #[inline]
    pub(crate) fn run(&self, select: &Select) -> Result<(Vec<&T>, &'static [usize]), Reason> {
        let (data, table) = (&*self.0, self.table());
        let filters = prepare(select, table)?;
        prove_order(select, table)?;
        let (mut order, end) = (select.total_order(table), page_end(select));

        let mut found = SmallVec::new();
        let keeps = |applied: Applied, id: u32| {
            let rest = filters.iter().enumerate().filter(|(position, _)| !applied.has(*position));
            for (_, filter) in rest {
                if !matches(filter, table, data.rows.row(id))? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let index = if let Some((index, applied)) = data.by_unique_key(&filters, &mut found) {
            if !applied.covers(&filters) {
                for id in std::mem::take(&mut found) {
                    found.extend(keeps(applied, id)?.then_some(id));
                }
            }
            index
        } else {
            let scan =
                best_scan(&data.rows, &data.trees, &filters, &order, end).ok_or(Reason::NoIndex)?;
            let tree = &data.trees[scan.tree];
            let backwards = scan.ordered && order.last().is_some_and(|sort| sort.descending);
            let enough = if scan.ordered { end } else { usize::MAX };
            let mut ids = scan.ranges.iter().flat_map(|range| &tree.ids[range.clone()]);
            while found.len() < enough
                && let Some(&id) = if backwards { ids.next_back() } else { ids.next() }
            {
                if keeps(scan.applied, id)? {
                    found.push(id);
                }
            }
            let used = (0..filters.len()).any(|position| scan.applied.has(position))
                || scan.ordered && !order.is_empty();
            if scan.ordered {
                order.clear();
            }
            if used { table.indexes[scan.tree].fields } else { &[] }
        };

        let row = |&id: &u32| &data.rows.structs[id as usize];
        if order.is_empty() && !select.is_paged() {
            return Ok((found.iter().map(row).collect(), index));
        }
        let mut found = found.into_vec();
        arrange(&mut found, |&id| data.rows.row(id), &order, select, table)?;
        Ok((found.iter().map(row).collect(), index))
    }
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
