//! The one place where changed rows become keys.

use bytes::Bytes;
use rmp::encode::ByteBuf;

use crate::cluster::Env;
use crate::coherence::{Changes, WriteThrough};
use crate::database::KeySelector;
use crate::engine::Registered;
use crate::schema::encoding::{MAX_ROW_BYTES, write_row};
use crate::schema::key::IndexSpec;
use crate::schema::{Table, Value};

/// A row before and after a write, in the columns of the recorder's [`KeySelector`]. The two may
/// also be reported apart, the old one first.
#[derive(Clone, Copy)]
pub(crate) struct RowChange<'a> {
    pub(crate) old: Option<&'a [Value<'a>]>,
    pub(crate) new: Option<&'a [Value<'a>]>,
}

impl<'a> RowChange<'a> {
    pub(crate) fn before(old: &'a [Value<'a>]) -> Self {
        Self { old: Some(old), new: None }
    }

    pub(crate) fn after(new: &'a [Value<'a>]) -> Self {
        Self { old: None, new: Some(new) }
    }
}

/// Records one table's changed rows.
pub(crate) struct ChangeRecorder<'a> {
    table: &'a str,
    pub(crate) selector: KeySelector,
    pub(crate) changes: &'a mut Changes,
    /// Set if new rows start with this struct's columns, and are to replace their unique entries.
    pub(crate) write_through: Option<(&'a Registered, &'a Env)>,
    started: bool,
}

impl<'a> ChangeRecorder<'a> {
    pub(crate) fn new(table: &'a str, selector: KeySelector, changes: &'a mut Changes) -> Self {
        Self { table, selector, changes, write_through: None, started: false }
    }

    /// Counts the table as written, even if no row follows.
    pub(crate) fn start(&mut self) {
        if !std::mem::replace(&mut self.started, true) {
            self.changes.write(self.table, &self.selector.indexes);
        }
    }

    pub(crate) fn record(&mut self, RowChange { old, new }: RowChange<'_>) {
        self.start();
        for (_, key) in old.iter().flat_map(|old| self.selector.keys(old)) {
            self.changes.touch(self.table, key, None);
        }
        let (Some(new), mut encoded) = (new, None) else { return };
        for (index, key) in self.selector.keys(new) {
            let target = self.write_through.filter(|(registered, _)| {
                is_alone_in(&registered.table, index, new)
                    && self.changes.takes_keys(self.table)
                    && self.changes.trusts_rows()
            });
            let row = target.and_then(|(registered, env)| {
                let payload =
                    encoded.get_or_insert_with(|| encode(&registered.table, new)).clone()?;
                Some(WriteThrough { index: index.id, payload, ttl: registered.ttl().draw(env) })
            });
            self.changes.touch(self.table, key, row);
        }
    }
}

/// Whether `row` is all that its entry in this index can hold.
fn is_alone_in(table: &Table, spec: &IndexSpec, row: &[Value<'_>]) -> bool {
    table.indexes.iter().any(|index| {
        index.spec.id == spec.id
            && index.unique
            && index.fields.iter().all(|&field| !row[field].is_null())
    })
}

/// `None` if it is too large.
fn encode(table: &Table, row: &[Value<'_>]) -> Option<Bytes> {
    let mut bytes = ByteBuf::new();
    write_row(&mut bytes, &row[..table.columns.len()]);
    (bytes.as_slice().len() <= MAX_ROW_BYTES).then(|| table.shape.payload(bytes.as_slice()))
}
