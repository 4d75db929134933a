//! Passes the change log's records on to the cache servers.
//!
//! Any process may, and several may at once. Records are deleted last, so a relay that dies leaves
//! them in every view, where they cost hits and nothing else.

use std::sync::Arc;

use super::changes::Changes;
use super::commit::Invalidator;
use crate::cluster::{Unrelayed, Uptime, View};
use crate::observe::names;
use crate::{Error, ErrorKind, Result};

impl Invalidator {
    /// Relays whatever the polls find, until the process stops.
    pub(crate) fn start_relay(&self) {
        let this = self.clone();
        self.cluster.tasks.spawn(async move {
            let cluster = &this.cluster;
            let rounds = async {
                loop {
                    cluster.found_records.notified().await;
                    let view = cluster.view();
                    let Some(records) = view.unrelayed().filter(|it| !it.ids.is_empty()) else {
                        continue;
                    };
                    let relayed = this.relay(&view, records).await;
                    cluster.observer.warnings.track("passing on the change log", &relayed);
                    // It takes a poll to see a new epoch, or the rest of a backlog.
                    let polls = relayed.is_ok() && Arc::ptr_eq(&view, &cluster.view());
                    if polls && (cluster.refresh().await.is_err() || !records.is_partial) {
                        tokio::time::sleep(view.lease() / 8).await;
                    }
                }
            };
            cluster.tasks.stopped.run_until_cancelled(rounds).await;
        });
    }

    /// Returns the time from which every process sees all that was committed before the call.
    pub(crate) async fn sync(&self) -> Uptime {
        let cluster = &self.cluster;
        // By then every view has been replaced by one that began later, whatever else fails.
        let lease = cluster.view().lease();
        let latest = cluster.env.now() + lease;
        match tokio::time::timeout(lease, self.relay_all()).await {
            Ok(Ok(visible)) => visible.min(latest),
            _ => latest,
        }
    }

    async fn relay_all(&self) -> Result<Uptime> {
        let mut visible = Uptime::ZERO;
        loop {
            let view = self.cluster.refresh().await?;
            if let Some(records) = view.unrelayed() {
                visible = visible.max(self.relay(&view, records).await?);
            }
            if view.unrelayed().is_none_or(|records| !records.is_partial) {
                // Another relay may have got rid of a record with a fence or a new epoch.
                let view = self.cluster.view();
                return Ok(visible.max(view.settled_from(view.modes().map(|(table, _)| table))));
            }
        }
    }

    /// Callers with the same view share the work.
    async fn relay(&self, view: &Arc<View>, records: &Unrelayed) -> Result<Uptime> {
        let work = async || {
            if records.ids.is_empty() {
                return Err(Error::new(ErrorKind::Database, "the change log cannot be read"));
            }
            let mut changes = Changes::default();
            changes.add_logged(&records.logged);
            let visible = self.announce_unmarked(changes).await?;
            self.cluster.control.trim_log(&records.ids).await?;
            self.cluster.observer.counter(names::RELAYED, []).add(records.ids.len());
            if visible == Uptime::ZERO && !records.is_partial {
                self.cluster.forget_records(view);
            }
            Ok(visible)
        };
        records.relayed.get_or_try_init(work).await.copied()
    }
}
