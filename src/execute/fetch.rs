//! The ways to fetch a query's rows.

use futures_util::FutureExt;
use futures_util::stream::BoxStream;

use super::Executor;
use super::route::Route;
use crate::database::{Backend, Statement, decode};
use crate::engine::Level;
use crate::engine::registry::ModelId;
use crate::query::Query;
use crate::query::ast::Select;
use crate::schema::{Model, Value};
use crate::{Error, ErrorKind, Result};

/// The rows, if a cache level can answer.
async fn cached<T: Model, DB: Backend>(
    route: &mut Route<'_, DB>,
    select: &Select,
) -> Result<Option<Vec<T>>> {
    match route.level {
        Level::First => route.first_level(select, |rows| rows.into_iter().cloned().collect()).await,
        Level::Second => {
            let mut rows = Vec::new();
            let served = route
                .second_level(select, &mut |row| T::from_values(row).map(|row| rows.push(row)))
                .await?;
            Ok(served.then_some(rows))
        }
        Level::Database => Ok(None),
    }
}

fn span<T: Model>() -> tracing::Span {
    tracing::debug_span!("rapidash.read", table = T::DEF.table)
}

pub(super) fn all<T: Model, DB: Backend>(
    on: Executor<'_, DB>,
    select: Select,
) -> impl Future<Output = Result<Vec<T>>> {
    on.trace().run(span::<T>(), rows(on, select))
}

fn count<T: Model, DB: Backend>(
    on: Executor<'_, DB>,
    select: Select,
) -> impl Future<Output = Result<u64>> {
    on.trace().run(span::<T>(), tally::<T, DB>(on, select))
}

async fn rows<T: Model, DB: Backend>(on: Executor<'_, DB>, mut select: Select) -> Result<Vec<T>> {
    let mut route = Route::new(on, ModelId::of::<T>(), &mut select, true).await?;
    if let Some(rows) = cached(&mut route, &select).await? {
        route.end(rows.len(), &rows);
        return Ok(rows);
    }
    // Boxed, so that the future of a hit stays small.
    let rows = Box::pin(async {
        let (statement, mut spare, mut rows) =
            (Statement::select(&route.registered.table, &select), None, Vec::new());
        let (connection, mut witness) = route.database(&select, &mut spare).await?;
        let mut collect = |row: &[Value<'_>]| {
            witness.see(row);
            T::from_values(row).map(|row| rows.push(row))
        };
        connection.fetch(statement, &mut collect).await?;
        Ok(rows)
    })
    .await;
    route.step.check(rows).inspect(|rows| route.end(rows.len(), rows))
}

async fn tally<T: Model, DB: Backend>(on: Executor<'_, DB>, mut select: Select) -> Result<u64> {
    // Which rows a page holds does not change how many they are.
    select.any_order = true;
    let (mut route, mut rows) = (Route::new(on, ModelId::of::<T>(), &mut select, false).await?, 0);
    let counted = match route.level {
        Level::First => route.first_level::<T, _>(&select, |rows| rows.len() as u64).await?,
        Level::Second => {
            let mut tally = |_: &[Value<'_>]| {
                rows += 1;
                Ok(())
            };
            route.second_level(&select, &mut tally).await?.then_some(rows)
        }
        Level::Database => None,
    };
    let rows = match counted {
        Some(rows) => rows,
        None => {
            let (statement, mut spare) = (Statement::count(&route.registered.table, &select), None);
            let ask = async { route.database(&select, &mut spare).await?.0.int(statement).await };
            let counted = Box::pin(ask).await;
            route.step.check(counted)?.unsigned_abs()
        }
    };
    route.end::<T>(rows as usize, &[]);
    Ok(rows)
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
        all(on.into(), self.select).map(|rows| Ok(rows?.pop()))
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
        let none = || {
            Error::new(ErrorKind::NotFound, format!("no row of {} matches the query", T::DEF.name))
        };
        all(on.into(), self.select).map(move |rows| rows?.pop().ok_or_else(none))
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
            if let Some(rows) = cached(&mut route, &select).await? {
                route.end(rows.len(), &rows);
                for row in rows {
                    yield row;
                }
                return;
            }
            let (statement, mut spare) = (Statement::select(&route.registered.table, &select), None);
            let (connection, mut witness) = route.database(&select, &mut spare).await?;
            let (columns, mut count) = (statement.columns.clone(), 0);
            connection.start(statement).await?;
            while let Some(row) = connection.next().await? {
                let values = decode::<DB>(&row, &columns)?;
                witness.see(&values);
                count += 1;
                yield T::from_values(&values)?;
            }
            route.end::<T>(count, &[]);
        });
        Box::pin(trace.stream(span::<T>(), rows))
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
        count::<T, DB>(on.into(), self.select)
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
        count::<T, DB>(on.into(), self.select).map(|rows| Ok(rows? > 0))
    }
}
