//! Learns from the database which entries a write changes, by locking rows and reading them back.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::event::Event;
use super::foreign_indexes::ForeignIndexes;
use super::primary_keys::PrimaryKeys;
use super::read_set::ReadSet;
use crate::Result;
use crate::change_log::Reason;
use crate::cluster::View;
use crate::coherence::Changes;
use crate::database::{Adapter, Capabilities, Connection, Done, KeySelector, Sink, Statement};
use crate::engine::dependencies::{Dependencies, TableDependencies};
use crate::engine::{Engine, Level, Registered};
use crate::invalidation::{ChangeRecorder, RowChange};
use crate::observe::Observer;
use crate::query::ast::{Expr, Lock, Select, Strength};
use crate::schema::catalog::{Nature, Verbs};
use crate::schema::{Table, Value};

/// What a transaction has read and written so far.
#[derive(Default)]
pub(crate) struct Footprint {
    pub(crate) changes: Changes,
    pub(crate) reads: ReadSet,
    /// The cascades and triggers that its first write went by.
    pub(crate) dependencies: Option<Arc<Dependencies>>,
    pub(crate) foreign_indexes: ForeignIndexes,
    /// It has saved a struct's timestamp, as a time in the session's zone.
    pub(crate) saves_local_times: bool,
}

/// Makes one write to one struct's table.
pub(crate) struct Writer<'a, DB: sqlx::Database> {
    pub(super) connection: &'a mut Connection<DB>,
    pub(super) can: Capabilities,
    pub(super) observer: &'a Observer,
    pub(super) view: Arc<View>,
    pub(super) registered: &'a Registered,
    pub(super) table: &'a Table,
    /// Of every table, and of this one.
    pub(super) dependencies: &'a Dependencies,
    pub(super) own: &'a TableDependencies,
    /// The tables whose changed rows the change log tells.
    pub(super) followed: Arc<BTreeSet<String>>,
    /// Whether this write fires any. One may then fire the others.
    pub(super) has_triggers: bool,
    /// The tables whose keys cannot be selected.
    pub(super) unreadable: &'a BTreeSet<String>,
    pub(super) reads: &'a mut ReadSet,
    pub(super) recorder: ChangeRecorder<'a>,
    pub(super) caller: CallerRows<'a>,
    pub(super) saves_local_times: &'a mut bool,
    /// Of the locks that it takes on rows before it writes them.
    pub(super) strength: Strength,
    /// Each selects a row that was updated, and has yet to be read back.
    pub(crate) pending: Vec<Expr>,
}

/// Gives the stored rows to a caller that wants them.
pub(super) struct CallerRows<'a> {
    pub(super) sink: Option<Sink<'a>>,
    pub(super) count: usize,
}

impl CallerRows<'_> {
    pub(super) fn give(&mut self, row: &[Value<'_>]) -> Result<()> {
        self.count += 1;
        self.sink.as_mut().map_or(Ok(()), |sink| sink(row))
    }
}

impl<'a, DB: Adapter> Writer<'a, DB> {
    /// Records that the table is written, with whatever its triggers write.
    pub(crate) async fn new<'s: 'a>(
        engine: &'a Engine<DB>,
        registered: &'a Registered,
        connection: &'a mut Connection<DB>,
        footprint: &'a mut Footprint,
        verbs: Verbs,
        stored: Option<Sink<'s>>,
    ) -> Result<Self> {
        let Footprint { changes, reads, dependencies, foreign_indexes, saves_local_times } =
            footprint;
        let dependencies =
            &**dependencies.get_or_insert_with(|| engine.registry.load().dependencies.clone());
        let (table, view) = (&*registered.table, engine.cluster.view());
        let own = dependencies.of(&table.id);
        let has_triggers = own.trigger_verbs.overlap(verbs);
        let reached = own.reachable.iter().chain([&table.id]);
        foreign_indexes.check(engine, &view, connection, reached).await?;
        let unreadable = &foreign_indexes.unreadable;
        let indexes = if unreadable.contains(&table.id) { &[] } else { view.indexes_of(&table.id) };
        let selector = KeySelector::new(&table.columns, indexes);
        let mut recorder = ChangeRecorder::new(&table.id, selector, changes);
        let followed = engine.registry.load().followed.clone();
        let knows_last_change = !has_triggers || followed.contains(&table.id);
        if registered.level == Level::Second && !registered.outdated && knows_last_change {
            recorder.write_through = Some((registered, &engine.cluster.env));
        }
        recorder.start();
        reads.pin_other_structs(connection, table).await?;
        let reaches_heirs = verbs.overlap(Verbs::UPDATE | Verbs::DELETE);
        for (_, tables) in
            [(has_triggers, &own.triggered), (reaches_heirs, &own.heirs)].iter().filter(|it| it.0)
        {
            tables.iter().for_each(|table| recorder.changes.write_all(table, Reason::Trigger));
            reads.pin_tables(connection, tables).await?;
        }
        let mut writer = Self {
            connection,
            can: engine.database.capabilities,
            observer: &engine.cluster.observer,
            view,
            registered,
            table,
            dependencies,
            own,
            followed,
            has_triggers,
            unreadable,
            reads,
            recorder,
            caller: CallerRows { sink: stored.map(|sink| sink as Sink<'a>), count: 0 },
            saves_local_times,
            strength: Strength::Update,
            pending: Vec::new(),
        };
        if table.nature == Nature::Replacing {
            writer.give_up_keys(Reason::UnknownKeys).await?;
        }
        Ok(writer)
    }

    /// Any row of `table` may have changed, and so may all that can follow from that.
    pub(crate) fn invalidate_whole(&mut self, table: &str, reason: Reason) {
        let reached = self.dependencies.of(table).reachable.iter().map(String::as_str);
        reached.chain([table]).for_each(|table| self.recorder.changes.write_all(table, reason));
    }

    /// For a write whose rows will not be known.
    pub(super) async fn give_up_keys(&mut self, reason: Reason) -> Result<()> {
        self.invalidate_whole(&self.table.id, reason);
        self.reads.pin_tables(self.connection, &self.own.reachable).await
    }

    /// Adds the struct's columns and the keys' to a statement's result.
    pub(super) fn output<'s>(&self, statement: &'s mut Statement) -> &'s mut Statement {
        self.recorder.selector.output(statement.output_row(self.table), "");
        statement
    }

    pub(super) fn locking_read(&self, select: &Select) -> Statement {
        let lock = Some(Lock { strength: self.strength, ..select.lock.unwrap_or(Lock::UPDATE) });
        let mut statement = Statement::new(DB::DIALECT, "SELECT ");
        self.output(&mut statement).rows_of(self.table, &Select { lock, ..select.clone() });
        statement
    }

    /// Runs a statement that gives rows as the write has left them, and shows `each` one.
    pub(super) async fn fetch_stored(
        &mut self,
        statement: Statement,
        mut each: impl FnMut(&[Value<'_>]) + Send,
    ) -> Result<Done> {
        let mut take = |row: &[Value<'_>]| {
            each(row);
            self.recorder.record(RowChange::after(row));
            self.caller.give(row)
        };
        self.connection.fetch(statement, &mut take).await
    }

    /// Records the rows that now match `filter`, and returns their keys.
    pub(crate) async fn read_back(&mut self, filter: Expr) -> Result<PrimaryKeys> {
        let (table, mut keys) = (self.table, PrimaryKeys::default());
        let statement = self.locking_read(&Select::matching(filter));
        self.fetch_stored(statement, |row| keys.add(table, row)).await?;
        Ok(keys)
    }

    /// Locks the selected rows and records them as they were. If they are too many, or have no key,
    /// it invalidates the table instead and gives `None`. A `blind` write does not depend on what the
    /// transaction has read.
    pub(crate) async fn lock(
        &mut self,
        select: &Select,
        blind: bool,
    ) -> Result<Option<PrimaryKeys>> {
        let (table, mut select, most) = (self.table, select.clone(), PrimaryKeys::most(self.table));
        if !table.has_key {
            return self.give_up_keys(Reason::UnknownKeys).await.map(|()| None);
        }
        if !self.reads.follows(table) {
            select.any_order = !select.is_paged();
            select.limit = Some(select.limit.unwrap_or(u64::MAX).min(most as u64 + 1));
        }
        let (statement, mut keys) = (self.locking_read(&select), PrimaryKeys::default());
        let mut note = |row: &[Value<'_>]| {
            if !self.reads.lock(table, row) && !blind {
                return Err(self.reads.conflict(self.observer, &self.registered.table, Some(row)));
            }
            if keys.0.len() <= most {
                keys.add(table, row);
                self.recorder.record(RowChange::before(row));
            }
            Ok(())
        };
        self.connection.fetch(statement, &mut note).await?;
        if keys.0.len() > most {
            self.give_up_keys(Reason::Rows).await.map(|()| None)
        } else {
            Ok(Some(keys))
        }
    }

    /// Selects the locked rows, in the order in which `select` has them written.
    pub(super) fn locked_rows(&self, keys: &PrimaryKeys, select: &Select) -> Select {
        Select {
            order: select.total_order(self.table),
            ..Select::matching(keys.filter(self.table))
        }
    }

    /// Whether the filter itself can go into the write, with no look at the rows before.
    pub(super) fn is_direct(&self, select: &Select, event: &Event) -> bool {
        !(select.is_paged()
            || select.lock.is_some()
            || self.reads.follows(self.table)
            || self.cascades(event))
    }

    /// Runs a statement with `RETURNING`, and records its rows.
    pub(super) async fn returned(
        &mut self,
        statement: Statement,
        event: &Event,
    ) -> Result<PrimaryKeys> {
        let (table, mut keys) = (self.table, PrimaryKeys::default());
        let cascades_back = self.own.reachable.contains(&table.id) && self.cascades(event);
        let may_change_again = self.has_triggers || cascades_back;
        if may_change_again && !table.has_key {
            self.invalidate_whole(&table.id, Reason::UnknownKeys);
        }
        if !may_change_again || table.def.primary_key().is_empty() {
            self.fetch_stored(statement, |row| keys.add(table, row)).await?;
            return Ok(keys);
        }
        // `RETURNING` does not show what an AFTER trigger or a cascade did.
        let mut add = |row: &[Value<'_>]| {
            keys.add(table, row);
            Ok(())
        };
        self.connection.fetch(statement, &mut add).await?;
        if self.read_back(keys.filter(table)).await?.0.len() != keys.0.len() {
            self.invalidate_whole(&table.id, Reason::UnknownKeys);
        }
        Ok(keys)
    }
}
