//! Commits in a task of its own, which runs to its end even if the caller goes away.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::Transaction;
use super::session::Session;
use crate::cache::Shared;
use crate::database::Backend;
use crate::engine::{Hooks, Touched};
use crate::last_level::StagedWrites;
use crate::{Error, ErrorKind, Result};

/// A transaction that has committed, and whose rows every process now sees.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed {
    /// `false` if a last-level write did not reach its server, or lost to another writer.
    pub values_applied: bool,
}

/// A transaction that has committed, though other processes may not see that yet.
#[derive(Debug)]
#[must_use = "await `visible` before telling anyone that the write is done"]
pub struct Deferred(Option<JoinHandle<Result<Committed>>>);

impl Deferred {
    /// Waits until every process sees the transaction, and its hooks have run.
    ///
    /// # Errors
    ///
    /// Only if the runtime is shutting down.
    pub async fn visible(self) -> Result<Committed> {
        match self.0 {
            Some(task) => task.await.map_err(Error::unknown_outcome)?,
            None => Ok(Committed { values_applied: true }),
        }
    }
}

impl<DB: Backend> Transaction<DB> {
    /// Commits. Once this returns `Ok`, every read in every process sees the rows.
    ///
    /// # Errors
    ///
    /// - [`OutcomeUnknown`](ErrorKind::OutcomeUnknown): it may or may not have committed.
    /// - [`CommittedUnconfirmed`](ErrorKind::CommittedUnconfirmed): it has committed. Do not retry.
    /// - Any other: it has rolled back. Retry it if [`Error::is_retryable`].
    pub async fn commit(mut self) -> Result<Committed> {
        self.start_commit(None)?.visible().await
    }

    /// Commits, but leaves to the caller the wait of one lease that follows a table-wide write. A
    /// batch job can so wait once for many commits.
    ///
    /// # Errors
    ///
    /// As for [`commit`](Self::commit).
    pub async fn commit_deferred(mut self) -> Result<Deferred> {
        let (committed, hear) = oneshot::channel();
        let deferred = self.start_commit(Some(committed))?;
        match hear.await {
            Ok(()) => Ok(deferred),
            Err(_) => deferred.visible().await.map(|_| Deferred(None)),
        }
    }

    fn start_commit(&mut self, committed: Option<oneshot::Sender<()>>) -> Result<Deferred> {
        let trace = std::mem::take(&mut self.trace);
        let (step, session, staged) = (trace.call("commit"), &self.session, &self.staged);
        if session.connection.is_none()
            && session.failure().is_none()
            && staged.is_empty()
            && self.hooks.is_empty()
        {
            step.end(&Ok(()));
            return Ok(Deferred(None));
        }
        let mut hooks = if session.footprint.changes.is_empty() && staged.is_empty() {
            Hooks::new()
        } else {
            self.shared.hooks.clone()
        };
        hooks.extend(std::mem::take(&mut self.hooks));
        let id = (!hooks.is_empty()).then(|| trace.id().unwrap_or_else(|| self.id()).to_owned());
        let values = std::mem::take(&mut self.staged);
        // The task keeps the cache alive, and with it the polls that its waits rely on.
        let (session, shared) = (self.take_session(), self.shared.clone());
        let finish = trace.run(tracing::debug_span!("rapidash.commit"), async move {
            let finished = finish(&shared, session, values, hooks, id, committed).await;
            step.end(&finished);
            finished
        });
        Ok(Deferred(Some(self.shared.engine.cluster.tasks.tracker.spawn(finish))))
    }
}

async fn finish<DB: Backend>(
    shared: &Shared<DB>,
    mut session: Session<DB>,
    mut values: StagedWrites,
    hooks: Hooks,
    id: Option<String>,
    committed: Option<oneshot::Sender<()>>,
) -> Result<Committed> {
    let engine = &shared.engine;
    // PostgreSQL would answer the COMMIT of a failed transaction with success.
    let mut ready = session.ready(engine).await;
    let mut touched = Touched::default();
    if !hooks.is_empty() {
        touched.id = id.unwrap_or_default();
        touched.tables = session.footprint.changes.tables().map(str::to_owned).collect();
        let secrets = engine.cluster.observer.secrets.load();
        touched.entries =
            session.footprint.changes.keys().map(|key| secrets.mask(key).into_owned()).collect();
        touched.values = values.keys();
    }
    let touched = Arc::new(touched);
    if ready.is_ok() {
        ready = hooks.run_before(&touched).await;
    }
    if ready.is_ok() {
        ready = values.check().await;
    }
    let outcome = match ready {
        Ok(()) => session.commit(engine).await,
        Err(error) => {
            let _ = session.roll_back(engine).await;
            Err(error)
        }
    };

    if let Ok(visible) = outcome {
        committed.map(|caller| caller.send(()));
        // First, or a value that is deleted now could be computed again from the old rows.
        engine.cluster.env.sleep_until(visible).await;
    }
    let applied = match outcome.as_ref().map_err(Error::kind) {
        Ok(_) | Err(ErrorKind::CommittedUnconfirmed) => values.apply(&shared.values, true).await,
        Err(ErrorKind::OutcomeUnknown) => values.apply(&shared.values, false).await,
        Err(_) => Ok(false),
    };
    values.unlock().await;
    if let Some(error) = outcome.as_ref().err().or(applied.as_ref().err()) {
        hooks.run_failure(&touched, error).await;
    }
    outcome?;
    if let Err(error) = &applied {
        tracing::warn!(%error, "a committed transaction's last-level writes were not applied");
    }
    hooks.run_after(&touched).await;
    Ok(Committed { values_applied: applied.is_ok_and(|applied| applied) })
}
