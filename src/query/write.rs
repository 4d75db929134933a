//! Updates and deletes by query.

use std::marker::PhantomData;

use super::Query;
use super::ast::Set;

/// A column of `T` and its new value. Make one with [`Column::to`](crate::Column::to) or
/// [`Column::add`](crate::Column::add).
#[derive(Clone)]
#[must_use]
pub struct Assignment<T>(pub(crate) Set, pub(crate) PhantomData<fn() -> T>);

/// An update of the rows that a query selects.
#[derive(Clone)]
#[must_use = "an update does nothing until it is executed"]
pub struct Update<T> {
    pub(crate) query: Query<T>,
    pub(crate) sets: Vec<Set>,
}

impl<T> Update<T> {
    /// Assigns a column, in place of any earlier assignment to it.
    pub fn set(mut self, assignment: Assignment<T>) -> Self {
        self.sets.retain(|set| set.field != assignment.0.field);
        self.sets.push(assignment.0);
        self
    }
}

/// A delete of the rows that a query selects.
#[derive(Clone)]
#[must_use = "a delete does nothing until it is executed"]
pub struct Delete<T> {
    pub(crate) query: Query<T>,
}
