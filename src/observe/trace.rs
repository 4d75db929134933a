//! Follows a transaction through the library, and reports its steps to the log and to `tracing`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use futures_util::{Stream, StreamExt};
use tracing::{Instrument, Level, Span};

use super::values::{self, MAX_ITEMS, MAX_TEXT};
use super::{Lane, Observer, ReadMeters, Served, Step};
use crate::clock::unix_micros;
use crate::schema::{Mapped, Table, Value};
use crate::{Error, Result};

const TARGET: &str = "rapidash::access";
const MAX_SQL: usize = 4096;

tokio::task_local! {
    static CURRENT: Trace;
}

/// A transaction, or a call outside any. It is empty while nothing would take its steps.
#[derive(Clone, Default)]
pub(crate) struct Trace(Option<Arc<Origin>>);

#[derive(Clone)]
struct Origin {
    observer: Arc<Observer>,
    id: String,
    task: String,
}

impl Trace {
    #[inline]
    pub(crate) fn begin(observer: &Arc<Observer>) -> Self {
        let wanted = observer.log.is_some() || tracing::enabled!(target: TARGET, Level::TRACE);
        Self(wanted.then(|| {
            let task = tokio::task::try_id().map(|id| id.to_string()).unwrap_or_default();
            Arc::new(Origin { observer: observer.clone(), id: Self::new_id(), task })
        }))
    }

    pub(crate) fn new_id() -> String {
        static PROCESS: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..1 << 24));
        static NEXT: AtomicU64 = AtomicU64::new(1);
        format!("{:06x}-{}", *PROCESS, NEXT.fetch_add(1, Relaxed))
    }

    pub(crate) fn id(&self) -> Option<&str> {
        self.0.as_ref().map(|origin| origin.id.as_str())
    }

    /// The one that the caller [`run`](Self::run)s in. Background work is in none.
    #[inline]
    pub(crate) fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// The current one, or else a new one.
    #[inline]
    pub(crate) fn join(observer: &Arc<Observer>) -> Self {
        Self::current().within(observer)
    }

    /// The same transaction, as another cache or remote reports it.
    #[inline]
    pub(crate) fn within(self, observer: &Arc<Observer>) -> Self {
        Self(match self.0 {
            Some(origin) if Arc::ptr_eq(&origin.observer, observer) => Some(origin),
            Some(origin) => {
                Some(Arc::new(Origin { observer: observer.clone(), ..(*origin).clone() }))
            }
            None => Self::begin(observer).0,
        })
    }

    #[inline]
    pub(crate) fn run<F: Future>(self, span: Span, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work.instrument(span))
    }

    /// Runs `work` as one call from the application.
    pub(crate) async fn called<T>(
        &self,
        command: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let step = self.call(command);
        let result = CURRENT.scope(self.clone(), work).await;
        step.end(&result);
        result
    }

    pub(crate) fn stream<S: Stream + Unpin>(
        self,
        span: Span,
        mut stream: S,
    ) -> impl Stream<Item = S::Item> {
        futures_util::stream::poll_fn(move |context| {
            span.in_scope(|| CURRENT.sync_scope(self.clone(), || stream.poll_next_unpin(context)))
        })
    }

    /// Starts a call from the application.
    #[inline]
    pub(crate) fn call(&self, command: &str) -> Pending {
        self.step(Lane::App, Lane::Stash, command)
    }

    /// Starts a request of the library's own.
    #[inline]
    pub(crate) fn trip(&self, to: Lane, command: &str) -> Pending {
        self.step(Lane::Stash, to, command)
    }

    #[inline]
    fn step(&self, from: Lane, to: Lane, command: &str) -> Pending {
        Pending(self.0.as_ref().map(|origin| Draft::new(origin, Step::new(from, to, command))))
    }
}

/// A step under way. It is reported when it is dropped, as `cancelled` unless it was given an outcome.
#[derive(Default)]
pub(crate) struct Pending(Option<Box<Draft>>);

impl Pending {
    /// Runs `describe` only if the step is going to be reported.
    #[inline]
    pub(crate) fn with(&mut self, describe: impl FnOnce(&mut Draft)) {
        if let Some(draft) = &mut self.0 {
            describe(draft);
        }
    }

    /// Passes `result` on, and notes it if it is an error.
    #[inline]
    pub(crate) fn check<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.with(|draft| draft.result(Some(error))))
    }

    #[inline]
    pub(crate) fn end<T>(mut self, result: &Result<T>) {
        self.with(|draft| draft.result(result.as_ref().err()));
    }
}

/// A [`Step`] that is still being filled in. Dropping it reports it.
pub(crate) struct Draft {
    pub(crate) step: Step,
    pub(crate) observer: Arc<Observer>,
    started: Instant,
}

impl Draft {
    fn new(origin: &Origin, mut step: Step) -> Box<Self> {
        (step.tx, step.task, step.at) = (origin.id.clone(), origin.task.clone(), unix_micros());
        Box::new(Self { step, observer: origin.observer.clone(), started: Instant::now() })
    }

    fn has_values(&self) -> bool {
        self.observer.log.as_ref().is_some_and(|log| log.values)
    }

    pub(crate) fn outcome(&mut self, outcome: &str) {
        outcome.clone_into(&mut self.step.outcome);
    }

    pub(crate) fn fail(&mut self, reason: &str) {
        (self.step.outcome, self.step.reason) = ("failed".to_owned(), reason.to_owned());
    }

    /// Only an error's kind is shown, since the database's message may quote a secret.
    pub(crate) fn result(&mut self, error: Option<&Error>) {
        match error {
            Some(error) => self.fail(&format!("{:?}", error.kind())),
            None if self.step.outcome.is_empty() => self.outcome("ok"),
            None => {}
        }
    }

    pub(crate) fn outcomes<'a>(&mut self, each: impl Iterator<Item = &'a str>) {
        each.for_each(|outcome| *self.step.outcomes.entry(outcome.to_owned()).or_default() += 1);
        self.step.outcome = match self.step.outcomes.len() {
            0 | 1 => self.step.outcomes.pop_first().map_or("ok".to_owned(), |only| only.0),
            _ => "mixed".to_owned(),
        };
    }

    pub(crate) fn served(&mut self, served: Served) {
        let (outcome, reason) = match served {
            Served::Hit => ("hit", ""),
            Served::Miss => ("miss", ""),
            Served::Bypass(reason) => ("bypass", reason),
        };
        (self.step.outcome, self.step.reason) = (outcome.to_owned(), reason.to_owned());
    }

    pub(crate) fn place(&mut self, meters: &ReadMeters) {
        let step = &mut self.step;
        (step.table, step.index, step.level) =
            (meters.table.clone(), meters.index.clone(), meters.level.to_owned());
    }

    pub(crate) fn count(&mut self, count: usize) {
        self.step.count = Some(count as u64);
    }

    pub(crate) fn keys(&mut self, keys: impl ExactSizeIterator<Item = impl AsRef<str>>) {
        self.count(keys.len());
        self.step.keys =
            keys.take(MAX_ITEMS).map(|key| values::cut(key.as_ref(), MAX_TEXT)).collect();
    }

    /// Each argument comes with whether it may be shown.
    pub(crate) fn sql<'a>(
        &mut self,
        text: &str,
        arguments: impl Iterator<Item = (&'a Value<'a>, bool)>,
    ) {
        self.step.sql = values::cut(text, MAX_SQL);
        if self.has_values() {
            let shown = arguments.map(|(value, public)| values::column(value, public));
            self.step.arguments = shown.take(4 * MAX_ITEMS).collect();
        }
    }

    pub(crate) fn rows(&mut self, table: &Table, rows: &mut dyn Iterator<Item = Vec<Value<'_>>>) {
        if !self.has_values() {
            return;
        }
        let column = |(mapped, value): (&Mapped, Value<'_>)| {
            (mapped.column.name.clone(), values::column(&value, mapped.public))
        };
        let rows = rows.map(|row| table.columns.iter().zip(row).map(column).collect());
        self.step.values = rows.take(MAX_ITEMS).collect();
    }

    /// Last-level values as MessagePack, or `None` for a key that has none.
    pub(crate) fn packed(&mut self, each: impl Iterator<Item = Option<impl AsRef<[u8]>>>) {
        if self.has_values() {
            // Any of them may be made of rows.
            let public = !self.observer.secrets.load().any();
            let shown =
                each.map(|bytes| bytes.map(|bytes| values::packed(bytes.as_ref(), public)).into());
            self.step.values = shown.take(MAX_ITEMS).collect();
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.step.us = self.started.elapsed().as_micros() as u64;
        if self.step.outcome.is_empty() {
            self.outcome("cancelled");
        }
        let step = &self.step;
        tracing::trace!(
            target: TARGET,
            tx = step.tx,
            to = ?step.to,
            outcome = step.outcome,
            reason = step.reason,
            table = step.table,
            index = step.index,
            level = step.level,
            server = step.server,
            sql = step.sql,
            count = step.count,
            us = step.us,
            "{}",
            step.command,
        );
        if let Some(log) = &self.observer.log {
            log.push(step);
        }
    }
}
