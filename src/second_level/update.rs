//! Updates by query.

use super::cascade::Event;
use super::writer::{Keys, MAX_ROWS, Writer};
use crate::Result;
use crate::database::{Adapter, MAX_BOUND, Statement};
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
            let filter = || Expr::And(select.filters.to_vec());
            if defers {
                let rows = self.connection.execute(statement).await?.rows;
                match rows {
                    0 => {}
                    1 => self.unread.push(filter()),
                    _ => drop(self.read_back(filter()).await?),
                }
                return Ok(rows);
            }
            if findable {
                let (rows, found) = self.update_and_read(statement, filter()).await?;
                if rows.max(found as u64) > MAX_ROWS as u64 {
                    self.notes.changes.write_all(&table.id);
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

    /// Runs MySQL's `UPDATE`, which returns no rows, and then reads back those that match `filter`.
    /// Counts the rows of each. Past [`MAX_ROWS`], not all are read.
    async fn update_and_read(
        &mut self,
        mut update: Statement,
        filter: Expr,
    ) -> Result<(u64, usize)> {
        // MariaDB takes both in one round trip, as a block that binds the filter twice.
        if !self.mariadb || update.arguments.len() > MAX_BOUND / 2 {
            let rows = self.connection.execute(update).await?.rows;
            let is_read = (1..=MAX_ROWS as u64).contains(&rows);
            return Ok((rows, if is_read { self.read_back(filter).await?.0.len() } else { 0 }));
        }
        let (lock, limit) = (Some(Lock::UPDATE), Some(MAX_ROWS as u64 + 1));
        let select = Select { lock, limit, any_order: true, ..Select::matching(filter) };
        update.text.insert_str(0, "BEGIN NOT ATOMIC ");
        self.output(update.push("; IF ROW_COUNT() > 0 THEN SELECT "))
            .output_int("ROW_COUNT()")
            .rows_of(self.table, &select)
            .push("; END IF; END");
        let (mut matched, mut found) = (None, 0);
        let mut note = |row: &[Value<'_>]| {
            (matched, found) = (row.last().and_then(Value::as_int), found + 1);
            self.notes.arrived(row)
        };
        // The block's own count includes the rows that triggers wrote.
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
            let (rows, found) = if findable {
                self.update_and_read(statement, keys.filter(table)).await?
            } else {
                (self.connection.execute(statement).await?.rows, 0)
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
