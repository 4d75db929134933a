//! What an application says about its tables.

use std::time::Duration;

use crate::cluster::Mode;

/// Where rows come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Level {
    /// A snapshot in this process's memory.
    First,
    /// Cache servers, and the database on a miss.
    Second,
    /// The database.
    Database,
}

impl Level {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::Second => "second",
            Self::Database => "database",
        }
    }
}

/// How transactions keep from overwriting each other's changes to a table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Locking {
    /// Writing a row that has changed since the transaction read it is a
    /// [`Conflict`](crate::ErrorKind::Conflict).
    #[default]
    Optimistic,
    /// Every read in a transaction is `for_update`, and so goes to the database.
    Pessimistic,
    /// The last write wins, unless the struct has a `version` field.
    None,
}

/// Settings for one table.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct TableOptions {
    pub(crate) ttl: Duration,
    pub(crate) jitter: f64,
    pub(crate) max_rows: usize,
    pub(crate) locking: Locking,
    pub(crate) mode: Mode,
    pub(crate) verify: f64,
    pub(crate) server_set: String,
    pub(crate) shard_by: Option<String>,
    pub(crate) sole_writer: bool,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            ttl: Duration::from_secs(3600),
            jitter: 0.1,
            max_rows: 1000,
            locking: Locking::Optimistic,
            mode: Mode::On,
            verify: 0.0001,
            server_set: String::new(),
            shard_by: None,
            sole_writer: false,
        }
    }
}

impl TableOptions {
    /// How long an entry lives. The default is an hour.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// The most that is added to an entry's TTL at random, as a share of it, so that entries which
    /// were filled together do not expire together. The default is 0.1.
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// The most rows in one entry of a non-unique index. The database answers for larger ones. The
    /// default is 1,000.
    pub fn max_rows(self, max_rows: usize) -> Self {
        Self { max_rows, ..self }
    }

    /// The default is [`Locking::Optimistic`].
    pub fn locking(self, locking: Locking) -> Self {
        Self { locking, ..self }
    }

    /// The mode that the table starts in, the first time that any process registers it. After that
    /// only [`Cache::set_mode`](crate::Cache::set_mode) changes it. The default is [`Mode::On`].
    pub fn initial_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// The share of hits that are compared with the database in the background. The default is one
    /// in 10,000.
    pub fn verify(self, verify: f64) -> Self {
        Self { verify, ..self }
    }

    /// Keeps the table's entries on this [server set](crate::Builder::server_set), rather than on
    /// the main servers.
    pub fn server_set(self, name: impl Into<String>) -> Self {
        Self { server_set: name.into(), ..self }
    }

    /// Keeps entries that have the same value in this column on one server, across tables too. It
    /// holds for the indexes that include the column. `""` stands for none.
    pub fn shard_by(self, column: impl Into<String>) -> Self {
        Self { shard_by: Some(column.into()).filter(|name| !name.is_empty()), ..self }
    }

    /// Promises that only this library writes the table, which then needs none of our triggers. Any
    /// other write leaves stale rows, unless it is followed by [`invalidate`](crate::Cache::invalidate).
    pub fn sole_writer(self) -> Self {
        Self { sole_writer: true, ..self }
    }

    pub(crate) fn fault(&self) -> Option<&'static str> {
        match self {
            Self { ttl: Duration::ZERO, .. } => {
                Some("ttl is zero; to cache nothing, register the table as uncached")
            }
            Self { jitter, .. } if !(0.0..=1.0).contains(jitter) => {
                Some("jitter must be from 0 to 1")
            }
            Self { verify, .. } if !(0.0..=1.0).contains(verify) => {
                Some("verify must be from 0 to 1")
            }
            Self { max_rows, .. } if !(1..=1_000_000).contains(max_rows) => {
                Some("max_rows must be from 1 to 1,000,000")
            }
            _ => None,
        }
    }
}

/// What a trigger writes. The catalog cannot tell, so the application declares it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Effects(pub(crate) Vec<String>);

impl Effects {
    /// It changes the row that fired it, or no row at all.
    pub fn same_row() -> Self {
        Self(Vec::new())
    }

    /// It may also write these tables, each named `table` or `schema.table`. Those that are cached
    /// are invalidated whole whenever the trigger's table is written.
    pub fn tables(tables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(tables.into_iter().map(Into::into).collect())
    }
}

/// A cached entry that differed from the database, and has been dropped. Something wrote its table
/// without going through the library.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The table, as `schema.table`.
    pub table: String,
    /// The index's columns.
    pub index: Vec<String>,
    /// The entry's key, which holds the values that were looked up, unless they are secret.
    pub key: String,
}
