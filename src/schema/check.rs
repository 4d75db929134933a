//! Checks a struct against its live table, naming every mismatch and its fix.

use std::sync::Arc;

use super::catalog::{CatalogColumn, CatalogTable, Comparison, Nature, Supply};
use super::encoding::Shape;
use super::form::Form;
use super::key::IndexSpec;
use super::sql_type::{Class, Dialect};
use super::{FieldDef, Index, Kind, Mapped, ModelDef, Role, Table};

/// Joins `def` to `table`, or adds to `problems` why it cannot.
pub(crate) fn bind(
    def: &'static ModelDef,
    table: &CatalogTable,
    dialect: Dialect,
    problems: &mut Vec<String>,
) -> Option<Table> {
    let before = problems.len();
    let found: Vec<_> = def.fields.iter().map(|field| find(table, field.column, dialect)).collect();
    for (field, column) in def.fields.iter().zip(&found) {
        let faults = match column {
            Some(column) => field_faults(field, column, dialect, table.nature),
            None => vec![missing_column(field, table)],
        };
        problems.extend(faults.iter().map(|fault| format!("{}.{}: {fault}", def.name, field.name)));
    }
    let mut has_key = true;
    for (position, index) in def.indexes.iter().enumerate().filter(|(_, index)| index.unique) {
        let names: Option<Vec<_>> =
            index.fields.iter().map(|&field| found[field].map(|column| &column.name)).collect();
        let Some(names) = names.filter(|names| !table.keeps_unique(names)) else { continue };
        has_key &= position > 0;
        // Whether the struct's level can do without a key is for the caller to say.
        let is_keyless = position == 0 && (names.is_empty() || table.unique_keys.is_empty());
        if table.nature != Nature::View && !is_keyless {
            let names = names.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
            let fix =
                if position == 0 { "use the table's own key" } else { "declare it with `index`" };
            problems.push(format!(
                "{}: nothing in {} keeps ({names}) unique; add a unique constraint, or {fix}",
                def.name, table.name
            ));
        }
    }
    if problems.len() > before {
        return None;
    }
    let columns = def.fields.iter().zip(found.into_iter().flatten());
    let columns = columns.map(|(field, column)| {
        let (mut column, form) = (column.clone(), column.form.clone().unwrap_or_default());
        if form.compared_by().is_some() {
            column.comparison = Comparison::NONE;
        }
        Mapped { field, column, public: false, is_version: false, form, dialect }
    });
    let has_key = has_key && table.nature != Nature::Parent;
    Some(Table { has_key, ..assemble(def, table, dialect, columns.collect()) })
}

fn assemble(
    def: &'static ModelDef,
    table: &CatalogTable,
    dialect: Dialect,
    columns: Vec<Mapped>,
) -> Table {
    let id = table.name.to_string();
    let indexes = def.indexes.iter().map(|index| {
        let keys = index.fields.iter().map(|&field| columns[field].column.key_column());
        let spec = Arc::new(IndexSpec::new(&id, keys.collect()));
        Index { fields: index.fields, unique: index.unique, spec }
    });
    let indexes = indexes.collect();
    let shape = Shape::new(columns.iter().map(|mapped| mapped.column.id()));
    let is_mapped = |column: &CatalogColumn| columns.iter().any(|it| it.column.name == column.name);
    let unmapped = table.columns.iter().filter(|column| !is_mapped(column)).cloned().collect();
    Table {
        def,
        dialect,
        name: table.name.clone(),
        id,
        nature: table.nature,
        columns,
        unmapped,
        indexes,
        shape,
        unique_keys: table.unique_keys.clone(),
        has_key: true,
        versions: Vec::new(),
    }
}

fn find<'a>(table: &'a CatalogTable, name: &str, dialect: Dialect) -> Option<&'a CatalogColumn> {
    table.columns.iter().find(|column| match dialect {
        Dialect::Postgres => column.name == name,
        Dialect::MySql | Dialect::Sqlite => column.name.eq_ignore_ascii_case(name),
    })
}

fn missing_column(field: &FieldDef, table: &CatalogTable) -> String {
    let loose = |name: &str| name.replace('_', "").to_lowercase();
    let names = table.columns.iter().map(|column| column.name.as_str());
    let fix = match names.clone().find(|name| loose(name) == loose(field.column)) {
        Some(near) => format!("add #[rapidash(column = {near:?})]"),
        None => format!(
            "remove the field, mark it #[rapidash(skip)], or name one of {} with #[rapidash(column = \"…\")]",
            names.collect::<Vec<_>>().join(", ")
        ),
    };
    format!("{} has no column {}; {fix}", table.name, field.column)
}

fn field_faults(
    field: &FieldDef,
    column: &CatalogColumn,
    dialect: Dialect,
    nature: Nature,
) -> Vec<String> {
    let mut faults = Vec::new();
    let (name, rust) = (&column.name, field.type_name);
    if !column.ty.maps_to(field.ty.kind, dialect) {
        let (declared, fix) = (&column.declared, column.rust_type());
        faults.push(format!("column {name} is {declared}, which {rust} cannot hold; use {fix}"));
    }
    faults.extend(column.form.clone().err());
    if field.stored_as.is_some() && !Form::is_open(field, column.ty.class) {
        faults.push(format!("column {name} has only one form for a {rust}; remove `stored_as`"));
    }
    // The catalog does not know which of a view's columns are never NULL.
    if column.nullable && !field.ty.nullable && nature != Nature::View {
        faults.push(format!("column {name} can be NULL; use Option<{rust}>, or make it NOT NULL"));
    }
    if let (Kind::Enum(known), Class::Enum) = (field.ty.kind, column.ty.class) {
        // A label that the struct lacks is an error only for the rows that hold it, so that the
        // database can gain one before the next build does.
        for label in known.iter().filter(|&label| !column.labels.iter().any(|l| l == label)) {
            let labels = column.labels.join(", ");
            faults
                .push(format!("column {name} has no label {label}; rename it to one of {labels}"));
        }
    }
    match (field.role, column.supply) {
        (Role::Generated | Role::Default, Supply::Nothing) if !column.nullable => faults.push(format!(
            "the database has no default for column {name}; give it one, or remove `generated` or `default`"
        )),
        (Role::Given | Role::Default | Role::Version, Supply::Always) => {
            faults.push(format!("the database computes column {name}; add #[rapidash(generated)]"));
        }
        _ => {}
    }
    faults
}
