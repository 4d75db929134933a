//! Callbacks around a commit.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Hook<A, R> = Arc<dyn Fn(A) -> BoxFuture<'static, R> + Send + Sync>;

/// What a transaction has written. It can be saved with serde, for
/// [`Cache::recover`](crate::Cache::recover).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Touched {
    /// The transaction's [`id`](crate::Transaction::id).
    pub id: String,
    /// The tables that it wrote or may have, as `schema.table`; `*` stands for all.
    pub tables: Vec<String>,
    /// The keys of the second-level entries that it invalidates one by one, less secret values.
    pub entries: Vec<String>,
    /// The last-level keys that it sets or deletes. A keyspace's are `name:key`.
    pub values: Vec<String>,
}

/// Callbacks around the commit of a transaction. They run in order, in the commit's own task.
#[derive(Clone, Default)]
#[must_use]
pub struct Hooks {
    before: Vec<Hook<Arc<Touched>, Result<(), BoxError>>>,
    after: Vec<Hook<Arc<Touched>, ()>>,
    failure: Vec<Hook<(Arc<Touched>, Error), ()>>,
}

impl Hooks {
    /// No hooks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs before anything is committed. An error or a panic rolls the transaction back.
    pub fn before_commit<F>(
        mut self,
        hook: impl Fn(Arc<Touched>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.before.push(Arc::new(move |touched| hook(touched).boxed()));
        self
    }

    /// Runs once every process sees the writes, before `commit` returns.
    pub fn after_commit<F>(
        mut self,
        hook: impl Fn(Arc<Touched>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.after.push(Arc::new(move |touched| hook(touched).boxed()));
        self
    }

    /// Runs when `commit` fails, or commits but cannot apply its last-level writes.
    pub fn on_failure<F>(
        mut self,
        hook: impl Fn(Arc<Touched>, Error) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.failure.push(Arc::new(move |(touched, error)| hook(touched, error).boxed()));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.before.is_empty() && self.after.is_empty() && self.failure.is_empty()
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.before.extend(more.before);
        self.after.extend(more.after);
        self.failure.extend(more.failure);
    }

    pub(crate) async fn run_before(&self, touched: &Arc<Touched>) -> Result<()> {
        for hook in &self.before {
            let outcome =
                contained(hook, touched.clone()).await.unwrap_or_else(|| Err("it panicked".into()));
            outcome.map_err(|cause| {
                Error::boxed(
                    ErrorKind::Aborted,
                    "a before-commit hook refused the transaction",
                    cause,
                )
            })?;
        }
        Ok(())
    }

    pub(crate) async fn run_after(&self, touched: &Arc<Touched>) {
        for hook in &self.after {
            contained(hook, touched.clone()).await;
        }
    }

    pub(crate) async fn run_failure(&self, touched: &Arc<Touched>, error: &Error) {
        for hook in &self.failure {
            contained(hook, (touched.clone(), error.clone())).await;
        }
    }
}

/// A panic in a hook must not hide the commit's outcome from its caller.
async fn contained<A, R>(hook: &Hook<A, R>, argument: A) -> Option<R> {
    AssertUnwindSafe(async move { hook(argument).await }).catch_unwind().await.ok()
}

impl std::fmt::Debug for Hooks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}
