//! Deletes by query.

use super::event::Event;
use super::primary_keys::PrimaryKeys;
use super::writer::Writer;
use crate::Result;
use crate::database::{Adapter, KeySelector, Statement};
use crate::invalidation::RowChange;
use crate::query::ast::{Select, Strength};
use crate::schema::Value;

impl<DB: Adapter> Writer<'_, DB> {
    fn delete_statement(&self, select: &Select) -> Statement {
        let mut statement = Statement::new(DB::DIALECT, "DELETE FROM ");
        statement.table(&self.table.name).written_rows(self.table, select, self.can);
        statement
    }

    pub(super) async fn delete(&mut self, select: &Select) -> Result<u64> {
        let mut statement = self.delete_statement(select);
        // A trigger may turn a delete into an update of the same row.
        if self.is_direct(select, &Event::Delete) && !self.has_triggers {
            if self.recorder.selector.indexes.is_empty() {
                return Ok(self.connection.execute(statement).await?.rows);
            }
            if self.can.insert_and_delete_returning {
                // The rows' keys are all that is left of them.
                self.recorder.selector = KeySelector::new(&[], &self.recorder.selector.indexes);
                self.recorder.selector.output(statement.push(" RETURNING "), "");
                let mut rows = 0;
                let mut note = |row: &[Value<'_>]| {
                    rows += 1;
                    self.recorder.record(RowChange::before(row));
                    Ok(())
                };
                self.connection.fetch(statement, &mut note).await?;
                return Ok(rows);
            }
        }
        // The delete takes this lock anyway, though not on rows that an offset or a lock skips.
        if select.lock.is_none() && select.offset == 0 {
            self.strength = Strength::Exclusive;
        }
        let Some(keys) = self.lock(select, false).await? else {
            return Ok(self.connection.execute(statement).await?.rows);
        };
        self.delete_locked(keys, select).await
    }

    pub(super) async fn delete_locked(
        &mut self,
        keys: PrimaryKeys,
        select: &Select,
    ) -> Result<u64> {
        // A trigger for each statement fires even with no rows.
        if keys.0.is_empty() && !self.has_triggers {
            return Ok(0);
        }
        self.follow(&keys, &Event::Delete).await?;
        let statement = self.delete_statement(&self.locked_rows(&keys, select));
        let rows = self.connection.execute(statement).await?.rows;
        if rows < keys.0.len() as u64 && self.has_triggers {
            self.read_back(keys.filter(self.table)).await?;
        }
        Ok(rows)
    }
}
