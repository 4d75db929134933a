//! Lets concurrent callers share a request that is sent after they all asked.
//!
//! A request that is under way may have been answered before a write that a newcomer must see. So
//! newcomers gather for the next one, which the first of them sends when the current one ends.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::FixedState;
use futures_util::future::{FutureExt, Shared};
use hashbrown::HashTable;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

const SHARDS: usize = 16;

/// The callers of one request.
struct Flight<T> {
    /// Held while a request is under way.
    turn: tokio::sync::Mutex<()>,
    /// The reply to the request that has not been sent yet. Not a `watch` channel, which wakes its
    /// receivers in a random order that a seeded test could not replay.
    next: Mutex<Option<Shared<oneshot::Receiver<T>>>>,
}

/// Lets callers join the next request until it is dropped.
struct Gathering<'a, T>(&'a Flight<T>);

impl<T: Clone> Flight<T> {
    fn new() -> Self {
        Self { turn: tokio::sync::Mutex::default(), next: Mutex::default() }
    }

    /// A request that takes longer than `patience` has `stalled`, and holds nobody up.
    async fn share(
        &self,
        patience: Duration,
        stalled: impl Fn(),
        request: impl Future<Output = T>,
    ) -> T {
        let announce = loop {
            let reply = match &mut *self.next.lock() {
                Some(reply) => reply.clone(),
                next @ None => {
                    let (announce, reply) = oneshot::channel();
                    *next = Some(reply.shared());
                    break announce;
                }
            };
            match timeout(patience.saturating_mul(3), reply).await {
                Ok(Ok(reply)) => return reply,
                // Its sender was cancelled.
                Ok(Err(_)) => {}
                Err(_) => {
                    stalled();
                    return request.await;
                }
            }
        };
        let gathering = Gathering(self);
        let _turn = timeout(patience, self.turn.lock()).await.map_err(|_| stalled());
        drop(gathering);
        let reply = request.await;
        if !announce.is_closed() {
            let _ = announce.send(reply.clone());
        }
        reply
    }
}

impl<T> Drop for Gathering<'_, T> {
    fn drop(&mut self) {
        *self.0.next.lock() = None;
    }
}

/// Tells apart requests for one key that must not take each other's replies.
pub(crate) type Scope = [usize; 2];

/// A [`Flight`] for each key, for as long as that has callers.
pub(crate) struct SingleFlight<T>([Shard<T>; SHARDS]);

type Shard<T> = Mutex<HashTable<Arc<Keyed<T>>>>;

struct Keyed<T> {
    hash: u64,
    key: Box<[u8]>,
    scope: Scope,
    flight: Flight<T>,
}

/// Removes its key's flight when the last caller leaves.
struct Caller<'a, T>(&'a Shard<T>, Option<Arc<Keyed<T>>>);

impl<T: Clone> SingleFlight<T> {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }

    /// The reply to `request`, or to another caller's that starts after this call. `patience` is the
    /// longest that one should take; it keeps a caller that is no longer polled from holding others up.
    pub(crate) async fn share(
        &self,
        key: &[u8],
        scope: Scope,
        patience: Duration,
        request: impl Future<Output = T>,
    ) -> T {
        let hash = FixedState::default().hash_one(key);
        // By other bits than the table itself uses.
        let shard = &self.0[(hash >> 32) as usize % SHARDS];
        let new = || Arc::new(Keyed { hash, key: key.into(), scope, flight: Flight::new() });
        let is_same = |it: &Arc<Keyed<T>>| it.scope == scope && *it.key == *key;
        let mut caller = Caller(shard, None);
        let keyed = &*caller.1.insert({
            shard.lock().entry(hash, is_same, |it| it.hash).or_insert_with(new).get().clone()
        });
        // Later callers start a new flight, rather than wait behind the same request.
        keyed.flight.share(patience, || remove(&mut shard.lock(), keyed), request).await
    }
}

fn remove<T>(flights: &mut HashTable<Arc<Keyed<T>>>, keyed: &Arc<Keyed<T>>) {
    if let Ok(entry) = flights.find_entry(keyed.hash, |other| Arc::ptr_eq(other, keyed)) {
        entry.remove();
    }
}

impl<T> Drop for Caller<'_, T> {
    fn drop(&mut self) {
        // Under the lock, so that the last two callers cannot each leave it to the other.
        let mut flights = self.0.lock();
        if let Some(last) = self.1.take().filter(|keyed| Arc::strong_count(keyed) == 2) {
            remove(&mut flights, &last);
        }
    }
}
