//! Reads the control table into views, and stores changes to the shared state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use tokio::sync::Notify;

use super::clients::{Clients, Open};
use super::control::{Control, Reading};
use super::env::Env;
use super::layout::Layout;
use super::member::Member;
use super::phases;
use super::report::HealthReport;
use super::state::State;
use super::tasks::Tasks;
use super::unrelayed::Unrelayed;
use super::view::View;
use crate::change_log::Page;
use crate::ids::Revision;
use crate::observe::Observer;
use crate::{Error, ErrorKind, Result};

/// How often a change to the shared state may lose to other processes' before it is given up.
const MAX_ATTEMPTS: usize = 64;

/// How long a change to the shared state waits for this process's earlier ones.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Settings {
    pub(crate) env: Env,
    pub(crate) observer: Arc<Observer>,
    pub(crate) control: Box<dyn Control>,
    pub(crate) open: Open,
    /// See [`Cluster::reads_log`].
    pub(crate) reads_log: bool,
}

/// This process's handle on the shared state.
pub(crate) struct Cluster {
    pub(crate) env: Env,
    pub(crate) observer: Arc<Observer>,
    pub(crate) tasks: Tasks,
    pub(crate) clients: Clients,
    pub(crate) control: Box<dyn Control>,
    /// `None` for the `rapidash` command, which serves no rows and takes the state as it finds it.
    pub(crate) member: Option<Member>,
    /// Whether polls read the change log too, as they must while any table is followed.
    pub(crate) reads_log: AtomicBool,
    /// Wakes the relay.
    pub(crate) found_records: Notify,
    pub(super) health: HealthReport,
    view: ArcSwap<View>,
    /// How many have begun.
    polls: AtomicU64,
    /// Its number and result. The lock is held while the next one runs.
    last_poll: tokio::sync::Mutex<Option<(u64, Result<Arc<View>>)>>,
    last_poll_failed: AtomicBool,
    updating: tokio::sync::Mutex<()>,
}

impl Cluster {
    /// Reads the shared state for the first time. Only a member creates or repairs it.
    pub(crate) async fn connect(settings: Settings, member: Option<Member>) -> Result<Arc<Self>> {
        let cluster = Arc::new(Self {
            env: settings.env,
            health: HealthReport::new(&settings.observer),
            observer: settings.observer,
            tasks: Tasks::default(),
            clients: Clients::new(settings.open),
            control: settings.control,
            member,
            reads_log: settings.reads_log.into(),
            found_records: Notify::new(),
            view: ArcSwap::default(),
            polls: AtomicU64::new(0),
            last_poll: tokio::sync::Mutex::default(),
            last_poll_failed: AtomicBool::new(false),
            updating: tokio::sync::Mutex::default(),
        });
        cluster.refresh().await?;
        Ok(cluster)
    }

    /// The latest view, which may have expired.
    #[inline]
    pub(crate) fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// The same, more cheaply, for a use that does not span an `await`.
    #[inline]
    pub(crate) fn borrow_view(&self) -> Guard<Arc<View>> {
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

    /// If so, waiting for the next poll is unlikely to help.
    pub(crate) fn last_poll_failed(&self) -> bool {
        self.last_poll_failed.load(SeqCst)
    }

    /// A view from a poll that began after this call did.
    pub(crate) async fn refresh(&self) -> Result<Arc<View>> {
        let asked = self.polls.load(SeqCst);
        // A fair lock, so that callers who give up cannot keep the background poll from its turn.
        let mut last = self.last_poll.lock().await;
        if let Some((_, polled)) = last.as_ref().filter(|(number, _)| *number > asked) {
            return polled.clone();
        }
        let number = self.polls.fetch_add(1, SeqCst) + 1;
        // Boxed, so that the futures of reads and commits, which rarely poll, stay small.
        let polled = Box::pin(self.poll()).await;
        self.last_poll_failed.store(polled.is_err(), SeqCst);
        last.insert((number, polled)).1.clone()
    }

    async fn poll(&self) -> Result<Arc<View>> {
        for _ in 0..MAX_ATTEMPTS {
            let (current, began) = (self.view(), self.env.now());
            // First, so that if a record is gone, the fence or epoch that stands for it is seen.
            let page = self.read_log().await;
            let reading = self.control.read(current.revision).await?;
            if let Some(layout) = self.interpret(&reading, &current).await? {
                // A hundredth short, for clocks that run at slightly different rates.
                let lease = match self.tasks.stopped.is_cancelled() {
                    true => Duration::ZERO,
                    false => layout.lease() * 99 / 100,
                };
                let clock = (reading.now_ms, self.env.now());
                let unrelayed =
                    Unrelayed::new(page, &layout, reading.now_ms, self.env.random()).map(Box::new);
                let view = Arc::new(View { expires: began + lease, clock, layout, unrelayed });
                self.view.store(view.clone());
                self.health.note_log(view.unrelayed());
                if view.unrelayed().is_some() {
                    self.found_records.notify_one();
                }
                return Ok(view);
            }
        }
        Err(contended())
    }

    /// Lets the entries of a view's records be read again, once they have been released. A later view
    /// is left alone: the releases may have gone by it, and so passed over a server that it fences.
    pub(crate) fn forget_records(&self, view: &Arc<View>) {
        let View { expires, clock, ref layout, .. } = **view;
        let without = Arc::new(View { expires, clock, layout: layout.clone(), unrelayed: None });
        if Arc::ptr_eq(&self.view.compare_and_swap(view, without), view) {
            self.health.note_log(None);
        }
    }

    /// A log that cannot be read may hold anything. The poll goes on, since it takes a view to
    /// notice that the log was removed.
    async fn read_log(&self) -> Page {
        let page = match self.reads_log.load(SeqCst) {
            true => self.control.read_log().await,
            false => Ok(Page::default()),
        };
        self.observer.warnings.track("reading the change log", &page);
        page.unwrap_or(Page { records: Vec::new(), has_more: true })
    }

    /// `None` if the state had to be stored first.
    async fn interpret(&self, reading: &Reading, current: &View) -> Result<Option<Arc<Layout>>> {
        // A primary that has stopped taking writes still has the state that it stored itself.
        let here =
            |state: &State| state.is_about(reading) || self.member.is_none() && !reading.read_only;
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
        let next = match (stored, &self.member) {
            (Some(state), _) if here(&state) => {
                return Ok(Some(self.adopt(state, reading, current).into()));
            }
            _ if reading.read_only => {
                let message =
                    "the database is a read-only replica; connect the pool to the primary";
                return Err(Error::new(ErrorKind::Config, message));
            }
            (Some(state), _) => {
                tracing::warn!(
                    "the database has restarted, failed over or been cloned; renewing every epoch"
                );
                state.relocated(reading, &self.env)
            }
            (None, None) => {
                let message =
                    "no process has warmed up on this database yet; start the application first";
                return Err(Error::new(ErrorKind::Usage, message));
            }
            (None, Some(member)) if known.is_none() => {
                let probes = self.clients.probe(&member.vnodes).await;
                phases::first_state(&self.env, member, probes, reading)
            }
            // The row was deleted under running processes.
            (None, Some(_)) => current.state.relocated(reading, &self.env),
        };
        self.store(revision, &next).await?;
        Ok(None)
    }

    fn adopt(&self, mut state: State, reading: &Reading, current: &View) -> Layout {
        // Kept here if another build dropped it, and stored again with the next change.
        let last = Some(&current.state).filter(|last| last.incarnation == state.incarnation);
        state.recovery =
            state.recovery.or(last.and_then(|last| last.recovery)).or(Some(reading.recovery));
        self.clients.drop_unused(&state, self.member.as_ref().map_or(&[], |it| &it.vnodes));
        if self.member.is_some() {
            self.health.note_change(&current.state, &state);
        }
        Layout::new(state, reading, current, self.env.now(), &self.clients)
    }

    /// `false` if another process has stored a state since revision `from`.
    pub(super) async fn store(&self, from: Option<Revision>, state: &State) -> Result<bool> {
        self.control.swap(from, Revision(self.env.random_bigint()), state.to_json()?).await
    }

    /// Applies `change` to the latest state, and returns a view that shows the result or a later one.
    pub(crate) async fn update(&self, change: impl Fn(&mut State)) -> Result<Arc<View>> {
        // Before its turn, so that a crowd of callers shares the poll.
        self.refresh().await?;
        let turn = tokio::time::timeout(TURN_TIMEOUT, self.updating.lock()).await;
        let _updating = turn.map_err(|_| timed_out())?;
        for _ in 0..MAX_ATTEMPTS {
            let view = self.view();
            let mut state = view.state.clone();
            change(&mut state);
            if state == view.state {
                return Ok(view);
            }
            let (stored, latest) =
                (self.store(view.revision, &state).await?, self.refresh().await?);
            if stored {
                return Ok(latest);
            }
        }
        Err(contended())
    }
}

fn timed_out() -> Error {
    Error::new(ErrorKind::Database, "the control table did not answer in time")
}

fn contended() -> Error {
    let message = "the control table keeps changing; do all processes reach the same primary?";
    Error::new(ErrorKind::Database, message)
}
