//! A store with a timeout, retries and a circuit breaker: what the rest of the library calls.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesOrdered, StreamExt};

use super::breaker::Circuit;
use super::warning::Warning;
use super::{Breaker, BreakerState, Identity, Keys, Messages, Op, Reply, Result, Store};
use super::{StoreError, StoreFuture, Token, Tracker, unavailable, within};
use crate::hot_keys::HotKeyOptions;
use crate::observe::{AccessLog, Meter, Observer, Timer, names};

/// A chunk is small enough to finish well within the timeout, and not to hold up other callers.
const CHUNK_OPS: usize = 1024;
const CHUNK_BYTES: usize = 1024 * 1024;

/// A server may refuse one command and take the next, so only time shows that it has recovered.
const REFUSALS_OVER: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct ServerOptions {
    /// For one chunk of a batch, connecting and retries included.
    pub(crate) timeout: Duration,
    /// How often a batch that is safe to repeat is sent again after its connection broke.
    pub(crate) retries: u32,
    pub(crate) breaker: Breaker,
    pub(crate) hot_keys: Option<Tracker>,
    pub(crate) observer: Arc<Observer>,
}

impl ServerOptions {
    pub(crate) const TIMEOUTS: RangeInclusive<Duration> =
        Duration::from_millis(1)..=Duration::from_secs(60);

    pub(crate) fn fault(&self) -> Option<&'static str> {
        (!Self::TIMEOUTS.contains(&self.timeout)).then_some("timeout must be from 1 ms to a minute")
    }

    /// Starts what all servers of one cache or remote report to.
    pub(crate) fn observe(
        &mut self,
        hot_keys: HotKeyOptions,
        log: Option<&AccessLog>,
    ) -> crate::Result<Arc<Observer>> {
        self.observer = Observer::new(log)?;
        self.hot_keys = Some(Tracker::new(hot_keys, &self.observer)?);
        Ok(self.observer.clone())
    }
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_millis(250),
            retries: 1,
            breaker: Breaker::default(),
            hot_keys: None,
            observer: Arc::default(),
        }
    }
}

/// What a call does while the breaker is open.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfOpen {
    Fail,
    Send,
}

/// How the chunks of one batch are sent.
#[derive(Clone, Copy)]
struct Sending {
    expect: Option<Identity>,
    if_open: IfOpen,
    timeout: Duration,
}

pub(crate) struct Server {
    name: String,
    store: Arc<dyn Store>,
    timeout: Duration,
    retries: u32,
    circuit: Circuit,
    breaker_warning: Warning,
    refusal_warning: Warning,
    round_trips: AtomicU64,
    hot_keys: Option<Tracker>,
    observer: Arc<Observer>,
    seconds: Arc<Timer>,
    errors: Arc<Meter>,
}

impl Server {
    pub(crate) fn new(name: &str, store: Arc<dyn Store>, options: &ServerOptions) -> Self {
        let observer = &options.observer;
        Self {
            name: name.to_owned(),
            store,
            timeout: options.timeout,
            retries: options.retries,
            circuit: Circuit::new(name, options.breaker.clone(), observer),
            breaker_warning: Warning::new(format!("the circuit breaker of {name}"), observer),
            refusal_warning: Warning::new(format!("commands to {name}"), observer),
            round_trips: AtomicU64::new(0),
            hot_keys: options.hot_keys.clone(),
            observer: observer.clone(),
            seconds: observer.timer(names::SERVER_SECONDS, [name]),
            errors: observer.counter(names::SERVER_ERRORS, [name]),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// How many chunks [`run`](Self::run) has handed to the store.
    pub(crate) fn round_trips(&self) -> u64 {
        self.round_trips.load(Ordering::Relaxed)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    #[inline]
    pub(crate) fn hot_keys(&self) -> Option<&Tracker> {
        self.hot_keys.as_ref()
    }

    #[inline]
    pub(crate) fn observer(&self) -> &Arc<Observer> {
        &self.observer
    }

    pub(crate) fn breaker_state(&self) -> BreakerState {
        self.circuit.state()
    }

    /// Runs `ops`, in order unless there is an identity to `expect`, and answers each. After an
    /// error, any of them may have run.
    pub(crate) fn run(
        &self,
        expect: Option<Identity>,
        ops: &[Op<'_>],
    ) -> impl Future<Output = Result<Vec<Reply>>> {
        self.run_batch(ops, Sending { expect, if_open: IfOpen::Fail, timeout: self.timeout })
    }

    /// The same, for commands that are worth a timeout even while the breaker is open.
    pub(crate) fn run_despite_breaker(
        &self,
        expect: Option<Identity>,
        ops: &[Op<'_>],
    ) -> impl Future<Output = Result<Vec<Reply>>> {
        self.run_batch(ops, Sending { expect, if_open: IfOpen::Send, timeout: self.timeout })
    }

    async fn run_batch(&self, ops: &[Op<'_>], sending: Sending) -> Result<Vec<Reply>> {
        let _writing = self.hot_keys.as_ref().and_then(|tracker| tracker.writing(ops));
        match ops.len() {
            0 => Ok(Vec::new()),
            all if chunk_length(ops) == all => self.run_chunk(ops, sending).await,
            _ => Box::pin(self.run_chunks(ops, sending)).await,
        }
    }

    async fn run_chunks(&self, mut ops: &[Op<'_>], sending: Sending) -> Result<Vec<Reply>> {
        // Rows' commands are each for another key, so the server can work on one chunk while we
        // prepare the next. Others must keep their order, also through a retry.
        let overlaps = sending.expect.is_some() && self.breaker_state() == BreakerState::Closed;
        let in_flight = if overlaps { 2 } else { 1 };
        let sending = Sending { timeout: sending.timeout * in_flight, ..sending };
        let (mut replies, mut sent) = (Vec::with_capacity(ops.len()), FuturesOrdered::new());
        loop {
            while sent.len() < in_flight as usize && !ops.is_empty() {
                let chunk;
                (chunk, ops) = ops.split_at(chunk_length(ops));
                sent.push_back(self.run_chunk(chunk, sending));
            }
            match sent.next().await {
                None => return Ok(replies),
                // That error would promise that nothing was sent.
                Some(Err(error @ StoreError::WrongServer)) if !replies.is_empty() => {
                    return Err(unavailable(error));
                }
                Some(answers) => replies.extend(answers?),
            }
        }
    }

    /// The health probe, so it goes around the breaker.
    pub(crate) async fn identify(&self) -> Result<Identity> {
        self.refusal_warning.clear_if_older(REFUSALS_OVER);
        self.call(true, self.timeout, || self.store.identify()).await
    }

    /// See [`Store::subscribe`]. It has a connection of its own, so it goes around the breaker.
    pub(crate) async fn subscribe(&self, channel: &str) -> Result<Option<Messages>> {
        self.call(true, self.timeout, || self.store.subscribe(channel)).await
    }

    /// Deletes every item whose key starts with `prefix`. That takes as long as the server has
    /// keys, so the store times each step, and the breaker does not judge it.
    pub(crate) async fn purge(&self, prefix: &str) -> Result<()> {
        if self.breaker_state() == BreakerState::Open {
            return Err(breaker_is_open());
        }
        self.store.purge(prefix).await
    }

    /// See [`Store::list`]. As with a purge, the store times each step.
    pub(crate) async fn list(&self, prefix: &str, each: Keys<'_>) -> Result<()> {
        self.store.list(prefix, each).await
    }

    async fn run_chunk(&self, ops: &[Op<'_>], sending: Sending) -> Result<Vec<Reply>> {
        let Sending { expect, if_open, timeout } = sending;
        // Nothing would be sent, so the breaker must not take it for a sign of health.
        if ops.iter().all(Op::is_publish) && self.store.ignores_publish() {
            return Ok(vec![Reply::Done; ops.len()]);
        }
        let permit = self.circuit.admit();
        if permit.is_none() && if_open == IfOpen::Fail {
            return Err(breaker_is_open());
        }
        self.round_trips.fetch_add(1, Ordering::Relaxed);
        let repeatable = ops.iter().all(Op::is_repeatable);
        let (attempts, started) = (AtomicU64::new(0), Instant::now());
        let attempt = || {
            attempts.fetch_add(1, Ordering::Relaxed);
            self.store.run(expect, ops)
        };
        let result = match self.call(repeatable, timeout, attempt).await {
            Ok(replies) if replies.len() != ops.len() => {
                Err(unavailable("it did not answer each command once"))
            }
            // The first copy of an append may still land, and bring back the bytes that a token names.
            Ok(mut replies) if attempts.into_inner() > 1 => {
                for (op, reply) in ops.iter().zip(&mut replies) {
                    if let (Op::Append { .. }, Reply::Found(_, Token::Content(_))) = (op, &reply) {
                        *reply = Reply::Missing;
                    }
                }
                Ok(replies)
            }
            result => result,
        };
        // The wrong server was not asked anything, so nothing was learned of its health.
        if !matches!(result, Err(StoreError::WrongServer)) {
            let warning = &self.breaker_warning;
            match (permit.and_then(|permit| permit.record(result.is_err())), &result) {
                (None, _) => {}
                (Some(BreakerState::Closed), _) => warning.clear_if_older(Duration::ZERO),
                (_, Err(error)) => warning.raise(format!("it is open, since {error}")),
                (_, Ok(_)) => warning.raise("it is open, since calls were slow or failed"),
            }
            self.seconds.record(started.elapsed());
            self.errors.add(result.is_err().into());
        }
        // Only a row's: the caller of any other command is given the failure.
        let mut replies = result.iter().flatten().filter(|_| expect.is_some());
        if let Some(Reply::Failed(cause)) = replies.find(|it| matches!(it, Reply::Failed(_))) {
            self.refusal_warning.raise(format!("one for a row failed: {cause}"));
        }
        result
    }

    async fn call<'a, T>(
        &self,
        repeatable: bool,
        timeout: Duration,
        attempt: impl Fn() -> StoreFuture<'a, T>,
    ) -> Result<T> {
        let attempts = async {
            let mut retries = if repeatable { self.retries } else { 0 };
            let mut broken = None;
            loop {
                match attempt().await {
                    Err(error @ StoreError::Unavailable(_)) if retries > 0 => broken = Some(error),
                    // An earlier attempt may have been sent, which this error would deny.
                    Err(StoreError::WrongServer) => {
                        return Err(broken.unwrap_or(StoreError::WrongServer));
                    }
                    result => return result,
                }
                retries -= 1;
            }
        };
        within(timeout, attempts).await
    }
}

fn chunk_length(ops: &[Op<'_>]) -> usize {
    let mut bytes = 0;
    let fitting = ops.iter().take(CHUNK_OPS).take_while(|op| {
        bytes += op.size();
        bytes <= CHUNK_BYTES
    });
    fitting.count().max(1)
}

fn breaker_is_open() -> StoreError {
    unavailable("its circuit breaker is open")
}
