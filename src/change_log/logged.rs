//! Turns records into the keys of the entries that they outdate.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{EVERY_TABLE, Header, MAX_ENTRIES, Reason, RecordedColumn, values};
use crate::schema::key::IndexSpec;

/// What some records say has changed, by `schema.table`.
#[derive(Debug, Default)]
pub(crate) struct Logged {
    pub(crate) tables: BTreeMap<String, LoggedTable>,
    records: usize,
    entries: usize,
}

#[derive(Debug)]
pub(crate) enum LoggedTable {
    Whole(Reason),
    Entries {
        /// Those that have keys.
        indexes: Vec<Arc<IndexSpec>>,
        /// With the number of the only record that names it, if just one does.
        keys: BTreeMap<String, Option<usize>>,
    },
}

impl LoggedTable {
    fn entries(&self) -> usize {
        match self {
            Self::Whole(_) => 0,
            Self::Entries { keys, .. } => keys.len(),
        }
    }
}

impl Logged {
    /// Takes a record. `indexes_of` must give the same for a table each time.
    pub(crate) fn add<'a>(
        &mut self,
        header: Option<&Header>,
        values: &str,
        indexes_of: impl FnOnce(&str) -> &'a [Arc<IndexSpec>],
    ) {
        let Some(header) = header else { return self.add_whole(EVERY_TABLE, Reason::BadRecord) };
        if !self.tables.contains_key(&header.table) {
            let keyed = indexes_of(&header.table).iter().filter(|it| !it.columns.is_empty());
            let entries =
                LoggedTable::Entries { indexes: keyed.cloned().collect(), keys: BTreeMap::new() };
            self.tables.insert(header.table.clone(), entries);
        }
        if let Err(reason) = self.add_keys(header, values) {
            self.add_whole(&header.table, reason);
        }
        // Rather than a table with a few rows, whose record happens to come last.
        while self.entries > MAX_ENTRIES
            && let Some((largest, _)) = self.tables.iter().max_by_key(|(_, table)| table.entries())
        {
            self.add_whole(&largest.clone(), Reason::Rows);
        }
    }

    pub(crate) fn add_whole(&mut self, table: &str, reason: Reason) {
        let replaced = self.tables.insert(table.to_owned(), LoggedTable::Whole(reason));
        self.entries -= replaced.map_or(0, |table| table.entries());
    }

    fn add_keys(&mut self, header: &Header, values: &str) -> Result<(), Reason> {
        let Some(LoggedTable::Entries { indexes, keys }) = self.tables.get_mut(&header.table)
        else {
            return Ok(());
        };
        if indexes.is_empty() {
            return Ok(());
        }
        if let Some(label) = values.strip_prefix('!') {
            return Err(Reason::from_label(label));
        }
        let positions = |index: &Arc<IndexSpec>| {
            let wanted = index.columns.iter().map(RecordedColumn::from);
            wanted.map(|wanted| header.columns.iter().position(|it| *it == wanted)).collect()
        };
        let positions: Option<Vec<Vec<_>>> = indexes.iter().map(positions).collect();
        let positions = positions.ok_or(Reason::UnrecordedColumn)?;
        self.records += 1;
        for row in values.split(';') {
            let row: Option<Vec<_>> = row.split(',').map(values::parse).collect();
            let row =
                row.filter(|row| row.len() == header.columns.len()).ok_or(Reason::BadRecord)?;
            for (index, positions) in indexes.iter().zip(&positions) {
                let key = index.key(positions.iter().map(|&at| &row[at]));
                let only = keys.entry(key).or_insert_with(|| {
                    self.entries += 1;
                    Some(self.records)
                });
                only.take_if(|only| *only != self.records);
            }
            if keys.len() > MAX_ENTRIES {
                return Err(Reason::Rows);
            }
        }
        Ok(())
    }

    /// Whether any entry of the index may be outdated, though no record names it.
    pub(crate) fn outdates_index(&self, index: &IndexSpec) -> bool {
        self.tables.contains_key(EVERY_TABLE)
            || self.tables.get(&index.table).is_some_and(|table| {
                index.columns.is_empty() || matches!(table, LoggedTable::Whole(_))
            })
    }

    #[inline]
    pub(crate) fn names_key(&self, key: &str) -> bool {
        let mut tables = self.tables.values();
        tables.any(|it| matches!(it, LoggedTable::Entries { keys, .. } if keys.contains_key(key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::fold::Fold;
    use crate::schema::key::KeyColumn;
    use crate::schema::sql_type::SqlType;

    fn logged(header: &str, records: &[&str]) -> Logged {
        let column = KeyColumn { name: "id".into(), class: SqlType::INT.class, fold: Fold::Exact };
        let indexes = [Arc::new(IndexSpec::new("db.t", vec![column]))];
        let (header, mut logged) = (Header::parse(header, "db"), Logged::default());
        records.iter().for_each(|values| logged.add(header.as_ref(), values, |_| &indexes));
        logged
    }

    #[test]
    fn a_key_that_two_records_name_is_told_from_one_that_a_record_names_twice() {
        let logged = logged("rapidash1 .t a:s id:i", &["s61,i1;~,i1;~,i2", "s,i2"]);
        let LoggedTable::Entries { keys, .. } = &logged.tables["db.t"] else {
            panic!("{logged:?}")
        };
        assert_eq!(*keys, [("db.t:id:1".into(), Some(1)), ("db.t:id:2".into(), None)].into());
    }

    #[test]
    fn past_the_limit_the_largest_table_is_given_up() {
        let rows = Vec::from_iter((0..MAX_ENTRIES).map(|id| format!("i{id}"))).join(";");
        let mut logged = logged("rapidash1 .t id:i", &[&rows]);
        let LoggedTable::Entries { indexes, .. } = &logged.tables["db.t"] else { panic!() };
        let indexes = indexes.clone();
        logged.add(Header::parse("rapidash1 .small id:i", "db").as_ref(), "i1", |_| &indexes);
        assert!(matches!(logged.tables["db.t"], LoggedTable::Whole(Reason::Rows)));
        assert_eq!((logged.tables["db.small"].entries(), logged.entries), (1, 1));
    }

    #[test]
    fn a_record_that_cannot_give_keys_stands_for_more() {
        for (header, values, table, reason) in [
            ("rapidash1 .t id:i", "!truncate", "db.t", Reason::Truncate),
            ("rapidash1 .t id:i", "", "db.t", Reason::BadRecord),
            ("rapidash1 .t id:i", "i1,i2", "db.t", Reason::BadRecord),
            ("rapidash1 .t id:i", "é", "db.t", Reason::BadRecord),
            ("rapidash1 .t id:s", "s31", "db.t", Reason::UnrecordedColumn),
            ("rapidash2 .t id:i", "i1", EVERY_TABLE, Reason::BadRecord),
        ] {
            let logged = logged(header, &[values]);
            assert!(
                matches!(logged.tables[table], LoggedTable::Whole(it) if it == reason),
                "{values}"
            );
        }
    }
}
