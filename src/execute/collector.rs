//! Takes a read's rows behind a trait object, so that reading is not compiled anew for each struct.

use crate::Result;
use crate::first_level::AnySnapshot;
use crate::schema::{Model, Value};

pub(super) trait Collector: Send {
    fn add(&mut self, row: &[Value<'_>]) -> Result<()>;

    /// Takes these rows of a first-level table.
    fn add_from_snapshot(&mut self, table: &dyn AnySnapshot, ids: &[u32]) -> Result<()>;

    fn count(&self) -> usize;

    /// For the log. `None` past the last row that it has kept.
    fn value(&self, row: usize, field: usize) -> Option<Value<'_>>;
}

impl<T: Model> Collector for Vec<T> {
    fn add(&mut self, row: &[Value<'_>]) -> Result<()> {
        self.push(T::from_values(row)?);
        Ok(())
    }

    fn add_from_snapshot(&mut self, table: &dyn AnySnapshot, ids: &[u32]) -> Result<()> {
        let structs = table.structs::<T>()?;
        self.reserve(ids.len());
        for &id in ids {
            self.push(structs[id as usize].clone());
        }
        Ok(())
    }

    fn count(&self) -> usize {
        self.len()
    }

    fn value(&self, row: usize, field: usize) -> Option<Value<'_>> {
        Some(self.get(row)?.value(field))
    }
}

/// Only counts.
pub(super) struct Tally(pub(super) u64);

impl Collector for Tally {
    fn add(&mut self, _: &[Value<'_>]) -> Result<()> {
        self.0 += 1;
        Ok(())
    }

    fn add_from_snapshot(&mut self, _: &dyn AnySnapshot, ids: &[u32]) -> Result<()> {
        self.0 += ids.len() as u64;
        Ok(())
    }

    fn count(&self) -> usize {
        self.0 as usize
    }

    fn value(&self, _: usize, _: usize) -> Option<Value<'_>> {
        None
    }
}
