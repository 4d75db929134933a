//! What a transaction has done to cached tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::change_log::{EVERY_TABLE, Logged, LoggedTable, MAX_ENTRIES, Reason};
use crate::cluster::Layout;
use crate::ids::IndexId;
use crate::schema::key::IndexSpec;

/// Past this many bytes, rows are left for their next reader to fill.
const MAX_WRITE_THROUGH_BYTES: usize = 8 << 20;

#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(super) tables: BTreeMap<String, TableChanges>,
    entries: usize,
    row_bytes: usize,
    rows_in_doubt: bool,
    /// The tables that a write to [`EVERY_TABLE`] does not stand for, as the change log does.
    followed: Option<Arc<BTreeSet<String>>>,
}

#[derive(Debug, Default)]
pub(super) struct TableChanges {
    /// The indexes whose affected entries are all known. Any other takes a new epoch for the table.
    captured: Vec<IndexId>,
    /// Why none are known, if that is so.
    whole: Option<Reason>,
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
                TableChanges { captured: ids().collect(), ..TableChanges::default() },
            )),
        }
    }

    /// Notes a write to `table` whose entries are not known.
    pub(crate) fn write_all(&mut self, table: &str, reason: Reason) {
        if table == EVERY_TABLE {
            let entries = self.tables.values_mut().flat_map(|table| table.entries.values_mut());
            if std::mem::take(&mut self.row_bytes) > 0 {
                entries.for_each(|row| *row = None);
            }
        }
        let whole = TableChanges { whole: Some(reason), ..TableChanges::default() };
        self.entries -=
            self.tables.insert(table.to_owned(), whole).map_or(0, |old| old.entries.len());
    }

    /// Gives up on knowing the entries of any table that was written.
    pub(crate) fn widen(&mut self, reason: Reason) {
        for table in self.tables.keys().cloned().collect::<Vec<_>>() {
            self.write_all(&table, reason);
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
            self.write_all(table, Reason::Rows);
        }
    }

    /// Forgets that any rows of the `followed` tables may have been written, since the change log
    /// will tell which were.
    pub(crate) fn leave_to_log(&mut self, followed: &Arc<BTreeSet<String>>) {
        self.tables.retain(|table, changes| changes.whole.is_none() || !followed.contains(table));
        self.followed = Some(followed.clone());
    }

    /// Adds what records say. Returns whether that changes any entry, or what is written through.
    pub(crate) fn add_logged(&mut self, logged: &Logged) -> bool {
        let mut is_news = false;
        for (table, logged) in &logged.tables {
            match logged {
                LoggedTable::Whole(reason) => {
                    self.followed.take_if(|_| table == EVERY_TABLE);
                    self.write_all(table, *reason);
                    is_news = true;
                }
                LoggedTable::Entries { indexes, keys } => {
                    self.write(table, indexes);
                    for (key, only_record) in keys {
                        let known = self.tables.get(table).and_then(|it| it.entries.get(key));
                        // A row is written through only if nothing else has changed it.
                        if known.is_none_or(|row| row.is_some() && only_record.is_none()) {
                            self.touch(table, key.clone(), None);
                            is_news = true;
                        }
                    }
                }
            }
        }
        is_news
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

    /// The tables that have an index in `view` whose affected entries are not known, and why.
    pub(crate) fn uncaptured<'a>(&'a self, view: &'a Layout) -> Vec<(&'a str, Reason)> {
        let mut uncaptured = BTreeMap::new();
        for (table, changes) in &self.tables {
            let mut indexes = view.indexes_of(table).iter();
            let missed = indexes.find(|index| !changes.captured.contains(&index.id));
            let reason = changes.whole.unwrap_or(match missed {
                Some(index) if index.columns.is_empty() => Reason::FirstLevel,
                _ => Reason::NewIndex,
            });
            match &self.followed {
                Some(followed) if table == EVERY_TABLE => {
                    let cached =
                        view.modes().map(|it| it.0).filter(|it| !view.indexes_of(it).is_empty());
                    uncaptured
                        .extend(cached.filter(|it| !followed.contains(*it)).map(|it| (it, reason)));
                }
                _ if table == EVERY_TABLE || missed.is_some() => {
                    _ = uncaptured.insert(&**table, reason)
                }
                _ => {}
            }
        }
        uncaptured.into_iter().collect()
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
