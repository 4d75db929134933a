//! A process's background work, and how it ends.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Default)]
pub(crate) struct Tasks {
    /// Work that must end before the process does.
    pub(crate) tracker: TaskTracker,
    /// Ends polling, and with it all reading from the cache.
    pub(crate) stopped: CancellationToken,
    /// Ends the retries of commits too.
    pub(crate) abandoned: CancellationToken,
}

impl Tasks {
    /// Safe to call from `Drop`, even once the runtime is gone.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.tracker.spawn_on(task, &runtime);
        }
    }

    /// Not while `close` still waits for commits, since they have values to apply.
    #[inline]
    pub(crate) fn are_closed(&self) -> bool {
        self.tracker.is_closed() && self.tracker.is_empty()
    }
}
