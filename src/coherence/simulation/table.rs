//! The one table: its rows, its indexes, and the entries that they make.

use std::sync::Arc;

use bytes::Bytes;

use crate::schema::Value;
use crate::schema::encoding::Shape;
use crate::schema::fold::Fold;
use crate::schema::key::{IndexSpec, KeyColumn};
use crate::schema::sql_type::SqlType;

pub(super) const TABLE: &str = "db.t";
pub(super) const MAX_ROWS: usize = 3;

/// Positions in a [`Row`] and in [`Schema::indexes`].
pub(super) const ID: usize = 0;
pub(super) const NAME: usize = 1;
pub(super) const TEAM: usize = 2;
/// In place of an index: the whole table, as the first level holds it.
pub(super) const WHOLE: usize = 3;

/// An id, a unique name, a team, and a version that no other write has.
pub(super) type Row = [u8; 5];
pub(super) type Rows = [Option<Row>; MAX_ROWS];

/// An index, and a value of its column.
pub(super) type Key = (usize, u8);

pub(super) fn keys_of(row: Row) -> [Key; 4] {
    [(ID, row[ID]), (NAME, row[NAME]), (TEAM, row[TEAM]), (WHOLE, 0)]
}

pub(super) fn select(rows: &Rows, (index, value): Key) -> Vec<Row> {
    rows.iter().flatten().filter(|row| index == WHOLE || row[index] == value).copied().collect()
}

pub(super) struct Schema {
    pub(super) indexes: [Arc<IndexSpec>; 4],
    /// For each index but the last, the cache key of each value.
    pub(super) keys: [Vec<String>; 3],
    pub(super) shape: Shape,
}

impl Schema {
    pub(super) fn new(rows: u8) -> Self {
        let column = |name: &&str| KeyColumn {
            name: (*name).to_owned(),
            class: SqlType::INT.class,
            fold: Fold::Exact,
        };
        let indexes = [&["id"][..], &["name"], &["team"], &[]]
            .map(|names| Arc::new(IndexSpec::new(TABLE, names.iter().map(column).collect())));
        let keys = [(ID, rows), (NAME, rows + 1), (TEAM, 2)].map(|(index, values)| {
            (0..values).map(|value| indexes[index].key([&Value::Int(value.into())])).collect()
        });
        Self { indexes, keys, shape: Shape::new([1].into_iter()) }
    }

    pub(super) fn key(&self, (index, value): Key) -> &str {
        self.keys.get(index).map_or("the whole table", |keys| &keys[usize::from(value)])
    }

    pub(super) fn encode(&self, rows: &[Row]) -> Bytes {
        self.shape.payload(rows.as_flattened())
    }

    pub(super) fn decode<'a>(&self, payload: &'a [u8]) -> &'a [Row] {
        payload[self.encode(&[]).len()..].as_chunks().0
    }
}
