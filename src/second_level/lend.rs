//! Lends a transaction's connection for raw SQL, on the borrower's word about what it will write.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cascade::Event;
use super::session::{Session, interrupted};
use super::writer::{Keys, MAX_ROWS};
use crate::coherence::EVERY_TABLE;
use crate::database::Adapter;
use crate::engine::registry::ModelId;
use crate::engine::{Engine, Registered, Registry, reach};
use crate::query::ast::Select;
use crate::query::{IntoKey, Query};
use crate::schema::catalog::Nature;
use crate::schema::{Model, Table, Value};
use crate::{Error, ErrorKind, Result};

/// What SQL that the library does not see writes. Cascades and declared triggers are followed from
/// there. Leaving out a write leaves stale rows in the cache.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Writes(Vec<Target>);

#[derive(Debug, Clone)]
enum Target {
    Anything,
    Table(ModelId),
    Named(String),
    Rows(ModelId, Vec<Vec<Value<'static>>>),
    Inserted(ModelId, Box<Select>),
}

impl Writes {
    /// The SQL only reads.
    pub fn none() -> Self {
        Self::default()
    }

    /// It updates or deletes the rows with these primary keys, and changes no primary key. They are
    /// locked before the connection is lent. If one does not exist, this is [`table`](Self::table).
    pub fn rows<T: Model>(keys: impl IntoIterator<Item = impl IntoKey<T::Key>>) -> Self {
        let owned = |values: &[Value<'_>]| values.iter().cloned().map(Value::into_owned).collect();
        Self(vec![Target::Rows(
            ModelId::of::<T>(),
            keys.into_iter().map(|key| key.with_values(owned)).collect(),
        )])
    }

    /// It inserts rows, all of which `query` selects afterwards.
    pub fn inserted<T: Model>(query: Query<T>) -> Self {
        Self(vec![Target::Inserted(ModelId::of::<T>(), Box::new(query.select))])
    }

    /// It writes any rows of this table. If the table is cached, the commit then takes one lease longer.
    pub fn table<T: Model>() -> Self {
        Self(vec![Target::Table(ModelId::of::<T>())])
    }

    /// The same for a table without a struct, named `table` or `schema.table`.
    pub fn named(table: impl Into<String>) -> Self {
        Self(vec![Target::Named(table.into())])
    }

    /// It may write any table, so the commit invalidates them all.
    pub fn anything() -> Self {
        Self(vec![Target::Anything])
    }

    /// It does both.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}

/// A write through a view or to a partition lands in tables that it does not name.
fn is_view(registry: &Registry, model: ModelId) -> bool {
    registry.get(model).is_ok_and(|registered| registered.table.nature == Nature::View)
}

impl Target {
    /// Its tables, and all that a write to them can change.
    fn reach(&self, registry: &Registry) -> Result<BTreeSet<String>> {
        let named = self.tables(registry)?;
        let reached = named.iter().flat_map(|table| &registry.reach.of(table).reachable);
        Ok(reached.chain(&named).cloned().collect())
    }

    fn tables(&self, registry: &Registry) -> Result<Vec<String>> {
        Ok(match self {
            Self::Anything => vec![EVERY_TABLE.to_owned()],
            Self::Table(model) | Self::Rows(model, _) | Self::Inserted(model, _)
                if is_view(registry, *model) =>
            {
                vec![EVERY_TABLE.to_owned()]
            }
            Self::Table(model) | Self::Rows(model, _) | Self::Inserted(model, _) => {
                vec![registry.get(*model)?.table.id.clone()]
            }
            Self::Named(given) => {
                let found: Vec<_> = registry
                    .names
                    .iter()
                    .filter(|name| reach::names(given, name))
                    .map(ToString::to_string)
                    .collect();
                if found.is_empty() {
                    let message = format!(
                        "there is no table {given}; if it is new, call Cache::check_schema first"
                    );
                    return Err(Error::new(ErrorKind::Usage, message));
                }
                found
            }
        })
    }
}

/// What is to be read again when the connection comes back.
#[derive(Default)]
pub(super) struct Lent {
    updated: Vec<(Arc<Registered>, Keys)>,
    inserted: Vec<(Arc<Registered>, Select)>,
}

impl<DB: Adapter> Session<DB> {
    /// Notes that any rows of the tables that `writes` names may have been written.
    pub(crate) fn assume(&mut self, engine: &Engine<DB>, writes: &Writes) -> Result<()> {
        let registry = engine.registry.load();
        self.reach.get_or_insert_with(|| registry.reach.clone());
        for target in &writes.0 {
            target.reach(&registry)?.iter().for_each(|table| self.changes.write_all(table));
        }
        Ok(())
    }

    pub(crate) async fn lend(
        &mut self,
        engine: &Engine<DB>,
        writes: Writes,
    ) -> Result<&mut DB::Connection> {
        let registry = engine.registry.load_full();
        writes.0.iter().try_for_each(|target| target.tables(&registry).map(drop))?;
        self.begin_work(engine).await?;
        self.changes.distrust_rows();
        let mut lent = Lent::default();
        for target in writes.0 {
            match target {
                Target::Rows(model, mut keys)
                    if keys.len() <= MAX_ROWS && !is_view(&registry, model) =>
                {
                    let registered = registry.get(model)?;
                    let mut seen = std::collections::HashSet::new();
                    keys.retain(|key| {
                        seen.insert(crate::schema::encoding::fingerprint(key.iter()))
                    });
                    let mut writer = self.writer(engine, registered, None).await?;
                    for keys in Keys(keys).parts(&registered.table) {
                        let locked = writer
                            .lock(&Select::matching(keys.filter(&registered.table)), true)
                            .await?;
                        // A row that appears later would be written without our seeing its old values.
                        if locked.is_none_or(|locked| locked.0.len() < keys.0.len()) {
                            writer.notes.unknown_from(&registered.table.id);
                        }
                        writer.follow(&keys, &Event::Delete).await?;
                        writer.follow(&keys, &Event::Update(None)).await?;
                        lent.updated.push((registered.clone(), keys));
                    }
                }
                Target::Inserted(model, select) if !is_view(&registry, model) => {
                    let registered = registry.get(model)?;
                    self.writer(engine, registered, None).await?;
                    lent.inserted.push((registered.clone(), *select));
                }
                whole => {
                    let tables = whole.reach(&registry)?;
                    let wanted =
                        |read: &Table| tables.contains(&read.id) || tables.contains(EVERY_TABLE);
                    self.reads
                        .pin(self.connection.as_mut().ok_or_else(interrupted)?, wanted)
                        .await?;
                    self.assume(engine, &Writes(vec![whole]))?;
                }
            }
        }
        // It goes with the transaction, so it shows later whether this is still the same one.
        let connection = self.connection.as_mut().ok_or_else(interrupted)?;
        connection.command("SAVEPOINT rapidash_lent").await?;
        (self.lent, self.failure) = (Some(lent), None);
        connection.raw().await
    }

    pub(super) async fn take_back(&mut self, engine: &Engine<DB>) -> Result<()> {
        let connection = self.connection.as_mut().ok_or_else(interrupted)?;
        self.failure = Some(interrupted());
        if let Err(error) = connection.command("RELEASE SAVEPOINT rapidash_lent").await {
            let error = Error::caused(
                ErrorKind::Aborted,
                "the transaction failed or ended on the lent connection",
                error,
            );
            connection.failure = Some(error.clone());
            return Err(error);
        }
        let lent = self.lent.take().unwrap_or_default();
        for (registered, keys) in lent.updated {
            let mut writer = self.writer(engine, &registered, None).await?;
            writer.read_back(keys.filter(&registered.table)).await?;
            writer.follow(&keys, &Event::Update(None)).await?;
        }
        for (registered, select) in lent.inserted {
            self.writer(engine, &registered, None).await?.lock(&select, true).await?;
        }
        self.failure = None;
        Ok(())
    }

    /// Whether the borrower ended the transaction, so that some writes may have been committed.
    pub(super) async fn has_escaped(&mut self) -> bool {
        match (&self.lent, &mut self.connection) {
            (Some(_), Some(connection)) => {
                connection.command("ROLLBACK TO SAVEPOINT rapidash_lent").await.is_err()
            }
            _ => false,
        }
    }
}
