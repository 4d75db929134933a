//! Which of our triggers a database has, and so which of its tables are followed.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use super::{Definition, Target, cascades, mysql, postgres, qualified, quoted, sqlite};
use crate::Result;
use crate::change_log::{Header, RecordedColumn};
use crate::database::{Adapter, Connection};
use crate::schema::catalog::{Catalog, TableName};
use crate::schema::sql_type::Dialect;

/// Whether a trigger is ours, whichever log it writes to.
pub(crate) fn is_own_trigger(name: &str) -> bool {
    let hash = name.strip_prefix("rapidash_").and_then(|rest| rest.split_once('_'));
    hash.is_some_and(|(hash, _)| hash.len() == 16 && hash.bytes().all(|it| it.is_ascii_hexdigit()))
}

#[derive(Debug)]
pub(super) struct Installed {
    pub(super) on: TableName,
    pub(super) name: String,
    /// `None` for a format that this build does not know.
    pub(super) header: Option<Header>,
    pub(super) enabled: bool,
    /// Changes if it is disabled or dropped, and brought back.
    pub(super) identity: String,
}

/// What a table's triggers depend on, and its fingerprint.
#[derive(Debug, Default)]
pub(super) struct Storage {
    /// Changes if it is truncated, replaced or restored.
    pub(super) identity: String,
    pub(super) hides_truncate: bool,
    /// It is partitioned, or inherits from another table.
    pub(super) is_written_through_others: bool,
    /// SQL that finds the rows which `REPLACE` would delete.
    pub(super) collisions: Vec<String>,
}

/// A table whose every write is recorded.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Followed {
    pub(crate) columns: BTreeSet<RecordedColumn>,
    /// Differs if rows may have changed with no record.
    pub(crate) fingerprint: u64,
    /// A `TRUNCATE` is noticed only while it leaves the table empty.
    pub(crate) hides_truncate: bool,
}

#[derive(Debug)]
pub(crate) struct Recording {
    dialect: Dialect,
    pub(super) log: TableName,
    /// Those that write to this log.
    pub(super) installed: Vec<Installed>,
    /// Of the tables that they record, and those that were asked for.
    storage: BTreeMap<TableName, Storage>,
}

impl Recording {
    /// `wanted` are tables that may be about to get triggers.
    pub(crate) async fn read<DB: Adapter>(
        connection: &mut Connection<DB>,
        log: &TableName,
        catalog: &Catalog,
        wanted: &[&TableName],
    ) -> Result<Self> {
        let mut installed = match DB::DIALECT {
            _ if !catalog.links.triggers.iter().any(|it| is_own_trigger(&it.name)) => Vec::new(),
            Dialect::MySql => mysql::installed(connection, log, catalog).await?,
            Dialect::Postgres => postgres::installed(connection, log).await?,
            Dialect::Sqlite => sqlite::installed(connection, log).await?,
        };
        installed.retain(|trigger| is_own_trigger(&trigger.name));
        let recorded: BTreeSet<_> = installed.iter().map(|trigger| &trigger.on).collect();
        let tables = catalog.names.iter().filter(|it| recorded.contains(it) || wanted.contains(it));
        let tables: Vec<_> = tables.collect();
        let storage = match DB::DIALECT {
            _ if tables.is_empty() => Vec::new(),
            Dialect::MySql => mysql::storage(connection, &tables).await?,
            Dialect::Postgres => postgres::storage(connection, &tables).await?,
            Dialect::Sqlite => sqlite::storage(connection, &tables).await?,
        };
        Ok(Self {
            dialect: DB::DIALECT,
            log: log.clone(),
            installed,
            storage: BTreeMap::from_iter(storage),
        })
    }

    /// Whether anything writes to the log.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.installed.is_empty()
    }

    fn target<'a>(&'a self, table: &'a TableName, header: &'a Header) -> Target<'a> {
        Target { dialect: self.dialect, log: &self.log, table, header }
    }

    fn definitions(
        &self,
        catalog: &Catalog,
        table: &TableName,
        header: &Header,
    ) -> Vec<Definition> {
        let (target, plain) = (self.target(table, header), Storage::default());
        let storage = self.storage.get(table).unwrap_or(&plain);
        match self.dialect {
            Dialect::MySql => {
                let cascades = cascades::triggers(&target, &catalog.links);
                mysql::triggers(&target).into_iter().chain(cascades).collect()
            }
            Dialect::Postgres => postgres::triggers(&target, storage),
            Dialect::Sqlite => sqlite::triggers(&target, storage),
        }
    }

    fn find(&self, wanted: &Definition) -> Option<&Installed> {
        self.installed.iter().find(|it| it.enabled && it.name == wanted.name && it.on == wanted.on)
    }

    /// The headers of the table's own triggers, the widest first. While they are being replaced, it
    /// has several.
    fn headers(&self, table: &TableName) -> Vec<&Header> {
        let (id, own) = (table.to_string(), self.installed.iter().filter(|it| it.on == *table));
        let mut headers: Vec<_> =
            own.flat_map(|it| &it.header).filter(|it| it.table == id).collect();
        headers.sort_by_key(|header| (std::cmp::Reverse(header.columns.len()), &header.columns));
        headers.dedup();
        headers
    }

    /// By `schema.table`.
    pub(crate) fn followed(&self, catalog: &Catalog) -> BTreeMap<String, Followed> {
        let followed = |(table, storage): (&TableName, &Storage)| {
            self.headers(table).into_iter().find_map(|header| {
                let needed = self.definitions(catalog, table, header);
                let found = needed
                    .iter()
                    .map(|it| Some(format!("{} {}", it.name, self.find(it)?.identity)));
                let identities = found.collect::<Option<String>>()? + &storage.identity;
                let followed = Followed {
                    columns: header.columns.clone(),
                    fingerprint: xxh3_64(identities.as_bytes()),
                    hides_truncate: storage.hides_truncate,
                };
                Some((table.to_string(), followed))
            })
        };
        self.storage.iter().filter_map(followed).collect()
    }

    /// The columns that any of the table's triggers record.
    pub(crate) fn columns(&self, table: &TableName) -> impl Iterator<Item = &RecordedColumn> {
        self.headers(table).into_iter().flat_map(|header| &header.columns)
    }

    /// Whether nobody has dropped or disabled the table's triggers, though they may be out of date.
    pub(crate) fn is_intact(&self, catalog: &Catalog, table: &TableName) -> bool {
        self.headers(table).into_iter().any(|header| {
            let needed = self.definitions(catalog, table, header);
            needed.iter().all(|it| it.is_derived || self.find(it).is_some())
        })
    }

    /// The statements that have the table followed with these columns, in an order that leaves no
    /// write unrecorded. Unless `all` are wanted, it leaves out those with nothing to do.
    pub(crate) fn statements(
        &self,
        catalog: &Catalog,
        table: &TableName,
        columns: BTreeSet<RecordedColumn>,
        all: bool,
    ) -> Vec<String> {
        let header = Header { table: table.to_string(), columns };
        let needed = self.definitions(catalog, table, &header);
        let mut statements = Vec::new();
        if self.dialect == Dialect::Postgres && (all || self.headers(table) != [&header]) {
            statements = postgres::function(&self.target(table, &header));
        }
        let missing = needed.iter().filter(|it| all || self.find(it).is_none());
        statements.extend(missing.flat_map(|it| it.create.clone()));
        let is_stray = |trigger: &&Installed| {
            // A table that was renamed still has the triggers of its old name.
            let is_own = trigger.header.as_ref().is_some_and(|it| {
                it.table == header.table
                    || trigger.on == *table && !trigger.name.contains("cascade")
            });
            is_own && !needed.iter().any(|it| it.name == trigger.name && it.on == trigger.on)
        };
        let (in_the_way, outdated): (Vec<_>, Vec<_>) = (self.installed.iter().filter(is_stray))
            .partition(|stray| stray.on != *table && needed.iter().any(|it| it.name == stray.name));
        let drop = |trigger: &Installed| self.drop_statement(trigger);
        in_the_way
            .into_iter()
            .map(drop)
            .chain(statements)
            .chain(outdated.into_iter().map(drop))
            .collect()
    }

    pub(super) fn drop_statement(&self, Installed { on, name, .. }: &Installed) -> String {
        let within = |name| qualified(self.dialect, &self.log.schema, &on.schema, name);
        match self.dialect {
            Dialect::Postgres => {
                format!(
                    "DROP TRIGGER IF EXISTS {} ON {}",
                    quoted(self.dialect, name),
                    within(&on.name)
                )
            }
            _ => format!("DROP TRIGGER IF EXISTS {}", within(name)),
        }
    }
}
