//! Reads a whole table to learn what some entries should hold.
//!
//! A key may be hashed or made of a collation's weights, so it cannot be turned back into a query.
//! The walk goes the other way, and computes each row's keys as a writer would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Result;
use crate::coherence::verify::Hit;
use crate::database::{Adapter, Connection, KeySelector, Statement, decode};
use crate::ids::IndexId;
use crate::schema::catalog::CatalogTable;
use crate::schema::encoding::{Shape, fingerprint};
use crate::schema::key::IndexSpec;

/// How many rows go by between two reports of progress.
const REPORT_EVERY: u64 = 4096;

/// A cached entry, without its rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Summary {
    index: IndexId,
    shape: u64,
    pub(super) digest: u128,
}

/// By key: what is cached, and the digest of the database's rows unless one cannot be read.
pub(super) type Entries = foldhash::HashMap<String, (Summary, Option<u128>)>;

pub(super) struct Walker {
    table: CatalogTable,
    pub(super) indexes: Vec<Arc<IndexSpec>>,
    /// For each list of columns that an entry had: those that the table still has, by position.
    shapes: BTreeMap<u64, (Shape, Vec<usize>)>,
}

impl Walker {
    pub(super) fn new(table: CatalogTable, mut indexes: Vec<Arc<IndexSpec>>) -> Self {
        // Nobody can read an index whose column has been dropped.
        let exists =
            |name: &String| table.columns.iter().any(|it| it.name.eq_ignore_ascii_case(name));
        indexes.retain(|index| index.columns.iter().all(|column| exists(&column.name)));
        Self { table, indexes, shapes: BTreeMap::new() }
    }

    /// `None` if the entry is damaged, or has a column that the table lacks.
    pub(super) fn summarize(&mut self, hit: &Hit) -> Option<Summary> {
        let (hash, columns) = (Shape::hash_of(&hit.payload)?, &self.table.columns);
        let (shape, positions) = self.shapes.entry(hash).or_insert_with(|| {
            let id = |at: &usize| columns[*at].id();
            let held = |at: &usize| Shape::holds(&hit.payload, id(at));
            let positions: Vec<_> = (0..columns.len()).filter(held).collect();
            (Shape::new(positions.iter().map(id)), positions)
        });
        let is_whole = Shape::width_of(&hit.payload) == Some(positions.len());
        let digest = shape.digest(&hit.payload).filter(|_| is_whole)?;
        Some(Summary { index: hit.index, shape: hash, digest })
    }

    /// Sets each entry's second digest, from one snapshot. `report` is told how many rows were read.
    pub(super) async fn walk<DB: Adapter>(
        &self,
        connection: &mut Connection<DB>,
        entries: &mut Entries,
        mut report: impl FnMut(u64),
    ) -> Result<()> {
        let selector = KeySelector::new(&[], &self.indexes);
        let mut statement = Statement::once(DB::DIALECT, "SELECT ");
        selector.output(&mut statement, "");
        let keys = statement.columns.len();
        // Only what some struct maps, since the rest may be large or of a type that cannot be read.
        let needed: BTreeSet<_> = self.shapes.values().flat_map(|it| &it.1).collect();
        let mut selected = vec![0; self.table.columns.len()];
        for &at in needed {
            selected[at] = statement.columns.len();
            statement.output("", &self.table.columns[at].name, &self.table.columns[at].ty);
        }
        statement.push(" FROM ").table(&self.table.name);

        entries.values_mut().for_each(|(_, stored)| *stored = Some(0));
        let (wires, mut count) = (statement.columns.clone(), 0);
        connection.start(statement).await?;
        while let Some(row) = connection.next().await? {
            for (index, key) in selector.keys(&decode::<DB>(&row, &wires[..keys])?) {
                let entry = entries.get_mut(&key).filter(|(cached, _)| cached.index == index.id);
                let Some((cached, stored)) = entry else { continue };
                let value = |&at: &usize| DB::decode(&row, selected[at], wires[selected[at]]).ok();
                let values: Option<Vec<_>> =
                    self.shapes[&cached.shape].1.iter().map(value).collect();
                *stored =
                    stored.zip(values).map(|(sum, row)| sum.wrapping_add(fingerprint(row.iter())));
            }
            count += 1;
            if count % REPORT_EVERY == 0 {
                report(count);
            }
        }
        Ok(())
    }
}
