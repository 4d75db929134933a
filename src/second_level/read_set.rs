//! Digests of the rows that a transaction has read, to notice if one changes before it is written.

use smallvec::SmallVec;

use crate::schema::encoding::fingerprint;
use crate::schema::{Table, Value};

/// A table and a primary key, hashed.
type RowId = (u64, u128);

#[derive(Debug, Clone, Default)]
struct Seen {
    /// For each struct that read the row, its shape and what it saw.
    digests: SmallVec<[(u64, u128); 1]>,
    /// The transaction has locked the row since, so a further read shows its final state.
    locked: bool,
}

#[derive(Debug, Default)]
pub(crate) struct ReadSet {
    rows: foldhash::HashMap<RowId, Seen>,
    tables: SmallVec<[u64; 4]>,
    /// While there is a savepoint: what was known of each row before it was written.
    undo: Option<Vec<(RowId, Option<Seen>)>>,
}

fn table_id(table: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(table.as_bytes())
}

fn row_id(table: &Table, row: &[Value<'_>]) -> RowId {
    (table_id(&table.id), fingerprint(table.def.primary_key().iter().map(|&field| &row[field])))
}

fn digest(table: &Table, row: &[Value<'_>]) -> (u64, u128) {
    (table.shape.hash, fingerprint(row[..table.columns.len()].iter()))
}

impl ReadSet {
    /// The first read counts, as the application may still write from it, unless a later one locks.
    pub(crate) fn record(&mut self, table: &Table, row: &[Value<'_>], locking: bool) {
        let id = row_id(table, row);
        if !self.tables.contains(&id.0) {
            self.tables.push(id.0);
        }
        let seen = self.rows.entry(id).or_default();
        if locking || std::mem::take(&mut seen.locked) {
            seen.digests.clear();
        }
        if seen.digests.iter().all(|(shape, _)| *shape != table.shape.hash) {
            seen.digests.push(digest(table, row));
        }
    }

    /// Whether a write to `table` has to go through [`lock`](Self::lock).
    pub(super) fn follows(&self, table: &Table) -> bool {
        self.undo.is_some() || self.tables.contains(&table_id(&table.id))
    }

    /// Whether the row with this one's primary key was read.
    pub(super) fn has(&self, table: &Table, row: &[Value<'_>]) -> bool {
        self.rows.contains_key(&row_id(table, row))
    }

    /// Takes a row that has been locked to be written, and tells whether it is as it was read.
    pub(super) fn lock(&mut self, table: &Table, row: &[Value<'_>]) -> bool {
        if !self.follows(table) {
            return true;
        }
        let (id, now) = (row_id(table, row), digest(table, row));
        let seen = self.rows.remove(&id);
        let changed = seen
            .as_ref()
            .filter(|seen| seen.digests.iter().any(|then| then.0 == now.0 && then.1 != now.1));
        // An unchanged row is forgotten, as nobody else can change it from here on.
        self.rows.extend(changed.map(|seen| (id, Seen { locked: true, ..seen.clone() })));
        let unchanged = changed.is_none();
        if let Some(undo) = &mut self.undo {
            undo.push((id, seen));
        }
        unchanged
    }

    /// Forgets a table that the transaction has changed in ways that were not followed row by row.
    pub(super) fn forget(&mut self, table: &str) {
        let table = (table != crate::coherence::EVERY_TABLE).then(|| table_id(table));
        let forgotten = |id: u64| table.is_none_or(|table| id == table);
        if self.tables.iter().any(|&id| forgotten(id)) {
            self.tables.retain(|id| !forgotten(*id));
            self.rows.retain(|id, _| !forgotten(id.0));
        }
    }

    pub(super) fn savepoint(&mut self) -> usize {
        self.undo.get_or_insert_default().len()
    }

    /// Forgets what was read of the writes that are undone, and brings back what was read before.
    pub(super) fn roll_back(&mut self, savepoint: usize) {
        for (id, seen) in self.undo.iter_mut().flat_map(|undo| undo.drain(savepoint..).rev()) {
            match seen {
                Some(seen) => self.rows.insert(id, seen),
                None => self.rows.remove(&id),
            };
        }
    }

    pub(super) fn release_savepoints(&mut self) {
        self.undo = None;
    }
}
