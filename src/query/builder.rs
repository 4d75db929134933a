//! One query type for every level.

use std::marker::PhantomData;

use super::ast::{Expr, Lock, Select, Strength, Wait};
use super::{Filter, IntoKey, Order};
use crate::schema::{Model, Value};

/// Starts queries. Every [`Model`] has it.
pub trait Queryable: Model {
    /// All rows, to be narrowed with [`Query::filter`].
    #[inline]
    fn query() -> Query<Self> {
        Query { select: Select::default(), model: PhantomData }
    }

    /// The row with this primary key.
    #[inline]
    fn find(key: impl IntoKey<Self::Key>) -> Query<Self> {
        key.with_values(Query::by_key)
    }
}

impl<T: Model> Queryable for T {}

/// A query for rows of `T`, on any level.
///
/// Rows come in no particular order unless it has one, a limit or an offset. Then ties are broken
/// by primary key.
#[derive(Clone)]
#[must_use = "a query does nothing until it is fetched"]
pub struct Query<T> {
    pub(crate) select: Select,
    model: PhantomData<fn() -> T>,
}

impl<T: Model> Query<T> {
    pub(crate) fn by_key(key: &[Value<'_>]) -> Self {
        let mut query = T::query();
        query.select.require_key(T::DEF.primary_key(), key);
        query
    }

    /// Keeps only the rows for which this holds too.
    // Once it is inlined, the kind of filter is known and nothing is matched or copied twice.
    #[inline(always)]
    pub fn filter(mut self, filter: Filter<T>) -> Self {
        match filter.expr {
            Expr::And(all) => self.add_all(all),
            one => self.select.filters.push(one),
        }
        self
    }

    fn add_all(&mut self, all: Vec<Expr>) {
        for expr in all {
            match expr {
                Expr::And(all) => self.add_all(all),
                one => self.select.filters.push(one),
            }
        }
    }

    /// Sorts by this column, after the ones given before.
    pub fn order_by(mut self, order: Order<T>) -> Self {
        self.select.order.push(order.0);
        self
    }

    /// Returns at most this many rows.
    pub fn limit(mut self, rows: u64) -> Self {
        self.select.limit = Some(rows);
        self
    }

    /// Skips this many rows first.
    pub fn offset(mut self, rows: u64) -> Self {
        self.select.offset = rows;
        self
    }

    /// Reads from the database, and leaves the cache as it is.
    pub fn bypass_cache(mut self) -> Self {
        self.select.bypass = true;
        self
    }

    /// Reads from the database and locks the rows against other writers and lockers until the
    /// transaction ends. On SQLite, which has no row locks, it takes the database's write lock.
    pub fn for_update(self) -> Self {
        self.with_lock(|lock| lock.strength = Strength::Exclusive)
    }

    /// Like [`for_update`](Self::for_update), but others may take the same shared lock.
    pub fn for_share(self) -> Self {
        self.with_lock(|lock| lock.strength = Strength::Shared)
    }

    /// Fails with [`ErrorKind::Locked`](crate::ErrorKind::Locked) rather than wait for a row's lock.
    /// The lock is `for_update` unless `for_share` is given.
    pub fn nowait(self) -> Self {
        self.with_lock(|lock| lock.wait = Wait::Fail)
    }

    /// Leaves out the rows that others have locked. The lock is `for_update` unless `for_share` is
    /// given.
    pub fn skip_locked(self) -> Self {
        self.with_lock(|lock| lock.wait = Wait::Skip)
    }

    fn with_lock(mut self, change: impl FnOnce(&mut Lock)) -> Self {
        change(self.select.lock.get_or_insert(Lock::EXCLUSIVE));
        self
    }
}
