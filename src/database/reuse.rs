//! Lets uses of the database that follow each other closely stay on one of the pool's connections.
//!
//! A pool pings a connection as it is taken and again as it is returned, and on MySQL we must also
//! end whatever transaction it was left in. A connection that only we have used since needs none of that.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::{Database, Pool};
use tokio::time::Instant;

use super::connection::Holder;
use super::line::{Errand, Line, TURNS};

/// How long an idle connection is kept from the pool.
const LINGER: Duration = Duration::from_millis(5);

/// After this long it goes back even if it is busy, so that the pool's hooks and limits apply.
const TENURE: Duration = Duration::from_millis(100);

pub(super) struct Reuse<DB: Database> {
    pool: Pool<DB>,
    hand_back: fn(Holder<DB>),
    line: Line<Kept<DB>>,
    state: Mutex<State<DB>>,
}

struct State<DB: Database> {
    /// With the time until which each lingers, the oldest first.
    idle: Vec<(Kept<DB>, Instant)>,
    /// One linger after the last use ended.
    busy_until: Instant,
    has_sweeper: bool,
}

/// A connection between two uses. Dropping it hands it back.
pub(super) struct Kept<DB: Database> {
    holder: Option<Holder<DB>>,
    hand_back: fn(Holder<DB>),
    terms: Terms,
}

#[derive(Clone, Copy)]
struct Terms {
    ends: Instant,
    /// How often it may still be handed on to a waiter.
    turns: usize,
}

/// Where a connection may be kept after its use, and for how long.
pub(super) struct Tenure<DB: Database> {
    home: Arc<Reuse<DB>>,
    terms: Terms,
}

impl<DB: Database> Reuse<DB> {
    pub(super) fn new(pool: Pool<DB>, hand_back: fn(Holder<DB>)) -> Arc<Self> {
        let state = State { idle: Vec::new(), busy_until: Instant::now(), has_sweeper: false };
        Arc::new(Self { pool, hand_back, line: Line::new(), state: Mutex::new(state) })
    }

    /// Whether nobody can be waiting for a connection.
    fn has_room(&self) -> bool {
        let pool = &self.pool;
        !pool.is_closed()
            && (pool.num_idle() > 0 || pool.size() < pool.options().get_max_connections())
    }

    /// A kept connection, or else an errand to hold while one is taken from the pool. If the
    /// caller has to wait, `other` gives up those that it keeps.
    pub(super) async fn take(
        self: &Arc<Self>,
        other: &Self,
    ) -> Result<(Holder<DB>, Tenure<DB>), Errand<'_, Kept<DB>>> {
        let idle = self.state.lock().idle.pop_if(|(_, until)| Instant::now() < *until);
        let mut kept = match idle {
            Some((kept, _)) => kept,
            None if self.has_room() => {
                self.line.dismiss();
                return Err(self.line.errand());
            }
            None => {
                other.state.lock().idle.clear();
                self.line.wait().await?
            }
        };
        let holder = kept.holder.take().ok_or_else(|| self.line.errand())?;
        Ok((holder, Tenure { home: self.clone(), terms: kept.terms }))
    }

    /// Whether a use has ended since one linger before `time`.
    pub(super) fn was_busy(&self, time: Instant) -> bool {
        time < self.state.lock().busy_until
    }

    /// For a connection that has just come from the pool, and was `asked` for then.
    pub(super) fn tenure(self: &Arc<Self>, asked: Instant) -> Tenure<DB> {
        // After a pause, another pause is likelier than another use.
        let is_busy = self.was_busy(asked) || self.line.is_due();
        let ends = if is_busy { Instant::now() + TENURE } else { asked };
        Tenure { home: self.clone(), terms: Terms { ends, turns: TURNS - 1 } }
    }
}

impl<DB: Database> Drop for Kept<DB> {
    fn drop(&mut self) {
        self.holder.take().map(self.hand_back);
    }
}

impl<DB: Database> Tenure<DB> {
    pub(super) fn has_time(&self) -> bool {
        Instant::now() < self.terms.ends
    }

    /// Whether its connection would be kept if its use ended now.
    pub(super) fn lasts(&self) -> bool {
        self.has_time() && (self.home.has_room() || self.may_hand_on())
    }

    fn may_hand_on(&self) -> bool {
        self.terms.turns > 0 && self.home.line.is_due() && !self.home.pool.is_closed()
    }

    pub(super) fn ended(mut self) -> Self {
        self.terms.ends = Instant::now();
        self
    }

    /// Notes the end of a use, and keeps its connection or hands it on, if that is given.
    pub(super) fn end(&self, holder: Option<Holder<DB>>) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (home, lingers_until) = (&self.home, Instant::now() + LINGER);
        let mut kept = holder.map(|holder| Kept {
            holder: Some(holder),
            hand_back: home.hand_back,
            terms: self.terms,
        });
        if let Some(mut next) = kept.take_if(|_| self.may_hand_on()) {
            next.terms.turns -= 1;
            kept = home.line.hand_on(next).err();
        }
        let kept = kept.filter(|_| home.has_room());
        let mut state = home.state.lock();
        state.busy_until = state.busy_until.max(lingers_until);
        let Some(kept) = kept else { return };
        let until = state.busy_until;
        state.idle.push((kept, until));
        if !std::mem::replace(&mut state.has_sweeper, true) {
            drop(state);
            runtime.spawn(Sweeper(Some(home.clone())).run());
        }
    }
}

/// Hands connections back once they have lingered, and all of them if its runtime ends.
struct Sweeper<DB: Database>(Option<Arc<Reuse<DB>>>);

impl<DB: Database> Sweeper<DB> {
    async fn run(mut self) {
        while let Some(next) = self.sweep() {
            tokio::time::sleep_until(next).await;
        }
        self.0 = None;
    }

    fn sweep(&self) -> Option<Instant> {
        let home = self.0.as_ref()?;
        let (state, now) = (&mut *home.state.lock(), Instant::now());
        state.idle.retain(|(_, until)| now < *until);
        let next = state.idle.first().map_or(state.busy_until, |(_, until)| *until);
        state.has_sweeper = now < next;
        state.has_sweeper.then_some(next)
    }
}

impl<DB: Database> Drop for Sweeper<DB> {
    fn drop(&mut self) {
        if let Some(home) = &self.0 {
            let state = &mut *home.state.lock();
            state.idle.clear();
            state.has_sweeper = false;
        }
    }
}
