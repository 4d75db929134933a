//! What follows from a struct and its table together: which columns are secret, and which levels suit.

use super::Level;
use super::registration::Registration;
use crate::database::Capabilities;
use crate::observe::Secrets;
use crate::schema::catalog::{Catalog, Nature, Supply};
use crate::schema::{Role, Table};

/// A column is public if some struct maps it, and none calls it secret.
pub(super) fn secrets(registrations: &[Registration], catalog: &Catalog) -> Secrets {
    let mut secrets = Secrets::default();
    for (registration, table) in registrations.iter().zip(&catalog.tables) {
        let Some(table) = table else { continue };
        for field in registration.model.def.fields {
            let columns = table.columns.iter().map(|column| &column.name);
            for column in columns.filter(|name| name.to_lowercase() == field.column.to_lowercase())
            {
                secrets.declare(table.name.to_string(), column, field.secret);
            }
        }
    }
    // Both ends of a foreign key hold the same values.
    let pairs = catalog.links.foreign_keys.iter().flat_map(|key| {
        let tables = (key.child.to_string(), key.parent.to_string());
        key.columns.iter().map(move |(own, its)| [(tables.0.clone(), own), (tables.1.clone(), its)])
    });
    let pairs: Vec<_> = pairs.collect();
    while let Some(pair) = pairs.iter().find(|[one, other]| {
        secrets.is_secret(&one.0, one.1) != secrets.is_secret(&other.0, other.1)
    }) {
        pair.iter().for_each(|(table, column)| secrets.declare(table.clone(), column, true));
    }
    secrets
}

/// The columns that any struct of this table has as its `version`.
pub(super) fn versions(
    table: &Table,
    registrations: &[Registration],
    catalog: &Catalog,
) -> Vec<String> {
    let structs = registrations.iter().zip(&catalog.tables);
    let structs =
        structs.filter(|(_, found)| found.as_ref().is_some_and(|it| it.name == table.name));
    let fields: Vec<_> = structs
        .flat_map(|(it, _)| it.model.def.fields)
        .filter(|it| it.role == Role::Version)
        .collect();
    let columns = table.columns.iter().map(|mapped| &mapped.column).chain(&table.unmapped);
    let names = columns.map(|column| column.name.clone());
    names
        .filter(|name| fields.iter().any(|field| field.column.eq_ignore_ascii_case(name)))
        .collect()
}

pub(super) fn level_fault(table: &Table, level: Level, can: Capabilities) -> Option<&'static str> {
    let assigned_unseen = |&field: &usize| {
        let mapped = &table.columns[field];
        matches!(mapped.field.role, Role::Generated | Role::Default)
            && mapped.column.supply != Supply::AutoIncrement
    };
    match (table.nature, level) {
        (Nature::View | Nature::Parent, Level::First | Level::Second) => Some(
            "is a view, a partition or a parent of other tables, so its rows change unseen; register it as uncached",
        ),
        (Nature::RowSecurity, Level::First | Level::Second) => {
            Some("has row-level security, so its rows depend on who asks; register it as uncached")
        }
        (Nature::NoTransactions, Level::Second) => {
            Some("has no transactions; move it to InnoDB, or register it as uncached")
        }
        (_, Level::First | Level::Second) if !table.has_key => Some(
            "has no unique key that the struct declares as its primary_key; add one, or register it as uncached",
        ),
        (_, Level::First) if table.columns.iter().any(|mapped| mapped.column.volatile) => Some(
            "has a virtual column that changes with no write; leave it out of the struct, or register it as uncached",
        ),
        (_, Level::First) if !table.can_key(&table.indexes[0]) => Some(
            "has a primary key that only the server can compare; change its collation, or register it as read_write",
        ),
        (_, Level::Second | Level::Database)
            if !can.insert_and_delete_returning
                && table.def.primary_key().iter().any(assigned_unseen) =>
        {
            Some(
                "has a primary key whose default MySQL cannot return; remove `generated` or `default`, and give the value",
            )
        }
        _ => None,
    }
}
