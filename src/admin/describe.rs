//! Describes live tables in the terms of the structs that would map them.

use sqlx::Pool;

use super::tables;
use super::types::{self, Mapping};
use crate::database::outline::{self, OutlineColumn, OutlineIndex};
use crate::database::{Backend, Connection};
use crate::observe::printable;
use crate::schema::catalog::{self, Catalog, CatalogColumn, CatalogTable, Nature, TableName};
use crate::{Error, ErrorKind, Result};

const SAMPLED_ROWS: i64 = 10_000;

#[derive(Debug)]
pub struct Table {
    /// `None` for the connection's own.
    pub schema: Option<String>,
    pub name: String,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    /// Why its rows cannot be cached, in words that follow its name.
    pub uncacheable: Option<&'static str>,
}

#[derive(Debug)]
pub struct Column {
    pub name: String,
    /// Its type, as the database spells it.
    pub declared: String,
    pub mapping: Mapping,
    pub nullable: bool,
    pub supply: Supply,
}

/// Who gives a column its value on insert.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Supply {
    Application,
    Either,
    Database,
}

#[derive(Debug)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    pub primary: bool,
    /// As warm-up judges it.
    pub unique: bool,
    /// Why the cache could not serve it, in words that follow its name.
    pub unusable: Option<&'static str>,
    /// The rows in a sample, and their distinct values.
    pub sample: Option<(u64, u64)>,
}

/// Describes the `given` tables, or else all of `schema`. `report` is told how many of how many are done.
pub async fn describe<DB: Backend>(
    pool: &Pool<DB>,
    schema: Option<&str>,
    given: &[String],
    report: &dyn Fn(usize, usize),
) -> Result<Vec<Table>> {
    let connection = &mut Connection::acquire(pool).await?;
    let (default, all) = outline::tables(connection).await?;
    let names = choose(&all, schema.unwrap_or(&default), given)?;
    describe_tables(connection, &default, &names, report).await
}

/// `default` is the connection's schema.
pub(super) async fn describe_tables<DB: Backend>(
    connection: &mut Connection<DB>,
    default: &str,
    names: &[&TableName],
    report: &dyn Fn(usize, usize),
) -> Result<Vec<Table>> {
    let server = DB::describe_server(connection).await?;
    let catalog = tables::read_catalog(connection, names).await?;
    let mut described = Vec::new();
    for table in catalog.tables.iter().flatten() {
        report(described.len(), names.len());
        let mut indexes = Vec::new();
        for outlined in outline::indexes(connection, &table.name).await? {
            indexes.push(index(connection, table, outlined).await);
        }
        let columns = outline::columns(connection, &table.name).await?;
        let columns = columns.iter().filter_map(|outlined| {
            let column = find(table, &outlined.name)?;
            let keyed = indexes.iter().any(|it| it.primary && it.columns.contains(&column.name));
            // MySQL cannot return the default that it gave to a primary key.
            let unseen = keyed && !server.capabilities.insert_and_delete_returning;
            Some(Column {
                name: column.name.clone(),
                declared: column.declared.clone(),
                mapping: types::mapping(column, DB::DIALECT),
                nullable: column.nullable,
                supply: supply(column, outlined, refers(&catalog, table, column), unseen),
            })
        });
        described.push(Table {
            schema: Some(table.name.schema.clone()).filter(|schema| *schema != default),
            name: table.name.name.clone(),
            columns: columns.collect(),
            indexes,
            uncacheable: uncacheable(table.nature),
        });
    }
    Ok(described)
}

/// Why such a table's rows cannot be cached, in words that follow its name.
pub(super) fn uncacheable(nature: Nature) -> Option<&'static str> {
    match nature {
        Nature::Plain | Nature::Replacing => None,
        Nature::View | Nature::Parent => {
            Some("is a view, or else its rows change through other tables")
        }
        Nature::RowSecurity => Some("has row-level security, so its rows depend on who asks"),
        Nature::NoTransactions => Some("has no transactions"),
    }
}

fn choose<'a>(all: &'a [TableName], schema: &str, given: &[String]) -> Result<Vec<&'a TableName>> {
    let all = all.iter().filter(|table| !tables::is_internal(table));
    let mut chosen = Vec::new();
    for given in given {
        let near = all.clone().filter(|table| table.schema == schema || given.contains('.'));
        let table = tables::find(given, near, schema, "table")?;
        if !chosen.contains(&table) {
            chosen.push(table);
        }
    }
    if given.is_empty() {
        chosen.extend(all.filter(|table| table.schema == schema));
    }
    if chosen.is_empty() {
        let message =
            format!("`{}` has no tables; name another database, or a --schema", printable(schema));
        return Err(Error::new(ErrorKind::Usage, message));
    }
    Ok(chosen)
}

fn find<'a>(table: &'a CatalogTable, name: &str) -> Option<&'a CatalogColumn> {
    table.columns.iter().find(|column| column.name == name)
}

fn refers(catalog: &Catalog, table: &CatalogTable, column: &CatalogColumn) -> bool {
    let keys = catalog.links.foreign_keys.iter().filter(|key| key.child == table.name);
    keys.flat_map(|key| &key.columns).any(|(own, _)| *own == column.name)
}

fn supply(column: &CatalogColumn, outlined: &OutlineColumn, refers: bool, unseen: bool) -> Supply {
    match column.supply {
        catalog::Supply::Always => Supply::Database,
        // A counter that is also a foreign key takes its parent's number.
        _ if outlined.counter && refers => Supply::Either,
        _ if outlined.counter => Supply::Database,
        catalog::Supply::Default if !outlined.null_default && !unseen => Supply::Either,
        _ => Supply::Application,
    }
}

async fn index<DB: Backend>(
    connection: &mut Connection<DB>,
    table: &CatalogTable,
    outlined: OutlineIndex,
) -> Index {
    let OutlineIndex { name, columns, primary, partial, special } = outlined;
    let found: Option<Vec<_>> =
        columns.iter().map(|name| find(table, name).filter(|_| !name.is_empty())).collect();
    let unusable = match found {
        None => Some("is on an expression"),
        _ if partial => Some("is partial, so a miss outside its condition would scan the table"),
        _ if special => Some("is not for lookups by equality"),
        Some(found) if !found.iter().all(|column| types::can_key(column, DB::DIALECT)) => {
            Some("has a column that only the database can compare")
        }
        Some(_) => None,
    };
    let unique = table.keeps_unique(&columns.iter().collect::<Vec<_>>());
    let sample = match unusable {
        // It is only advice, so a table that this user may not read goes without.
        None if !unique => {
            outline::sample(connection, &table.name, &columns, SAMPLED_ROWS).await.ok()
        }
        _ => None,
    };
    Index { name, columns, primary, unique, unusable, sample }
}
