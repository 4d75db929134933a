//! Updates by query.

use super::event::Event;
use super::primary_keys::{MAX_ROWS, PrimaryKeys};
use super::writer::Writer;
use crate::Result;
use crate::change_log::Reason;
use crate::database::{Adapter, BLOCK, MAX_BOUND, Statement};
use crate::query::ast::{Assigned, Comparator, Expr, Lock, Select, Set};
use crate::schema::Value;

/// A transaction with fewer entries than this is unlikely to be in a run of one-row updates.
const RUN_STARTS: usize = 16;

const ROWS_PER_READ: usize = 128;

impl<DB: Adapter> Writer<'_, DB> {
    pub(super) async fn update(&mut self, select: &Select, sets: &[Set]) -> Result<u64> {
        let (table, event) = (self.table, self.event_of(sets));
        let in_place =
            self.is_direct(select, &event) && self.keys_stay(&event) && !self.has_triggers;
        // A filter on columns that keep their values finds the same rows afterwards.
        let stays = |filter: &Expr| matches!(filter, Expr::Compare(field, ..) | Expr::In(field, _) if !event.changes(&table.columns[*field].column.name));
        let findable = !self.can.update_returning && select.filters.iter().all(stays);
        let defers = in_place && findable && self.can_defer(&select.filters);
        if !defers {
            self.read_back_pending().await?;
        }
        if in_place {
            let mut statement = self.update_statement(sets, select);
            if self.recorder.selector.indexes.is_empty() && self.caller.sink.is_none() {
                return Ok(self.connection.execute(statement).await?.rows);
            }
            if self.can.update_returning {
                self.output(statement.push(" RETURNING "));
                return Ok(self.fetch_stored(statement, |_| {}).await?.rows);
            }
            if findable {
                let filter = Expr::And(select.filters.to_vec());
                if !defers && self.reads_back_at_once(&statement) {
                    let (rows, found) = self.update_and_read(statement, filter).await?;
                    if found > MAX_ROWS {
                        self.recorder.changes.write_all(&table.id, Reason::Rows);
                    }
                    return Ok(rows);
                }
                let rows = self.connection.execute(statement).await?.rows;
                match usize::try_from(rows) {
                    Ok(0) => {}
                    Ok(1) if defers => self.pending.push(filter),
                    Ok(..=MAX_ROWS) => drop(self.read_back(filter).await?),
                    _ => self.recorder.changes.write_all(&table.id, Reason::Rows),
                }
                return Ok(rows);
            }
        }
        match self.lock(select, Set::are_relative(sets)).await? {
            // A trigger for each statement fires even with no rows.
            Some(keys) if keys.0.is_empty() && !self.has_triggers => Ok(0),
            Some(keys) => self.update_locked(keys, select, sets).await,
            None => Ok(self.connection.execute(self.update_statement(sets, select)).await?.rows),
        }
    }

    /// Whether a row has the same cache keys after the event as before.
    pub(super) fn keys_stay(&self, event: &Event) -> bool {
        let is_mapped = |name: &str| self.table.columns.iter().any(|it| it.column.name == name);
        let mut columns = self.recorder.selector.indexes.iter().flat_map(|index| &index.columns);
        columns.all(|column| !event.changes(&column.name) && is_mapped(&column.name))
    }

    /// Whether the row of an update that changes no key may be read back later, with others.
    /// Without `RETURNING`, each would take a second round trip. It is locked, so a later read finds
    /// the same entries.
    fn can_defer(&self, filters: &[Expr]) -> bool {
        let key = self.table.def.primary_key();
        let is_fixed = |field: &usize| {
            filters
                .iter()
                .any(|it| matches!(it, Expr::Compare(at, Comparator::Eq, _) if at == field))
        };
        self.caller.sink.is_none()
            && self.recorder.changes.entries() >= RUN_STARTS
            && self.pending.len() < ROWS_PER_READ
            && filters.len() == key.len()
            && key.iter().all(is_fixed)
    }

    async fn read_back_pending(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            let filters = std::mem::take(&mut self.pending);
            self.read_back(Expr::Or(filters)).await?;
        }
        Ok(())
    }

    pub(super) fn event_of(&self, sets: &[Set]) -> Event {
        let assigned = sets.iter().map(|set| &self.table.columns[set.field].column.name);
        let changed = assigned.chain(&self.table.versions).chain(&self.own.self_updating);
        Event::Update((!self.has_triggers).then(|| changed.cloned().collect()))
    }

    fn update_statement(&self, sets: &[Set], select: &Select) -> Statement {
        let mut statement = Statement::new(DB::DIALECT, "UPDATE ");
        statement.table(&self.table.name).push(" SET ").assignments(self.table, sets);
        statement.written_rows(self.table, select, self.can);
        statement
    }

    /// MySQL's `UPDATE` returns no rows, but MariaDB can run it in one block with their `SELECT`.
    /// That binds the filter twice.
    fn reads_back_at_once(&self, update: &Statement) -> bool {
        self.can.compound_statements
            && update.arguments.len() <= MAX_BOUND / 2
            && !self.has_triggers
    }

    /// Counts the rows that the update matched, and those that `filter` then finds, up to one
    /// more than [`MAX_ROWS`].
    async fn update_and_read(
        &mut self,
        mut update: Statement,
        filter: Expr,
    ) -> Result<(u64, usize)> {
        let (lock, limit) = (Some(Lock::UPDATE), Some(MAX_ROWS as u64 + 1));
        let select = Select { lock, limit, any_order: true, ..Select::matching(filter) };
        update.text.insert_str(0, BLOCK);
        self.output(update.push("; SELECT "))
            .output_int("ROW_COUNT()")
            .rows_of(self.table, &select)
            .push("; END");
        let (mut matched, mut found) = (None, 0);
        let count =
            |row: &[Value<'_>]| (matched, found) = (row.last().and_then(Value::as_int), found + 1);
        // The block's own count would include the rows of a trigger that is not noticed yet.
        let written = self.fetch_stored(update, count).await?.rows;
        Ok((matched.map_or(written, i64::unsigned_abs), found))
    }

    pub(super) async fn update_locked(
        &mut self,
        mut keys: PrimaryKeys,
        select: &Select,
        sets: &[Set],
    ) -> Result<u64> {
        let (table, event) = (self.table, self.event_of(sets));
        self.follow(&keys, &event).await?;
        let mut statement = self.update_statement(sets, &self.locked_rows(&keys, select));
        let rows = if !self.can.update_returning {
            let mut findable = true;
            for (position, field) in table.def.primary_key().iter().enumerate() {
                match sets.iter().find(|set| set.field == *field).map(|set| &set.to) {
                    Some(Assigned::Value(value)) => {
                        let written =
                            table.columns[*field].written(value).unwrap_or_else(|| value.clone());
                        keys.0.iter_mut().for_each(|key| key[position] = written.clone())
                    }
                    Some(_) => findable = false,
                    None => {}
                }
            }
            let (rows, found) = if findable && self.reads_back_at_once(&statement) {
                self.update_and_read(statement, keys.filter(table)).await?
            } else {
                let rows = self.connection.execute(statement).await?.rows;
                (rows, if findable { self.read_back(keys.filter(table)).await?.0.len() } else { 0 })
            };
            if found != keys.0.len() {
                self.invalidate_whole(&table.id, Reason::UnknownKeys);
            }
            rows
        } else {
            self.output(statement.push(" RETURNING "));
            keys = self.returned(statement, &event).await?;
            keys.0.len() as u64
        };
        self.follow(&keys, &event).await?;
        Ok(rows)
    }
}
