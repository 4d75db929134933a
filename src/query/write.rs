//! Updates and deletes by query.

use super::ast::Set;
use super::{Assignment, Query};
use crate::schema::Model;

impl<T: Model> Query<T> {
    /// Updates the rows that this query selects.
    pub fn update(self) -> Update<T> {
        Update { query: self, sets: Vec::new() }
    }

    /// Deletes the rows that this query selects.
    pub fn delete(self) -> Delete<T> {
        Delete { query: self }
    }
}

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
