//! Invalidates entries after a write that went around the library.

use std::time::Duration;

use super::capture::Capture;
use super::plan::Plan;
use crate::Result;
use crate::coherence::Changes;
use crate::database::{Adapter, Statement};
use crate::engine::{Engine, Registered};
use crate::query::ast::Select;
use crate::schema::key::KeyColumn;
use crate::schema::{Table, Value};

/// Notes the entries that hold a row with these values of the struct's fields.
pub(crate) fn invalidate_rows<DB: Adapter>(
    engine: &Engine<DB>,
    table: &Table,
    row: &[Value<'_>],
    changes: &mut Changes,
) {
    let view = engine.cluster.view();
    let indexes = Capture::new(&[], view.indexes_of(&table.id)).indexes;
    changes.write(&table.id, &indexes);
    let key_value = |key: &KeyColumn| {
        let field = table.columns.iter().position(|mapped| mapped.column.key_column() == *key)?;
        let mapped = &table.columns[field];
        // A struct does not tell in which of its forms a converted value was stored.
        let exact =
            mapped.stored(&row[field]).is_none() && mapped.can_compare_with(&row[field], true);
        mapped.key_value(&row[field]).filter(|_| exact)
    };
    for index in &indexes {
        match index.columns.iter().map(key_value).collect::<Option<Vec<_>>>() {
            Some(values) => changes.touch(&table.id, index.key(&values), None),
            None => changes.write_all(&table.id),
        }
    }
}

/// Notes the entries that the query reads, and all that hold the rows which it now selects.
pub(crate) async fn invalidate_selected<DB: Adapter>(
    engine: &Engine<DB>,
    registered: &Registered,
    select: &Select,
) -> Result<Changes> {
    let (table, mut changes) = (&registered.table, Changes::default());
    let capture = Capture::new(&[], engine.cluster.view().indexes_of(&table.id));
    changes.write(&table.id, &capture.indexes);
    if let Ok(plan) = Plan::new(table, select) {
        let own = &table.indexes[plan.entries.index].spec;
        // A build that routes the index otherwise has the same entries under other keys.
        if capture.indexes.iter().any(|other| other.columns == own.columns && other.id != own.id) {
            changes.write_all(&table.id);
        }
        plan.entries.keys.into_iter().for_each(|key| changes.touch(&table.id, key, None));
    }
    let mut statement = Statement::new(DB::DIALECT, "SELECT ");
    capture.output(&mut statement, "");
    statement.output_int("1").rows_of(table, select);
    let mut note = |row: &[Value<'_>]| {
        capture.keys(row).for_each(|(_, key)| changes.touch(&table.id, key, None));
        Ok(())
    };
    let mut connection = engine.reader(registered, select, Duration::ZERO).await?;
    if let Err(error) = connection.fetch(statement, &mut note).await {
        // Another build's index may have a column that has been dropped.
        let mut columns = capture.indexes.iter().flat_map(|index| &index.columns);
        if columns.all(|column| engine.registry.load().maps(&table.id, &column.name)) {
            return Err(error);
        }
        changes.write_all(&table.id);
    }
    Ok(changes)
}
