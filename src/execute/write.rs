//! Writes, in a transaction or as transactions of their own.

use std::sync::Arc;

use super::{Executor, On};
use crate::Result;
use crate::cache::Cache;
use crate::database::{Backend, Isolation, Sink};
use crate::engine::ModelId;
use crate::engine::Registered;
use crate::query::ast::{Assigned, Set};
use crate::query::{Assignment, Columns, Delete, Update};
use crate::schema::{Model, NewRow, Role, Value};
use crate::transaction::Transaction;
use crate::write::{NewValues, Write, vanished};

/// How many rows `insert_many` takes from its iterator at a time.
const ROWS_IN_HAND: usize = 2048;

async fn write_in<DB: Backend>(
    transaction: &mut Transaction<DB>,
    registered: &Arc<Registered>,
    write: Write<'_>,
    stored: Option<Sink<'_>>,
) -> Result<u64> {
    let Transaction { shared, session, trace, .. } = transaction;
    let span = tracing::debug_span!("rapidash.write", table = registered.table.def.table);
    let mut step = trace.call(write.command());
    let written =
        trace.clone().run(span, session.write(&shared.engine, registered, write, stored)).await;
    step.with(|draft| {
        draft.place(registered.meters(None));
        draft.step.count = written.as_ref().ok().copied();
    });
    step.end(&written);
    written
}

async fn write<DB: Backend>(
    on: Executor<'_, DB>,
    model: ModelId,
    write: Write<'_>,
    mut stored: Option<Sink<'_>>,
) -> Result<u64> {
    let registered = on.registered(model)?;
    let cache = match on.0 {
        On::Transaction(own) => return Box::pin(write_in(own, &registered, write, stored)).await,
        On::Cache(cache) => cache,
    };
    let mut failed = 0;
    loop {
        let attempt = async {
            let mut own = Transaction::new(cache, Isolation::ReadCommitted);
            let stored = stored.as_mut().map(|sink| &mut **sink as Sink<'_>);
            let rows = write_in(&mut own, &registered, write, stored).await?;
            own.commit().await.map(|_| rows)
        };
        failed += 1;
        match Box::pin(attempt).await {
            // A deadlock may pass, but an outdated version will not.
            Err(error)
                if error.is_retryable()
                    && error.as_sqlx().is_some()
                    && cache.0.retry.again(failed).await => {}
            done => return done,
        }
    }
}

/// Runs a write of one row, and returns that row as the database stored it.
async fn write_one<T: Model, DB: Backend>(on: Executor<'_, DB>, one: Write<'_>) -> Result<T> {
    let mut stored = None;
    let mut keep = |row: &[Value<'_>]| T::from_values(row).map(|row| stored = Some(row));
    write(on, ModelId::of::<T>(), one, Some(&mut keep)).await?;
    stored.ok_or_else(|| vanished(T::DEF))
}

async fn update_row<T: Model, DB: Backend>(on: Executor<'_, DB>, row: &mut T) -> Result<()> {
    let values = row.values();
    // Only what differs is written, so that a value which the struct cannot hold exactly stays as it is.
    let diff = |current: &[Value<'_>]| {
        let current = T::from_values(current)?;
        let writable = |&field: &usize| {
            matches!(T::DEF.fields[field].role, Role::Given | Role::Default)
                && !T::DEF.primary_key().contains(&field)
        };
        let changed = (0..values.len())
            .filter(writable)
            .filter(|&field| !current.value(field).is_identical(&values[field]));
        Ok(changed
            .map(|field| Set { field, to: Assigned::Value(values[field].clone().into_owned()) })
            .collect())
    };
    let stored = write_one(on, Write::Row(&values, Some(&diff))).await?;
    drop(values);
    *row = stored;
    Ok(())
}

async fn insert_many<N: NewRow, DB: Backend>(
    transaction: &mut Transaction<DB>,
    mut rows: impl Iterator<Item = N>,
) -> Result<u64> {
    let mut inserted = 0;
    loop {
        let batch: Vec<_> = rows.by_ref().take(ROWS_IN_HAND).collect();
        if batch.is_empty() {
            return Ok(inserted);
        }
        let batch: Vec<_> = batch.iter().map(|row| row as &dyn NewValues).collect();
        inserted += write(
            (&mut *transaction).into(),
            ModelId::of::<N::Model>(),
            Write::Insert(&batch),
            None,
        )
        .await?;
    }
}

macro_rules! row_methods {
    ($($mutable:tt)?) => {
        /// Inserts a row, and returns it as the database stored it.
        ///
        /// # Errors
        ///
        /// [`UniqueViolation`](crate::ErrorKind::UniqueViolation), [`Usage`](crate::ErrorKind::Usage) for a
        /// read-only table, or the database's own.
        pub async fn insert<N: NewRow>(&$($mutable)? self, new: N) -> Result<N::Model> {
            write_one(self.into(), Write::Insert(&[&new])).await
        }

        /// Inserts a row, unless one has the same values in the unique key `on`. That one then gets
        /// the new row's other values, but keeps its primary key.
        ///
        /// # Errors
        ///
        /// As for [`insert`](Self::insert); a collision on any other key is a unique violation.
        pub fn upsert<N: NewRow>(&$($mutable)? self, new: N, on: impl Columns<N::Model>) -> impl Future<Output = Result<N::Model>> + Send {
            self.upsert_with(new, on, [])
        }

        /// Like [`upsert`](Self::upsert), but an existing row gets these assignments instead.
        ///
        /// # Errors
        ///
        /// As for [`upsert`](Self::upsert).
        pub fn upsert_with<N: NewRow>(
            &$($mutable)? self,
            new: N,
            on: impl Columns<N::Model>,
            assignments: impl IntoIterator<Item = Assignment<N::Model>>,
        ) -> impl Future<Output = Result<N::Model>> + Send {
            let (on, sets): (_, Vec<_>) = (on.fields(), assignments.into_iter().map(|assignment| assignment.0).collect());
            async move { write_one(self.into(), Write::Upsert { new: &new, on: &on, sets: &sets }).await }
        }

        /// Writes `row` to the row with its primary key, and refreshes it with what the database stored.
        ///
        /// # Errors
        ///
        /// [`Conflict`](crate::ErrorKind::Conflict) if that row has another `version`, or has changed since
        /// this transaction read it; [`NotFound`](crate::ErrorKind::NotFound) if it does not exist; or as
        /// for [`insert`](Self::insert).
        pub async fn update<T: Model>(&$($mutable)? self, row: &mut T) -> Result<()> {
            update_row(self.into(), row).await
        }

        /// Deletes the row with `row`'s primary key.
        ///
        /// # Errors
        ///
        /// As for [`update`](Self::update).
        pub async fn delete_row<T: Model>(&$($mutable)? self, row: &T) -> Result<()> {
            write(self.into(), ModelId::of::<T>(), Write::Row(&row.values(), None), None).await.map(drop)
        }
    };
}

impl<DB: Backend> Transaction<DB> {
    row_methods!(mut);

    /// Inserts any number of rows in few statements and bounded memory, and counts them.
    ///
    /// # Errors
    ///
    /// As for [`insert`](Self::insert).
    pub async fn insert_many<N: NewRow>(
        &mut self,
        rows: impl IntoIterator<Item = N>,
    ) -> Result<u64> {
        insert_many(self, rows.into_iter()).await
    }
}

/// Each of these writes is a transaction of its own, and may also fail as
/// [`Transaction::commit`] does.
impl<DB: Backend> Cache<DB> {
    row_methods!();

    /// Inserts any number of rows in few statements and bounded memory, all or none, and counts them.
    ///
    /// # Errors
    ///
    /// As for [`insert`](Self::insert).
    pub async fn insert_many<N: NewRow>(&self, rows: impl IntoIterator<Item = N>) -> Result<u64> {
        let mut own = Transaction::new(self, Isolation::ReadCommitted);
        let inserted = insert_many(&mut own, rows.into_iter()).await?;
        own.commit().await.map(|_| inserted)
    }
}

impl<T: Model> Update<T> {
    /// Runs the update, and counts the rows that it matched, changed or not.
    ///
    /// # Errors
    ///
    /// [`Conflict`](crate::ErrorKind::Conflict) if it overwrites a row that has changed since this
    /// transaction read it; arithmetic alone overwrites nothing. Otherwise as for
    /// [`Transaction::insert`].
    pub fn execute<'a, DB: Backend>(
        self,
        on: impl Into<Executor<'a, DB>>,
    ) -> impl Future<Output = Result<u64>> + Send + 'a {
        let on = on.into();
        async move {
            write(on, ModelId::of::<T>(), Write::Update(&self.query.select, &self.sets), None).await
        }
    }
}

impl<T: Model> Delete<T> {
    /// Runs the delete, and counts the rows.
    ///
    /// # Errors
    ///
    /// As for [`Update::execute`].
    pub fn execute<'a, DB: Backend>(
        self,
        on: impl Into<Executor<'a, DB>>,
    ) -> impl Future<Output = Result<u64>> + Send + 'a {
        let on = on.into();
        async move { write(on, ModelId::of::<T>(), Write::Delete(&self.query.select), None).await }
    }
}
