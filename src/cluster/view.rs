//! A process's reading of the control table, which it may act on for one lease.

use std::sync::Arc;

use super::env::Uptime;
use super::layout::{IndexView, Layout};
use super::state::Health;
use super::unrelayed::Unrelayed;
use crate::ids::{IndexId, Stamp};
use crate::routing::combine;

#[derive(Default)]
pub(crate) struct View {
    /// Counted from when the poll began, so the view can be no older than a lease.
    pub(super) expires: Uptime,
    /// The database's clock, and when it was read.
    pub(super) clock: (u64, Uptime),
    pub(crate) layout: Arc<Layout>,
    pub(super) unrelayed: Option<Box<Unrelayed>>,
}

impl View {
    #[inline]
    pub(crate) fn is_valid(&self, now: Uptime) -> bool {
        now < self.expires
    }

    /// The records that were in the change log, unless there were none.
    #[inline]
    pub(crate) fn unrelayed(&self) -> Option<&Unrelayed> {
        self.unrelayed.as_deref()
    }

    /// It is not active while a record of the change log outdates all of it.
    #[inline]
    pub(crate) fn index(&self, id: IndexId) -> Option<IndexView> {
        let index = self.stored_index(id)?;
        let is_outdated = self.unrelayed().is_some_and(|records| records.outdates(id));
        Some(IndexView { active: index.active && !is_outdated, ..index })
    }

    /// The stamp that a first-level snapshot must have, once writers know of the table.
    #[inline]
    pub(crate) fn snapshot_stamp(&self, id: IndexId) -> Option<Stamp> {
        let stamp = self.stored_index(id).filter(|index| index.active)?.stamp;
        let records = self.unrelayed().filter(|records| records.outdates(id));
        Some(records.map_or(stamp, |records| Stamp(combine(stamp.0, records.salt))))
    }

    /// Whether a record of the change log names this entry.
    #[inline]
    pub(crate) fn awaits_relay(&self, key: &str) -> bool {
        self.unrelayed().is_some_and(|records| records.logged.names_key(key))
    }

    /// Where an entry is read and the stamp that its value must have, if it can be trusted.
    #[inline]
    pub(crate) fn readable(&self, index: IndexView, key: &str) -> Option<(usize, Stamp)> {
        let place = self.place(key).filter(|_| !self.awaits_relay(key))?;
        let server = self.trust.get(place.server).filter(|server| server.health == Health::Up)?;
        let stamp = Stamp(combine(combine(index.stamp.0, server.epoch.0), place.salt));
        index.is_read().then_some((place.server, stamp))
    }

    /// The time that deadlines in entries are written in.
    pub(crate) fn shared_ms(&self, now: Uptime) -> u64 {
        self.clock.0.saturating_add(now.since(self.clock.1).as_millis() as u64)
    }
}

impl std::ops::Deref for View {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        &self.layout
    }
}
