//! Callers who wait for another's connection, while the pool has none to give.
//!
//! A caller is either in this line or at the pool, never both: sqlx closes a connection whose
//! `acquire` is dropped half-way.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// How many callers one connection serves before the pool's other users get their turn.
pub(super) const TURNS: usize = 16;

/// The caller at the pool may no longer be polled, so nobody relies on it for longer than this.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Line<T>(Mutex<State<T>>);

struct State<T> {
    /// The oldest first. One whose sender is dropped goes to the pool.
    waiters: VecDeque<oneshot::Sender<T>>,
    at_pool: usize,
}

/// Counts a caller as being at the pool.
pub(super) struct Errand<'a, T>(&'a Line<T>);

impl<T> State<T> {
    fn waiters(&mut self) -> &mut VecDeque<oneshot::Sender<T>> {
        while self.waiters.pop_front_if(|waiter| waiter.is_closed()).is_some() {}
        &mut self.waiters
    }
}

impl<T> Line<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State { waiters: VecDeque::new(), at_pool: 0 }))
    }

    /// Sends the oldest waiter to the pool.
    pub(super) fn dismiss(&self) {
        self.0.lock().waiters().pop_front();
    }

    pub(super) fn errand(&self) -> Errand<'_, T> {
        self.0.lock().at_pool += 1;
        Errand(self)
    }

    /// What another caller hands on, unless too few are at the pool to bring enough for all.
    pub(super) async fn wait(&self) -> Result<T, Errand<'_, T>> {
        let handed = {
            let mut state = self.0.lock();
            if state.waiters().len() >= state.at_pool * TURNS {
                state.at_pool += 1;
                return Err(Errand(self));
            }
            let (waiter, handed) = oneshot::channel();
            state.waiters.push_back(waiter);
            handed
        };
        let handed = tokio::time::timeout(PATIENCE, handed).await;
        handed.ok().and_then(Result::ok).ok_or_else(|| self.errand())
    }

    /// Whether the line is next. Those at the pool are if they are more, so that they do not starve.
    pub(super) fn is_due(&self) -> bool {
        let mut state = self.0.lock();
        state.waiters().len() >= state.at_pool.max(1)
    }

    /// Gives `item` to the oldest waiter, or back if there is none.
    pub(super) fn hand_on(&self, item: T) -> Result<(), T> {
        let waiter = self.0.lock().waiters().pop_front();
        match waiter {
            Some(waiter) => waiter.send(item),
            None => Err(item),
        }
    }
}

impl<T> Drop for Errand<'_, T> {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.at_pool -= 1;
        if state.at_pool == 0 {
            state.waiters().pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::Instant;

    use super::*;

    type Waiter<'a> = futures_util::future::BoxFuture<'a, Result<u8, Errand<'a, u8>>>;

    fn waiter(line: &Line<u8>) -> Waiter<'_> {
        let mut waiter = line.wait().boxed();
        assert!((&mut waiter).now_or_never().is_none());
        waiter
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_who_still_waits_is_served() {
        let line = Line::new();
        let _errand = line.wait().await.unwrap_err();
        let [cancelled, first, second] = [(); 3].map(|()| waiter(&line));
        drop(cancelled);
        assert_eq!([1, 2, 3].map(|item| line.hand_on(item)), [Ok(()), Ok(()), Err(3)]);
        assert_eq!((first.await.ok(), second.await.ok()), (Some(1), Some(2)));
    }

    #[tokio::test(start_paused = true)]
    async fn enough_callers_are_at_the_pool_for_all() {
        let (line, started) = (Line::new(), Instant::now());
        let errand = line.errand();
        let mut waiters: Vec<_> = (0..TURNS).map(|_| waiter(&line)).collect();
        drop((line.wait().await.unwrap_err(), errand));
        let _next = waiters.remove(0).await.unwrap_err();
        assert_eq!(started.elapsed(), Duration::ZERO);
        assert!(waiters.remove(0).await.is_err());
        assert_eq!(started.elapsed(), PATIENCE);
    }

    #[tokio::test(start_paused = true)]
    async fn the_pool_is_next_while_more_wait_there() {
        let line = Line::new();
        assert!(!line.is_due());
        let (_errands, _first) = ([line.errand(), line.errand()], waiter(&line));
        assert!(!line.is_due());
        let _second = waiter(&line);
        assert!(line.is_due());
    }
}
