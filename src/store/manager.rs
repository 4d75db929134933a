//! The one connection to a server: made on demand, replaced when it breaks or goes silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Identity, Op, Reply, Result, StoreError, unavailable, within};

/// A multiplexed connection in one protocol. Dropping it closes it.
pub(super) trait Connection: Sized + Send + Sync + 'static {
    /// What it takes to find the server.
    type Target: Send + Sync + 'static;

    fn open(target: &Self::Target) -> impl Future<Output = Result<Self>> + Send;

    fn is_closed(&self) -> bool;

    fn identify(&self) -> impl Future<Output = Result<Identity>> + Send;

    fn run(&self, ops: &[Op<'_>]) -> impl Future<Output = Result<Vec<Reply>>> + Send;
}

/// The identity of a session whose server has none. No view expects it.
const UNIDENTIFIED: Identity = 0;

struct Session<C> {
    connection: C,
    identity: AtomicU64,
}

impl<C: Connection> Session<C> {
    async fn open(target: &C::Target) -> Result<Arc<Self>> {
        let connection = C::open(target).await?;
        let identity = AtomicU64::new(or_unidentified(connection.identify().await)?);
        Ok(Arc::new(Self { connection, identity }))
    }
}

type Attempt<C> = Shared<BoxFuture<'static, Result<Arc<Session<C>>>>>;

/// Calls have no timer here. [`Server`](super::Server) has the one timer of a call, and drops the
/// call when it fires; the manager sees that, and replaces the connection.
pub(super) struct Manager<C: Connection> {
    pub(super) target: C::Target,
    pub(super) timeout: Duration,
    current: ArcSwapOption<Session<C>>,
    /// With the time at which it started.
    attempt: Mutex<Option<(Attempt<C>, Instant)>>,
}

impl<C: Connection> Manager<C> {
    pub(super) fn new(target: C::Target, timeout: Duration) -> Arc<Self> {
        Arc::new(Self { target, timeout, current: Default::default(), attempt: Mutex::new(None) })
    }

    pub(super) async fn run(
        self: &Arc<Self>,
        expect: Option<Identity>,
        ops: &[Op<'_>],
    ) -> Result<Vec<Reply>> {
        let call = self.call(expect).await?;
        let result = call.connection().run(ops).await;
        call.finish(result)
    }

    pub(super) async fn identify(self: &Arc<Self>) -> Result<Identity> {
        let call = self.call(None).await?;
        let result = call.connection().identify().await;
        let held = or_unidentified(result.clone());
        if let Ok(identity) = held {
            call.session.identity.store(identity, Ordering::Release);
        }
        call.finish(held).and(result)
    }

    pub(super) async fn call(self: &Arc<Self>, expect: Option<Identity>) -> Result<Call<'_, C>> {
        let started = Instant::now();
        let session = match self.usable() {
            Some(session) => session,
            None => self.connect().await?,
        };
        if expect.is_some_and(|expect| expect != session.identity.load(Ordering::Acquire)) {
            return Err(StoreError::WrongServer);
        }
        Ok(Call { manager: self, session, unanswered_since: Some(started) })
    }

    fn usable(&self) -> Option<Arc<Session<C>>> {
        self.current.load_full().filter(|session| !session.connection.is_closed())
    }

    /// Joins the attempt under way, or starts one. It is a task, so that it outlives its starter.
    fn connect(self: &Arc<Self>) -> Attempt<C> {
        let mut attempt = self.attempt.lock();
        if let Some(session) = self.usable() {
            return std::future::ready(Ok(session)).boxed().shared();
        }
        // An attempt that is overdue lost its runtime before it could clear itself.
        if let Some((attempt, started)) = &*attempt
            && started.elapsed() <= self.timeout
        {
            return attempt.clone();
        }
        let (manager, started) = (self.clone(), Instant::now());
        let task = tokio::spawn(async move {
            let result = within(manager.timeout, Session::open(&manager.target)).await;
            let mut attempt = manager.attempt.lock();
            if attempt.take_if(|(_, current)| *current == started).is_some() {
                manager.current.store(result.as_ref().ok().cloned());
            }
            result
        });
        let shared = task.map(|joined| joined.unwrap_or_else(|e| Err(unavailable(e))));
        attempt.insert((shared.boxed().shared(), started)).0.clone()
    }
}

/// A server that cannot be identified keeps its connection, for commands that expect no identity.
fn or_unidentified(answer: Result<Identity>) -> Result<Identity> {
    match answer {
        Err(StoreError::Unidentified(_)) => Ok(UNIDENTIFIED),
        answer => answer,
    }
}

/// One use of the connection.
pub(super) struct Call<'a, C: Connection> {
    manager: &'a Manager<C>,
    session: Arc<Session<C>>,
    unanswered_since: Option<Instant>,
}

impl<C: Connection> Call<'_, C> {
    pub(super) fn connection(&self) -> &C {
        &self.session.connection
    }

    pub(super) fn finish<T>(mut self, result: Result<T>) -> Result<T> {
        self.unanswered_since = None;
        if result.is_err() {
            self.retire();
        }
        result
    }

    /// Other calls on the connection may still be answered. It closes with the last of them.
    fn retire(&self) {
        self.manager.current.compare_and_swap(&self.session, None);
    }
}

impl<C: Connection> Drop for Call<'_, C> {
    fn drop(&mut self) {
        // The caller's timer started a little before this call did.
        let patience = self.manager.timeout / 4 * 3;
        if self.unanswered_since.is_some_and(|since| since.elapsed() >= patience) {
            self.retire();
        }
    }
}

/// Turns the first command that failed into an error of the whole batch.
pub(super) fn require_success(replies: Vec<Reply>) -> Result<()> {
    replies.into_iter().try_for_each(|reply| match reply {
        Reply::Failed(cause) => Err(unavailable(cause)),
        _ => Ok(()),
    })
}
