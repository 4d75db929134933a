//! Upserts: the database's own, wherever that means "on this key, and no other".

use super::insert::{Given, NewValues};
use super::primary_keys::PrimaryKeys;
use super::writer::Writer;
use crate::change_log::Reason;
use crate::database::{Adapter, Statement};
use crate::query::ast::{Assigned, Comparator, Expr, Fragment, Select, Set};
use crate::schema::catalog::{Supply, UniqueKey};
use crate::schema::{Table, Value};
use crate::{ErrorKind, Result};

/// How often an upsert may meet a row that it has not locked, before its table is invalidated whole.
const MAX_ATTEMPTS: usize = 3;

struct Upsert<'a> {
    given: Given<'a>,
    sets: Vec<Set>,
    /// Selects the row that the new one would collide with, if that can be told beforehand.
    rival: Option<Select>,
    /// Whether the transaction has written nothing before.
    is_first: bool,
}

impl<DB: Adapter> Writer<'_, DB> {
    /// Updates the row that has the new one's values in `on`, or else inserts.
    pub(super) async fn upsert(
        &mut self,
        new: &dyn NewValues,
        on: &[usize],
        sets: &[Set],
        is_first: bool,
    ) -> Result<u64> {
        let (table, given) = (self.table, self.given(new));
        let (key, mut sets) = (table.unique_key(on), sets.to_vec());
        let is_free = |&field: &usize| given[field].is_some() && !table.columns[field].is_version;
        if sets.is_empty() {
            let is_kept =
                |field: &usize| on.contains(field) || table.def.primary_key().contains(field);
            let replaced = (0..given.len()).filter(is_free).filter(|field| !is_kept(field));
            sets.extend(replaced.map(|field| Set { field, to: Assigned::Inserted }));
        }
        let upsert = Upsert { rival: self.rival(&given, on, key), given, sets, is_first };
        let usable = |key: &&UniqueKey| key.is_arbiter && upsert.given.iter().any(Option::is_some);
        match key.filter(usable) {
            Some(key) if self.can.conflict_targets => self.on_conflict(&upsert, key).await,
            Some(key) if self.is_only_collision(&upsert, key, on) => {
                self.on_duplicate_key(&upsert).await
            }
            _ => self.update_or_insert(upsert).await,
        }
    }

    fn rival(&self, given: &Given<'_>, on: &[usize], key: Option<&UniqueKey>) -> Option<Select> {
        let same = |&field: &usize| {
            let mapped = &self.table.columns[field];
            let name = || Fragment::Name(mapped.column.name.clone());
            match &given[field] {
                Some(Value::Null) => key.filter(|key| key.nulls_equal).map(|_| Expr::IsNull(field)),
                Some(value) => {
                    let stored =
                        mapped.written(value).unwrap_or_else(|| value.clone().into_owned());
                    Some(Expr::Compare(field, Comparator::Eq, stored))
                }
                None if self.can.default_function && mapped.column.supply == Supply::Default => {
                    let (open, default) = match &mapped.column.default {
                        // The catalog escapes the text in an expression once more than SQL does.
                        Some(sql) if sql.contains(['\\', '`']) => return None,
                        Some(sql) => (" = (", Fragment::Catalog(sql.clone())),
                        None => (" = DEFAULT(", name()),
                    };
                    Some(Expr::Raw(vec![
                        name(),
                        Fragment::Text(open),
                        default,
                        Fragment::Text(")"),
                    ]))
                }
                None => None,
            }
        };
        let condition = key.and_then(|key| key.condition.clone());
        let condition = condition.map(|sql| Some(Expr::Raw(vec![Fragment::Catalog(sql)])));
        let filters = on.iter().map(same).chain(condition).collect::<Option<_>>()?;
        Some(Select { filters, ..Select::default() })
    }

    /// Locks the rival, unless nothing depends on what it held before. Then this is `None`.
    async fn lock_rival(&mut self, upsert: &Upsert<'_>) -> Result<Option<PrimaryKeys>> {
        let event = self.event_of(&upsert.sets);
        if self.keys_stay(&event) && self.is_direct(&Select::default(), &event) {
            return Ok(None);
        }
        let Some(rival) = &upsert.rival else { return Ok(Some(PrimaryKeys::default())) };
        let locked = self.lock(rival, Set::are_relative(&upsert.sets)).await?;
        if let Some(keys) = &locked {
            self.follow(keys, &event).await?;
        }
        Ok(locked)
    }

    /// The update is confined to the row that was locked. So a statement that meets another, whose
    /// old values are not known, writes nothing and can be repeated.
    async fn on_conflict(&mut self, upsert: &Upsert<'_>, key: &UniqueKey) -> Result<u64> {
        let (table, event, mut attempts) = (self.table, self.event_of(&upsert.sets), 0);
        loop {
            attempts += 1;
            let mut locked = self.lock_rival(upsert).await?;
            let gives_up = attempts > if upsert.rival.is_some() { MAX_ATTEMPTS } else { 1 };
            if locked.take_if(|_| gives_up).is_some() {
                self.give_up_keys(Reason::UnknownKeys).await?;
                self.check_reads(upsert).await?;
            }
            let mut s = self.insert_statement(std::slice::from_ref(&upsert.given));
            s.push(" ON CONFLICT (").list(", ", &key.columns, |s, name| _ = s.name(name)).push(")");
            if let Some(condition) = &key.condition {
                s.push(" WHERE ").push(condition);
            }
            s.push(" DO UPDATE SET ").qualified(table, |s| {
                assign(s, self.table, upsert);
                s.conditions(table, &Vec::from_iter(locked.as_ref().map(|it| it.filter(table))));
            });
            self.output(s.push(" RETURNING "));

            // What a trigger did in an attempt that wrote nothing must not stay.
            let is_undoable = locked.is_some() && self.has_triggers;
            self.savepoint(is_undoable).await?;
            let written = self.returned(s, &event).await?;
            let is_done = locked.is_none() || !written.0.is_empty();
            self.end_savepoint(is_undoable, is_done, upsert).await?;
            if is_done {
                if locked.is_some_and(|locked| !locked.0.is_empty()) {
                    self.follow(&written, &event).await?;
                }
                return Ok(written.0.len() as u64);
            }
        }
    }

    /// Compares all that was read from the table, ahead of a statement that may overwrite any of it.
    async fn check_reads(&mut self, upsert: &Upsert<'_>) -> Result<()> {
        let table = [self.table.id.clone()];
        self.reads.pin_tables(self.connection, &table.clone().into()).await?;
        if Set::are_relative(&upsert.sets) {
            return Ok(());
        }
        self.reads.require_unchanged(self.observer, &table)
    }

    /// Whether the row can collide on no other key, and can be read back by this one.
    fn is_only_collision(&self, upsert: &Upsert<'_>, key: &UniqueKey, on: &[usize]) -> bool {
        let is_assigned = |name: &String| {
            let given = self.table.columns.iter().zip(&upsert.given).filter(|it| it.1.is_none());
            let mut omitted = given.map(|it| &it.0.column).chain(&self.table.unmapped);
            omitted.any(|column| column.name == *name && column.supply == Supply::AutoIncrement)
        };
        let mut others = self.table.unique_keys.iter().filter(|other| *other != key);
        others.all(|other| other.columns.iter().any(is_assigned))
            && upsert.rival.is_some()
            && upsert.sets.iter().all(|set| !on.contains(&set.field))
    }

    async fn on_duplicate_key(&mut self, upsert: &Upsert<'_>) -> Result<u64> {
        let locked = self.lock_rival(upsert).await?;
        // The server may round or rewrite the key, and so meet a row that the filter did not.
        if locked.as_ref().is_some_and(|locked| locked.0.is_empty()) {
            self.check_reads(upsert).await?;
        }
        let rows = std::slice::from_ref(&upsert.given);
        let mut s = self.insert_statement(rows);
        assign(s.push(" ON DUPLICATE KEY UPDATE "), self.table, upsert);
        let done = self.connection.execute(s).await?;
        // It counts 2 for a row that it has changed.
        let changed = done.rows > 1;
        let filters = upsert.rival.iter().flat_map(|rival| rival.filters.iter().cloned());
        let mut written = self.read_back(Expr::And(filters.collect())).await?;
        if written.0.is_empty() && self.table.has_key {
            written = self.read_back(self.inserted(rows, &done)).await?;
        }
        match locked {
            _ if written.0.is_empty() => self.give_up_keys(Reason::UnknownKeys).await?,
            Some(locked) if locked.0.is_empty() && changed => {
                self.give_up_keys(Reason::UnknownKeys).await?
            }
            Some(locked) if !locked.0.is_empty() => {
                self.follow(&written, &self.event_of(&upsert.sets)).await?;
            }
            _ => {}
        }
        Ok(1)
    }

    /// For MySQL, whose own upsert would take a collision on any key, and for deferrable keys.
    async fn update_or_insert(&mut self, mut upsert: Upsert<'_>) -> Result<u64> {
        for set in upsert.sets.iter_mut().filter(|set| matches!(set.to, Assigned::Inserted)) {
            set.to = Assigned::Value(
                upsert.given[set.field].clone().map_or(Value::Null, Value::into_owned),
            );
        }
        let rows = std::slice::from_ref(&upsert.given);
        let Some(rival) = &upsert.rival else { return self.insert_batch(rows).await };
        let mut collided = false;
        loop {
            let updated = match upsert.sets.is_empty() {
                true => self.read_back(Expr::And(rival.filters.to_vec())).await?.0.len() as u64,
                false => self.update(rival, &upsert.sets).await?,
            };
            if updated > 0 {
                return Ok(updated);
            }
            // Another writer may insert the row first. A second collision is on some other key.
            let is_undoable = self.can.errors_abort_transaction && !collided;
            self.savepoint(is_undoable).await?;
            match self.insert_batch(rows).await {
                Err(error) if error.kind() == ErrorKind::UniqueViolation && !collided => {
                    self.end_savepoint(is_undoable, false, &upsert).await?;
                    (self.connection.failure, collided) = (None, true);
                }
                Err(error) => return Err(error),
                Ok(rows) => {
                    return self.end_savepoint(is_undoable, true, &upsert).await.map(|()| rows);
                }
            }
        }
    }

    async fn savepoint(&mut self, wanted: bool) -> Result<()> {
        if wanted { self.connection.command("SAVEPOINT rapidash_upsert").await } else { Ok(()) }
    }

    async fn end_savepoint(&mut self, taken: bool, keep: bool, upsert: &Upsert<'_>) -> Result<()> {
        // `COMMIT` releases one savepoint for nothing, but many would each hold a lock.
        if !taken || keep && upsert.is_first {
            return Ok(());
        }
        let undo = if keep { "" } else { "ROLLBACK TO rapidash_upsert; " };
        self.connection.command(&format!("{undo}RELEASE rapidash_upsert")).await
    }
}

/// With nothing to assign, a column is set to itself, so that the row is still returned.
fn assign(statement: &mut Statement, table: &Table, upsert: &Upsert<'_>) {
    match upsert.given.iter().position(Option::is_some).filter(|_| upsert.sets.is_empty()) {
        Some(field) => {
            let mapped = &table.columns[field];
            statement.name(&mapped.column.name).push(" = ").column(mapped)
        }
        None => statement.assignments(table, &upsert.sets),
    };
}
