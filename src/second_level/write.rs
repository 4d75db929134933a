//! The writes that a transaction can make, and the checks before them.

use std::sync::Arc;

use super::capture::Capture;
use super::insert::NewValues;
use super::notes::Notes;
use super::session::{Session, interrupted};
use super::unread::Unread;
use super::writer::{Keys, Writer};
use crate::database::{Adapter, Sink};
use crate::engine::{Engine, Level, Locking, Registered};
use crate::query::ast::{Select, Set, Strength};
use crate::schema::catalog::Nature;
use crate::schema::sql_type::Dialect;
use crate::schema::{ModelDef, Role, Value};
use crate::{Error, ErrorKind, Result};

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
        registered: &Arc<Registered>,
        write: Write<'_>,
        stored: Option<Sink<'_>>,
    ) -> Result<u64> {
        write.check(registered)?;
        if self.lent.is_some() || self.has_other_path != Some(false) {
            self.ready(engine).await?;
            self.check_name(engine, &registered.table).await?;
        }
        let unread = match write {
            Write::Update(..) => self.begin_update(engine, registered).await?,
            _ => self.begin_work(engine).await.map(|()| Vec::new())?,
        };
        let is_first = self.changes.is_empty();
        let mut writer = self.writer(engine, registered, stored).await?;
        writer.unread = unread;
        let mut written = match write {
            Write::Insert(rows) => writer.insert(rows).await,
            Write::Upsert { new, on, sets } => writer.upsert(new, on, sets, is_first).await,
            Write::Update(select, sets) => writer.update(select, sets).await,
            Write::Delete(select) => writer.delete(select).await,
            Write::Row(values, diff) => writer.write_row(values, diff).await,
        };
        if written.is_ok() && writer.notes.stored.is_some() && !writer.notes.any_arrived {
            written = Err(vanished(registered.table.def));
        }
        let Writer { unread: filters, saves_times, .. } = writer;
        self.saves_times |= saves_times;
        if !filters.is_empty() {
            self.unread = Some(Unread { registered: registered.clone(), filters });
        }
        self.failure =
            written.as_ref().err().filter(|error| error.kind() != ErrorKind::NotFound).cloned();
        if self.failure.as_ref().is_some_and(|error| error.kind() == ErrorKind::Database) {
            engine.watch.suspect();
        }
        written
    }

    pub(super) async fn writer<'a, 's: 'a>(
        &'a mut self,
        engine: &'a Engine<DB>,
        registered: &'a Registered,
        stored: Option<Sink<'s>>,
    ) -> Result<Writer<'a, DB>> {
        let reach = &**self.reach.get_or_insert_with(|| engine.registry.load().reach.clone());
        let (table, view) = (&*registered.table, engine.cluster.view());
        let connection = self.connection.as_mut().ok_or_else(interrupted)?;
        let own = reach.of(&table.id);
        let reached = own.reachable.iter().chain([&table.id]);
        self.foreign_indexes.check(engine, &view, connection, reached).await?;
        let unreadable = &self.foreign_indexes.unreadable;
        let indexes = if unreadable.contains(&table.id) { &[] } else { view.indexes_of(&table.id) };
        let capture = Capture::new(&table.columns, indexes);
        let writes_through =
            registered.level == Level::Second && !registered.outdated && !own.has_triggers;
        let (changes, reads, cluster) = (&mut self.changes, &mut self.reads, &*engine.cluster);
        let stored = stored.map(|sink| sink as Sink<'a>);
        let notes = Notes {
            cluster,
            registered,
            reach,
            view,
            unreadable,
            capture,
            changes,
            reads,
            writes_through,
            stored,
            any_arrived: false,
        };
        notes.changes.write(&table.id, &notes.capture.indexes);
        own.triggered.iter().for_each(|triggered| notes.changes.write_all(triggered));
        notes.reads.pin_other_structs(connection, table).await?;
        let mut writer = Writer {
            connection,
            table,
            notes,
            mariadb: engine.database.mariadb,
            strength: Strength::Update,
            unread: Vec::new(),
            saves_times: false,
        };
        writer.pin_reads_of(&own.triggered).await?;
        if table.nature == Nature::Replacing {
            writer.pin_reads_of(&own.reachable).await?;
            writer.notes.unknown_from(&table.id);
        }
        Ok(writer)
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
    pub(crate) fn command(self) -> &'static str {
        match self {
            Self::Insert(_) => "insert",
            Self::Upsert { .. } => "upsert",
            Self::Update(..) | Self::Row(_, Some(_)) => "update",
            Self::Delete(_) | Self::Row(_, None) => "delete",
        }
    }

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

impl<DB: Adapter> Writer<'_, DB> {
    async fn write_row(&mut self, values: &[Value<'_>], diff: Option<Diff<'_>>) -> Result<u64> {
        let (table, mut keys, mut current) = (self.table, Keys::default(), None);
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
                    mapped.stored(value).unwrap_or_else(|| value.borrowed())
                });
            if self.notes.registered.options.locking != Locking::None
                && self.notes.reads.has(table, &stored.collect::<Vec<_>>())
            {
                return Err(self.notes.conflict("was deleted", None));
            }
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("no row of {} has this primary key", table.def.name),
            ));
        };
        let same_version = table.def.version().is_none_or(|field| current[field] == values[field]);
        if !self.notes.reads.lock(table, &current) || !same_version {
            return Err(self.notes.conflict("has changed", Some(&current)));
        }
        self.notes.left(&current);
        match diff.map(|diff| diff(&current)).transpose()? {
            None => self.delete_locked(keys).await,
            Some(sets) if sets.is_empty() => self.notes.arrived(&current).map(|()| 1),
            Some(sets) => {
                self.saves_times = DB::DIALECT == Dialect::MySql
                    && sets.iter().any(|set| table.columns[set.field].column.formatted);
                self.update_locked(keys, &sets).await
            }
        }
    }
}
