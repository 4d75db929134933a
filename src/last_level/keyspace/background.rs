//! Loads that go on without a caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::observe::Observer;

/// For each keyspace.
const MAX_TASKS: usize = 1024;

pub(super) struct Background {
    room: Arc<Semaphore>,
    observer: Arc<Observer>,
    subject: String,
}

impl Background {
    pub(super) fn new(observer: Arc<Observer>, name: &str) -> Self {
        let room = Arc::new(Semaphore::new(MAX_TASKS));
        Self { room, observer, subject: format!("keyspace {name}") }
    }

    /// Drops the load if there is no room. A later call for its keys starts another.
    pub(super) fn spawn<T: 'static>(&self, load: BoxFuture<'static, T>) {
        let Ok(runtime) = Handle::try_current() else { return };
        let Ok(permit) = self.room.clone().try_acquire_owned() else {
            let cause = format_args!(
                "{MAX_TASKS} loads are running in the background, so further ones are dropped; \
                 speed up the loader, or lower load_timeout"
            );
            return self.observer.warnings.raise(&self.subject, cause);
        };
        let (room, observer) = (self.room.clone(), self.observer.clone());
        let subject = self.subject.clone();
        runtime.spawn(async move {
            drop((load.await, permit));
            if room.available_permits() > MAX_TASKS / 2 {
                observer.warnings.clear(&subject);
            }
        });
    }

    /// Runs a load in the caller's task, and moves it to another if the caller leaves while it is
    /// `leading`. Otherwise callers with short deadlines would each cancel it, and never fill the key.
    pub(super) async fn outlive<T: 'static>(
        &self,
        load: BoxFuture<'static, T>,
        leading: &AtomicBool,
    ) -> T {
        let mut handover = Handover { background: self, load: None, leading };
        let answer = handover.load.insert(load).await;
        handover.load = None;
        answer
    }
}

struct Handover<'a, T: 'static> {
    background: &'a Background,
    load: Option<BoxFuture<'static, T>>,
    leading: &'a AtomicBool,
}

impl<T> Drop for Handover<'_, T> {
    fn drop(&mut self) {
        // A future that has panicked must not be polled again.
        if let Some(load) = self.load.take()
            && self.leading.load(Relaxed)
            && !std::thread::panicking()
        {
            self.background.spawn(load);
        }
    }
}
