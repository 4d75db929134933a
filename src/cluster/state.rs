//! What processes share through the control table, as the JSON of its `cluster` row.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::control::Reading;
use super::env::Env;
use crate::ids::{DatabaseId, Epoch, Step};
use crate::routing::Ring;
use crate::routing::keys::FORMAT;
use crate::schema::key::{IndexSpec, KeyColumn, Route};
use crate::store::Identity;
use crate::{Error, ErrorKind, Result};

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
    pub(crate) const LABELLED: [(Self, &str); 3] =
        [(Self::Up, "up"), (Self::Fenced, "fenced"), (Self::Warming, "warming")];
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) format: u32,
    pub(crate) lease_ms: u64,
    pub(crate) place: u64,
    pub(crate) incarnation: u64,
    /// Apart from `incarnation`, which all builds must compute alike. One that does not know this
    /// field drops it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) recovery: Option<u64>,
    pub(crate) namespace: u64,
    pub(crate) epoch: Epoch,
    /// The list of virtual nodes that the ring was last given. A process with the same list leaves changes
    /// made at run time alone.
    pub(crate) configured: Vec<String>,
    /// By server set: whether any running process still has that list. A build that does not know
    /// this field drops it, which counts as an answer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) roll_calls: BTreeMap<String, RollCall>,
    /// The virtual nodes that the ring is to have, sorted.
    pub(crate) wanted: Vec<String>,
    /// The ring that is read.
    pub(crate) ring: Ring,
    pub(crate) change: Option<RingChange>,
    pub(crate) servers: BTreeMap<String, ServerState>,
    pub(crate) tables: BTreeMap<String, TableState>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RollCall {
    /// How many calls before this one stood for a lease.
    pub(crate) unanswered: u32,
    pub(crate) step: Step,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RingChange {
    /// Marked but not read: the coming ring until `switched`, and then the going one.
    pub(crate) other: Ring,
    pub(crate) switched: bool,
    pub(crate) step: Step,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ServerState {
    pub(crate) identity: Option<Identity>,
    pub(crate) health: Health,
    pub(crate) epoch: Epoch,
    /// Drawn when it stops being up, and kept until it is up again.
    pub(crate) outage: Step,
    pub(crate) step: Step,
    /// When the owner of a `memory://` store last showed that it is alive.
    pub(crate) seen_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TableState {
    pub(crate) mode: Mode,
    pub(crate) epoch: Epoch,
    pub(crate) indexes: Vec<IndexState>,
    /// Of its storage and its triggers, if it is followed. A build that does not know this field
    /// drops it, which counts as a change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fingerprint: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IndexState {
    pub(crate) columns: Vec<KeyColumn>,
    #[serde(default, skip_serializing_if = "Route::is_plain")]
    pub(crate) route: Route,
    pub(crate) phase: Phase,
    pub(crate) epoch: Epoch,
    pub(crate) step: Step,
    /// When a process last declared it.
    pub(crate) seen_ms: u64,
}

/// Writers mark an index in every phase. Readers use it only while it is active.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Announced,
    Active,
    Retiring,
}

impl State {
    pub(crate) fn parse(json: &str) -> Result<Self> {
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

    pub(crate) fn to_json(&self) -> Result<String> {
        serde_json::to_string(self)
            .map_err(|error| Error::caused(ErrorKind::Schema, "the shared state", error))
    }

    pub(crate) fn database(&self) -> DatabaseId {
        DatabaseId { place: self.place, incarnation: self.incarnation }
    }

    /// Whether it was stored for this very database, and this run of it.
    pub(crate) fn is_about(&self, reading: &Reading) -> bool {
        self.database() == reading.database
            && self.recovery.is_none_or(|recovery| recovery == reading.recovery)
    }

    /// The state for a database that has restarted, failed over or been cloned, and so may have
    /// lost writes that the cache still shows.
    pub(crate) fn relocated(&self, reading: &Reading, env: &Env) -> Self {
        let DatabaseId { place, incarnation } = reading.database;
        let namespace = if self.place == place { self.namespace } else { env.random() };
        let (recovery, epoch) = (Some(reading.recovery), Epoch(env.random()));
        let mut state = Self { place, incarnation, recovery, namespace, epoch, ..self.clone() };
        // Until every process has noticed, they might not agree on the keys.
        state.servers.values_mut().for_each(|server| server.fence(env));
        state
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = Step> {
        let servers = self.servers.values().flat_map(|server| [server.outage, server.step]);
        let indexes = self.tables.values().flat_map(|table| &table.indexes).map(|index| index.step);
        let calls = self.roll_calls.values().map(|call| call.step);
        servers.chain(indexes).chain(calls).chain(self.change.as_ref().map(|change| change.step))
    }
}

impl ServerState {
    /// Fences the server, or restarts the wait before it may return.
    pub(crate) fn fence(&mut self, env: &Env) {
        if self.health == Health::Up {
            self.outage = Step(env.random());
        }
        (self.health, self.step) = (Health::Fenced, Step(env.random()));
    }
}

impl IndexState {
    pub(crate) fn is(&self, spec: &IndexSpec) -> bool {
        self.columns == spec.columns && self.route == spec.route
    }

    pub(crate) fn enter(&mut self, phase: Phase, env: &Env) {
        (self.phase, self.step) = (phase, Step(env.random()));
    }
}
