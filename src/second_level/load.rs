//! Reads index entries from the database.

use rmp::encode::ByteBuf;

use super::capture::Capture;
use super::plan::Entries;
use crate::Result;
use crate::coherence::{Loaded, Loader};
use crate::database::{Adapter, Connection, Early, Statement};
use crate::engine::{Engine, Registered};
use crate::query::ast::{Expr, Select};
use crate::schema::Value;
use crate::schema::encoding::{MAX_ROW_BYTES, write_row};

const KEYS_PER_STATEMENT: usize = 512;

/// The most rows that one statement loads for several entries together.
const ROWS_PER_STATEMENT: usize = 100_000;

pub(super) struct EntryLoader<'a, DB: sqlx::Database> {
    engine: &'a Engine<DB>,
    registered: &'a Registered,
    entries: &'a Entries,
    /// The connection to use rather than one from the pool.
    connection: Option<&'a mut Connection<DB>>,
    early: Option<Early<DB>>,
}

impl<'a, DB: sqlx::Database> EntryLoader<'a, DB> {
    pub(super) fn new(
        engine: &'a Engine<DB>,
        registered: &'a Registered,
        entries: &'a Entries,
        connection: Option<&'a mut Connection<DB>>,
    ) -> Self {
        Self { engine, registered, entries, connection, early: None }
    }
}

impl<DB: Adapter> Loader for EntryLoader<'_, DB> {
    fn get_ready(&mut self) {
        if self.connection.is_none() {
            self.early = self.engine.database.reader_early();
        }
    }

    fn stand_down(&mut self) {
        self.early = None;
    }

    async fn load(&mut self, positions: &[usize]) -> Result<Vec<Loaded>> {
        let mut acquired;
        let connection = match &mut self.connection {
            Some(connection) => connection,
            None => {
                acquired = match self.early.take() {
                    Some(early) => early.connection().await?,
                    None => self.engine.database.reader().await?,
                };
                &mut acquired
            }
        };
        let mut loaded = Vec::with_capacity(positions.len());
        for positions in positions.chunks(KEYS_PER_STATEMENT) {
            loaded.extend(load_some(connection, self.registered, self.entries, positions).await?);
        }
        Ok(loaded)
    }
}

#[derive(Default)]
struct Bucket {
    rows: usize,
    bytes: ByteBuf,
}

async fn load_some<DB: Adapter>(
    connection: &mut Connection<DB>,
    registered: &Registered,
    entries: &Entries,
    positions: &[usize],
) -> Result<Vec<Loaded>> {
    let (table, max_rows) = (&registered.table, registered.options.max_rows);
    let index = &table.indexes[entries.index];
    let most = (max_rows * positions.len()).min(ROWS_PER_STATEMENT.max(max_rows));
    let mut select = Select::matching(Expr::any_key(
        index.fields,
        positions.iter().map(|&at| entries.values(at)),
    ));
    if !entries.are_single(table) {
        (select.limit, select.any_order) = (Some(most as u64 + 1), true);
    }
    let capture = Capture::new(&table.columns, std::slice::from_ref(&index.spec));
    let mut statement = Statement::new(table.dialect, "SELECT ");
    capture.output(statement.output_row(table), "");
    statement.rows_of(table, &select);

    let mut buckets: foldhash::HashMap<&str, Bucket> =
        positions.iter().map(|&at| (&*entries.keys[at], Bucket::default())).collect();
    let too_large =
        |bucket: &Bucket| bucket.rows > max_rows || bucket.bytes.as_slice().len() > MAX_ROW_BYTES;
    let (mut total, mut astray) = (0, false);
    let mut sort = |row: &[Value<'_>]| {
        total += 1;
        match capture.keys(row).next().and_then(|(_, key)| buckets.get_mut(&*key)) {
            Some(bucket) if too_large(bucket) => {}
            Some(bucket) => {
                bucket.rows += 1;
                write_row(&mut bucket.bytes, &row[..table.columns.len()]);
            }
            // A writer would file this row under another key, and so never invalidate this one.
            None => astray = true,
        }
        Ok(())
    };
    connection.fetch(statement, &mut sort).await?;
    if astray {
        tracing::warn!(
            table = table.id,
            "the database matched a row to a key that it does not have; not caching the lookup"
        );
    }
    let loaded = |at: &usize| match &buckets[&*entries.keys[*at]] {
        bucket if too_large(bucket) => Loaded::TooLarge,
        _ if astray || total > most => Loaded::Incomplete,
        bucket => Loaded::Rows(table.shape.payload(bucket.bytes.as_slice())),
    };
    Ok(positions.iter().map(loaded).collect())
}
