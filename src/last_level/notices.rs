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
use crate::routing::Router;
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

pub(super) fn channel(router: &Router) -> String {
    format!("{}notices", router.prefix)
}

pub(super) trait Listener: Send + Sync {
    /// `None` means that any notice may have been missed.
    fn hear(&self, notice: Option<&Notice<'_>>);
}

type Listeners = Mutex<Vec<Weak<dyn Listener>>>;

/// One subscription to each server, for all of a remote's keyspaces.
#[derive(Default)]
pub(super) struct Notices {
    listeners: Arc<Listeners>,
    task: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Notices {
    /// Must be called on a runtime.
    pub(super) fn listen(&self, listener: Weak<dyn Listener>, remote: Weak<Inner>) {
        {
            let mut listeners = self.listeners.lock();
            listeners.retain(|listener| listener.strong_count() > 0);
            listeners.push(listener);
        }
        let mut task = self.task.lock();
        if task.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            let follow = follow_ring(self.listeners.clone(), remote);
            *task = Some(AbortOnDropHandle::new(tokio::spawn(follow)));
        }
    }
}

fn tell(listeners: &Listeners, notice: Option<&Notice<'_>>) {
    let mut alive = Vec::new();
    listeners.lock().retain(|listener| listener.upgrade().map(|it| alive.push(it)).is_some());
    for listener in alive {
        // A user's eviction listener that panics must not end the subscription.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| listener.hear(notice)));
    }
}

async fn follow_ring(listeners: Arc<Listeners>, remote: Weak<Inner>) {
    let mut subscriptions = BTreeMap::new();
    while let Some(remote) = remote.upgrade().map(Remote) {
        let router = remote.router();
        let mut before = std::mem::take(&mut subscriptions);
        for server in router.servers_in(&remote.0.set).into_iter().map(|at| &router.servers[at]) {
            let Ok(client) = &server.client else { continue };
            let name = (server.name.clone(), channel(&router));
            let task = before.remove(&name).unwrap_or_else(|| {
                let subscription = subscribe(listeners.clone(), client.clone(), channel(&router));
                AbortOnDropHandle::new(tokio::spawn(subscription))
            });
            subscriptions.insert(name, task);
        }
        // Nobody watches over the copies from a server that has left.
        if !before.is_empty() {
            tell(&listeners, None);
        }
        drop((before, router, remote));
        tokio::time::sleep(RETRY).await;
    }
}

async fn subscribe(listeners: Arc<Listeners>, server: Arc<Server>, channel: String) {
    loop {
        match server.subscribe(&channel).await {
            Ok(None) => return,
            Ok(Some(mut messages)) => {
                // Copies that were made before now had nobody watching over them.
                tell(&listeners, None);
                while let Some(message) = messages.next().await {
                    tell(&listeners, Notice::parse(&message).as_ref());
                }
                tell(&listeners, None);
            }
            Err(error) => tracing::debug!(%error, "subscribing to notices"),
        }
        tokio::time::sleep(RETRY).await;
    }
}
