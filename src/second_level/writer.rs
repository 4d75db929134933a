//! Runs updates and deletes, and learns from the database which entries they change.

use std::sync::Arc;

use rmp::encode::ByteBuf;

use super::capture::Capture;
use super::cascade::Event;
use super::insert::NewValues;
use super::read_set::ReadSet;
use super::session::{Session, interrupted};
use crate::coherence::{Changes, Fresh, Node, View};
use crate::database::{Adapter, Connection, Sink, Statement};
use crate::engine::reach::Reach;
use crate::engine::{Engine, Level, Locking, Registered};
use crate::query::ast::{Expr, Lock, Select, Set, Source};
use crate::schema::catalog::Nature;
use crate::schema::encoding::{MAX_ROW_BYTES, write_row};
use crate::schema::sql_type::Dialect;
use crate::schema::{ModelDef, Role, Table, Value};
use crate::{Error, ErrorKind, Result};

/// A statement that matches more rows than this invalidates its whole table instead.
pub(super) const MAX_ROWS: usize = 10_000;

/// Given a row as it is stored, the assignments that make it the application's.
pub(crate) type Diff<'a> = &'a (dyn Fn(&[Value<'_>]) -> Result<Vec<Set>> + Sync);

#[derive(Clone, Copy)]
pub(crate) enum Write<'a> {
    Insert(&'a [&'a dyn NewValues]),
    Upsert {
        new: &'a dyn NewValues,
        on: &'a [usize],
        sets: &'a [Set],
    },
    Update(&'a Select, &'a [Set]),
    Delete(&'a Select),
    /// A struct's values, and how to update its row; without that, the row is deleted.
    Row(&'a [Value<'a>], Option<Diff<'a>>),
}

impl<DB: Adapter> Session<DB> {
    /// Returns the number of rows written, and gives `stored` those that were not deleted.
    pub(crate) async fn write(
        &mut self,
        engine: &Engine<DB>,
        registered: &Registered,
        write: Write<'_>,
        stored: Option<Sink<'_>>,
    ) -> Result<u64> {
        write.check(registered)?;
        self.begun(engine).await?;
        self.failure = Some(interrupted());
        let mut writer = self.writer(engine, registered, stored)?;
        let mut written = match write {
            Write::Insert(rows) => writer.insert(rows).await,
            Write::Upsert { new, on, sets } => writer.upsert(new, on, sets).await,
            Write::Update(select, sets) => writer.update(select, sets).await,
            Write::Delete(select) => writer.delete(select).await,
            Write::Row(values, diff) => writer.write_row(values, diff).await,
        };
        if written.is_ok() && writer.notes.stored.is_some() && !writer.notes.any_arrived {
            written = Err(vanished(registered.table.def));
        }
        self.failure =
            written.as_ref().err().filter(|error| error.kind() != ErrorKind::NotFound).cloned();
        if self.failure.as_ref().is_some_and(|error| error.kind() == ErrorKind::Database) {
            engine.watch.suspect();
        }
        written
    }

    pub(super) fn writer<'a, 's: 'a>(
        &'a mut self,
        engine: &'a Engine<DB>,
        registered: &'a Registered,
        stored: Option<Sink<'s>>,
    ) -> Result<Writer<'a, DB>> {
        let reach = &**self.reach.get_or_insert_with(|| engine.registry.load().reach.clone());
        let (table, view) = (&*registered.table, engine.node.view());
        let capture = Capture::new(&table.columns, view.indexes_of(&table.id));
        let own = reach.of(&table.id);
        // A deferred trigger can still change a row at COMMIT.
        let writes_through =
            registered.level == Level::Second && !registered.outdated && !own.has_triggers;
        let (changes, reads, node) = (&mut self.changes, &mut self.reads, &*engine.node);
        let stored = stored.map(|sink| sink as Sink<'a>);
        let mut notes = Notes {
            node,
            registered,
            reach,
            view,
            capture,
            changes,
            reads,
            writes_through,
            stored,
            any_arrived: false,
        };
        notes.changes.write(&table.id, &notes.capture.indexes);
        own.triggered.iter().for_each(|triggered| notes.unknown(triggered));
        if table.nature == Nature::Replacing {
            notes.unknown_from(&table.id);
        }
        let connection = self.connection.as_mut().ok_or_else(interrupted)?;
        Ok(Writer { connection, table, notes, mariadb: engine.mariadb })
    }
}

pub(crate) fn vanished(def: &ModelDef) -> Error {
    let message = format!(
        "the written row of {} cannot be found; did the database round its key, or a trigger drop it?",
        def.name
    );
    Error::new(ErrorKind::Database, message)
}

impl Write<'_> {
    fn check(self, registered: &Registered) -> Result<()> {
        let (table, name) = (&registered.table, registered.table.def.name);
        let sets =
            if let Self::Update(_, sets) | Self::Upsert { sets, .. } = self { sets } else { &[] };
        let fixed = sets
            .iter()
            .map(|set| table.columns[set.field].field)
            .find(|field| field.role == Role::Version);
        let is_key = |on: &[usize]| {
            table.indexes.iter().any(|i| {
                i.unique && i.fields.len() == on.len() && i.fields.iter().all(|f| on.contains(f))
            })
        };
        let fault = match (self, fixed) {
            _ if registered.level == Level::First => {
                format!(
                    "{name} is read-only; register it with .read_write::<{name}>(), or write it on a lent connection"
                )
            }
            _ if table.nature == Nature::View => {
                format!("{name} maps a view or a partition; write its base table")
            }
            (Self::Update(_, []), _) => {
                format!("the update of {name} assigns nothing; add .set(…)")
            }
            (Self::Upsert { on, .. }, _) if !is_key(on) => {
                format!(
                    "({}) is not a declared unique key of {name}; upsert on one that is",
                    table.column_names(on).join(", ")
                )
            }
            (_, Some(field)) => format!(
                "{name}.{} is a version, which every update raises; leave it out",
                field.name
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Usage, fault))
    }
}

pub(super) struct Writer<'a, DB: sqlx::Database> {
    pub(super) connection: &'a mut Connection<DB>,
    pub(super) table: &'a Table,
    pub(super) notes: Notes<'a>,
    pub(super) mariadb: bool,
}

/// Records a write's effects in its transaction.
pub(super) struct Notes<'a> {
    node: &'a Node,
    registered: &'a Registered,
    pub(super) reach: &'a Reach,
    pub(super) view: Arc<View>,
    pub(super) capture: Capture,
    pub(super) changes: &'a mut Changes,
    pub(super) reads: &'a mut ReadSet,
    writes_through: bool,
    pub(super) stored: Option<Sink<'a>>,
    any_arrived: bool,
}

impl Notes<'_> {
    /// Any row of `table` may have changed.
    pub(super) fn unknown(&mut self, table: &str) {
        self.changes.write_all(table);
        self.reads.forget(table);
    }

    /// The same, and so may all that can follow from that.
    pub(super) fn unknown_from(&mut self, table: &str) {
        self.unknown(table);
        self.reach.of(table).reachable.iter().for_each(|reached| self.unknown(reached));
    }

    /// A row leaves the entries that held it.
    pub(super) fn left(&mut self, row: &[Value<'_>]) {
        for (_, key) in self.capture.keys(row) {
            self.changes.touch(&self.registered.table.id, key, None);
        }
    }

    /// A row as the write has left it. It is all that its unique entries will hold.
    pub(super) fn arrived(&mut self, row: &[Value<'_>]) -> Result<()> {
        let table = &self.registered.table;
        let mut payload = None;
        for (spec, key) in self.capture.keys(row) {
            let single = table.indexes.iter().any(|index| {
                index.spec.id == spec.id
                    && index.unique
                    && index.fields.iter().all(|&field| !row[field].is_null())
            });
            let payload = (single
                && self.writes_through
                && self.changes.takes_keys(&table.id)
                && self.changes.trusts_rows())
            .then(|| {
                payload
                    .get_or_insert_with(|| {
                        let mut bytes = ByteBuf::new();
                        write_row(&mut bytes, &row[..table.columns.len()]);
                        (bytes.as_slice().len() <= MAX_ROW_BYTES)
                            .then(|| table.shape.payload(bytes.as_slice()))
                    })
                    .clone()
            });
            let fresh = payload.flatten().map(|payload| Fresh {
                index: spec.id,
                payload,
                ttl: self.registered.ttl().draw(&self.node.env),
            });
            self.changes.touch(&table.id, key, fresh);
        }
        self.any_arrived = true;
        self.stored.as_mut().map_or(Ok(()), |stored| stored(row))
    }

    fn conflict(&self, what: &str) -> Error {
        self.node.counters.conflicts.add(1);
        let name = self.registered.table.def.name;
        Error::new(
            ErrorKind::Conflict,
            format!("a row of {name} {what} since it was read; read it again and retry"),
        )
    }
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
        let lock = Some(Lock { shared: false, ..select.lock.unwrap_or(Lock::EXCLUSIVE) });
        let mut statement = Statement::new(DB::DIALECT, "SELECT ");
        self.output(&mut statement).rows_of(self.table, &Select { lock, ..select.clone() });
        statement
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
                return Err(self.notes.conflict("has changed"));
            }
            if keep_all || keys.0.len() <= MAX_ROWS {
                keys.add(table, row);
                self.notes.left(row);
            }
            Ok(())
        };
        self.connection.fetch(statement, &mut note).await?;
        if keys.0.len() > MAX_ROWS {
            self.notes.unknown_from(&table.id);
        }
        Ok((keep_all || keys.0.len() <= MAX_ROWS).then_some(keys))
    }

    /// Whether the filter itself can go into the write, with no look at the rows before.
    fn is_direct(&self, select: &Select, event: &Event) -> bool {
        !(select.is_paged()
            || select.lock.is_some()
            || self.notes.reads.follows(self.table)
            || self.cascades(event))
    }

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
        if self.is_direct(select, &event) && keys_stay && !own.has_triggers {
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
            // A filter on columns that keep their values finds the same rows afterwards.
            let stays = |filter: &Expr| matches!(filter, Expr::Compare(field, ..) | Expr::In(field, _) if kept(&table.columns[*field].column.name));
            if select.filters.iter().all(stays) {
                let rows = self.connection.execute(statement).await?.rows;
                match usize::try_from(rows) {
                    Ok(0) => {}
                    Ok(..=MAX_ROWS) => {
                        drop(self.read_back(Expr::And(select.filters.to_vec())).await?)
                    }
                    _ => self.notes.unknown(&table.id),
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

    async fn update_locked(&mut self, mut keys: Keys, sets: &[Set]) -> Result<u64> {
        let (table, event) = (self.table, self.event_of(sets));
        self.follow(&keys, &event).await?;
        let mut statement = self.update_statement(sets, &[keys.filter(table)]);
        let rows = if DB::DIALECT == Dialect::MySql {
            let rows = self.connection.execute(statement).await?.rows;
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
            if !findable || self.read_back(keys.filter(table)).await?.0.len() != keys.0.len() {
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

    fn delete_statement(&self, filters: &[Expr]) -> Statement {
        let mut statement = Statement::new(DB::DIALECT, "DELETE FROM ");
        statement.table(&self.table.name).conditions(self.table, filters);
        statement
    }

    async fn delete(&mut self, select: &Select) -> Result<u64> {
        let mut statement = self.delete_statement(&select.filters);
        // A trigger may turn a delete into an update of the same row.
        if self.is_direct(select, &Event::Delete)
            && !self.notes.reach.of(&self.table.id).has_triggers
        {
            if self.notes.capture.indexes.is_empty() {
                return Ok(self.connection.execute(statement).await?.rows);
            }
            if DB::DIALECT != Dialect::MySql || self.mariadb {
                self.output(statement.push(" RETURNING "));
                let mut rows = 0;
                let mut note = |row: &[Value<'_>]| {
                    rows += 1;
                    self.notes.left(row);
                    Ok(())
                };
                self.connection.fetch(statement, &mut note).await?;
                return Ok(rows);
            }
        }
        let Some(keys) = self.lock(select, false).await? else {
            return Ok(self.connection.execute(statement).await?.rows);
        };
        let mut rows = 0;
        for part in keys.parts(self.table) {
            rows += self.delete_locked(part).await?;
        }
        Ok(rows)
    }

    async fn delete_locked(&mut self, keys: Keys) -> Result<u64> {
        self.follow(&keys, &Event::Delete).await?;
        let rows =
            self.connection.execute(self.delete_statement(&[keys.filter(self.table)])).await?.rows;
        if rows < keys.0.len() as u64 && self.notes.reach.of(&self.table.id).has_triggers {
            self.read_back(keys.filter(self.table)).await?;
        }
        Ok(rows)
    }

    async fn write_row(&mut self, values: &[Value<'_>], diff: Option<Diff<'_>>) -> Result<u64> {
        let (table, mut keys, mut current) = (self.table, Keys::default(), None);
        keys.add(table, values);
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
                    mapped.stored(value).unwrap_or_else(|| value.borrowed())
                });
            if self.notes.registered.options.locking != Locking::None
                && self.notes.reads.has(table, &stored.collect::<Vec<_>>())
            {
                return Err(self.notes.conflict("was deleted"));
            }
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("no row of {} has this primary key", table.def.name),
            ));
        };
        let same_version = table.def.version().is_none_or(|field| current[field] == values[field]);
        if !self.notes.reads.lock(table, &current) || !same_version {
            return Err(self.notes.conflict("has changed"));
        }
        self.notes.left(&current);
        match diff.map(|diff| diff(&current)).transpose()? {
            None => self.delete_locked(keys).await,
            Some(sets) if sets.is_empty() => self.notes.arrived(&current).map(|()| 1),
            Some(sets) => self.update_locked(keys, &sets).await,
        }
    }
}
