//! Loads the related rows of many others in one batch.

use super::{Executor, fetch};
use crate::Result;
use crate::database::Backend;
use crate::engine::ModelId;
use crate::query::ast::{Expr, Select};
use crate::query::{Column, Operand, Query};
use crate::schema::key::IndexSpec;
use crate::schema::{Field, Model, Value};

const KEYS_PER_QUERY: usize = 10_000;
const MAX_ROWS_TO_PAGE: u64 = 100_000;

impl<T: Model> Query<T> {
    /// For each of `keys`, in their order, the query's rows whose `column` equals it: the children of
    /// a list of parents. The query's order, offset and limit apply to each group.
    ///
    /// All keys go in one lookup, through the cache if `column` has an index. A key takes a query of its
    /// own only if the server alone can compare it, or if the groups to page pass 100,000 rows.
    ///
    /// # Errors
    ///
    /// As for [`fetch_all`](Self::fetch_all).
    pub fn fetch_grouped<'a, F: Field, DB: Backend>(
        self,
        column: Column<T, F>,
        keys: impl IntoIterator<Item = impl Operand<F>>,
        on: impl Into<Executor<'a, DB>>,
    ) -> impl Future<Output = Result<Vec<Vec<T>>>> + Send + 'a {
        grouped(
            on.into(),
            self.select,
            column.field,
            keys.into_iter().map(|key| key.operand().into_owned()).collect(),
        )
    }

    /// For each of `keys`, in their order, the first of the query's rows whose `column` equals it: the
    /// owners of a list of rows. A key may be an `Option`, and `None` has no owner.
    ///
    /// # Errors
    ///
    /// As for [`fetch_all`](Self::fetch_all).
    pub fn fetch_each<'a, F: Field, DB: Backend>(
        mut self,
        column: Column<T, F>,
        keys: impl IntoIterator<Item = impl Operand<Option<F>>>,
        on: impl Into<Executor<'a, DB>>,
    ) -> impl Future<Output = Result<Vec<Option<T>>>> + Send + 'a {
        self.select.first();
        let groups = grouped(
            on.into(),
            self.select,
            column.field,
            keys.into_iter().map(|key| key.operand().into_owned()).collect(),
        );
        async move { Ok(groups.await?.into_iter().map(|mut group| group.pop()).collect()) }
    }
}

async fn grouped<T: Model, DB: Backend>(
    mut on: Executor<'_, DB>,
    select: Select,
    field: usize,
    keys: Vec<Value<'static>>,
) -> Result<Vec<Vec<T>>> {
    let table = on.registered(ModelId::of::<T>())?.table.clone();
    let mapped = &table.columns[field];
    let spec = IndexSpec::new("", vec![mapped.column.key_column()]);
    // The same for values that the database holds equal.
    let name_of = |value: &Value<'_>| {
        let stored = mapped.stored(value);
        let value = stored.as_ref().unwrap_or(value);
        let known = mapped.column.comparison.equality && mapped.can_compare_with(value, true);
        Some(spec.key([&mapped.key_value(value).filter(|_| known)?]))
    };
    let narrowed = |values: &[Value<'static>]| {
        let mut select = select.clone();
        select.filters.push(Expr::In(field, values.to_vec()));
        select
    };

    let names: Vec<_> = keys.iter().map(name_of).collect();
    // Each group, and how many of the keys are yet to take it.
    let (mut groups, mut distinct) =
        (foldhash::HashMap::<&str, (Vec<T>, usize)>::default(), Vec::new());
    for (name, key) in
        names.iter().zip(&keys).filter_map(|(name, key)| Some((name.as_deref()?, key)))
    {
        let group = groups.entry(name).or_default();
        distinct.extend((group.1 == 0).then(|| key.clone()));
        group.1 += 1;
    }
    let mut sorted = true;
    for values in distinct.chunks(KEYS_PER_QUERY) {
        // A few rows of each of some very large groups are better asked for one group at a time.
        let most = select.is_paged().then_some(MAX_ROWS_TO_PAGE);
        let rows = fetch::all::<T, DB>(
            on.reborrow(),
            Select { limit: most, offset: 0, ..narrowed(values) },
        )
        .await?;
        sorted &= most != Some(rows.len() as u64);
        for row in rows {
            match name_of(&row.value(field)).and_then(|name| groups.get_mut(&*name)) {
                Some(group) => group.0.push(row),
                None => sorted = false,
            }
        }
    }

    let mut answers = Vec::with_capacity(keys.len());
    for (name, key) in names.iter().zip(&keys) {
        answers.push(
            match name.as_deref().filter(|_| sorted).and_then(|name| groups.get_mut(name)) {
                Some((rows, takers)) => {
                    *takers -= 1;
                    let (start, end) = (
                        usize::try_from(select.offset).unwrap_or(usize::MAX),
                        crate::query::evaluate::page_end(&select),
                    );
                    match takers {
                        0 => std::mem::take(rows).into_iter().take(end).skip(start).collect(),
                        _ => rows.iter().take(end).skip(start).cloned().collect(),
                    }
                }
                None => fetch::all(on.reborrow(), narrowed(std::slice::from_ref(key))).await?,
            },
        );
    }
    Ok(answers)
}
