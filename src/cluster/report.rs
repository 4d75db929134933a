//! Tells the log, the metrics and `status()` what becomes of the servers and the change log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::clients::Probes;
use super::state::{Health, ServerState, State};
use super::unrelayed::Unrelayed;
use crate::observe::{Observer, names};
use crate::routing::sets::is_in_process;

pub(super) struct HealthReport {
    observer: Arc<Observer>,
    /// The servers of the last round of probes.
    probed: Mutex<BTreeSet<String>>,
    /// Why this process is fencing a server, which the shared state does not hold.
    pub(super) fence_causes: Mutex<BTreeMap<String, String>>,
}

/// A server without an identity has yet to be read, so it has missed nothing.
fn is_distrusted(server: &ServerState) -> bool {
    server.health == Health::Fenced && server.identity.is_some()
}

impl HealthReport {
    pub(super) fn new(observer: &Arc<Observer>) -> Self {
        Self {
            observer: observer.clone(),
            probed: Mutex::default(),
            fence_causes: Mutex::default(),
        }
    }

    /// Warns of each server that this process cannot use for rows.
    pub(super) fn note_probes(&self, state: &State, probes: &Probes) {
        let warnings = &self.observer.warnings;
        for (name, server) in &state.servers {
            let is_foreign = server.identity.is_some() && server.identity != probes.identity(name);
            match probes.error(name) {
                Some(error) => warnings.raise(name, error),
                None if is_in_process(name) && is_foreign => warnings.raise(
                    name,
                    "another process owns it, so this one reads the database; \
                     to share a cache, use Memcached or Redis",
                ),
                None => warnings.clear(name),
            }
        }
        let probed = state.servers.keys().cloned().collect();
        let before = std::mem::replace(&mut *self.probed.lock(), probed);
        let gone = before.iter().filter(|name| !state.servers.contains_key(*name));
        gone.for_each(|name| warnings.clear(name));
    }

    pub(super) fn note_log(&self, records: Option<&Unrelayed>) {
        let (count, lag) = records.map(|it| (it.ids.len(), it.lag)).unwrap_or_default();
        self.observer.gauge(names::CHANGE_LOG_RECORDS, []).set(count);
        self.observer.gauge(names::CHANGE_LOG_LAG, []).set(lag.as_millis() as usize);
    }

    pub(super) fn note_change(&self, before: &State, now: &State) {
        for name in before.servers.keys().chain(now.servers.keys()) {
            let health = now.servers.get(name).map(|server| server.health);
            for (state, label) in Health::LABELLED {
                self.observer
                    .gauge(names::HEALTH, [name, label])
                    .set((health == Some(state)).into());
            }
        }
        for name in BTreeSet::from_iter(before.servers.keys().chain(now.servers.keys())) {
            self.note_fence(name, before, now);
        }
        if !before.wanted.is_empty() && before.wanted != now.wanted {
            tracing::warn!(
                from = before.wanted.join(", "),
                to = now.wanted.join(", "),
                "the ring of cache servers is changing; the keys that move are lost"
            );
        }
    }

    fn note_fence(&self, name: &str, before: &State, now: &State) {
        let (subject, warnings) = (format!("the rows on {name}"), &self.observer.warnings);
        let Some(server) = now.servers.get(name).filter(|it| it.health != Health::Up) else {
            return warnings.clear(&subject);
        };
        let earlier = before.servers.get(name);
        let own_cause = self.fence_causes.lock().get(name).cloned();
        let cause = match (earlier, own_cause) {
            _ if !is_distrusted(server) => return,
            (Some(earlier), _) if earlier.identity != server.identity => {
                "it was restarted or replaced".to_owned()
            }
            (Some(earlier), _) if is_distrusted(earlier) => return,
            (_, Some(cause)) => format!("a write did not reach it: {cause}"),
            (Some(_), _) if before.epoch != now.epoch => {
                "the database restarted, failed over or was cloned".to_owned()
            }
            _ => "another process could not reach it, or found it restarted".to_owned(),
        };
        warnings.raise(&subject, format!("the server is fenced, since {cause}"));
    }
}
