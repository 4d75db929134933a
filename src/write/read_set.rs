//! Digests of the rows that a transaction has read, to notice if one changes before it is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

use super::primary_keys::PrimaryKeys;
use crate::change_log::EVERY_TABLE;
use crate::database::{Adapter, Connection, Statement};
use crate::observe::{Observer, names};
use crate::query::ast::{Lock, Select};
use crate::schema::encoding::fingerprint;
use crate::schema::{Table, Value};
use crate::{Error, ErrorKind, Result};

#[derive(Debug, Clone)]
struct ReadRow {
    key: SmallVec<[Value<'static>; 1]>,
    digest: u128,
    /// It has changed since, and is now locked, so a further read shows it as it will stay.
    changed: bool,
    /// How many savepoints had been taken when it was read.
    savepoints: usize,
}

/// The rows that one struct has read, by the digests of their primary keys.
#[derive(Debug)]
struct StructReads {
    table: Arc<Table>,
    rows: foldhash::HashMap<u128, ReadRow>,
    /// While there is a savepoint: what was dropped from `rows`, and after how many.
    dropped: Vec<(usize, u128, ReadRow)>,
}

impl StructReads {
    /// Locking reads of the rows that are not known to have changed.
    fn selects(&self) -> Vec<Select> {
        let keys: Vec<_> =
            self.rows.values().filter(|row| !row.changed).map(|row| row.key.to_vec()).collect();
        let select = |keys: &[_]| Select::matching(PrimaryKeys(keys.to_vec()).filter(&self.table));
        let parts = keys.chunks(PrimaryKeys::most(&self.table));
        parts.map(|keys| Select { lock: Some(Lock::UPDATE), ..select(keys) }).collect()
    }
}

#[derive(Debug, Default)]
pub(crate) struct ReadSet {
    structs: SmallVec<[StructReads; 1]>,
    savepoints: usize,
    in_savepoint: bool,
    pub(crate) lost: LostRows,
}

/// The rows that a transaction's attempts have conflicted on. The next locks them before it reads
/// their table, so that it waits its turn rather than losing again.
#[derive(Debug, Clone, Default)]
pub(crate) struct LostRows(Vec<(Arc<Table>, Vec<Value<'static>>)>);

impl LostRows {
    pub(crate) fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Statements that lock those of `table`, which are then left out.
    pub(crate) fn take_locks(&mut self, table: &Table) -> Vec<Statement> {
        let lock = |(table, key): (Arc<Table>, _)| {
            let filter = PrimaryKeys(vec![key]).filter(&table);
            let mut lock = Statement::new(table.dialect, "SELECT ");
            let select = Select { lock: Some(Lock::UPDATE), ..Select::matching(filter) };
            lock.output_int("1").rows_of(&table, &select);
            lock
        };
        self.0.extract_if(.., |(lost, _)| lost.id == table.id).map(lock).collect()
    }
}

fn key_of<'a, 'v>(table: &Table, row: &'a [Value<'v>]) -> impl Iterator<Item = &'a Value<'v>> {
    table.def.primary_key().iter().map(|&field| &row[field])
}

fn digest(table: &Table, row: &[Value<'_>]) -> u128 {
    fingerprint(row[..table.columns.len()].iter())
}

fn is_same_struct(a: &Table, b: &Table) -> bool {
    a.shape.hash == b.shape.hash && a.id == b.id
}

impl ReadSet {
    fn position(&self, table: &Table) -> Option<usize> {
        self.structs.iter().position(|reads| is_same_struct(&reads.table, table))
    }

    /// The first read counts, as the application may still write from it, unless a later one locks.
    pub(crate) fn record(&mut self, table: &Arc<Table>, row: &[Value<'_>], locking: bool) {
        let position = self.position(table).unwrap_or_else(|| {
            self.structs.push(StructReads {
                table: table.clone(),
                rows: Default::default(),
                dropped: Vec::new(),
            });
            self.structs.len() - 1
        });
        let id = fingerprint(key_of(table, row));
        match self.structs[position].rows.get(&id) {
            Some(seen) if !locking && !seen.changed => return,
            Some(_) => self.drop_row(position, id),
            None => {}
        }
        let key = key_of(table, row).cloned().map(Value::into_owned).collect();
        self.structs[position].rows.insert(
            id,
            ReadRow {
                key,
                digest: digest(table, row),
                changed: false,
                savepoints: self.savepoints,
            },
        );
    }

    fn drop_row(&mut self, position: usize, id: u128) {
        let reads = &mut self.structs[position];
        let seen = reads.rows.remove(&id).filter(|_| self.in_savepoint);
        reads.dropped.extend(seen.map(|seen| (self.savepoints, id, seen)));
    }

    /// Whether a write to `table` has to go through [`lock`](Self::lock).
    pub(super) fn follows(&self, table: &Table) -> bool {
        self.structs.iter().any(|reads| reads.table.id == table.id && !reads.rows.is_empty())
    }

    /// Whether the row with this one's primary key was read.
    pub(super) fn has(&self, table: &Table, row: &[Value<'_>]) -> bool {
        self.position(table)
            .is_some_and(|at| self.structs[at].rows.contains_key(&fingerprint(key_of(table, row))))
    }

    /// Takes a row that has just been locked, and tells whether it is as it was read. Other structs'
    /// reads of its table must have been [`pin`](Self::pin)ned.
    pub(super) fn lock(&mut self, table: &Table, row: &[Value<'_>]) -> bool {
        if !self.follows(table) {
            return true;
        }
        let id = fingerprint(key_of(table, row));
        if let Some(position) = self.position(table)
            && let Some(seen) = self.structs[position].rows.get_mut(&id)
        {
            seen.changed |= seen.digest != digest(table, row);
            if !seen.changed {
                // Nobody else can change it from here on.
                self.drop_row(position, id);
            }
        }
        let of_table = self.structs.iter().filter(|reads| reads.table.id == table.id);
        !of_table.filter_map(|reads| reads.rows.get(&id)).any(|seen| seen.changed)
    }

    /// The error for a row that was read, and is `now` otherwise or gone.
    pub(super) fn conflict(
        &mut self,
        observer: &Observer,
        table: &Arc<Table>,
        now: Option<&[Value<'_>]>,
    ) -> Error {
        let key = |row| key_of(table, row).cloned().map(Value::into_owned).collect();
        self.lost.0.extend(now.map(|row| (table.clone(), key(row))));
        observer.counter(names::CONFLICTS, [&table.id]).add(1);
        let (name, what) =
            (table.def.name, if now.is_some() { "has changed" } else { "was changed or deleted" });
        let message = format!("a row of {name} {what} since it was read; read it again and retry");
        Error::new(ErrorKind::Conflict, message)
    }

    /// Locks and compares the rows that some structs have read, ahead of a write that will change
    /// their tables unseen. Afterwards, our own changes could not be told from anyone else's.
    async fn pin<DB: Adapter>(
        &mut self,
        connection: &mut Connection<DB>,
        wanted: impl Fn(&Table) -> bool,
    ) -> Result<()> {
        for position in 0..self.structs.len() {
            let table = self.structs[position].table.clone();
            if !wanted(&table) {
                continue;
            }
            for select in self.structs[position].selects() {
                let mut compare = |row: &[Value<'_>]| {
                    self.lock(&table, row);
                    Ok(())
                };
                connection.fetch(Statement::select(&table, &select), &mut compare).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn pin_tables<DB: Adapter>(
        &mut self,
        connection: &mut Connection<DB>,
        tables: &BTreeSet<String>,
    ) -> Result<()> {
        self.pin(connection, |read| tables.contains(&read.id) || tables.contains(EVERY_TABLE)).await
    }

    /// Fails if a row that was read from these tables has changed, once they are pinned. Raw SQL
    /// could overwrite it, and even with the same values that would lose the other writer's update.
    pub(crate) fn require_unchanged(
        &mut self,
        observer: &Observer,
        tables: &[String],
    ) -> Result<()> {
        let is_named = |it: &&StructReads| {
            tables.iter().any(|name| *name == it.table.id || name == EVERY_TABLE)
        };
        let changed = self.structs.iter().filter(is_named).find_map(|reads| {
            Some((reads.table.clone(), reads.rows.values().find(|row| row.changed)?.key.to_vec()))
        });
        let Some((table, key)) = changed else { return Ok(()) };
        self.lost.0.push((table.clone(), key));
        Err(self.conflict(observer, &table, None))
    }

    pub(super) async fn pin_other_structs<DB: Adapter>(
        &mut self,
        connection: &mut Connection<DB>,
        own: &Table,
    ) -> Result<()> {
        self.pin(connection, |table| table.id == own.id && !is_same_struct(table, own)).await
    }

    pub(crate) fn savepoint(&mut self) -> usize {
        (self.savepoints, self.in_savepoint) = (self.savepoints + 1, true);
        self.savepoints
    }

    /// Brings back what was known at the savepoint. A row that was first read after it is forgotten
    /// if its table was `written`, since it may show what has just been undone.
    pub(crate) fn roll_back(&mut self, savepoint: usize, written: impl Fn(&str) -> bool) {
        for reads in &mut self.structs {
            while let Some((_, id, seen)) = reads.dropped.pop_if(|dropped| dropped.0 >= savepoint) {
                reads.rows.insert(id, seen);
            }
            if written(&reads.table.id) {
                reads.rows.retain(|_, seen| seen.savepoints < savepoint);
            }
        }
    }

    pub(crate) fn release_savepoints(&mut self) {
        self.in_savepoint = false;
        self.structs.iter_mut().for_each(|reads| reads.dropped.clear());
    }
}
