//! What workers record: one line of JSON for each event.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::Result;

/// Nanoseconds on a clock that all processes share.
pub(crate) type Time = u64;

/// Names one attempt at a write, and is stored in the rows that it writes. Those of writes that
/// are meant to roll back are negative.
pub(crate) type Stamp = i64;

/// The library's default.
pub(crate) const LEASE: Duration = Duration::from_secs(1);

pub(crate) fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Index {
    Id,
    Handle,
    Team,
}

impl Index {
    pub(crate) const ALL: [Self; 3] = [Self::Id, Self::Handle, Self::Team];
}

/// How a transaction reaches the database, which decides when it must be seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Route {
    Builder,
    /// Undeclared SQL on the connection of one of the library's transactions.
    Lent,
    /// Begun by sqlx, and committed by the library.
    Adopted,
    /// Plain SQL, and no call of the library.
    Plain,
    /// Plain SQL, and then `sync`.
    Synced,
}

impl Route {
    pub(crate) const ALL: [Self; 5] =
        [Self::Builder, Self::Lent, Self::Adopted, Self::Plain, Self::Synced];

    /// Whether the library has no part in the commit.
    pub(crate) fn is_outside(self) -> bool {
        matches!(self, Self::Plain | Self::Synced)
    }

    /// Whether it marks no entries, and leaves its records in the change log.
    pub(crate) fn is_relayed(self) -> bool {
        self.is_outside() || self == Self::Adopted
    }
}

/// What changes the cached row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Cause {
    Statement,
    Trigger,
    Cascade,
}

impl Cause {
    pub(crate) const ALL: [Self; 3] = [Self::Statement, Self::Trigger, Self::Cascade];
}

/// A row without its padding. Reads make up most of a history, so it is stored as an array.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[i64; 5]", into = "[i64; 5]")]
pub(crate) struct Row {
    pub(crate) id: i64,
    pub(crate) stamp: Stamp,
    pub(crate) handle: i64,
    pub(crate) team: i64,
    pub(crate) counter: i64,
}

impl Row {
    pub(crate) fn key(&self, index: Index) -> i64 {
        match index {
            Index::Id => self.id,
            Index::Handle => self.handle,
            Index::Team => self.team,
        }
    }
}

impl From<[i64; 5]> for Row {
    fn from([id, stamp, handle, team, counter]: [i64; 5]) -> Self {
        Self { id, stamp, handle, team, counter }
    }
}

impl From<Row> for [i64; 5] {
    fn from(row: Row) -> Self {
        [row.id, row.stamp, row.handle, row.team, row.counter]
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Read {
    pub(crate) index: Index,
    pub(crate) keys: Vec<i64>,
    pub(crate) began: Time,
    pub(crate) ended: Time,
    pub(crate) rows: Vec<Row>,
}

/// A commit that is about to be called.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub(crate) stamp: Stamp,
    pub(crate) at: Time,
    pub(crate) route: Route,
    pub(crate) cause: Cause,
    /// The id of the row whose counter it increments.
    pub(crate) increments: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Event {
    Read(Read),
    Committing(Commit),
    /// `commit` has returned `Ok`.
    Acknowledged {
        stamp: Stamp,
        at: Time,
    },
    /// `sync` has returned `Ok`.
    Synced {
        began: Time,
        ended: Time,
    },
    /// How many times the process has invalidated a whole table for this reason, since it last said.
    WholeTables(String, u64),
    /// How many hits the process has had since it last said.
    Hits(u64),
    Error(String),
}

impl Event {
    /// Hands the event to the kernel before returning, so that `SIGKILL` cannot take it back. A
    /// worker's standard output is its history.
    pub(crate) fn record(&self) {
        let mut line = serde_json::to_vec(self).expect("an event is valid JSON");
        line.push(b'\n');
        std::io::stdout().write_all(&line).expect("the history is writable");
    }
}

/// Goes through a history from its start, without holding it in memory.
pub(crate) fn replay(mut history: &File, mut visit: impl FnMut(Event)) -> Result<()> {
    history.rewind()?;
    for line in BufReader::new(history).lines() {
        match serde_json::from_str(&line?) {
            Ok(event) => visit(event),
            // Its worker was killed in the middle of the line.
            Err(error) if error.is_eof() => {}
            Err(error) => return Err(format!("a history is damaged: {error}").into()),
        }
    }
    Ok(())
}
