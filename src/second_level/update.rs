//! Updates by query.

use super::cascade::Event;
use super::writer::{Keys, MAX_ROWS, Writer};
use crate::Result;
use crate::database::{Adapter, BLOCK, MAX_BOUND, Statement};
use crate::query::ast::{Expr, Lock, Select, Set, Source};
use crate::schema::Value;
use crate::schema::sql_type::Dialect;

impl<DB: Adapter> Writer<'_, DB> {
    pub(super) async fn update(&mut self, select: &Select, sets: &[Set]) -> Result<u64> {
        let (table, own) = (self.table, self.notes.reach.of(&self.table.id));
        let event = self.event_of(sets);
        let kept = |name: &String| {
            !event.changes(name) && table.columns.iter().any(|mapped| mapped.column.name == *name)
        };
        let keys_stay = self
            .notes
            .capture
            .indexes
            .iter()
            .flat_map(|index| &index.columns)
            .all(|column| kept(&column.name));
        let in_place = self.is_direct(select, &event) && keys_stay && !own.has_triggers;
        // A filter on columns that keep their values finds the same rows afterwards.
        let stays = |filter: &Expr| matches!(filter, Expr::Compare(field, ..) | Expr::In(field, _) if kept(&table.columns[*field].column.name));
        let findable = DB::DIALECT == Dialect::MySql && select.filters.iter().all(stays);
        let defers = in_place && findable && self.can_defer(&select.filters);
        if !defers {
            self.catch_up().await?;
        }
        if in_place {
            let mut statement = self.update_statement(sets, &select.filters);
            if self.notes.capture.indexes.is_empty() && self.notes.stored.is_none() {
                return Ok(self.connection.execute(statement).await?.rows);
            }
            if DB::DIALECT != Dialect::MySql {
                self.output(statement.push(" RETURNING "));
                return Ok(self
                    .connection
                    .fetch(statement, &mut |row| self.notes.arrived(row))
                    .await?
                    .rows);
            }
            if findable {
                let filter = Expr::And(select.filters.to_vec());
                if !defers && self.reads_back_at_once(&statement) {
                    let (rows, found) = self.update_and_read(statement, filter).await?;
                    if found > MAX_ROWS {
                        self.notes.changes.write_all(&table.id);
                    }
                    return Ok(rows);
                }
                let rows = self.connection.execute(statement).await?.rows;
                match usize::try_from(rows) {
                    Ok(0) => {}
                    Ok(1) if defers => self.unread.push(filter),
                    Ok(..=MAX_ROWS) => drop(self.read_back(filter).await?),
                    _ => self.notes.changes.write_all(&table.id),
                }
                return Ok(rows);
            }
        }
        let blind = sets.iter().all(|set| matches!(set.to, Source::Arithmetic(..)));
        let Some(keys) = self.lock(select, blind).await? else {
            return Ok(self
                .connection
                .execute(self.update_statement(sets, &select.filters))
                .await?
                .rows);
        };
        let mut rows = 0;
        for part in keys.parts(table) {
            rows += self.update_locked(part, sets).await?;
        }
        Ok(rows)
    }

    fn event_of(&self, sets: &[Set]) -> Event {
        let own = self.notes.reach.of(&self.table.id);
        let fields: Vec<_> =
            sets.iter().map(|set| set.field).chain(self.table.def.version()).collect();
        Event::Update(
            (!own.has_triggers)
                .then(|| [self.table.column_names(&fields), own.self_updating.clone()].concat()),
        )
    }

    fn update_statement(&self, sets: &[Set], filters: &[Expr]) -> Statement {
        let version = self
            .table
            .def
            .version()
            .map(|field| Set { field, to: Source::Arithmetic("+", Value::Int(1)) });
        let mut statement = Statement::new(DB::DIALECT, "UPDATE ");
        statement
            .table(&self.table.name)
            .assignments(self.table, sets.iter().chain(&version))
            .conditions(self.table, filters);
        statement
    }

    /// MySQL's `UPDATE` returns no rows, but MariaDB can run it in one block with their `SELECT`.
    /// That binds the filter twice.
    fn reads_back_at_once(&self, update: &Statement) -> bool {
        self.mariadb
            && update.arguments.len() <= MAX_BOUND / 2
            && !self.notes.reach.of(&self.table.id).has_triggers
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
        let mut note = |row: &[Value<'_>]| {
            (matched, found) = (row.last().and_then(Value::as_int), found + 1);
            self.notes.arrived(row)
        };
        // The block's own count would include the rows of a trigger that is not noticed yet.
        let written = self.connection.fetch(update, &mut note).await?.rows;
        Ok((matched.map_or(written, i64::unsigned_abs), found))
    }

    pub(super) async fn update_locked(&mut self, mut keys: Keys, sets: &[Set]) -> Result<u64> {
        let (table, event) = (self.table, self.event_of(sets));
        self.follow(&keys, &event).await?;
        let mut statement = self.update_statement(sets, &[keys.filter(table)]);
        let rows = if DB::DIALECT == Dialect::MySql {
            let mut findable = true;
            for (position, field) in table.def.primary_key().iter().enumerate() {
                match sets.iter().find(|set| set.field == *field).map(|set| &set.to) {
                    Some(Source::Value(value)) => {
                        keys.0.iter_mut().for_each(|key| key[position] = value.clone())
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
                self.notes.unknown_from(&table.id);
            }
            rows
        } else {
            self.output(statement.push(" RETURNING "));
            keys = self.returned(statement).await?;
            keys.0.len() as u64
        };
        self.follow(&keys, &event).await?;
        Ok(rows)
    }
}
