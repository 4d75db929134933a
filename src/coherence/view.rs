//! A process's reading of the control table, which it may act on for one lease.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::env::{Instant, combine};
use super::ring::{Ring, Slots};
use super::route::{destination, occupant};
use super::state::{FORMAT, Health, Mode, Phase, ServerState, State};
use super::{EVERY_TABLE, digest};
use crate::schema::key::IndexSpec;
use crate::store::{Identity, Server, StoreError};

#[derive(Default)]
pub(crate) struct View {
    /// Counts this process's polls.
    pub(super) poll: u64,
    /// Counted from when the poll began, so the view can be no older than a lease.
    pub(super) expires: Instant,
    /// The database's clock, and when it was read.
    pub(super) clock: (u64, Instant),
    pub(super) layout: Arc<Layout>,
}

impl View {
    /// A ring of these servers that no database knows of. It serves only last-level values.
    pub(crate) fn fixed(
        servers: BTreeMap<String, Arc<Server>>,
        seats: Vec<String>,
        prefix: &str,
    ) -> Self {
        let mut state = State::default();
        state.ring.members.extend(seats.into_iter().map(|seat| (seat, 0)));
        for name in servers.keys() {
            let server = ServerState {
                identity: None,
                health: Health::Up,
                epoch: 0,
                outage: 0,
                step: 0,
                seen_ms: 0,
            };
            state.servers.insert(name.clone(), server);
        }
        let open = |name: &str| servers.get(name).cloned().ok_or(StoreError::WrongServer);
        let layout =
            Layout::new(None, state, BTreeMap::new(), &Layout::default(), Instant::ZERO, open);
        Self {
            layout: Arc::new(Layout { prefix: format!("rd{FORMAT}:{prefix}:"), ..layout }),
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn is_valid(&self, now: Instant) -> bool {
        now < self.expires
    }

    /// The time that deadlines in entries are written in.
    pub(super) fn shared_ms(&self, now: Instant) -> u64 {
        self.clock.0.saturating_add(now.saturating_sub(self.clock.1).as_millis() as u64)
    }
}

impl std::ops::Deref for View {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        &self.layout
    }
}

/// The shared state, arranged for lookups. Views share one until the state changes.
#[derive(Default)]
pub(crate) struct Layout {
    pub(super) revision: Option<i64>,
    pub(super) state: State,
    pub(super) epochs: BTreeMap<String, i64>,
    /// When this process first saw each step.
    pub(super) seen: BTreeMap<u64, Instant>,
    /// When this process first saw the present epoch of each table that it has seen renewed.
    renewed: BTreeMap<String, Instant>,
    /// Starts every key of this database.
    pub(crate) prefix: String,
    pub(crate) servers: Vec<ServerView>,
    /// The ring that is read, and during a change the one that is only marked.
    rings: Vec<Routes>,
    indexes: foldhash::HashMap<u64, IndexView>,
    tables: BTreeMap<String, Vec<Arc<IndexSpec>>>,
}

pub(crate) struct ServerView {
    pub(crate) name: String,
    /// Why not, if this build cannot speak to it.
    pub(crate) server: Result<Arc<Server>, StoreError>,
    pub(crate) health: Health,
    pub(super) identity: Option<Identity>,
    epoch: u64,
    /// Unless it is up: when the last view that showed it up has expired.
    unread_from: Instant,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct IndexView {
    pub(crate) mode: Mode,
    /// Whether every writer marks it.
    pub(crate) active: bool,
    /// Changes with every epoch that the index depends on.
    pub(crate) stamp: u64,
}

impl IndexView {
    #[inline]
    pub(crate) fn is_read(&self) -> bool {
        self.active && matches!(self.mode, Mode::On | Mode::Shadow)
    }
}

struct Routes {
    ring: Ring,
    sets: Arc<[(String, Slots)]>,
    /// For each of the ring's members, a position in [`Layout::servers`].
    servers: Vec<usize>,
}

/// Where a key lives.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub(crate) server: usize,
    /// Changes whenever the key moves.
    pub(crate) salt: u64,
}

impl Layout {
    pub(super) fn new(
        revision: Option<i64>,
        state: State,
        epochs: BTreeMap<String, i64>,
        previous: &Self,
        now: Instant,
        open: impl Fn(&str) -> Result<Arc<Server>, StoreError>,
    ) -> Self {
        let seen: BTreeMap<_, _> = state
            .steps()
            .map(|step| (step, previous.seen.get(&step).copied().unwrap_or(now)))
            .collect();
        let servers = state.servers.iter().map(|(name, server)| ServerView {
            name: name.clone(),
            server: open(name),
            health: server.health,
            identity: server.identity,
            epoch: server.epoch,
            unread_from: seen[&server.outage] + Duration::from_millis(state.lease_ms),
        });
        let servers: Vec<_> = servers.collect();
        let rings = [Some(&state.ring), state.change.as_ref().map(|change| &change.other)];
        let rings = rings.into_iter().flatten().map(|ring| {
            let known = previous.rings.iter().find(|routes| routes.ring == *ring);
            let position = |seat: &String| servers.iter().position(|s| s.name == occupant(seat).1);
            let sets = || {
                let names: BTreeSet<_> = ring.members.keys().map(|seat| occupant(seat).0).collect();
                names.into_iter().map(|set| (set.to_owned(), Slots::new(ring, set))).collect()
            };
            Routes {
                ring: ring.clone(),
                sets: known.map_or_else(sets, |known| known.sets.clone()),
                servers: ring.members.keys().map_while(position).collect(),
            }
        });
        let rings = rings.collect();

        let (mut indexes, mut tables) = (foldhash::HashMap::default(), BTreeMap::new());
        let epoch = |table: &str| epochs.get(table).map_or(0, |epoch| epoch.cast_unsigned());
        for (name, table) in &state.tables {
            let stamp = [epoch(EVERY_TABLE), epoch(name), table.epoch]
                .into_iter()
                .fold(state.epoch, combine);
            let specs = table.indexes.iter().map(|index| {
                let spec = IndexSpec::routed(name, index.columns.clone(), index.route.clone());
                let (active, stamp) = (index.phase == Phase::Active, combine(stamp, index.epoch));
                indexes.insert(spec.id, IndexView { mode: table.mode, active, stamp });
                Arc::new(spec)
            });
            tables.insert(name.clone(), specs.collect());
        }
        let prefix = format!("rd{FORMAT}:{:016x}:", state.namespace);
        let renewed = epochs.iter().filter_map(|(table, epoch)| {
            let unchanged = previous.epochs.get(table)? == epoch;
            Some((table.clone(), if unchanged { *previous.renewed.get(table)? } else { now }))
        });
        let renewed = renewed.collect();
        Self { revision, state, epochs, seen, renewed, prefix, servers, rings, indexes, tables }
    }

    pub(super) fn digest(&self) -> i64 {
        digest(self.revision.into_iter().chain(self.epochs.values().copied()))
    }

    /// When every view that is older than this one's fences, and its epochs for `tables`, has expired.
    pub(super) fn settled_from<'a>(&self, tables: impl Iterator<Item = &'a str>) -> Instant {
        let cached: Vec<_> = tables.filter(|table| !self.indexes_of(table).is_empty()).collect();
        if cached.is_empty() {
            return Instant::ZERO;
        }
        let renewals =
            cached.into_iter().chain([EVERY_TABLE]).filter_map(|table| self.renewed.get(table));
        let fences = self.servers.iter().filter(|server| server.health != Health::Up);
        let waits = renewals
            .map(|seen| *seen + self.lease())
            .chain(fences.map(|server| server.unread_from));
        waits.max().unwrap_or_default()
    }

    /// Where the database is, and which run of it: a [`Reading`](super::Reading)'s `place` and
    /// `incarnation`.
    pub(crate) fn database(&self) -> (u64, u64) {
        (self.state.place, self.state.incarnation)
    }

    pub(crate) fn lease(&self) -> Duration {
        Duration::from_millis(self.state.lease_ms)
    }

    #[inline]
    pub(crate) fn index(&self, id: u64) -> Option<IndexView> {
        self.indexes.get(&id).copied()
    }

    /// The indexes that a write to `table` must mark, whichever build declares them.
    pub(crate) fn indexes_of(&self, table: &str) -> &[Arc<IndexSpec>] {
        self.tables.get(table).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn modes(&self) -> impl Iterator<Item = (&str, Mode)> {
        self.state.tables.iter().map(|(name, table)| (name.as_str(), table.mode))
    }

    /// The seats that the ring has or is about to have.
    pub(crate) fn seats(&self) -> &[String] {
        &self.state.wanted
    }

    /// The positions of the servers that hold any of the set's keys.
    pub(crate) fn servers_in(&self, set: &str) -> BTreeSet<usize> {
        let seats =
            self.rings.iter().flat_map(|routes| routes.ring.members.keys().zip(&routes.servers));
        seats.filter(|(seat, _)| occupant(seat).0 == set).map(|(_, &server)| server).collect()
    }

    /// Where `key` is read. `None` if its set has no servers.
    #[inline]
    pub(crate) fn place(&self, key: &str) -> Option<Place> {
        self.rings.first()?.place(key)
    }

    /// Where `key` is written as well, while the ring changes.
    pub(crate) fn other_place(&self, key: &str) -> Option<Place> {
        let other = self.rings.get(1)?.place(key)?;
        self.place(key).is_none_or(|read| read.salt != other.salt).then_some(other)
    }

    /// Where an entry is read and the stamp that its value must have, if its server is up.
    #[inline]
    pub(super) fn readable(&self, index: IndexView, key: &str) -> Option<(usize, u64)> {
        let place = self.place(key)?;
        let server = self.servers.get(place.server).filter(|server| server.health == Health::Up)?;
        index
            .is_read()
            .then(|| (place.server, combine(combine(index.stamp, server.epoch), place.salt)))
    }

    pub(crate) fn entry_key(&self, key: &str) -> String {
        [&self.prefix, "r:", key].concat()
    }
}

impl Routes {
    #[inline]
    fn place(&self, key: &str) -> Option<Place> {
        let (set, key) = destination(key);
        let slot = self.sets.iter().find(|(name, _)| name == set)?.1.of(key)?;
        Some(Place { server: *self.servers.get(slot.member)?, salt: slot.salt })
    }
}
