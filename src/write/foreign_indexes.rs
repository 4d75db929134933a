//! Guards writes against other builds' indexes, whose columns may have been dropped since.

use std::collections::BTreeSet;

use crate::Result;
use crate::cluster::View;
use crate::database::{Adapter, Connection, KeySelector, Statement};
use crate::engine::{Engine, Registry};

/// What a transaction has found out about the tables that it writes.
#[derive(Default)]
pub(crate) struct ForeignIndexes {
    /// Their locks keep their columns from being dropped until the transaction ends.
    checked: BTreeSet<String>,
    /// An index of theirs cannot be selected, so they are invalidated whole.
    pub(super) unreadable: BTreeSet<String>,
}

impl ForeignIndexes {
    /// Tries each table's key columns, if it has any that no struct of this build maps.
    pub(super) async fn check<DB: Adapter>(
        &mut self,
        engine: &Engine<DB>,
        view: &View,
        connection: &mut Connection<DB>,
        tables: impl Iterator<Item = &String>,
    ) -> Result<()> {
        for id in tables {
            let Some(mut probe) = self.probe::<DB>(&engine.registry.load(), view, id) else {
                continue;
            };
            // One round trip, and a failure leaves the transaction sound.
            probe.text.insert_str(0, "SAVEPOINT rapidash_keys; ");
            probe.push("; RELEASE SAVEPOINT rapidash_keys");
            if let Err(error) = connection.execute(probe).await {
                if error.kind() != crate::ErrorKind::Database {
                    return Err(error);
                }
                connection.command("ROLLBACK TO SAVEPOINT rapidash_keys").await?;
                connection.failure = None;
                self.unreadable.insert(id.clone());
                engine.watch.check_soon();
            }
            self.checked.insert(id.clone());
        }
        Ok(())
    }

    fn probe<DB: Adapter>(&self, registry: &Registry, view: &View, id: &str) -> Option<Statement> {
        let mut columns = view.indexes_of(id).iter().flat_map(|index| &index.columns);
        if columns.all(|column| registry.maps(id, &column.name)) || self.checked.contains(id) {
            return None;
        }
        let name = registry.names.iter().find(|name| name.to_string() == id)?;
        let mut probe = Statement::command(DB::DIALECT, "SELECT ");
        KeySelector::new(&[], view.indexes_of(id)).output(&mut probe, "");
        probe.push(" FROM ").table(name).push(" WHERE 1 = 0");
        Some(probe)
    }
}
