//! What keeps the cache from serving, for the log and for `status()`.

use std::collections::BTreeMap;
use std::fmt::Display;

use parking_lot::Mutex;

/// The cause of each trouble, by its subject: a server, a table, the control table.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<BTreeMap<String, String>>);

impl Warnings {
    /// Logs the cause, unless the subject has a warning already. The latest cause is the one listed.
    pub(crate) fn raise(&self, subject: &str, cause: impl Display) {
        let cause = cause.to_string();
        if self.0.lock().insert(subject.to_owned(), cause.clone()).is_none() {
            tracing::warn!("{subject}: {cause}");
        }
    }

    pub(crate) fn clear(&self, subject: &str) {
        if self.0.lock().remove(subject).is_some() {
            tracing::info!("{subject}: no longer a problem");
        }
    }

    /// Raises the subject's warning after a failure, and clears it after a success.
    pub(crate) fn track<T>(&self, subject: &str, outcome: &Result<T, impl Display>) {
        match outcome {
            Ok(_) => self.clear(subject),
            Err(cause) => self.raise(subject, cause),
        }
    }

    pub(crate) fn list(&self) -> Vec<String> {
        self.0.lock().iter().map(|(subject, cause)| format!("{subject}: {cause}")).collect()
    }
}
