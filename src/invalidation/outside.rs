//! Invalidates entries after a write that went around the library.

use std::time::Duration;

use super::recorder::{ChangeRecorder, RowChange};
use crate::Result;
use crate::change_log::Reason;
use crate::cluster::View;
use crate::coherence::Changes;
use crate::database::{Adapter, KeySelector, Statement};
use crate::engine::{Engine, Registered};
use crate::query::ast::Select;
use crate::schema::key::KeyColumn;
use crate::schema::{Table, Value};
use crate::second_level::Plan;

/// The entries that hold rows with these values of the struct's fields.
pub(crate) fn changes_of_rows<'r>(
    view: &View,
    table: &Table,
    rows: &mut dyn Iterator<Item = Vec<Value<'r>>>,
) -> Changes {
    let (selector, mut changes) =
        (KeySelector::new(&[], view.indexes_of(&table.id)), Changes::default());
    let mut recorder = ChangeRecorder::new(&table.id, selector, &mut changes);
    for row in rows {
        let key_value = |key: &KeyColumn| {
            let field = table.columns.iter().position(|it| it.column.key_column() == *key)?;
            let (mapped, value) = (&table.columns[field], &row[field]);
            // A struct does not tell in which of its forms a converted value was stored.
            let exact = mapped.stored(value).is_none() && mapped.can_compare_with(value, true);
            mapped.key_value(value).filter(|_| exact)
        };
        match recorder.selector.extra.iter().map(key_value).collect::<Option<Vec<_>>>() {
            Some(values) => recorder.record(RowChange::before(&values)),
            None => recorder.changes.write_all(&table.id, Reason::UnknownKeys),
        }
    }
    changes
}

/// The entries that the query reads, and all that hold the rows which it now selects.
pub(crate) async fn changes_of_query<DB: Adapter>(
    engine: &Engine<DB>,
    registered: &Registered,
    select: &Select,
) -> Result<Changes> {
    let (table, mut changes) = (&registered.table, Changes::default());
    let selector = KeySelector::new(&[], engine.cluster.view().indexes_of(&table.id));
    let mut recorder = ChangeRecorder::new(&table.id, selector, &mut changes);
    recorder.start();
    if let Ok(plan) = Plan::new(table, select) {
        let (own, indexes) = (&table.indexes[plan.entries.index].spec, &recorder.selector.indexes);
        // A build that routes the index otherwise has the same entries under other keys.
        if indexes.iter().any(|other| other.columns == own.columns && other.id != own.id) {
            recorder.changes.write_all(&table.id, Reason::UnknownKeys);
        }
        plan.entries.keys.into_iter().for_each(|key| recorder.changes.touch(&table.id, key, None));
    }
    let mut statement = Statement::new(DB::DIALECT, "SELECT ");
    recorder.selector.output(&mut statement, "");
    statement.output_int("1").rows_of(table, select);
    let mut note = |row: &[Value<'_>]| {
        recorder.record(RowChange::after(row));
        Ok(())
    };
    let mut connection = engine.connection_for(registered, select, Duration::ZERO).await?;
    if let Err(error) = connection.fetch(statement, &mut note).await {
        // Another build's index may have a column that has been dropped.
        let mut columns = recorder.selector.extra.iter();
        if columns.all(|column| engine.registry.load().maps(&table.id, &column.name)) {
            return Err(error);
        }
        changes.write_all(&table.id, Reason::UnknownKeys);
    }
    Ok(changes)
}
