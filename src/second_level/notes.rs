//! Records a write's effects in its transaction.

use std::collections::BTreeSet;
use std::sync::Arc;

use rmp::encode::ByteBuf;

use super::capture::Capture;
use super::read_set::ReadSet;
use crate::cluster::{Cluster, View};
use crate::coherence::{Changes, WriteThrough};
use crate::database::Sink;
use crate::engine::Registered;
use crate::engine::reach::Reach;
use crate::observe::names;
use crate::schema::Value;
use crate::schema::encoding::{MAX_ROW_BYTES, write_row};
use crate::{Error, ErrorKind, Result};

pub(super) struct Notes<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) registered: &'a Registered,
    pub(super) reach: &'a Reach,
    pub(super) view: Arc<View>,
    /// The tables whose keys cannot be selected.
    pub(super) unreadable: &'a BTreeSet<String>,
    pub(super) capture: Capture,
    pub(super) changes: &'a mut Changes,
    pub(super) reads: &'a mut ReadSet,
    pub(super) writes_through: bool,
    pub(super) stored: Option<Sink<'a>>,
    pub(super) any_arrived: bool,
}

impl Notes<'_> {
    /// Any row of `table` may have changed, and so may all that can follow from that.
    pub(super) fn unknown_from(&mut self, table: &str) {
        self.changes.write_all(table);
        self.reach.of(table).reachable.iter().for_each(|reached| self.changes.write_all(reached));
    }

    /// A row leaves the entries that held it.
    pub(super) fn left(&mut self, row: &[Value<'_>]) {
        for (_, key) in self.capture.keys(row) {
            self.changes.touch(&self.registered.table.id, key, None);
        }
    }

    /// A row as the write has left it. It is all that its unique entries will hold.
    pub(super) fn arrived(&mut self, row: &[Value<'_>]) -> Result<()> {
        let table = &self.registered.table;
        let mut payload = None;
        for (spec, key) in self.capture.keys(row) {
            let single = table.indexes.iter().any(|index| {
                index.spec.id == spec.id
                    && index.unique
                    && index.fields.iter().all(|&field| !row[field].is_null())
            });
            let payload = (single
                && self.writes_through
                && self.changes.takes_keys(&table.id)
                && self.changes.trusts_rows())
            .then(|| {
                payload
                    .get_or_insert_with(|| {
                        let mut bytes = ByteBuf::new();
                        write_row(&mut bytes, &row[..table.columns.len()]);
                        (bytes.as_slice().len() <= MAX_ROW_BYTES)
                            .then(|| table.shape.payload(bytes.as_slice()))
                    })
                    .clone()
            });
            let fresh = payload.flatten().map(|payload| WriteThrough {
                index: spec.id,
                payload,
                ttl: self.registered.ttl().draw(&self.cluster.env),
            });
            self.changes.touch(&table.id, key, fresh);
        }
        self.any_arrived = true;
        self.stored.as_mut().map_or(Ok(()), |stored| stored(row))
    }

    pub(super) fn conflict(&mut self, what: &str, row: Option<&[Value<'_>]>) -> Error {
        row.inspect(|row| self.reads.lost.add(&self.registered.table, row));
        self.cluster.observer.counter(names::CONFLICTS, [&self.registered.table.id]).add(1);
        let name = self.registered.table.def.name;
        Error::new(
            ErrorKind::Conflict,
            format!("a row of {name} {what} since it was read; read it again and retry"),
        )
    }
}
