//! What a detector has found.

use std::time::SystemTime;

/// The keys that one process reads most. Counts are estimates, and decay with each window.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The most read first, hot or not.
    pub keys: Vec<HotKey>,
    /// The count of all reads.
    pub total: u64,
    /// The count from which a key becomes hot now.
    pub threshold: u64,
    /// The reads of all keys in each of the last windows, oldest first.
    pub series: Vec<Point>,
}

/// One of the most read keys.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HotKey {
    /// A value's key, `keyspace:key`, or `schema.table:columns:values`. It may hold users' data.
    pub key: String,
    /// What it is the key of.
    pub source: Source,
    /// Its reads, of which older ones count less.
    pub count: u64,
    /// Its place by count, from 1.
    pub rank: usize,
    /// Whether reads of it are shared, and its policies apply.
    pub hot: bool,
    /// When it came among the most read.
    pub first_seen: SystemTime,
    /// When a read of it was last counted.
    pub last_seen: SystemTime,
    /// How its last two windows compare.
    pub trend: Trend,
    /// Its reads in each of the last windows, oldest first. The first point includes its count on entry.
    pub series: Vec<Point>,
}

/// What a key belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// A second-level entry.
    Rows,
    /// A keyspace's entry.
    Keyspace,
    /// Any other value.
    Value,
}

/// The reads in one window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Point {
    /// When the window ended.
    pub end: SystemTime,
    /// How many there were.
    pub reads: u64,
}

/// Which way a key's reads are going.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trend {
    /// It has been followed for less than two windows.
    New,
    /// Up by more than a quarter.
    Rising,
    /// Within a quarter.
    Steady,
    /// Down by more than a quarter, or no longer read.
    Falling,
}

impl Trend {
    pub(super) fn of(series: &[Point]) -> Self {
        match series {
            [] | [_] => Self::New,
            [.., before, last] if 4 * last.reads > 5 * before.reads => Self::Rising,
            [.., before, last] if 4 * last.reads < 3 * before.reads || last.reads == 0 => {
                Self::Falling
            }
            _ => Self::Steady,
        }
    }
}
