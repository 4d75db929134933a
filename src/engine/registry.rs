//! The registered structs, joined to the catalog.

use std::any::TypeId;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::checks::{level_fault, secrets, versions};
use super::dependencies::{DeclaredTrigger, Dependencies};
use super::following::{self, FollowedTables};
use super::registration::{ModelId, Registration};
use super::{Level, TableOptions};
use crate::cluster::DeclaredIndex;
use crate::coherence::{Coldness, Ttl};
use crate::database::Capabilities;
use crate::first_level::SnapshotCell;
use crate::observe::{Observer, ReadMeters};
use crate::schema::catalog::{Catalog, CatalogTable, SessionSettings, TableName};
use crate::schema::key::{IndexSpec, KeyColumn, Route};
use crate::schema::sql_type::Dialect;
use crate::schema::{Mapped, Table, check};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Registered {
    pub(crate) table: Arc<Table>,
    pub(crate) level: Level,
    pub(crate) options: TableOptions,
    pub(crate) snapshot_cell: Option<Arc<SnapshotCell>>,
    /// The index that stands for the whole table.
    pub(crate) whole: Arc<IndexSpec>,
    /// One for each of the table's indexes, and a last for reads that use none.
    meters: Vec<Arc<ReadMeters>>,
    /// One for each of the table's indexes.
    pub(crate) coldness: Vec<Coldness>,
    /// The subject of the warning that its entries cannot be loaded.
    pub(crate) not_loaded: String,
    /// Set when the table has changed so that it no longer passes the warm-up's checks.
    pub(crate) outdated: bool,
}

impl Registered {
    fn new(
        registration: &Registration,
        table: Arc<Table>,
        outdated: bool,
        observer: &Arc<Observer>,
    ) -> Self {
        let Registration { mut level, options, snapshot_cell, .. } = registration.clone();
        let subject = format!("{} is read from the database", table.def.name);
        match table.columns.iter().find(|it| it.column.volatile && level == Level::Second) {
            Some(Mapped { column, .. }) => {
                let cause = format!(
                    "its column {} can change with no write; leave that out of the struct",
                    column.name
                );
                observer.warnings.raise(&subject, cause);
                level = Level::Database;
            }
            None => observer.warnings.clear(&subject),
        }
        let indexes = table.indexes.iter().map(|index| table.column_names(index.fields).join(","));
        let meters =
            |index: String| ReadMeters::new(observer, &table.id, &index, level.label()).into();
        Self {
            coldness: table.indexes.iter().map(|_| Coldness::default()).collect(),
            meters: indexes.chain([String::new()]).map(meters).collect(),
            whole: Arc::new(IndexSpec::new(&table.id, Vec::new())),
            not_loaded: format!("misses of {} are not being cached", table.id),
            table,
            level,
            options,
            snapshot_cell,
            outdated,
        }
    }

    #[inline]
    pub(crate) fn meters(&self, index: Option<usize>) -> &Arc<ReadMeters> {
        &self.meters[index.unwrap_or(self.table.indexes.len())]
    }

    pub(crate) fn ttl(&self) -> Ttl {
        Ttl { base: self.options.ttl, jitter: self.options.jitter }
    }
}

fn routed(mut table: Table, options: &TableOptions, complain: &mut impl FnMut(&str)) -> Table {
    let is_shard = |column: &KeyColumn| {
        options.shard_by.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&column.name))
    };
    for index in &mut table.indexes {
        let columns = index.spec.columns.clone();
        let route =
            Route { set: options.server_set.clone(), shard: columns.iter().position(is_shard) };
        index.spec = IndexSpec::routed(&table.id, columns, route).into();
    }
    let unused = table.indexes.iter().all(|index| index.spec.route.shard.is_none());
    if let Some(name) = options.shard_by.as_ref().filter(|_| unused) {
        complain(&format!(
            "no index includes its shard_by column {name}; declare one, or name another"
        ));
    }
    table
}

#[derive(Default)]
pub(crate) struct Registry {
    models: foldhash::HashMap<TypeId, Arc<Registered>>,
    /// By table, the columns that some struct maps.
    mapped: foldhash::HashMap<String, BTreeSet<String>>,
    /// The same `Arc` for as long as it has not changed.
    pub(crate) dependencies: Arc<Dependencies>,
    /// The tables whose every write is in the change log, whichever build caches them.
    pub(crate) followed: Arc<BTreeSet<String>>,
    /// Whether a trigger may yet write when a transaction commits.
    pub(crate) has_deferred_triggers: bool,
    pub(crate) names: Vec<TableName>,
    pub(crate) settings: SessionSettings,
}

impl Registry {
    /// Returns every problem found, too. A struct that has any keeps its table from `previous`.
    /// Until it is known which tables are `followed`, none is faulted for that.
    pub(crate) fn new(
        registrations: &[Registration],
        declarations: &[DeclaredTrigger],
        (catalog, followed): (&Catalog, Option<&FollowedTables>),
        (dialect, capabilities): (Dialect, Capabilities),
        previous: &Self,
        observer: &Arc<Observer>,
    ) -> (Self, Vec<String>) {
        let mut problems = Vec::new();
        let dependencies = Dependencies::new(catalog, declarations, &mut problems);
        let secrets = secrets(registrations, catalog);
        let (mut models, mut undeclared) = (foldhash::HashMap::default(), BTreeSet::new());
        let is_unfollowed = |(registration, found): (&Registration, &Option<CatalogTable>)| {
            let is_followed = |it: &CatalogTable| {
                followed.is_none_or(|all| all.contains_key(&it.name.to_string()))
            };
            registration.level != Level::Database
                && registration.options.sole_writer
                && !found.iter().any(is_followed)
        };
        // The change log tells what triggers do to the tables that it follows.
        let needs_declarations = registrations.iter().zip(&catalog.tables).any(is_unfollowed);
        for (registration, found) in registrations.iter().zip(&catalog.tables) {
            let ModelId { id, def } = registration.model;
            let before = problems.len();
            let table =
                found.as_ref().and_then(|found| check::bind(def, found, dialect, &mut problems));
            let mut complain = |fault: &str| problems.push(format!("{}: {fault}", def.name));
            match found {
                None => complain(&format!(
                    "there is no table {}; create it, or correct #[rapidash(table, schema)]",
                    def.table
                )),
                Some(found) if needs_declarations && registration.level != Level::First => {
                    undeclared.extend(
                        dependencies
                            .undeclared(&found.name.to_string())
                            .map(|t| (t.table.name.clone(), t.name.clone())),
                    );
                }
                Some(_) => {}
            }
            if let Some(fault) = table
                .as_ref()
                .and_then(|table| level_fault(table, registration.level, capabilities))
            {
                complain(&format!("table {} {fault}", def.table));
            } else if let (Some(table), Some(followed)) = (&table, followed) {
                following::fault(table, registration, followed).iter().for_each(|it| complain(it));
            }
            let table = table.map(|mut table| {
                table.versions = versions(&table, registrations, catalog);
                for mapped in &mut table.columns {
                    mapped.is_version = table.versions.contains(&mapped.column.name);
                    mapped.public = secrets.is_public(&table.id, &mapped.column.name);
                }
                match registration.level {
                    Level::Second => routed(table, &registration.options, &mut complain),
                    _ => table,
                }
            });
            let registered = match (table, previous.models.get(&id)) {
                (Some(table), _) if problems.len() == before => {
                    Registered::new(registration, table.into(), false, observer)
                }
                (_, Some(old)) => Registered::new(registration, old.table.clone(), true, observer),
                _ => continue,
            };
            models.insert(id, Arc::new(registered));
        }
        problems.extend(undeclared.iter().map(|(table, trigger)| {
            format!(
                "what trigger {trigger} writes is unknown; add .trigger({table:?}, {trigger:?}, Effects::same_row()) to the \
                 builder, with Effects::tables([…]) instead if it writes other rows"
            )
        }));
        let mut mapped = foldhash::HashMap::<_, BTreeSet<_>>::default();
        for table in models.values().filter(|it| !it.outdated).map(|it| &it.table) {
            let names = table.columns.iter().map(|mapped| mapped.column.name.clone());
            mapped.entry(table.id.clone()).or_default().extend(names);
        }
        observer.secrets.store(secrets.into());
        let dependencies = if dependencies == *previous.dependencies {
            previous.dependencies.clone()
        } else {
            dependencies.into()
        };
        let (names, settings) = (catalog.names.clone(), catalog.settings.clone());
        let followed = Arc::new(followed.into_iter().flat_map(|all| all.keys().cloned()).collect());
        let has_deferred_triggers = catalog.links.triggers.iter().any(|trigger| trigger.deferred);
        (
            Self { models, mapped, dependencies, followed, has_deferred_triggers, names, settings },
            problems,
        )
    }

    #[inline]
    pub(crate) fn get(&self, model: ModelId) -> Result<&Arc<Registered>> {
        self.models.get(&model.id).ok_or_else(|| {
            let name = model.def.name;
            let fix = format!("add .read_only::<{name}>(), .read_write::<{name}>() or .uncached::<{name}>() to the builder");
            Error::new(ErrorKind::Usage, format!("{name} is not registered; {fix}"))
        })
    }

    /// Whether one of this build's structs has the column.
    pub(crate) fn maps(&self, table: &str, column: &str) -> bool {
        self.mapped.get(table).is_some_and(|columns| columns.contains(column))
    }

    /// The indexes that this process reads.
    pub(crate) fn declared(&self) -> Vec<DeclaredIndex> {
        let mut declared = Vec::new();
        for registered in self.models.values().filter(|registered| !registered.outdated) {
            let (table, mode) = (&registered.table, registered.options.mode);
            let keyed = table.indexes.iter().filter(|index| table.can_share(index));
            match registered.level {
                Level::First => {
                    declared.push(DeclaredIndex { index: registered.whole.clone(), mode })
                }
                Level::Second => declared
                    .extend(keyed.map(|index| DeclaredIndex { index: index.spec.clone(), mode })),
                Level::Database => {}
            }
        }
        declared
    }
}
