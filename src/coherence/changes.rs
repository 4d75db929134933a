//! What a transaction has done to cached tables.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::cluster::{EVERY_TABLE, Layout};
use crate::ids::IndexId;
use crate::schema::key::IndexSpec;

/// Past this many entries in one transaction, a table is invalidated whole.
const MAX_ENTRIES: usize = 50_000;

/// Past this many bytes, rows are left for their next reader to fill.
const MAX_WRITE_THROUGH_BYTES: usize = 8 << 20;

#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(super) tables: BTreeMap<String, TableChanges>,
    entries: usize,
    row_bytes: usize,
    rows_in_doubt: bool,
}

#[derive(Debug)]
pub(super) struct TableChanges {
    /// The indexes whose affected entries are all known. Any other takes a new epoch for the table.
    captured: Vec<IndexId>,
    pub(super) entries: BTreeMap<String, Option<WriteThrough>>,
}

/// What a unique entry holds once the transaction has committed.
#[derive(Debug, Clone)]
pub(crate) struct WriteThrough {
    pub(crate) index: IndexId,
    pub(crate) payload: Bytes,
    pub(crate) ttl: Duration,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// How many entries are noted.
    pub(crate) fn entries(&self) -> usize {
        self.entries
    }

    /// Notes a write to `table`, whose entries in `indexes` are about to be given to `touch`.
    pub(crate) fn write(&mut self, table: &str, indexes: &[Arc<IndexSpec>]) {
        let ids = || indexes.iter().map(|index| index.id);
        match self.tables.get_mut(table) {
            Some(changes) => {
                let before = changes.captured.len();
                changes.captured.retain(|id| ids().any(|other| other == *id));
                // A row noted for an index that is left out now may be overwritten unseen.
                self.rows_in_doubt |= changes.captured.len() < before;
            }
            None => drop(self.tables.insert(
                table.to_owned(),
                TableChanges { captured: ids().collect(), entries: BTreeMap::new() },
            )),
        }
    }

    /// Notes a write to `table` whose entries are not known.
    pub(crate) fn write_all(&mut self, table: &str) {
        let whole = TableChanges { captured: Vec::new(), entries: BTreeMap::new() };
        self.entries -=
            self.tables.insert(table.to_owned(), whole).map_or(0, |old| old.entries.len());
    }

    /// Gives up on knowing the entries of any table that was written.
    pub(crate) fn widen(&mut self) {
        for table in self.tables.keys().cloned().collect::<Vec<_>>() {
            self.write_all(&table);
        }
    }

    /// Whether the table's entries are still being noted one by one.
    pub(crate) fn takes_keys(&self, table: &str) -> bool {
        self.tables.get(table).is_some_and(|changes| !changes.captured.is_empty())
    }

    pub(crate) fn touch(&mut self, table: &str, key: String, row: Option<WriteThrough>) {
        let Some(changes) =
            self.tables.get_mut(table).filter(|changes| !changes.captured.is_empty())
        else {
            return;
        };
        self.row_bytes += row.as_ref().map_or(0, |row| row.payload.len());
        let row = row.filter(|_| self.row_bytes <= MAX_WRITE_THROUGH_BYTES);
        self.entries += usize::from(changes.entries.insert(key, row).is_none());
        if self.entries > MAX_ENTRIES {
            self.write_all(table);
        }
    }

    /// From now on, no row that was noted is known to be what the transaction will commit.
    pub(crate) fn distrust_rows(&mut self) {
        self.rows_in_doubt = true;
    }

    pub(crate) fn trusts_rows(&self) -> bool {
        !self.rows_in_doubt
    }

    /// Whether the transaction's own writes may have changed any of these entries.
    #[inline]
    pub(crate) fn affects(&self, index: &IndexSpec, keys: &[String]) -> bool {
        self.tables.contains_key(EVERY_TABLE)
            || self.tables.get(&index.table).is_some_and(|changes| {
                !changes.captured.contains(&index.id)
                    || keys.iter().any(|key| changes.entries.contains_key(key))
            })
    }

    /// The tables that have an index in `view` whose affected entries are not known.
    pub(crate) fn uncaptured<'a>(&'a self, view: &Layout) -> impl Iterator<Item = &'a str> {
        let tables = self.tables.iter().filter(|(table, changes)| {
            *table == EVERY_TABLE
                || view.indexes_of(table).iter().any(|index| !changes.captured.contains(&index.id))
        });
        tables.map(|(table, _)| table.as_str())
    }

    /// Whether `table` may have been written.
    pub(crate) fn covers(&self, table: &str) -> bool {
        self.tables.contains_key(table) || self.tables.contains_key(EVERY_TABLE)
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &str> {
        self.tables.keys().map(String::as_str)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.tables.values().flat_map(|changes| changes.entries.keys()).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_distrusted_once_a_write_leaves_out_an_index() {
        let (indexes, mut changes) =
            ([Arc::new(IndexSpec::new("db.t", vec![]))], Changes::default());
        changes.write("db.t", &indexes);
        changes.write("db.t", &indexes);
        assert!(changes.trusts_rows());
        changes.write("db.t", &[]);
        assert!(!changes.trusts_rows());
    }

    #[test]
    fn one_entry_past_the_limit_drops_them_all_for_the_table() {
        let mut changes = Changes::default();
        changes.write("db.t", &[Arc::new(IndexSpec::new("db.t", vec![]))]);
        (0..MAX_ENTRIES).for_each(|n| changes.touch("db.t", n.to_string(), None));
        assert_eq!((changes.takes_keys("db.t"), changes.keys().count()), (true, MAX_ENTRIES));
        changes.touch("db.t", "more".into(), None);
        assert_eq!((changes.takes_keys("db.t"), changes.keys().count()), (false, 0));
    }
}
