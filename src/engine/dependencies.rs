//! Which other tables a write can change, through cascades, triggers and inheritance.

use std::collections::{BTreeMap, BTreeSet};

use super::Effects;
use crate::change_log::EVERY_TABLE;
use crate::database::change_log::is_own_trigger;
use crate::schema::catalog::{Action, Catalog, ForeignKey, TableName, Trigger, Verbs};

/// What the application says that one trigger writes.
#[derive(Debug, Clone)]
pub(crate) struct DeclaredTrigger {
    pub(crate) table: String,
    pub(crate) trigger: String,
    pub(crate) effects: Effects,
}

/// By `schema.table`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Dependencies(BTreeMap<String, TableDependencies>);

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TableDependencies {
    /// The foreign keys to it that act on their own table.
    pub(crate) cascades: Vec<ForeignKey>,
    /// Columns that an update of others can change.
    pub(crate) self_updating: Vec<String>,
    /// Its own foreign keys that set columns to `NULL`.
    pub(crate) nulling: Vec<ForeignKey>,
    /// Whether a cascade can reach rows of it that this user cannot see or lock.
    pub(crate) hidden: bool,
    /// The writes that fire any of its triggers.
    pub(crate) trigger_verbs: Verbs,
    /// The tables that inherit from it, and all that a write to those can change.
    pub(crate) heirs: BTreeSet<String>,
    undeclared: Vec<Trigger>,
    /// What its triggers write, and all that follows from that.
    pub(crate) triggered: BTreeSet<String>,
    /// All that a write to it can change, by any path.
    pub(crate) reachable: BTreeSet<String>,
}

static NOTHING: TableDependencies = TableDependencies {
    cascades: Vec::new(),
    self_updating: Vec::new(),
    nulling: Vec::new(),
    hidden: false,
    trigger_verbs: Verbs::NONE,
    heirs: BTreeSet::new(),
    undeclared: Vec::new(),
    triggered: BTreeSet::new(),
    reachable: BTreeSet::new(),
};

/// Whether `given`, as an application wrote it, may mean `table`.
pub(crate) fn names(given: &str, table: &TableName) -> bool {
    table.name.eq_ignore_ascii_case(given) || table.to_string().eq_ignore_ascii_case(given)
}

impl Dependencies {
    pub(crate) fn new(
        catalog: &Catalog,
        declarations: &[DeclaredTrigger],
        problems: &mut Vec<String>,
    ) -> Self {
        let mut tables = BTreeMap::<String, TableDependencies>::new();
        for key in catalog.links.foreign_keys.iter().filter(|key| key.acts()) {
            tables.entry(key.parent.to_string()).or_default().cascades.push(key.clone());
            if [key.on_delete, key.on_update].contains(&Action::SetNull) {
                tables.entry(key.child.to_string()).or_default().nulling.push(key.clone());
            }
        }
        for (parent, child) in &catalog.links.inheritance {
            tables.entry(parent.to_string()).or_default().heirs.insert(child.to_string());
        }
        for table in &catalog.links.hidden {
            tables.entry(table.to_string()).or_default().hidden = true;
        }
        for (table, column) in &catalog.links.self_updating {
            tables.entry(table.to_string()).or_default().self_updating.push(column.clone());
        }
        for trigger in catalog.links.triggers.iter().filter(|it| !is_own_trigger(&it.name)) {
            let table = tables.entry(trigger.table.to_string()).or_default();
            table.trigger_verbs = table.trigger_verbs | trigger.fired_by;
            // It can change its row at COMMIT, after the keys have been read.
            table.triggered.extend(trigger.deferred.then(|| trigger.table.to_string()));
            let declared: Vec<_> = declarations
                .iter()
                .filter(|d| d.trigger == trigger.name && names(&d.table, &trigger.table))
                .collect();
            if declared.is_empty() {
                table.undeclared.push(trigger.clone());
                table.triggered.insert(EVERY_TABLE.to_owned());
            }
            for given in declared.iter().flat_map(|declared| &declared.effects.0) {
                let found: Vec<_> = catalog
                    .names
                    .iter()
                    .filter(|name| names(given, name))
                    .map(ToString::to_string)
                    .collect();
                if found.is_empty() {
                    problems.push(format!("trigger {} is declared to write {given}, but there is no such table; correct the name", trigger.name));
                }
                table.triggered.extend(found);
            }
        }

        let direct = Self(tables);
        let closed = direct.0.iter().map(|(name, table)| {
            let closed = TableDependencies {
                triggered: direct.closure(table.triggered.iter().cloned().collect()),
                heirs: direct.closure(table.heirs.iter().cloned().collect()),
                reachable: direct.closure(table.neighbours().collect()),
                ..table.clone()
            };
            (name.clone(), closed)
        });
        Self(closed.collect())
    }

    fn closure(&self, mut pending: Vec<String>) -> BTreeSet<String> {
        let mut reached = BTreeSet::new();
        while let Some(table) = pending.pop() {
            if !reached.contains(&table) {
                pending.extend(self.of(&table).neighbours());
                reached.insert(table);
            }
        }
        reached
    }

    pub(crate) fn of(&self, table: &str) -> &TableDependencies {
        self.0.get(table).unwrap_or(&NOTHING)
    }

    /// The undeclared triggers that a write to `table` can fire.
    pub(crate) fn undeclared<'a>(&'a self, table: &'a str) -> impl Iterator<Item = &'a Trigger> {
        let reached = self.of(table).reachable.iter().map(String::as_str).chain([table]);
        reached.flat_map(|table| &self.of(table).undeclared)
    }

    /// The tables that writes may have changed unseen, if they went by `old` while `self` held.
    pub(crate) fn missed_by<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = &'a str> {
        let changed = self.0.iter().filter(|&(name, table)| old.of(name) != table);
        changed.flat_map(|(name, table)| table.reachable.iter().chain([name])).map(String::as_str)
    }
}

impl TableDependencies {
    fn neighbours(&self) -> impl Iterator<Item = String> {
        self.cascades
            .iter()
            .map(|key| key.child.to_string())
            .chain(self.triggered.iter().chain(&self.heirs).cloned())
    }
}
