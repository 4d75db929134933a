//! A snapshot whose struct is erased, so that its callers are not compiled anew for each one.

use std::any::Any;
use std::sync::Arc;

use super::indexes::Found;
use super::snapshot::{Indexed, Snapshot};
use crate::query::ast::Select;
use crate::query::prove::Reason;
use crate::schema::Model;
use crate::{Error, ErrorKind, Result};

/// An [`Indexed`] of some struct.
pub(crate) trait AnySnapshot: Any + Send + Sync {
    /// Finds the rows' positions. Returns the columns of the index that it used; none if it looked
    /// at every row.
    fn search(&self, select: &Select, found: &mut Found) -> Result<&'static [usize], Reason>;
}

impl<T: Model> AnySnapshot for Indexed<T> {
    #[inline]
    fn search(&self, select: &Select, found: &mut Found) -> Result<&'static [usize], Reason> {
        self.indexes.select(&self.rows, select, found)
    }
}

impl dyn AnySnapshot {
    pub(crate) fn structs<T: Model>(&self) -> Result<&[T]> {
        match (self as &dyn Any).downcast_ref::<Indexed<T>>() {
            Some(indexed) => Ok(&indexed.rows.structs),
            None => Err(not_first_level(T::DEF.name)),
        }
    }

    #[inline]
    pub(crate) fn snapshot<T: Model>(self: Arc<Self>) -> Result<Snapshot<T>> {
        let any: Arc<dyn Any + Send + Sync> = self;
        any.downcast().map(Snapshot).map_err(|_| not_first_level(T::DEF.name))
    }
}

#[cold]
pub(crate) fn not_first_level(name: &str) -> Error {
    let message =
        format!("{name} is not a first-level table; register it with .read_only::<{name}>()");
    Error::new(ErrorKind::Usage, message)
}
