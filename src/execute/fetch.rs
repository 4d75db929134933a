//! The ways to fetch a query's rows.

use futures_util::TryFutureExt;
use futures_util::stream::BoxStream;

use super::Executor;
use super::collector::{Collector, Tally};
use super::route::Route;
use crate::database::{Backend, Statement, decode};
use crate::engine::ModelId;
use crate::query::Query;
use crate::query::ast::Select;
use crate::schema::{Model, Value};
use crate::{Error, ErrorKind, Result};

fn span(model: ModelId) -> tracing::Span {
    tracing::debug_span!("rapidash.read", table = model.def.table)
}

pub(super) async fn all<T: Model, DB: Backend>(
    on: Executor<'_, DB>,
    mut select: Select,
) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    collect(on, ModelId::of::<T>(), &mut select, &mut rows).await?;
    Ok(rows)
}

fn collect<DB: Backend>(
    on: Executor<'_, DB>,
    model: ModelId,
    select: &mut Select,
    rows: &mut dyn Collector,
) -> impl Future<Output = Result<()>> {
    on.trace().run(span(model), async move {
        let mut route = Route::new(on, model, select, true).await?;
        if !route.cached(select, rows).await? {
            // Boxed, so that the future of a hit stays small.
            let fetched = Box::pin(async {
                let (statement, mut pooled) =
                    (Statement::select(&route.registered.table, select), None);
                let (connection, mut recorder) = route.database(select, &mut pooled).await?;
                let mut add = |row: &[Value<'_>]| {
                    recorder.see(row);
                    rows.add(row)
                };
                connection.fetch(statement, &mut add).await
            })
            .await;
            route.step.check(fetched)?;
        }
        route.end(rows);
        Ok(())
    })
}

fn count<DB: Backend>(
    on: Executor<'_, DB>,
    model: ModelId,
    mut select: Select,
) -> impl Future<Output = Result<u64>> {
    // Which rows a page holds does not change how many they are.
    select.any_order = true;
    on.trace().run(span(model), async move {
        let (mut route, mut tally) = (Route::new(on, model, &mut select, false).await?, Tally(0));
        if !route.cached(&select, &mut tally).await? {
            let (statement, mut pooled) =
                (Statement::count(&route.registered.table, &select), None);
            let ask = async { route.database(&select, &mut pooled).await?.0.int(statement).await };
            let counted = Box::pin(ask).await;
            tally = Tally(route.step.check(counted)?.unsigned_abs());
        }
        route.end(&tally);
        Ok(tally.0)
    })
}

#[cold]
fn no_row(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("no row of {name} matches the query"))
}

impl<T: Model> Query<T> {
    /// All of the rows.
    ///
    /// # Errors
    ///
    /// If `T` is not registered, the transaction has failed, the database does, or a stored value does
    /// not fit its field. Never because of a cache server.
    pub fn fetch_all<'a, DB: Backend>(
        self,
        on: impl Into<Executor<'a, DB>>,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + 'a {
        all(on.into(), self.select)
    }

    /// The first row, if there is one.
    ///
    /// # Errors
    ///
    /// As for [`fetch_all`](Self::fetch_all).
    pub fn fetch_optional<'a, DB: Backend>(
        mut self,
        on: impl Into<Executor<'a, DB>>,
    ) -> impl Future<Output = Result<Option<T>>> + Send + 'a {
        self.select.first();
        let on = on.into();
        async move { Ok(all(on, self.select).await?.pop()) }
    }

    /// The first row.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if there is none, or as for [`fetch_all`](Self::fetch_all).
    pub fn fetch_one<'a, DB: Backend>(
        mut self,
        on: impl Into<Executor<'a, DB>>,
    ) -> impl Future<Output = Result<T>> + Send + 'a {
        self.select.first();
        let on = on.into();
        async move { all(on, self.select).await?.pop().ok_or_else(|| no_row(T::DEF.name)) }
    }

    /// The rows as a stream. Those that the database answers are not buffered.
    ///
    /// # Errors
    ///
    /// It ends with any error that [`fetch_all`](Self::fetch_all) would return.
    pub fn fetch<'a, DB: Backend>(
        self,
        on: impl Into<Executor<'a, DB>>,
    ) -> BoxStream<'a, Result<T>> {
        let (on, mut select) = (on.into(), self.select);
        let trace = on.trace();
        let rows = Box::pin(async_stream::try_stream! {
            let mut route = Route::new(on, ModelId::of::<T>(), &mut select, true).await?;
            let mut rows = Vec::new();
            if route.cached(&select, &mut rows).await? {
                route.end(&rows);
                for row in rows {
                    yield row;
                }
                return;
            }
            let (statement, mut pooled) = (Statement::select(&route.registered.table, &select), None);
            let (connection, mut recorder) = route.database(&select, &mut pooled).await?;
            let (columns, mut count) = (statement.columns.clone(), 0);
            connection.start(statement).await?;
            while let Some(row) = connection.next().await? {
                let values = decode::<DB>(&row, &columns)?;
                recorder.see(&values);
                count += 1;
                yield T::from_values(&values)?;
            }
            route.end(&Tally(count));
        });
        Box::pin(trace.stream(span(ModelId::of::<T>()), rows))
    }

    /// How many rows [`fetch_all`](Self::fetch_all) would return.
    ///
    /// # Errors
    ///
    /// As for [`fetch_all`](Self::fetch_all).
    pub fn count<'a, DB: Backend>(
        self,
        on: impl Into<Executor<'a, DB>>,
    ) -> impl Future<Output = Result<u64>> + Send + 'a {
        count(on.into(), ModelId::of::<T>(), self.select)
    }

    /// Whether there is any row.
    ///
    /// # Errors
    ///
    /// As for [`fetch_all`](Self::fetch_all).
    pub fn exists<'a, DB: Backend>(
        mut self,
        on: impl Into<Executor<'a, DB>>,
    ) -> impl Future<Output = Result<bool>> + Send + 'a {
        self.select.first();
        count(on.into(), ModelId::of::<T>(), self.select).map_ok(|rows| rows > 0)
    }
}
