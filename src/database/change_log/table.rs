//! Reads and deletes records. Nothing here may wait for a writer's records, or make a writer wait.

use std::sync::Arc;

use parking_lot::Mutex;

use super::mysql::UNIQUE_NUMBER;
use super::qualified;
use crate::Result;
use crate::change_log::{Header, LogRecord, PAGE, Page, Reason, RecordId};
use crate::database::{Adapter, BLOCK, Capabilities, Connection, Record, Statement};
use crate::schema::catalog::TableName;
use crate::schema::sql_type::Dialect;

/// Few enough that MySQL looks each one up, rather than joining the list to the table.
const IDS_PER_STATEMENT: usize = 900;

/// Past this many bytes in a page, large records are read as standing for their tables.
const PAGE_BYTES: usize = 8 << 20;

/// A stricter level would conflict with serializable writers, and a scan would read dead rows.
const POSTGRES_SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL jit = off; ";

/// The log is beside the control table.
pub(crate) fn log_name(control: &TableName) -> TableName {
    TableName { schema: control.schema.clone(), name: "rapidash_changes".to_owned() }
}

/// A snapshot of PostgreSQL's whose records are all gone. A poll looks only at other transactions,
/// since one that stays open keeps dead records from being vacuumed.
#[derive(Clone)]
struct Horizon {
    /// Transaction ids may be used again after a crash or a failover.
    run: String,
    /// Selects the transactions that it did not see.
    unseen: String,
}

#[derive(Default)]
struct Horizons {
    passed: Option<Horizon>,
    /// That of the last page, once these records of it are deleted.
    next: Option<(Horizon, Vec<RecordId>)>,
}

pub(crate) struct ChangeLog {
    dialect: Dialect,
    name: TableName,
    /// `name`, for SQL.
    quoted: String,
    horizons: Mutex<Horizons>,
}

impl ChangeLog {
    pub(crate) fn new(dialect: Dialect, control: &TableName) -> Self {
        let name = log_name(control);
        let quoted = qualified(dialect, "", &name.schema, &name.name);
        Self { dialect, name, quoted, horizons: Mutex::default() }
    }

    /// Comes before `BEGIN`, so that the transaction can find its own records.
    pub(crate) fn tag(dialect: Dialect) -> String {
        match dialect {
            Dialect::MySql => format!("; SET @rapidash_writer = {UNIQUE_NUMBER}"),
            _ => String::new(),
        }
    }

    /// Makes a `SELECT` of five columns also take the transaction's records out of the log, and give
    /// each one's header and values, followed by an empty text and two nulls.
    pub(crate) fn take_after(&self, select: &mut Statement, can: Capabilities) {
        let (log, columns) = (&self.quoted, "header, key_values, '', NULL, NULL");
        match self.dialect {
            Dialect::Postgres => {
                select.text = format!("({}) UNION ALL SELECT {columns} FROM ", select.text);
                select.name(&self.name.schema).push(".rapidash_take_changes()");
            }
            // It holds the only write lock, so it may as well take other writers' too.
            Dialect::Sqlite => _ = select.push(&format!("; DELETE FROM {log} RETURNING {columns}")),
            Dialect::MySql => {
                let own = "WHERE writer = @rapidash_writer";
                // A scan would wait for other writers' records, and only the slower form takes a hint.
                select.push(&if can.deletes_by_key_range {
                    format!("; DELETE FROM {log} {own} RETURNING {columns}")
                } else {
                    let own = format!("FROM {log} AS own FORCE INDEX (PRIMARY) {own}");
                    format!("; SELECT {columns} {own} LIMIT {}; DELETE own {own}", u64::MAX)
                });
                match can.compound_statements {
                    true => select.text = format!("{BLOCK}{}; END", select.text),
                    false => select.unprepared = true,
                }
            }
        }
    }

    pub(crate) fn header(&self, text: &str) -> Option<Header> {
        Header::parse(text, &self.name.schema)
    }

    pub(crate) async fn read<DB: Adapter>(&self, connection: &mut Connection<DB>) -> Result<Page> {
        let (log, limit) = (&self.quoted, PAGE + 1);
        if self.dialect != Dialect::Postgres {
            let writer = if self.dialect == Dialect::Sqlite { "0" } else { "writer" };
            // MySQL's log keeps one row that is no record.
            let query = format!(
                "SELECT {writer}, id, written_ms, header, key_values FROM {log} WHERE {writer} >= 0 LIMIT {limit}"
            );
            let query = Statement::new(self.dialect, &query).returning("iiitt");
            return Ok(self.page(&connection.records(query).await?));
        }
        // One record holds a whole statement's rows.
        let select = format!(
            "SELECT writer, id, written_ms, header, CASE WHEN octet_length(key_values) > 1024 \
             AND sum(octet_length(key_values)) OVER (ROWS UNBOUNDED PRECEDING) > {PAGE_BYTES} \
             THEN '{}' ELSE key_values END FROM {log}",
            Reason::Backlog.recorded()
        );
        loop {
            let passed = self.horizons.lock().passed.clone();
            let query = format!(
                "{POSTGRES_SETTINGS}SELECT NULL, NULL, NULL, txid_current_snapshot()::text, \
                 concat_ws(' ', pg_postmaster_start_time(), (SELECT stats_reset FROM pg_stat_archiver)) \
                 UNION ALL ({select} WHERE {} LIMIT {limit})",
                passed.as_ref().map_or("true", |it| &it.unseen)
            );
            let mut records = connection
                .records(Statement::command(self.dialect, &query).returning("iiitt"))
                .await?;
            let facts = records
                .extract_if(.., |it| it.0[0].is_null())
                .last()
                .ok_or(sqlx::Error::RowNotFound)?;
            let horizons = &mut *self.horizons.lock();
            if passed.is_some_and(|passed| passed.run != facts.text(4)) {
                *horizons = Horizons::default();
                continue;
            }
            let page = self.page(&records);
            match Horizon::of(&facts) {
                Some(horizon) if records.is_empty() => horizons.passed = Some(horizon),
                Some(horizon) if !page.has_more => {
                    horizons.next = Some((horizon, page.records.iter().map(|it| it.id).collect()));
                }
                _ => {}
            }
            return Ok(page);
        }
    }

    fn page(&self, rows: &[Record]) -> Page {
        let mut headers = foldhash::HashMap::default();
        let records = rows.iter().take(PAGE).map(|row| {
            let (id, written_ms) =
                (RecordId { writer: row.int(0), id: row.int(1) }, row.int(2).unsigned_abs());
            let header = headers
                .entry(row.text(3))
                .or_insert_with(|| self.header(row.text(3)).map(Arc::new));
            LogRecord { id, written_ms, header: header.clone(), values: row.text(4).to_owned() }
        });
        Page { records: records.collect(), has_more: rows.len() > PAGE }
    }

    /// Deletes records by their keys, so that it meets none that is not committed.
    pub(crate) fn deletion(&self, records: &[RecordId]) -> Statement {
        let log = &self.quoted;
        let list = |records: &[RecordId], number: fn(&RecordId) -> i64| {
            Vec::from_iter(records.iter().map(|it| number(it).to_string())).join(",")
        };
        let text = match self.dialect {
            Dialect::Postgres => format!(
                "{POSTGRES_SETTINGS}DELETE FROM {log} WHERE (writer, id) IN (SELECT * FROM unnest('{{{}}}'::int8[], '{{{}}}'::int8[]))",
                list(records, |it| it.writer),
                list(records, |it| it.id)
            ),
            Dialect::Sqlite => {
                format!("DELETE FROM {log} WHERE id IN ({})", list(records, |it| it.id))
            }
            // A stricter level would lock the gap where another relay has deleted a record.
            Dialect::MySql => {
                let delete = |records: &[RecordId]| {
                    let writers = records.chunk_by(|a, b| a.writer == b.writer);
                    let keys = writers.map(|it| {
                        format!("writer = {} AND id IN ({})", it[0].writer, list(it, |it| it.id))
                    });
                    format!(
                        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                         DELETE old FROM {log} AS old FORCE INDEX (PRIMARY) WHERE {}",
                        Vec::from_iter(keys).join(" OR ")
                    )
                };
                Vec::from_iter(records.chunks(IDS_PER_STATEMENT).map(delete)).join("; ")
            }
        };
        Statement::command(self.dialect, &text)
    }

    pub(crate) fn note_deleted(&self, records: &[RecordId]) {
        let Horizons { passed, next } = &mut *self.horizons.lock();
        if let Some((horizon, _)) = next.take_if(|(_, awaited)| awaited == records) {
            *passed = Some(horizon);
        }
    }
}

impl Horizon {
    /// From a snapshot as `xmin:xmax:xip,xip`.
    fn of(facts: &Record) -> Option<Self> {
        let numbers = facts.text(3).split([':', ',']).filter(|it| !it.is_empty());
        let numbers: Vec<i64> = numbers.map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let [_, first_unseen, open @ ..] = &numbers[..] else { return None };
        let open = Vec::from_iter(open.iter().map(i64::to_string)).join(",");
        let unseen = format!("writer >= {first_unseen} OR writer = ANY ('{{{open}}}')");
        Some(Self { run: facts.text(4).to_owned(), unseen })
    }
}
