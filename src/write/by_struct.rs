//! Saves or deletes the row of one struct.

use super::primary_keys::PrimaryKeys;
use super::writer::Writer;
use crate::database::Adapter;
use crate::engine::Locking;
use crate::invalidation::RowChange;
use crate::query::ast::{Select, Set, Strength};
use crate::schema::Value;
use crate::{Error, ErrorKind, Result};

/// Given a row as it is stored, the assignments that make it the application's.
pub(crate) type Diff<'a> = &'a (dyn Fn(&[Value<'_>]) -> Result<Vec<Set>> + Sync);

impl<DB: Adapter> Writer<'_, DB> {
    pub(super) async fn write_row(
        &mut self,
        values: &[Value<'_>],
        diff: Option<Diff<'_>>,
    ) -> Result<u64> {
        let (table, mut keys, mut current) = (&self.registered.table, PrimaryKeys::default(), None);
        keys.add(table, values);
        if diff.is_none() {
            self.strength = Strength::Exclusive;
        }
        let mut keep = |row: &[Value<'_>]| {
            current = Some(row.iter().cloned().map(Value::into_owned).collect::<Vec<_>>());
            Ok(())
        };
        self.connection
            .fetch(self.locking_read(&Select::matching(keys.filter(table))), &mut keep)
            .await?;
        let Some(current) = current else {
            let stored =
                table.columns.iter().zip(values).map(|(mapped, value)| {
                    mapped.written(value).unwrap_or_else(|| value.borrowed())
                });
            if self.registered.options.locking != Locking::None
                && self.reads.has(table, &stored.collect::<Vec<_>>())
            {
                return Err(self.reads.conflict(self.observer, table, None));
            }
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("no row of {} has this primary key", table.def.name),
            ));
        };
        let same_version =
            (0..values.len()).all(|at| !table.columns[at].is_version || current[at] == values[at]);
        if !self.reads.lock(table, &current) || !same_version {
            return Err(self.reads.conflict(self.observer, table, Some(&current)));
        }
        self.recorder.record(RowChange::before(&current));
        match diff.map(|diff| diff(&current)).transpose()? {
            None => self.delete_locked(keys, &Select::default()).await,
            Some(sets) if sets.is_empty() => {
                self.recorder.record(RowChange::after(&current));
                self.caller.give(&current).map(|()| 1)
            }
            Some(sets) => {
                *self.saves_local_times |= self.can.local_timestamps
                    && sets.iter().any(|set| table.columns[set.field].column.formatted);
                self.update_locked(keys, &Select::default(), &sets).await
            }
        }
    }
}
