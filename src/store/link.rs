//! The one connection to a server: made on demand, replaced when it breaks or goes silent.

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Identity, Op, Reply, StoreError};

/// A multiplexed connection in one protocol. Dropping it closes it.
pub(super) trait Connection: Sized + Send + Sync + 'static {
    /// What it takes to find the server.
    type Target: Clone + Send + Sync + 'static;

    fn open(target: &Self::Target) -> impl Future<Output = Result<Self, StoreError>> + Send;

    fn is_closed(&self) -> bool;

    fn identify(&self) -> impl Future<Output = Result<Identity, StoreError>> + Send;

    fn run(&self, ops: &[Op<'_>]) -> impl Future<Output = Result<Vec<Reply>, StoreError>> + Send;
}

/// The identity of a session whose server has none. No view expects it.
const UNIDENTIFIED: Identity = 0;

struct Session<C> {
    connection: C,
    identity: AtomicU64,
}

type Attempt<C> = Shared<BoxFuture<'static, Result<Arc<Session<C>>, StoreError>>>;

struct Slot<C> {
    current: ArcSwapOption<Session<C>>,
    /// With the time at which it started.
    attempt: Mutex<Option<(Attempt<C>, Instant)>>,
}

/// Calls have no timer here. [`Server`](super::Server) has the one timer of a call, and drops the
/// call when it fires; a link sees that, and replaces the connection.
pub(super) struct Link<C: Connection> {
    pub(super) target: C::Target,
    pub(super) timeout: Duration,
    slot: Arc<Slot<C>>,
}

impl<C: Connection> Link<C> {
    pub(super) fn new(target: C::Target, timeout: Duration) -> Self {
        let slot = Slot { current: ArcSwapOption::empty(), attempt: Mutex::new(None) };
        Self { target, timeout, slot: Arc::new(slot) }
    }

    pub(super) async fn run(
        &self,
        expect: Option<Identity>,
        ops: &[Op<'_>],
    ) -> Result<Vec<Reply>, StoreError> {
        let call = self.call(expect).await?;
        let result = call.connection().run(ops).await;
        call.finish(result)
    }

    pub(super) async fn identify(&self) -> Result<Identity, StoreError> {
        let call = self.call(None).await?;
        let result = call.connection().identify().await;
        let held = held_to(result.clone());
        if let Ok(identity) = held {
            call.session.identity.store(identity, Ordering::Release);
        }
        call.finish(held).and(result)
    }

    pub(super) async fn call(&self, expect: Option<Identity>) -> Result<Call<'_, C>, StoreError> {
        let started = Instant::now();
        let session = match self.usable() {
            Some(session) => session,
            None => self.connect().await?,
        };
        if expect.is_some_and(|expect| expect != session.identity.load(Ordering::Acquire)) {
            return Err(StoreError::WrongServer);
        }
        Ok(Call { link: self, session, unanswered_since: Some(started) })
    }

    fn usable(&self) -> Option<Arc<Session<C>>> {
        self.slot.current.load_full().filter(|session| !session.connection.is_closed())
    }

    /// Joins the attempt under way, or starts one. It is a task, so that it outlives its starter.
    fn connect(&self) -> Attempt<C> {
        let mut attempt = self.slot.attempt.lock();
        if let Some(session) = self.usable() {
            return std::future::ready(Ok(session)).boxed().shared();
        }
        // An attempt that is overdue lost its runtime before it could clear the slot.
        if let Some((attempt, started)) = &*attempt
            && started.elapsed() <= self.timeout
        {
            return attempt.clone();
        }
        let (slot, target, timeout) = (self.slot.clone(), self.target.clone(), self.timeout);
        let started = Instant::now();
        let task = tokio::spawn(async move {
            let result = within(timeout, async {
                let connection = C::open(&target).await?;
                let identity = AtomicU64::new(held_to(connection.identify().await)?);
                Ok(Arc::new(Session { connection, identity }))
            })
            .await;
            let mut attempt = slot.attempt.lock();
            if attempt.take_if(|(_, current)| *current == started).is_some() {
                slot.current.store(result.as_ref().ok().cloned());
            }
            result
        });
        let shared = task.map(|joined| joined.unwrap_or_else(|e| Err(unavailable(e))));
        attempt.insert((shared.boxed().shared(), started)).0.clone()
    }
}

/// A server that cannot be identified keeps its connection, for commands that expect no identity.
fn held_to(answer: Result<Identity, StoreError>) -> Result<Identity, StoreError> {
    match answer {
        Err(StoreError::Unidentified(_)) => Ok(UNIDENTIFIED),
        answer => answer,
    }
}

/// One use of the connection.
pub(super) struct Call<'a, C: Connection> {
    link: &'a Link<C>,
    session: Arc<Session<C>>,
    unanswered_since: Option<Instant>,
}

impl<C: Connection> Call<'_, C> {
    pub(super) fn connection(&self) -> &C {
        &self.session.connection
    }

    pub(super) fn finish<T>(mut self, result: Result<T, StoreError>) -> Result<T, StoreError> {
        self.unanswered_since = None;
        if result.is_err() {
            self.retire();
        }
        result
    }

    /// Other calls on the connection may still be answered. It closes with the last of them.
    fn retire(&self) {
        self.link.slot.current.compare_and_swap(&self.session, None);
    }
}

impl<C: Connection> Drop for Call<'_, C> {
    fn drop(&mut self) {
        // The caller's timer started a little before this call did.
        let patience = self.link.timeout / 4 * 3;
        if self.unanswered_since.is_some_and(|since| since.elapsed() >= patience) {
            self.retire();
        }
    }
}

pub(super) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    tokio::time::timeout(timeout, work).await.unwrap_or(Err(StoreError::Timeout))
}

pub(super) fn unavailable(cause: impl ToString) -> StoreError {
    StoreError::Unavailable(cause.to_string())
}
