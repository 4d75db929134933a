//! Finds the table that a person means.

use super::usage;
use crate::Result;
use crate::database::{Adapter, Connection, KnownCollations, TableRequest, change_log, control};
use crate::engine::dependencies;
use crate::schema::catalog::{Catalog, TableName};
use crate::suggest::suggest;

/// Matches `table` or `schema.table`. The exact spelling comes first, and then the `default` schema.
/// `what` says what the `known` tables are.
pub(super) fn find<'a>(
    given: &str,
    known: impl Iterator<Item = &'a TableName> + Clone,
    default: &str,
    what: &str,
) -> Result<&'a TableName> {
    let rank =
        |name: &TableName| (name.to_string() != given, name.schema != default, name.name != given);
    let matches = known.clone().filter(|name| dependencies::names(given, name));
    let best = matches.clone().map(rank).min();
    let matches: Vec<_> = matches.filter(|name| Some(rank(name)) == best).collect();
    let message = match matches[..] {
        [one] => return Ok(one),
        [] => {
            let short = |name: &TableName| match name.schema == default && !given.contains('.') {
                true => name.name.clone(),
                false => name.to_string(),
            };
            let fix =
                suggest(given, known.map(short)).unwrap_or("there are none at all".to_owned());
            format!("there is no {what} `{given}`; {fix}")
        }
        _ => {
            let names: Vec<_> = matches.iter().map(ToString::to_string).collect();
            format!("`{given}` could be several tables; write one of `{}`", names.join("`, `"))
        }
    };
    Err(usage(&message))
}

pub(super) async fn read_catalog<DB: Adapter>(
    connection: &mut Connection<DB>,
    tables: &[&TableName],
) -> Result<Catalog> {
    let wanted: Vec<_> = tables.iter().map(|name| request(name)).collect();
    DB::read_catalog(connection, &wanted, &mut KnownCollations::new()).await
}

pub(super) fn request(name: &TableName) -> TableRequest<'_> {
    TableRequest {
        schema: Some(&name.schema),
        table: &name.name,
        fields: &[],
        key_columns: &[],
        snapshot_key: &[],
    }
}

/// `schema` is that of the control table.
pub(super) fn log_name(schema: &str) -> TableName {
    change_log::log_name(&control::table_name(schema))
}

/// Whether it is ours or sqlx's, rather than the application's.
pub(super) fn is_internal(table: &TableName) -> bool {
    let own = [control::table_name(&table.schema), log_name(&table.schema)];
    own.contains(table) || table.name == "_sqlx_migrations"
}
