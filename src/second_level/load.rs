//! Reads index entries from the database, on the library's own connections.

use std::time::Duration;

use rmp::encode::ByteBuf;

use super::plan::Entries;
use crate::Result;
use crate::coherence::{Loaded, Loader};
use crate::database::{Adapter, Connection, KeySelector, Statement};
use crate::engine::{Engine, Registered};
use crate::query::ast::{Expr, Select};
use crate::schema::Value;
use crate::schema::catalog::CatalogColumn;
use crate::schema::encoding::{MAX_ROW_BYTES, Shape, write_row};

const KEYS_PER_STATEMENT: usize = 512;

/// The most rows that one statement loads for several entries together.
const ROWS_PER_STATEMENT: usize = 100_000;

/// How long a reader queues for a reserved connection, before it turns to the pool.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);

/// A load may be waiting for one of the transaction's own locks, which no database would notice.
const TRANSACTION_PATIENCE: Duration = Duration::from_millis(250);

/// Whom a load is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Requester {
    /// A reader that can turn to the pool instead.
    Reader,
    /// A transaction that can turn to the connection which it holds.
    Transaction,
    Preload,
    /// Its statements are not counted among the application's.
    Verifier,
}

pub(super) struct EntryLoader<'a, DB: sqlx::Database> {
    engine: &'a Engine<DB>,
    registered: &'a Registered,
    entries: &'a Entries,
    requester: Requester,
    /// Other structs' columns, which the entries that are being replaced had.
    kept: Vec<&'a CatalogColumn>,
}

impl<'a, DB: sqlx::Database> EntryLoader<'a, DB> {
    pub(super) fn new(
        engine: &'a Engine<DB>,
        registered: &'a Registered,
        entries: &'a Entries,
        requester: Requester,
    ) -> Self {
        Self { engine, registered, entries, requester, kept: Vec::new() }
    }
}

impl<DB: Adapter> Loader for EntryLoader<'_, DB> {
    fn patience(&self) -> Option<Duration> {
        match self.requester {
            Requester::Reader => Some(self.engine.database.patience()),
            Requester::Transaction => Some(TRANSACTION_PATIENCE),
            Requester::Preload | Requester::Verifier => None,
        }
    }

    fn keep_columns_of(&mut self, payload: &[u8]) {
        for column in &self.registered.table.unmapped {
            if Shape::holds(payload, column.id()) && !self.kept.contains(&column) {
                self.kept.push(column);
            }
        }
    }

    async fn load(&mut self, positions: &[usize]) -> Result<Vec<Loaded>> {
        let (this, database) = (&*self, &self.engine.database);
        let failure = database.reserved.failure();
        let wait = match self.patience() {
            None => database.acquire_timeout(),
            // The next attempt to connect goes on without us.
            Some(_) if failure.is_some() => Duration::ZERO,
            Some(_) => QUEUE_TIMEOUT,
        };
        let load = |connection| async move {
            let mut connection = match this.requester {
                Requester::Verifier => connection,
                _ => database.reported(connection),
            };
            if !this.registered.table.reads_alike(&connection.opened()?.settings) {
                // The server's defaults have changed, which the schema check takes up.
                this.engine.watch.check_soon();
                return Ok(vec![Loaded::Incomplete; positions.len()]);
            }
            let mut loaded = Vec::with_capacity(positions.len());
            for positions in positions.chunks(KEYS_PER_STATEMENT) {
                loaded.extend(this.load_some(&mut connection, positions).await?);
            }
            Ok(loaded)
        };
        let primary = self.engine.cluster.borrow_view().state.database();
        let loaded = database.reserved.run(Some(primary), wait, load).await;
        loaded.map_err(|error| failure.filter(|_| error.is_pool_timeout()).unwrap_or(error))
    }
}

#[derive(Default)]
struct Bucket {
    rows: usize,
    bytes: ByteBuf,
}

impl<DB: Adapter> EntryLoader<'_, DB> {
    async fn load_some(
        &self,
        connection: &mut Connection<DB>,
        positions: &[usize],
    ) -> Result<Vec<Loaded>> {
        let (table, max_rows) = (&self.registered.table, self.registered.options.max_rows);
        let (entries, index) = (self.entries, &table.indexes[self.entries.index]);
        let most = (max_rows * positions.len()).min(ROWS_PER_STATEMENT.max(max_rows));
        let mut select = Select::matching(Expr::any_key(
            index.fields,
            positions.iter().map(|&at| entries.values(at)),
        ));
        if !entries.are_single(table) {
            (select.limit, select.any_order) = (Some(most as u64 + 1), true);
        }
        // A row is the kept columns, the struct's, and whatever else its key is made of.
        let (kept, width) = (self.kept.len(), self.kept.len() + table.columns.len());
        let selector = KeySelector::new(&table.columns, std::slice::from_ref(&index.spec));
        let mut statement = Statement::new(table.dialect, "SELECT ");
        self.kept.iter().for_each(|column| _ = statement.output("", &column.name, &column.ty));
        selector.output(statement.output_row(table), "");
        statement.rows_of(table, &select);

        let mut buckets: foldhash::HashMap<&str, Bucket> =
            positions.iter().map(|&at| (&*entries.keys[at], Bucket::default())).collect();
        let too_large = |bucket: &Bucket| {
            bucket.rows > max_rows || bucket.bytes.as_slice().len() > MAX_ROW_BYTES
        };
        let (mut total, mut misfiled) = (0, false);
        let mut sort = |row: &[Value<'_>]| {
            total += 1;
            match selector.keys(&row[kept..]).next().and_then(|(_, key)| buckets.get_mut(&*key)) {
                Some(bucket) if too_large(bucket) => {}
                Some(bucket) => {
                    bucket.rows += 1;
                    write_row(&mut bucket.bytes, &row[..width]);
                }
                // A writer would file this row under another key, and so never invalidate this one.
                None => misfiled = true,
            }
            Ok(())
        };
        connection.fetch(statement, &mut sort).await?;
        if misfiled {
            let cause = "the database matched a row to a key that it does not have";
            let subject = format!("some lookups of {} are not cached", table.id);
            self.engine.cluster.observer.warnings.raise(&subject, cause);
        }
        let columns = self.kept.iter().copied().chain(table.columns.iter().map(|it| &it.column));
        let wider = (kept > 0).then(|| Shape::new(columns.map(CatalogColumn::id)));
        let shape = wider.as_ref().unwrap_or(&table.shape);
        let loaded = |at: &usize| match &buckets[&*entries.keys[*at]] {
            bucket if too_large(bucket) => Loaded::TooLarge,
            _ if misfiled || total > most => Loaded::Incomplete,
            bucket => Loaded::Rows(shape.payload(bucket.bytes.as_slice())),
        };
        Ok(positions.iter().map(loaded).collect())
    }
}
