//! What processes share through the control table, as the JSON of its `cluster` row.
//!
//! A `step` is a random number drawn at each change of phase. A process that has seen one for a
//! whole lease knows that every valid view shows that phase or a later one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Reading;
use super::env::Env;
use super::ring::Ring;
use crate::schema::key::{IndexSpec, KeyColumn, Route};
use crate::store::Identity;
use crate::{Error, ErrorKind, Result};

/// The version of this JSON, of cache keys and of entries.
pub(super) const FORMAT: u32 = 1;

/// How far the cache is trusted with a table. All processes share it. Queries of a first-level table
/// go to the database in any mode but `On`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Cache servers are neither read nor written.
    Off,
    /// Writes invalidate entries, and reads go to the database.
    InvalidateOnly,
    /// Reads fill the cache and compare hits with the database, whose rows they return.
    Shadow,
    /// Reads are served from the cache.
    #[default]
    On,
}

/// Whether a cache server's rows can be trusted. All processes share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// It is read and written.
    Up,
    /// It may have missed a write, so it is neither read nor written.
    Fenced,
    /// It is written again, and will be read once every process writes it.
    Warming,
}

impl Health {
    pub(super) const LABELLED: [(Self, &str); 3] =
        [(Self::Up, "up"), (Self::Fenced, "fenced"), (Self::Warming, "warming")];
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) format: u32,
    pub(super) lease_ms: u64,
    pub(super) place: u64,
    pub(super) incarnation: u64,
    /// Apart from `incarnation`, which all builds must compute alike. One that does not know this
    /// field drops it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) recovery: Option<u64>,
    pub(super) namespace: u64,
    pub(super) epoch: u64,
    /// The list of seats that the ring was last given. A process with the same list leaves changes
    /// made at run time alone.
    pub(super) configured: Vec<String>,
    /// By server set: whether any running process still has that list. A build that does not know
    /// this field drops it, which counts as an answer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) roll_calls: BTreeMap<String, RollCall>,
    /// The seats that the ring is to have, sorted.
    pub(super) wanted: Vec<String>,
    /// The ring that is read.
    pub(super) ring: Ring,
    pub(super) change: Option<RingChange>,
    pub(super) servers: BTreeMap<String, ServerState>,
    pub(super) tables: BTreeMap<String, TableState>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RollCall {
    /// How many calls before this one stood for a lease.
    pub(super) unanswered: u32,
    pub(super) step: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RingChange {
    /// Marked but not read: the coming ring until `switched`, and then the going one.
    pub(super) other: Ring,
    pub(super) switched: bool,
    pub(super) step: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ServerState {
    pub(super) identity: Option<Identity>,
    pub(super) health: Health,
    pub(super) epoch: u64,
    /// Drawn when it stops being up, and kept until it is up again.
    pub(super) outage: u64,
    pub(super) step: u64,
    /// When the owner of a `memory://` store last showed that it is alive.
    pub(super) seen_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TableState {
    pub(super) mode: Mode,
    pub(super) epoch: u64,
    pub(super) indexes: Vec<IndexState>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct IndexState {
    pub(super) columns: Vec<KeyColumn>,
    #[serde(default, skip_serializing_if = "Route::is_plain")]
    pub(super) route: Route,
    pub(super) phase: Phase,
    pub(super) epoch: u64,
    pub(super) step: u64,
    /// When a process last declared it.
    pub(super) seen_ms: u64,
}

/// Writers mark an index in every phase. Readers use it only while it is active.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    Announced,
    Active,
    Retiring,
}

impl State {
    pub(super) fn parse(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let damaged = |error| {
            let message = "the control table is damaged; stop every process and delete its rows";
            Error::caused(ErrorKind::Schema, message, error)
        };
        let Version { format } = serde_json::from_str(json).map_err(damaged)?;
        if format != FORMAT {
            let message = format!(
                "the control table has format {format}, and this build reads {FORMAT}; upgrade rapidash-orm"
            );
            return Err(Error::new(ErrorKind::Schema, message));
        }
        serde_json::from_str(json).map_err(damaged)
    }

    pub(super) fn to_json(&self) -> Result<String> {
        serde_json::to_string(self)
            .map_err(|error| Error::caused(ErrorKind::Schema, "the shared state", error))
    }

    /// Whether it was stored for this very database, and this run of it.
    pub(super) fn is_about(&self, reading: &Reading) -> bool {
        (self.place, self.incarnation) == (reading.place, reading.incarnation)
            && self.recovery.is_none_or(|recovery| recovery == reading.recovery)
    }

    /// The state for a database that has restarted, failed over or been cloned, and so may have
    /// lost writes that the cache still shows.
    pub(super) fn relocated(&self, reading: &Reading, env: &Env) -> Self {
        let namespace = if self.place == reading.place { self.namespace } else { env.random() };
        let (place, incarnation) = (reading.place, reading.incarnation);
        let (recovery, epoch) = (Some(reading.recovery), env.random());
        let mut state = Self { place, incarnation, recovery, namespace, epoch, ..self.clone() };
        // Until every process has noticed, they might not agree on the keys.
        state.servers.values_mut().for_each(|server| server.fence(env));
        state
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = u64> {
        let servers = self.servers.values().flat_map(|server| [server.outage, server.step]);
        let indexes = self.tables.values().flat_map(|table| &table.indexes).map(|index| index.step);
        let calls = self.roll_calls.values().map(|call| call.step);
        servers.chain(indexes).chain(calls).chain(self.change.as_ref().map(|change| change.step))
    }
}

impl ServerState {
    /// Fences the server, or renews the complaint against it.
    pub(super) fn fence(&mut self, env: &Env) {
        if self.health == Health::Up {
            self.outage = env.random();
        }
        (self.health, self.step) = (Health::Fenced, env.random());
    }
}

impl IndexState {
    pub(super) fn is(&self, spec: &IndexSpec) -> bool {
        self.columns == spec.columns && self.route == spec.route
    }

    pub(super) fn enter(&mut self, phase: Phase, env: &Env) {
        (self.phase, self.step) = (phase, env.random());
    }
}
