//! The SQL that sets a database up, for those who run their own DDL.

use std::collections::{BTreeMap, BTreeSet};

use sqlx::Pool;

use super::describe::{self, Table};
use super::selection::{self, Selection};
use super::{AdminClient, tables, usage};
use crate::change_log::RecordedColumn;
use crate::database::change_log::{self, Recording};
use crate::database::{Backend, Connection, KnownCollations, TableRequest, outline};
use crate::schema::catalog::{CatalogColumn, CatalogTable, TableName};
use crate::schema::sql_type::Dialect;
use crate::{Cache, ErrorKind, Result};

#[derive(Debug)]
pub struct Migration {
    /// Creates the control table and the change log.
    pub tables: String,
    pub triggers: Vec<Triggers>,
    /// Cached tables that cannot be followed, each with the reason.
    pub skipped: Vec<String>,
}

/// What has one table followed.
#[derive(Debug)]
pub struct Triggers {
    /// Without its schema, where the statements do not depend on that.
    pub table: String,
    pub columns: Vec<String>,
    pub statements: Vec<String>,
}

/// The names of the columns to record.
type Wanted = BTreeMap<TableName, Vec<String>>;

/// `given` are tables, each with its columns in brackets or else with those that `indexed` chooses.
/// None stands for the cached tables. It changes nothing.
pub async fn migration<DB: Backend>(
    pool: &Pool<DB>,
    given: &[String],
    indexed: fn(&Table) -> Vec<String>,
) -> Result<Migration> {
    let connection = &mut Connection::acquire(pool).await?;
    let server = DB::describe_server(connection).await?;
    let (default, all) = outline::tables(connection).await?;
    let (mut wanted, mut listed) = (Wanted::new(), BTreeSet::new());
    if given.is_empty() && server.has_control_table {
        wanted = cached(pool, &default, &all).await?;
    }
    for given in given {
        let Selection { table, columns } =
            selection::parse(connection, given, &default, &all).await?;
        listed.extend(columns.iter().flatten().map(|column| (table, column.clone())));
        let columns = match columns {
            Some(columns) => columns,
            None => describe::describe_tables(connection, &default, &[table], &|_, _| ())
                .await?
                .iter()
                .flat_map(indexed)
                .collect(),
        };
        wanted.entry(table.clone()).or_default().extend(columns);
    }

    let requests = wanted
        .iter()
        .map(|(name, columns)| TableRequest { key_columns: columns, ..tables::request(name) });
    let requests: Vec<_> = requests.collect();
    let catalog = DB::read_catalog(connection, &requests, &mut KnownCollations::new()).await?;
    let (log, names) = (tables::log_name(&server.schema), Vec::from_iter(wanted.keys()));
    let recording = Recording::read(connection, &log, &catalog, &names).await?;

    let mut migration = Migration {
        tables: change_log::migration::<DB>(),
        triggers: Vec::new(),
        skipped: Vec::new(),
    };
    for ((name, names), found) in wanted.iter().zip(&catalog.tables) {
        let found = found.as_ref().ok_or_else(|| {
            usage(&format!("`{name}` cannot be read; connect as a user who may select from it"))
        })?;
        if let Some(why) = describe::uncacheable(found.nature) {
            if !given.is_empty() {
                let fix = "leave it out, and register it as `uncached`";
                return Err(usage(&format!("`{name}` {why}; it cannot be followed, so {fix}")));
            }
            migration.skipped.push(format!("{name} {why}"));
            continue;
        }
        let is_listed = |column: &CatalogColumn| listed.contains(&(name, column.name.clone()));
        let mut columns = key_columns(found, names, is_listed)?;
        // Another build may still need them.
        columns.extend(recording.columns(name).filter(|column| column.is_in(found)).cloned());
        let is_relative = DB::DIALECT != Dialect::Postgres && name.schema == log.schema;
        migration.triggers.push(Triggers {
            table: if is_relative { name.name.clone() } else { name.to_string() },
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            statements: recording.statements(&catalog, name, columns, true),
        });
    }
    Ok(migration)
}

/// Those of `names` that keys can be made of. Any other is an error if the user has listed it.
fn key_columns(
    table: &CatalogTable,
    names: &[String],
    is_listed: impl Fn(&CatalogColumn) -> bool,
) -> Result<BTreeSet<RecordedColumn>> {
    let named = table.columns.iter().filter(|column| names.contains(&column.name));
    let (keys, others): (Vec<_>, Vec<_>) = named.partition(|column| column.comparison.equality);
    if let Some(column) = others.into_iter().find(|column| is_listed(column)) {
        return Err(usage(&format!(
            "only the database can compare the column `{}` of `{}`, so no index on it is cached; leave it out",
            column.name, table.name
        )));
    }
    Ok(keys.into_iter().map(|column| RecordedColumn::from(&column.key_column())).collect())
}

/// The tables that the shared state has indexes of, and that still exist.
async fn cached<DB: Backend>(pool: &Pool<DB>, default: &str, all: &[TableName]) -> Result<Wanted> {
    let client = match AdminClient::connect(Cache::builder(pool.clone())).await {
        // No process has run.
        Err(error) if error.kind() == ErrorKind::Usage => return Ok(Wanted::new()),
        client => client?,
    };
    let (view, has_moved) = (client.cluster.view(), client.cluster.database_has_moved().await);
    client.close().await;
    let mut wanted = Wanted::new();
    for table in all {
        for index in view.indexes_of(&table.to_string()) {
            let columns = index.columns.iter().map(|column| column.name.clone());
            wanted.entry(table.clone()).or_default().extend(columns);
        }
    }
    // A copy's state still names the tables of its original, which may be on the same server.
    if has_moved? && DB::DIALECT == Dialect::MySql && wanted.keys().any(|it| it.schema != default) {
        let cause = "the database has restarted or been cloned since a process last ran";
        return Err(usage(&format!("{cause}; name the tables, or start the application first")));
    }
    Ok(wanted)
}
