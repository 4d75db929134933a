//! Tells other processes, by Redis pub/sub, to drop their local copies.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::remote::{Inner, Remote};
use crate::coherence::View;
use crate::store::Server;

/// How often a lost subscription is tried again, and the ring is looked at for new servers.
const RETRY: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Subject<'a> {
    Key(&'a str),
    Tag(&'a str),
    All,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Notice<'a> {
    pub(super) sender: u64,
    pub(super) keyspace: &'a str,
    #[serde(borrow)]
    pub(super) subject: Subject<'a>,
}

impl<'a> Notice<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        crate::message_pack::decode(bytes)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        // Nothing in it can fail to serialize, and listeners drop everything on what they cannot read.
        rmp_serde::to_vec(self).unwrap_or_default()
    }
}

pub(super) fn channel(view: &View) -> String {
    format!("{}notices", view.prefix)
}

pub(super) trait Listener: Send + Sync {
    /// `None` means that any notice may have been missed.
    fn hear(&self, notice: Option<&Notice<'_>>);
}

/// One subscription to each server, for all of a remote's keyspaces.
#[derive(Default)]
pub(super) struct Notices {
    listeners: Mutex<Vec<Weak<dyn Listener>>>,
    task: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Remote {
    /// Must be called on a runtime.
    pub(super) fn listen(&self, listener: Weak<dyn Listener>) {
        {
            let mut listeners = self.0.notices.listeners.lock();
            listeners.retain(|listener| listener.strong_count() > 0);
            listeners.push(listener);
        }
        let mut task = self.0.notices.task.lock();
        if task.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            *task =
                Some(AbortOnDropHandle::new(tokio::spawn(follow_ring(Arc::downgrade(&self.0)))));
        }
    }
}

fn tell(remote: &Weak<Inner>, notice: Option<&Notice<'_>>) {
    let Some(remote) = remote.upgrade() else { return };
    let mut alive = Vec::new();
    remote
        .notices
        .listeners
        .lock()
        .retain(|listener| listener.upgrade().map(|it| alive.push(it)).is_some());
    for listener in alive {
        // A user's eviction listener that panics must not end the subscription.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| listener.hear(notice)));
    }
}

async fn follow_ring(remote: Weak<Inner>) {
    let mut subscriptions = BTreeMap::new();
    while let Some((view, set)) = remote.upgrade().map(|remote| (remote.view(), remote.set.clone()))
    {
        let mut before = std::mem::take(&mut subscriptions);
        for entry in view.servers_in(&set).into_iter().map(|server| &view.servers[server]) {
            let (Ok(server), name) = (&entry.server, (entry.name.clone(), channel(&view))) else {
                continue;
            };
            let start = || {
                AbortOnDropHandle::new(tokio::spawn(subscribe(
                    remote.clone(),
                    server.clone(),
                    channel(&view),
                )))
            };
            let task = before.remove(&name).unwrap_or_else(start);
            subscriptions.insert(name, task);
        }
        // Nobody watches over the copies from a server that has left.
        if !before.is_empty() {
            tell(&remote, None);
        }
        drop((before, view));
        tokio::time::sleep(RETRY).await;
    }
}

async fn subscribe(remote: Weak<Inner>, server: Arc<Server>, channel: String) {
    loop {
        match server.subscribe(&channel).await {
            Ok(None) => return,
            Ok(Some(mut messages)) => {
                // Copies that were made before now had nobody watching over them.
                tell(&remote, None);
                while let Some(message) = messages.next().await {
                    tell(&remote, Notice::parse(&message).as_ref());
                }
                tell(&remote, None);
            }
            Err(error) => tracing::debug!(%error, "subscribing to notices"),
        }
        tokio::time::sleep(RETRY).await;
    }
}
