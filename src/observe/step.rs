//! One line of the access log.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The version of the log. Fields and words may be added within one.
const FORMAT: u32 = 1;

/// Who takes part in a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    /// The application.
    #[default]
    App,
    /// The library, with what the process holds: a transaction's writes, the first level and local tiers.
    Stash,
    /// A cache server.
    Cache,
    /// The database.
    Db,
}

/// One request and its answer. It is written when it ends, so a call comes after the trips it made.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    #[serde(rename = "rapidash")]
    format: u32,
    /// When it began, in microseconds since 1970.
    pub at: u64,
    /// How long it took, in microseconds.
    pub us: u64,
    /// Its transaction. A call outside any has an id of its own.
    pub tx: String,
    /// The tokio task that began the transaction.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub task: String,
    /// Who asked.
    pub from: Lane,
    /// Who answered.
    pub to: Lane,
    /// What was asked, in one word.
    pub command: String,
    /// How it ended, in one word.
    pub outcome: String,
    /// Why the cache was bypassed, or the kind of the error.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// How many keys had each outcome, if they differ.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outcomes: BTreeMap<String, u64>,
    /// `first`, `second`, `last` or `database`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub level: String,
    /// The table as `schema.table`, or the keyspace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub table: String,
    /// The index's columns, with commas between them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub index: String,
    /// The cache server.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub server: String,
    /// The first of its keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// The statement, or for a query that the cache answered, the one that it stands for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sql: String,
    /// How many keys or rows there were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The first of the statement's bound values, if the log has values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<serde_json::Value>,
    /// The first of its rows or last-level values, if the log has values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<serde_json::Value>,
}

/// Why a line is not a [`Step`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotAStep {
    /// Something else wrote it, or it is damaged.
    Foreign,
    /// It has this format, which a later release wrote.
    Newer(u32),
}

impl Step {
    pub(super) fn new(from: Lane, to: Lane, command: &str) -> Self {
        Self { format: FORMAT, from, to, command: command.to_owned(), ..Self::default() }
    }

    /// Reads one line of a log, with or without its line end. Text before the step is passed over,
    /// since log collectors put a time or a container's name there.
    ///
    /// # Errors
    ///
    /// If the line is not a step that this build can read.
    pub fn parse(line: &[u8]) -> Result<Self, NotAStep> {
        #[derive(Deserialize)]
        struct Version {
            rapidash: u32,
        }
        let start = line.iter().position(|&byte| byte == b'{').ok_or(NotAStep::Foreign)?;
        match serde_json::from_slice::<Self>(&line[start..]) {
            Ok(step) if step.format == FORMAT => Ok(step),
            _ => Err(match serde_json::from_slice(&line[start..]) {
                Ok(Version { rapidash }) if rapidash > FORMAT => NotAStep::Newer(rapidash),
                _ => NotAStep::Foreign,
            }),
        }
    }
}

impl fmt::Display for NotAStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Foreign => f.write_str("the line is not from an access log"),
            Self::Newer(format) => write!(
                f,
                "the log has format {format}, and this build reads {FORMAT}; upgrade Rapidash"
            ),
        }
    }
}

impl std::error::Error for NotAStep {}
