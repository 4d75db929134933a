//! Lets concurrent readers of one key share a request that is sent after they all asked.
//!
//! A request that is under way may have been answered before a write that a newcomer must see. So
//! newcomers gather for the next one, which the first of them sends when the current one ends.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, Shared};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

const SHARDS: usize = 16;

/// Tells apart reads of one key that must not take each other's replies.
pub(super) type Scope = [usize; 2];

type Shard<T> = Mutex<Vec<Arc<Lane<T>>>>;

/// A lane exists only while its key is being read, so each shard is a short list.
pub(super) struct Lanes<T>([Shard<T>; SHARDS]);

struct Lane<T> {
    key: Box<[u8]>,
    scope: Scope,
    /// Held while a request is under way.
    turn: tokio::sync::Mutex<()>,
    /// Where the reply will be to the request that has not been sent yet. Not a `watch` channel,
    /// which wakes its receivers in a random order that a seeded test could not replay.
    next: Mutex<Option<Shared<oneshot::Receiver<T>>>>,
}

/// Removes its lane when the last reader leaves.
struct Member<'a, T> {
    shard: &'a Shard<T>,
    lane: Option<Arc<Lane<T>>>,
}

/// Lets readers join the next request until it is dropped.
struct Gathering<'a, T>(&'a Lane<T>);

impl<T: Clone> Lanes<T> {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }

    /// The reply to `request`, or to another reader's that starts after this call. `patience` is the
    /// longest that one should take; it keeps a reader that is no longer polled from holding others up.
    pub(super) async fn share(
        &self,
        hash: u64,
        key: &[u8],
        scope: Scope,
        patience: Duration,
        request: impl Future<Output = T>,
    ) -> T {
        let shard = &self.0[hash as usize % SHARDS];
        let mut member = Member { shard, lane: None };
        let lane = member.enter(key, scope);
        // Later readers start a new lane, rather than wait behind the same reader.
        let retire = || shard.lock().retain(|other| !std::ptr::eq(&**other, lane));
        loop {
            let role = {
                let mut next = lane.next.lock();
                next.clone().ok_or_else(|| {
                    let (announce, reply) = oneshot::channel();
                    *next = Some(reply.shared());
                    announce
                })
            };
            match role {
                Ok(reply) => {
                    match timeout(3 * patience, reply).await {
                        Ok(Ok(reply)) => return reply,
                        // Its sender was cancelled.
                        Ok(Err(_)) => {}
                        Err(_) => {
                            retire();
                            return request.await;
                        }
                    }
                }
                Err(announce) => {
                    let gathering = Gathering(lane);
                    let _turn = timeout(patience, lane.turn.lock()).await.map_err(|_| retire());
                    drop(gathering);
                    let reply = request.await;
                    if !announce.is_closed() {
                        let _ = announce.send(reply.clone());
                    }
                    return reply;
                }
            }
        }
    }
}

impl<T> Member<'_, T> {
    fn enter(&mut self, key: &[u8], scope: Scope) -> &Lane<T> {
        let mut lanes = self.shard.lock();
        let known = lanes.iter().find(|lane| lane.scope == scope && *lane.key == *key).cloned();
        self.lane.insert(known.unwrap_or_else(|| {
            let (turn, next) = Default::default();
            let lane = Arc::new(Lane { key: key.into(), scope, turn, next });
            lanes.push(lane.clone());
            lane
        }))
    }
}

impl<T> Drop for Member<'_, T> {
    fn drop(&mut self) {
        let mut lanes = self.shard.lock();
        self.lane = None;
        lanes.retain(|lane| Arc::strong_count(lane) > 1);
    }
}

impl<T> Drop for Gathering<'_, T> {
    fn drop(&mut self) {
        *self.0.next.lock() = None;
    }
}
