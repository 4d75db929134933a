//! The change log's table, and the records that triggers write to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::database::Transaction;
use super::table::{Row, TABLE};
use crate::change_log::{Header, LogRecord, Logged, Page, Reason, RecordId};
use crate::cluster::Layout;

/// In the order of a row's, which is also a header's.
const COLUMNS: [&str; 3] = ["id:i", "name:i", "team:i"];

/// The committed records, by the order in which they were written.
#[derive(Default)]
pub(super) struct LogTable {
    records: BTreeMap<i64, LogRecord>,
    highest_id: i64,
}

impl LogTable {
    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(super) fn page(&self, size: usize) -> Page {
        let records = self.records.values().take(size).cloned().collect();
        Page { records, has_more: self.records.len() > size }
    }

    /// Returns whether a record that was written later has committed before them.
    pub(super) fn insert(&mut self, records: &[LogRecord]) -> bool {
        let is_late = records.iter().any(|record| record.id.id < self.highest_id);
        for record in records {
            self.highest_id = self.highest_id.max(record.id.id);
            self.records.insert(record.id.id, record.clone());
        }
        is_late
    }

    pub(super) fn delete(&mut self, records: &[RecordId]) {
        self.records.retain(|_, record| !records.contains(&record.id));
    }
}

fn header(table: &str, columns: &[&str]) -> Header {
    Header::parse(&format!("rapidash1 {table} {}", columns.join(" ")), "").unwrap()
}

impl Transaction {
    /// Does what our trigger does when a row changes.
    pub(super) fn record(&mut self, old: Option<Row>, new: Option<Row>) {
        let world = &self.host.world;
        if !world.plan.log.is_followed || old.or(new).is_none() {
            return;
        }
        let values = |columns: usize| {
            let row = |row: Row| Vec::from_iter(row[..columns].iter().map(|it| format!("i{it}")));
            Vec::from_iter(old.into_iter().chain(new).map(|it| row(it).join(","))).join(";")
        };
        let (header, values) =
            match world.chance(world.plan.log.keyless_record).then(|| world.below(3)) {
                None => (Some(header(TABLE, &COLUMNS)), values(3)),
                Some(0) => (Some(header(TABLE, &COLUMNS)), Reason::Rows.recorded()),
                Some(1) => (Some(header(TABLE, &COLUMNS[..2])), values(2)),
                Some(_) => (None, values(3)),
            };
        self.push_record(header, values);
    }

    /// Writes enough records to keep the later ones out of a poll's page.
    pub(super) fn write_other_table(&mut self) {
        for _ in 0..self.host.world.plan.log.page.min(4) {
            self.push_record(Some(header("db.other", &COLUMNS[..1])), "i0".to_owned());
        }
    }

    fn push_record(&mut self, header: Option<Header>, values: String) {
        let world = &self.host.world;
        let id = world.database.server.lock().next_id().into();
        let format = header.as_ref().map(|header| (&header.table, header.columns.len()));
        trace!(world, "t{} writes record {id}: {format:?} {values}", self.id);
        self.records.push(LogRecord {
            id: RecordId { writer: self.id.into(), id },
            written_ms: world.now().as_millis() as u64,
            header: header.map(Arc::new),
            values,
        });
    }

    /// Deletes its own records, and the committed ones too if it holds the only write lock.
    pub(super) fn take_records(&mut self, layout: &Layout) -> Logged {
        let (world, mut records) = (&self.host.world, Vec::new());
        if world.plan.blocks_control {
            records = world.database.server.lock().log.page(usize::MAX).records;
            self.taken = records.iter().map(|record| record.id).collect();
        }
        records.append(&mut self.records);
        let mut logged = Logged::default();
        for LogRecord { header, values, .. } in &records {
            logged.add(header.as_deref(), values, |table| layout.indexes_of(table));
        }
        logged
    }
}
