//! One process's part in the protocol: it polls the control table and publishes views.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use futures_util::future::join;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::env::{Env, Instant};
use super::queue::Queue;
use super::read::Flights;
use super::report::Reports;
use super::roll_call::Caller;
use super::route::{Pins, servers_of};
use super::state::{Mode, State};
use super::view::{Layout, View};
use super::{Control, Reading};
use crate::observe::{Observer, ReadMeters};
use crate::schema::key::IndexSpec;
use crate::store::{Server, StoreError};
use crate::{Error, ErrorKind, Result};

const DEFAULT_LEASE: Duration = Duration::from_secs(1);

/// How often a change to the shared state may lose to other processes' before it is given up.
const MAX_ATTEMPTS: usize = 64;

/// How long a change to the shared state waits for this process's earlier ones.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);

type Open = Box<dyn Fn(&str) -> Result<Server, StoreError> + Send + Sync>;

pub(crate) struct Settings {
    pub(crate) env: Env,
    pub(crate) observer: Arc<Observer>,
    pub(crate) control: Box<dyn Control>,
    /// Makes the client for a server's name, without connecting.
    pub(crate) open: Open,
    /// Sorted. With none, the process joins whatever ring there is.
    pub(crate) servers: Vec<String>,
    pub(crate) pins: Pins,
    pub(crate) lease: Option<Duration>,
    pub(crate) declared: Vec<Declared>,
}

/// An index that this process wants to read, and the mode for its table if that has none yet.
#[derive(Debug, Clone)]
pub(crate) struct Declared {
    pub(crate) index: Arc<IndexSpec>,
    pub(crate) mode: Mode,
}

pub(crate) struct Node {
    pub(crate) env: Env,
    pub(crate) observer: Arc<Observer>,
    /// Of the last-level values that belong to no keyspace.
    pub(crate) values: ReadMeters,
    pub(crate) declared: Mutex<Vec<Declared>>,
    /// Work that must end before the process does.
    pub(crate) tasks: TaskTracker,
    /// Ends polling, and with it all reading from the cache.
    pub(crate) stopped: CancellationToken,
    /// Ends retries too.
    pub(super) abandoned: CancellationToken,
    pub(super) id: u64,
    pub(super) control: Box<dyn Control>,
    pub(super) configured: Vec<String>,
    pub(crate) pins: Pins,
    pub(super) flights: Flights,
    pub(super) queue: Queue,
    pub(super) caller: Mutex<Caller>,
    pub(super) reports: Mutex<Reports>,
    /// Counts the commits that are being retried in the background.
    pub(super) follow_ups: TaskTracker,
    /// When this process last had entries to invalidate.
    pub(super) last_write: Mutex<Option<Instant>>,
    role: Role,
    open: Open,
    servers: Mutex<BTreeMap<String, Arc<Server>>>,
    /// Round trips to servers that have left the ring.
    past_round_trips: AtomicU64,
    first_lease: Duration,
    view: ArcSwap<View>,
    polls: AtomicU64,
    polling: tokio::sync::Mutex<()>,
    /// The latest poll's number and error, if it failed.
    failed_poll: Mutex<Option<(u64, Error)>>,
    updating: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Member,
    /// It serves no rows, and takes the state as it finds it.
    Guest,
}

impl Node {
    pub(super) fn new(settings: Settings, role: Role) -> Arc<Self> {
        Arc::new(Self {
            role,
            id: settings.env.random(),
            env: settings.env,
            values: ReadMeters::new(&settings.observer, "", "", "last"),
            observer: settings.observer,
            declared: Mutex::new(settings.declared),
            tasks: TaskTracker::new(),
            stopped: CancellationToken::new(),
            abandoned: CancellationToken::new(),
            control: settings.control,
            configured: settings.servers,
            pins: settings.pins,
            flights: Flights::default(),
            queue: Queue::default(),
            caller: Mutex::default(),
            reports: Mutex::default(),
            follow_ups: TaskTracker::new(),
            last_write: Mutex::default(),
            open: settings.open,
            servers: Mutex::default(),
            past_round_trips: AtomicU64::new(0),
            first_lease: settings.lease.unwrap_or(DEFAULT_LEASE),
            view: ArcSwap::default(),
            polls: AtomicU64::new(0),
            polling: tokio::sync::Mutex::default(),
            failed_poll: Mutex::default(),
            updating: tokio::sync::Mutex::default(),
        })
    }

    /// Joins the other processes, and returns once this one's indexes can be read.
    pub(crate) async fn start(settings: Settings) -> Result<Arc<Self>> {
        let own_lease = settings.lease;
        let node = Self::new(settings, Role::Member);
        let lease = node.refresh().await?.lease();
        if own_lease.is_some_and(|own| own.as_millis() != lease.as_millis()) {
            let message = format!(
                "this database's processes use a lease of {lease:?}, and all must agree; leave the setting out, \
                 or stop them all and delete the rows of rapidash_control"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        if node.would_take_a_live_ring_private() {
            let message = "other processes share cache servers for this database, and memory:// would take those \
                           from them; give the same servers or none, or wait a minute after the last has stopped";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let awaits_roll_call = node.present_list().await?;
        node.keep_up().await?;

        let stop_on_failure = node.stopped.clone().drop_guard();
        node.spawn(node.clone().repeat("reading the control table", |node| async move {
            node.refresh().await.map(drop)
        }));
        let upkeep = (node.clone())
            .repeat("writing the control table", |node| async move { node.keep_up().await });
        // Apart from the upkeep, so that a slow server does not delay the answer to a roll call.
        let roll_calls = (node.clone())
            .repeat("comparing lists of servers", |node| async move { node.follow_list().await });
        node.spawn(async move { _ = join(upkeep, roll_calls).await });
        if awaits_roll_call {
            node.wait_for_roll_calls().await?;
        }
        node.wait_until_ready().await?;
        stop_on_failure.disarm();
        Ok(node)
    }

    /// Runs `work` four times a lease, until the node stops.
    async fn repeat<F>(self: Arc<Self>, subject: &'static str, work: fn(Arc<Self>) -> F)
    where
        F: Future<Output = Result<()>>,
    {
        let rounds = async {
            loop {
                tokio::time::sleep(self.view().lease() / 4).await;
                self.observer.warnings.track(subject, &work(self.clone()).await);
            }
        };
        self.stopped.run_until_cancelled(rounds).await;
    }

    pub(super) fn is_guest(&self) -> bool {
        self.role == Role::Guest
    }

    /// Safe to call from `Drop`, even once the runtime is gone.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.tasks.spawn_on(task, &runtime);
        }
    }

    /// The latest view, which may have lapsed.
    #[inline]
    pub(crate) fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// The same, for a look that does not span an `await`.
    #[inline]
    pub(crate) fn glance(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    /// A view that was valid at some moment during the call.
    pub(crate) async fn valid_view(&self) -> Result<Arc<View>> {
        let view = self.view();
        if view.is_valid(self.env.now()) {
            return Ok(view);
        }
        let refreshed = tokio::time::timeout(3 * view.lease(), self.refresh()).await;
        refreshed.map_err(|_| timed_out())?
    }

    /// Whether the latest poll failed, so that waiting for the next is unlikely to help.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.failed_poll.lock().is_some()
    }

    /// A view from a poll that began after this call did.
    pub(crate) async fn refresh(&self) -> Result<Arc<View>> {
        self.view_after(self.polls.load(SeqCst)).await
    }

    async fn view_after(&self, poll: u64) -> Result<Arc<View>> {
        let _polling = self.polling.lock().await;
        for _ in 0..MAX_ATTEMPTS {
            let current = self.view();
            if current.poll > poll {
                return Ok(current);
            }
            // Shared like a view, or each waiter would sit out the failures of all before it.
            if let Some((_, error)) = self.failed_poll.lock().as_ref().filter(|it| it.0 > poll) {
                return Err(error.clone());
            }
            let (number, began) = (self.polls.fetch_add(1, SeqCst) + 1, self.env.now());
            let polled = async {
                let reading = self.control.read(current.revision).await?;
                Ok((self.interpret(&reading, &current).await?, reading))
            };
            let polled: Result<_> = polled.await;
            *self.failed_poll.lock() = polled.as_ref().err().map(|error| (number, error.clone()));
            if let (Some(layout), reading) = polled? {
                // A hundredth short, for clocks that run at slightly different rates.
                let lease = if self.stopped.is_cancelled() {
                    Duration::ZERO
                } else {
                    layout.lease() * 99 / 100
                };
                let clock = (reading.now_ms, self.env.now());
                self.view.store(Arc::new(View {
                    poll: number,
                    expires: began + lease,
                    clock,
                    layout,
                }));
            }
        }
        Err(contended())
    }

    /// `None` if the state had to be stored first.
    async fn interpret(&self, reading: &Reading, current: &View) -> Result<Option<Arc<Layout>>> {
        // A primary that has stopped taking writes still has the state that it stored itself.
        let here = |state: &State| {
            state.is_about(reading) || self.role == Role::Guest && !reading.read_only
        };
        let (revision, known) = (reading.revision, current.revision);
        if revision.is_some()
            && (revision, &reading.epochs) == (known, &current.epochs)
            && here(&current.state)
        {
            return Ok(Some(current.layout.clone()));
        }
        let stored = match revision {
            None => None,
            _ if revision == known => Some(current.state.clone()),
            _ => Some(State::parse(&reading.state)?),
        };
        let next = match stored {
            Some(mut state) if here(&state) => {
                // Kept here if another build dropped it, and stored again with the next change.
                let last =
                    Some(&current.state).filter(|last| last.incarnation == state.incarnation);
                state.recovery = state
                    .recovery
                    .or(last.and_then(|last| last.recovery))
                    .or(Some(reading.recovery));
                self.forget_servers(&state);
                self.report_changes(&current.state, &state);
                let (epochs, open) = (reading.epochs.clone(), |name: &str| self.server(name));
                let layout = Layout::new(revision, state, epochs, current, self.env.now(), open);
                return Ok(Some(Arc::new(layout)));
            }
            _ if reading.read_only => {
                let message =
                    "the database is a read-only replica; connect the pool to the primary";
                return Err(Error::new(ErrorKind::Config, message));
            }
            Some(state) => {
                tracing::warn!(
                    "the database has restarted, failed over or been cloned; renewing every epoch"
                );
                state.relocated(reading, &self.env)
            }
            None if self.role == Role::Guest => return Err(super::guest::no_state()),
            None if known.is_none() => self.first_state(reading, self.first_lease).await,
            // The row was deleted under running processes.
            None => current.state.relocated(reading, &self.env),
        };
        self.control.swap(reading.revision, self.env.random_epoch(), next.to_json()?).await?;
        Ok(None)
    }

    /// Applies `change` to the latest state, and returns a view that shows the result or a later one.
    pub(super) async fn update(&self, change: impl Fn(&mut State)) -> Result<Arc<View>> {
        let mut asked = self.polls.load(SeqCst);
        let turn = tokio::time::timeout(TURN_TIMEOUT, self.updating.lock()).await;
        let _updating = turn.map_err(|_| timed_out())?;
        for _ in 0..MAX_ATTEMPTS {
            let view = self.view_after(asked).await?;
            let mut state = view.state.clone();
            change(&mut state);
            if state == view.state {
                return Ok(view);
            }
            if self.control.swap(view.revision, self.env.random_epoch(), state.to_json()?).await? {
                return self.refresh().await;
            }
            asked = self.polls.load(SeqCst);
        }
        Err(contended())
    }

    pub(crate) fn server(&self, name: &str) -> Result<Arc<Server>, StoreError> {
        let mut servers = self.servers.lock();
        if let Some(server) = servers.get(name) {
            return Ok(server.clone());
        }
        let server = Arc::new((self.open)(name)?);
        servers.insert(name.to_owned(), server.clone());
        Ok(server)
    }

    fn forget_servers(&self, state: &State) {
        // A list that the ring has yet to take is probed in each round.
        let listed = self.configured.iter().filter(|_| self.configured != state.configured);
        let coming = servers_of(state.wanted.iter().chain(listed));
        self.servers.lock().retain(|name, server| {
            let kept = state.servers.contains_key(name) || coming.contains(&**name);
            self.past_round_trips.fetch_add(if kept { 0 } else { server.round_trips() }, SeqCst);
            kept
        });
    }

    pub(crate) fn round_trips(&self) -> u64 {
        let servers = self.servers.lock();
        servers.values().map(|server| server.round_trips()).sum::<u64>()
            + self.past_round_trips.load(SeqCst)
    }
}

fn timed_out() -> Error {
    Error::new(ErrorKind::Database, "the control table did not answer in time")
}

fn contended() -> Error {
    Error::new(
        ErrorKind::Database,
        "the control table keeps changing; do all processes reach the same primary?",
    )
}
