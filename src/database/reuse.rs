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

/// How long an idle connection is kept from the pool.
const LINGER: Duration = Duration::from_millis(5);

/// After this long it goes back even if it is busy, so that the pool's hooks and limits apply.
const TENURE: Duration = Duration::from_millis(100);

pub(super) struct Reuse<DB: Database> {
    pool: Pool<DB>,
    hand_back: fn(Holder<DB>),
    state: Mutex<State<DB>>,
}

struct State<DB: Database> {
    /// The oldest first.
    idle: Vec<Idle<DB>>,
    /// One linger after the last use ended.
    busy_until: Instant,
    has_sweeper: bool,
}

struct Idle<DB: Database> {
    holder: Holder<DB>,
    lingers_until: Instant,
    tenure_ends: Instant,
}

/// Where a connection may be kept after its use, and until when.
pub(super) struct Tenure<DB: Database> {
    home: Arc<Reuse<DB>>,
    ends: Instant,
}

impl<DB: Database> Reuse<DB> {
    pub(super) fn new(pool: Pool<DB>, hand_back: fn(Holder<DB>)) -> Arc<Self> {
        let state = State { idle: Vec::new(), busy_until: Instant::now(), has_sweeper: false };
        Arc::new(Self { pool, hand_back, state: Mutex::new(state) })
    }

    /// Whether nobody can be waiting for a connection.
    fn has_room(&self) -> bool {
        let pool = &self.pool;
        !pool.is_closed()
            && (pool.num_idle() > 0 || pool.size() < pool.options().get_max_connections())
    }

    /// A kept connection if there is one, and the terms for it or for one from the pool. If the
    /// caller would have to wait for that, `other` gives up those that it keeps.
    pub(super) fn take(self: &Arc<Self>, other: &Self) -> (Option<Holder<DB>>, Tenure<DB>) {
        let (now, home, mut state) = (Instant::now(), self.clone(), self.state.lock());
        if let Some(idle) = state.idle.pop_if(|idle| now < idle.lingers_until) {
            return (Some(idle.holder), Tenure { home, ends: idle.tenure_ends });
        }
        // After a pause, another pause is likelier than another use.
        let ends = if now < state.busy_until { now + TENURE } else { now };
        drop(state);
        if !self.has_room() {
            other.release(&mut other.state.lock(), |_| true);
        }
        (None, Tenure { home, ends })
    }

    fn release(&self, state: &mut State<DB>, is_due: impl Fn(&Idle<DB>) -> bool) {
        state
            .idle
            .extract_if(.., |idle| is_due(idle))
            .for_each(|idle| (self.hand_back)(idle.holder));
    }
}

impl<DB: Database> Tenure<DB> {
    pub(super) fn lasts(&self) -> bool {
        Instant::now() < self.ends && self.home.has_room()
    }

    pub(super) fn ended(self) -> Self {
        Self { ends: Instant::now(), ..self }
    }

    /// Notes the end of a use, and keeps its connection if that is given.
    pub(super) fn end(&self, holder: Option<Holder<DB>>) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let mut state = self.home.state.lock();
        let lingers_until = Instant::now() + LINGER;
        state.busy_until = lingers_until;
        let Some(holder) = holder else { return };
        state.idle.push(Idle { holder, lingers_until, tenure_ends: self.ends });
        if !std::mem::replace(&mut state.has_sweeper, true) {
            drop(state);
            runtime.spawn(Sweeper(Some(self.home.clone())).run());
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
        home.release(state, |idle| idle.lingers_until <= now);
        let next = state.idle.first().map_or(state.busy_until, |idle| idle.lingers_until);
        state.has_sweeper = now < next;
        state.has_sweeper.then_some(next)
    }
}

impl<DB: Database> Drop for Sweeper<DB> {
    fn drop(&mut self) {
        if let Some(home) = &self.0 {
            let state = &mut *home.state.lock();
            home.release(state, |_| true);
            state.has_sweeper = false;
        }
    }
}
