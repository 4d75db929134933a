//! Picks the next write. Even ids hold counters; odd ones are deleted and inserted.

use super::{Role, Worker};
use crate::history::{Cause, Index, LEASE, Route, now};
use crate::tables::{Database, Setup, keys};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Increment,
    ChangeTeam,
    ChangeHandle,
    InsertOrDelete,
    /// Has a trigger change the team.
    Transfer,
    /// Deletes the row's parent, and puts that back.
    Cascade,
    /// Raw SQL that is declared to write any row.
    TableWide,
}

#[derive(Clone, Copy)]
pub(super) struct Write {
    pub(super) route: Route,
    pub(super) kind: Kind,
    pub(super) group: i64,
    pub(super) id: i64,
    pub(super) handle: i64,
    pub(super) team: i64,
}

impl Kind {
    pub(super) fn cause(self) -> Cause {
        match self {
            Self::Transfer => Cause::Trigger,
            Self::Cascade => Cause::Cascade,
            _ => Cause::Statement,
        }
    }
}

impl<DB: Database> Worker<DB> {
    /// `None` if it is not this writer's turn.
    pub(super) fn plan(&self) -> Option<Write> {
        let (route, group) = (self.pick_route()?, self.pick_group());
        let kind = match self.pick(0..1000) {
            // Rare, since with no change log it empties the cache, and with it whatever was stale.
            0 if route == Route::Builder => Kind::TableWide,
            0..350 => Kind::Increment,
            350..470 if self.setup == Setup::Followed => Kind::Transfer,
            350..600 => Kind::ChangeTeam,
            600..730 => Kind::ChangeHandle,
            730..900 => Kind::InsertOrDelete,
            _ => Kind::Cascade,
        };
        let [id, handle, team] = Index::ALL.map(|index| self.pick(keys(index, group)));
        let id = match kind {
            Kind::Increment => id & !1,
            Kind::InsertOrDelete | Kind::Cascade => id | 1,
            _ => id,
        };
        Some(Write { route, kind, group, id, handle, team })
    }

    fn pick_route(&self) -> Option<Route> {
        match self.role {
            Role::Reader => None,
            Role::PlainWriter => Some(Route::Plain),
            Role::SyncingWriter => self.may_relay().then_some(Route::Synced),
            Role::Rogue => Some(Route::Synced),
            Role::Writer if self.setup == Setup::SoleWriter => Some(Route::Builder),
            Role::Writer => Some(match self.pick(0..10) {
                0..2 => Route::Lent,
                2..4 if self.may_relay() => Route::Adopted,
                _ => Route::Builder,
            }),
        }
    }

    /// A sync or an adopted commit relays everyone's records. So all processes go without them for
    /// the same three leases in five, or no plain write would be left for a lease. Each makes its
    /// first at once, so that a short run has some.
    fn may_relay(&self) -> bool {
        !self.has_relayed.get() || now() / LEASE.as_nanos() as u64 % 5 < 2
    }
}
