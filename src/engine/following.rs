//! Holds the cached tables to having our triggers, and puts those on them if that was asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sqlx::Pool;

use super::registration::Registration;
use super::{Level, Registry};
use crate::Result;
use crate::change_log::RecordedColumn;
use crate::cluster::{Cluster, Layout};
use crate::database::Adapter;
use crate::database::change_log::{Followed, Recording, install};
use crate::schema::Table;
use crate::schema::catalog::{Catalog, CatalogTable, Nature};

/// By `schema.table`.
pub(super) type FollowedTables = BTreeMap<String, Followed>;

/// The columns that the keys of a struct's entries are made of.
fn key_columns(table: &Table, level: Level) -> BTreeSet<RecordedColumn> {
    let indexes =
        table.indexes.iter().filter(|index| level == Level::Second && table.can_share(index));
    indexes.flat_map(|index| &index.spec.columns).map(RecordedColumn::from).collect()
}

/// Why the cache would miss writes to the table.
pub(super) fn fault(
    table: &Table,
    registration: &Registration,
    followed: &FollowedTables,
) -> Option<String> {
    if registration.level == Level::Database || registration.options.sole_writer {
        return None;
    }
    let (needed, name) = (key_columns(table, registration.level), &table.name.name);
    let (cause, other_fix) = match followed.get(&table.id) {
        _ if table.nature == Nature::NoTransactions => {
            return Some(format!(
                "table {name} has no transactions, so its writes cannot be recorded; move it to InnoDB, \
                 or add .sole_writer() if only this library writes it"
            ));
        }
        Some(followed) if needed.is_subset(&followed.columns) => return None,
        Some(_) => ("has triggers that do not record all of its indexed columns", ""),
        None => (
            "lacks Rapidash's triggers, or this user cannot see them, so other writers would leave it stale",
            "; or add .sole_writer() if only this library writes it",
        ),
    };
    let columns = Vec::from_iter(needed.into_iter().map(|column| column.name)).join(",");
    // For a shell, between single quotes.
    let argument = format!("{}({columns})", table.id).replace('\'', r"'\''");
    Some(format!(
        "table {name} {cause}; add .install_triggers() to the builder, or run the SQL that \
         `rapidash migrate --sql '{argument}'` prints{other_fix}"
    ))
}

/// Brings the triggers of the registered tables up to date, and returns whether that took any DDL.
///
/// A process that is `running` adds the columns of other builds' indexes. It leaves alone a table
/// whose triggers someone has dropped or disabled.
pub(super) async fn install_triggers<DB: Adapter>(
    pool: &Pool<DB>,
    (catalog, recording): (&Catalog, &Recording),
    (registrations, registry): (&[Registration], &Registry),
    running: Option<&Layout>,
) -> Result<bool> {
    let mut wanted = BTreeMap::<_, (&CatalogTable, BTreeSet<_>)>::new();
    for (registration, found) in registrations.iter().zip(&catalog.tables) {
        let is_wanted = registration.level != Level::Database && !registration.options.sole_writer;
        let found = found.as_ref().filter(|it| is_wanted && it.nature != Nature::NoTransactions);
        if let (Some(found), Ok(registered)) = (found, registry.get(registration.model)) {
            let columns = key_columns(&registered.table, registration.level);
            wanted.entry(&found.name).or_insert((found, BTreeSet::new())).1.extend(columns);
        }
    }
    // A schema check must not be held up, and the next one tries again.
    let patience =
        if running.is_some() { Duration::ZERO } else { pool.options().get_acquire_timeout() };
    let mut has_changed = false;
    for (name, (found, mut columns)) in wanted {
        if running.is_some() && !recording.is_intact(catalog, name) {
            continue;
        }
        // Columns are kept for as long as they exist, so that builds do not undo each other's work.
        columns.extend(recording.columns(name).cloned());
        let shared = running.iter().flat_map(|layout| layout.indexes_of(&name.to_string()));
        columns.extend(shared.flat_map(|index| &index.columns).map(RecordedColumn::from));
        columns.retain(|column| column.is_in(found));
        let statements = recording.statements(catalog, name, columns, false);
        if !statements.is_empty() {
            install(pool, name, &statements, patience).await?;
            tracing::info!(table = %name, "installed the change log's triggers");
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// Invalidates those of the `cached` tables that may have changed with no record, and returns
/// whether there were any.
pub(super) async fn store_fingerprints(
    cluster: &Cluster,
    cached: Vec<String>,
    followed: &FollowedTables,
) -> Result<bool> {
    let hiding = cached.iter().filter(|id| followed.get(*id).is_some_and(|it| it.hides_truncate));
    let hiding = Vec::from_iter(hiding.map(String::as_str)).join(", ");
    let cause = format!("InnoDB's ids for {hiding} cannot be read; grant PROCESS to this user");
    let subject = "a TRUNCATE is noticed only if the table is still empty at a schema check";
    cluster.observer.warnings.track(subject, &if hiding.is_empty() { Ok(()) } else { Err(cause) });
    let fingerprint = |id: &String| (id.clone(), followed.get(id).map(|it| it.fingerprint));
    cluster.store_fingerprints(&Vec::from_iter(cached.iter().map(fingerprint))).await
}
