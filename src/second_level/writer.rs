//! Learns from the database which entries a write changes, by locking rows and reading them back.

use std::collections::BTreeSet;

use super::cascade::Event;
use super::notes::Notes;
use crate::Result;
use crate::cluster::EVERY_TABLE;
use crate::database::{Adapter, Connection, Statement};
use crate::query::ast::{Expr, Lock, Select, Strength};
use crate::schema::{Table, Value};

/// A statement that matches more rows than this invalidates its whole table instead.
pub(super) const MAX_ROWS: usize = 10_000;

pub(super) struct Writer<'a, DB: sqlx::Database> {
    pub(super) connection: &'a mut Connection<DB>,
    pub(super) table: &'a Table,
    pub(super) notes: Notes<'a>,
    pub(super) mariadb: bool,
    /// Of the locks that it takes on rows before it writes them.
    pub(super) strength: Strength,
    /// See [`Unread`](super::unread::Unread).
    pub(super) unread: Vec<Expr>,
    /// See [`Session::saves_times`](super::Session::saves_times).
    pub(super) saves_times: bool,
}

/// Primary keys, as stored values.
#[derive(Default)]
pub(super) struct Keys(pub(super) Vec<Vec<Value<'static>>>);

impl Keys {
    pub(super) fn add(&mut self, table: &Table, row: &[Value<'_>]) {
        self.0.push(
            table.def.primary_key().iter().map(|&field| row[field].clone().into_owned()).collect(),
        );
    }

    /// In parts that each fit one statement.
    pub(super) fn parts(self, table: &Table) -> Vec<Self> {
        let size = if table.def.primary_key().len() == 1 { MAX_ROWS } else { 512 };
        if self.0.len() <= size && !self.0.is_empty() {
            return vec![self];
        }
        self.0.chunks(size).map(|part| Self(part.to_vec())).collect()
    }

    pub(super) fn filter(&self, table: &Table) -> Expr {
        Expr::any_key(table.def.primary_key(), self.0.iter().map(Vec::as_slice))
    }
}

impl<DB: Adapter> Writer<'_, DB> {
    /// Adds the struct's columns and the keys' to a statement's result.
    pub(super) fn output<'s>(&self, statement: &'s mut Statement) -> &'s mut Statement {
        self.notes.capture.output(statement.output_row(self.table), "");
        statement
    }

    pub(super) fn locking_read(&self, select: &Select) -> Statement {
        let lock = Some(Lock { strength: self.strength, ..select.lock.unwrap_or(Lock::UPDATE) });
        let mut statement = Statement::new(DB::DIALECT, "SELECT ");
        self.output(&mut statement).rows_of(self.table, &Select { lock, ..select.clone() });
        statement
    }

    /// For tables that this write is about to change unseen.
    pub(super) async fn pin_reads_of(&mut self, tables: &BTreeSet<String>) -> Result<()> {
        let wanted = |read: &Table| tables.contains(&read.id) || tables.contains(EVERY_TABLE);
        self.notes.reads.pin(self.connection, wanted).await
    }

    /// Notes the rows that now match `filter` as arrived, and returns their keys.
    pub(super) async fn read_back(&mut self, filter: Expr) -> Result<Keys> {
        let (statement, mut keys) = (self.locking_read(&Select::matching(filter)), Keys::default());
        let mut note = |row: &[Value<'_>]| {
            keys.add(self.table, row);
            self.notes.arrived(row)
        };
        self.connection.fetch(statement, &mut note).await?;
        Ok(keys)
    }

    /// Locks the selected rows and notes that they leave their entries. `None` if they are too many.
    /// A `blind` write does not depend on what the transaction has read.
    pub(super) async fn lock(&mut self, select: &Select, blind: bool) -> Result<Option<Keys>> {
        let (table, mut select) = (self.table, select.clone());
        // The filter alone would not select the same rows again.
        let keep_all = select.is_paged() || select.lock.is_some();
        if !keep_all && !self.notes.reads.follows(table) {
            (select.limit, select.any_order) = (Some(MAX_ROWS as u64 + 1), true);
        }
        let (statement, mut keys) = (self.locking_read(&select), Keys::default());
        let mut note = |row: &[Value<'_>]| {
            if !self.notes.reads.lock(table, row) && !blind {
                return Err(self.notes.conflict("has changed", Some(row)));
            }
            if keep_all || keys.0.len() <= MAX_ROWS {
                keys.add(table, row);
                self.notes.left(row);
            }
            Ok(())
        };
        self.connection.fetch(statement, &mut note).await?;
        if keys.0.len() > MAX_ROWS {
            self.pin_reads_of(&self.notes.reach.of(&table.id).reachable).await?;
            self.notes.unknown_from(&table.id);
        }
        Ok((keep_all || keys.0.len() <= MAX_ROWS).then_some(keys))
    }

    /// Whether the filter itself can go into the write, with no look at the rows before.
    pub(super) fn is_direct(&self, select: &Select, event: &Event) -> bool {
        !(select.is_paged()
            || select.lock.is_some()
            || self.notes.reads.follows(self.table)
            || self.cascades(event))
    }

    /// Runs a statement with `RETURNING`, and notes its rows as arrived.
    pub(super) async fn returned(&mut self, statement: Statement) -> Result<Keys> {
        // `RETURNING` does not show what an AFTER trigger did.
        let (final_rows, mut keys) =
            (!self.notes.reach.of(&self.table.id).has_triggers, Keys::default());
        let mut note = |row: &[Value<'_>]| {
            keys.add(self.table, row);
            if final_rows { self.notes.arrived(row) } else { Ok(()) }
        };
        self.connection.fetch(statement, &mut note).await?;
        if !final_rows && self.read_back(keys.filter(self.table)).await?.0.len() != keys.0.len() {
            self.notes.unknown_from(&self.table.id);
        }
        Ok(keys)
    }
}
