//! The shared state, arranged for lookups.

use super::clients::Clients;
use super::control::{Reading, digest};
use super::env::Uptime;
use super::state::{Health, Mode, Phase, State};
use super::view::View;
use crate::change_log::EVERY_TABLE;
use crate::ids::{Digest, Epoch, IndexId, Revision, Stamp, Step, TableEpoch};
use crate::routing::{RoutedServer, Router, combine};
use crate::schema::key::IndexSpec;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Views share one until the state changes.
#[derive(Default)]
pub(crate) struct Layout {
    pub(crate) revision: Option<Revision>,
    pub(crate) state: State,
    pub(super) epochs: BTreeMap<String, TableEpoch>,
    /// When this process first saw each step.
    pub(super) seen: BTreeMap<Step, Uptime>,
    /// When this process first saw the present epoch of each table that it has seen renewed.
    renewed: BTreeMap<String, Uptime>,
    /// When every view has expired that is older than the epochs which this process found already
    /// there. Nothing tells how recently those were renewed.
    pub(crate) found_epochs_settled: Uptime,
    pub(crate) router: Arc<Router>,
    /// In the order of the router's servers.
    pub(super) trust: Vec<ServerTrust>,
    indexes: foldhash::HashMap<IndexId, IndexView>,
    tables: BTreeMap<String, Vec<Arc<IndexSpec>>>,
}

impl std::ops::Deref for Layout {
    type Target = Router;

    #[inline]
    fn deref(&self) -> &Router {
        &self.router
    }
}

pub(super) struct ServerTrust {
    pub(super) health: Health,
    pub(super) epoch: Epoch,
    /// Unless it is up: when the last view that showed it up has expired.
    unread_from: Uptime,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct IndexView {
    pub(crate) mode: Mode,
    /// Whether every writer marks it.
    pub(crate) active: bool,
    /// Changes with every epoch that the index depends on.
    pub(crate) stamp: Stamp,
}

impl IndexView {
    #[inline]
    pub(crate) fn is_read(&self) -> bool {
        self.active && matches!(self.mode, Mode::On | Mode::Shadow)
    }
}

impl Layout {
    pub(super) fn new(
        state: State,
        reading: &Reading,
        previous: &View,
        now: Uptime,
        clients: &Clients,
    ) -> Self {
        let (revision, epochs) = (reading.revision, reading.epochs.clone());
        let seen: BTreeMap<_, _> = state
            .steps()
            .map(|step| (step, previous.seen.get(&step).copied().unwrap_or(now)))
            .collect();
        let trust = state.servers.values().map(|server| ServerTrust {
            health: server.health,
            epoch: server.epoch,
            unread_from: seen[&server.outage] + Duration::from_millis(state.lease_ms),
        });
        let trust = trust.collect();
        let servers = state.servers.iter().map(|(name, server)| RoutedServer {
            name: name.clone(),
            client: clients.get(name),
            identity: server.identity,
        });
        let rings = [&state.ring].into_iter().chain(state.change.as_ref().map(|it| &it.other));
        let namespace = format!("{:016x}", state.namespace);
        let router = Router::new(&namespace, servers.collect(), rings, previous).into();

        let (mut indexes, mut tables) = (foldhash::HashMap::default(), BTreeMap::new());
        let epoch = |table: &str| epochs.get(table).map_or(0, |epoch| epoch.0.cast_unsigned());
        for (name, table) in &state.tables {
            let stamp = [epoch(EVERY_TABLE), epoch(name), table.epoch.0]
                .into_iter()
                .fold(state.epoch.0, combine);
            let specs = table.indexes.iter().map(|index| {
                let spec = IndexSpec::routed(name, index.columns.clone(), index.route.clone());
                let active = index.phase == Phase::Active;
                let stamp = Stamp(combine(stamp, index.epoch.0));
                indexes.insert(spec.id, IndexView { mode: table.mode, active, stamp });
                Arc::new(spec)
            });
            tables.insert(name.clone(), specs.collect());
        }
        let renewed = epochs.iter().filter_map(|(table, epoch)| {
            let unchanged = previous.epochs.get(table)? == epoch;
            Some((table.clone(), if unchanged { *previous.renewed.get(table)? } else { now }))
        });
        let renewed = renewed.collect();
        // A row that appears under a valid view is too new for its table to have been read.
        let has_found = !previous.is_valid(now)
            && epochs.keys().any(|table| !previous.epochs.contains_key(table));
        let found_epochs_settled = match has_found {
            true => now + Duration::from_millis(state.lease_ms),
            false => previous.found_epochs_settled,
        };
        Self {
            revision,
            state,
            epochs,
            seen,
            renewed,
            found_epochs_settled,
            router,
            trust,
            indexes,
            tables,
        }
    }

    pub(crate) fn digest(&self) -> Digest {
        digest(self.revision, &self.epochs)
    }

    /// When every view that is older than this one's fences, and its epochs for `tables`, has expired.
    pub(crate) fn settled_from<'a>(&self, tables: impl Iterator<Item = &'a str>) -> Uptime {
        let cached: Vec<_> = tables.filter(|table| !self.indexes_of(table).is_empty()).collect();
        if cached.is_empty() {
            return Uptime::ZERO;
        }
        let renewals =
            cached.into_iter().chain([EVERY_TABLE]).filter_map(|table| self.renewed.get(table));
        let fences = self.trust.iter().filter(|server| server.health != Health::Up);
        let waits = renewals
            .map(|seen| *seen + self.lease())
            .chain(fences.map(|server| server.unread_from));
        waits.max().unwrap_or_default()
    }

    pub(crate) fn health(&self, server: usize) -> Health {
        self.trust[server].health
    }

    pub(crate) fn ring_is_settled(&self) -> bool {
        self.state.change.is_none() && self.state.ring.vnodes().eq(&self.state.wanted)
    }

    pub(crate) fn lease(&self) -> Duration {
        Duration::from_millis(self.state.lease_ms)
    }

    /// As the control table has it, whatever is in the change log.
    #[inline]
    pub(crate) fn stored_index(&self, id: IndexId) -> Option<IndexView> {
        self.indexes.get(&id).copied()
    }

    /// The indexes that a write to `table` must mark, whichever build declares them.
    pub(crate) fn indexes_of(&self, table: &str) -> &[Arc<IndexSpec>] {
        self.tables.get(table).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn modes(&self) -> impl Iterator<Item = (&str, Mode)> {
        self.state.tables.iter().map(|(name, table)| (name.as_str(), table.mode))
    }

    /// The virtual nodes that the ring has or is about to have.
    pub(crate) fn vnodes(&self) -> &[String] {
        &self.state.wanted
    }
}
