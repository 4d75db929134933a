//! The library's own reads of cache servers, counted and shielded.

use std::time::Duration;

use futures_util::future::{join, join_all};
use smallvec::SmallVec;

use super::entry::{self, Lease};
use super::send::Answer;
use super::{Lookup, Node, Purpose, View, split};
use crate::hot_keys::names::Name;
use crate::hot_keys::{Ask, Report, Source};
use crate::store::{Op, Reply, Server, StoreError, Tracker};

/// How long a verifier that died keeps others from filling.
const CHECK_TTL: Duration = Duration::from_secs(5);

pub(super) fn tracked(view: &View, server: usize) -> Option<(&Server, &Tracker)> {
    let server = view.servers.get(server)?.server.as_deref().ok()?;
    Some((server, server.hot_keys()?))
}

/// The tracker that the view's servers share.
fn tracker(view: &View) -> Option<&Tracker> {
    (0..view.servers.len()).find_map(|server| Some(tracked(view, server)?.1))
}

pub(crate) fn report(view: &View) -> Report {
    tracker(view).map(Tracker::report).unwrap_or_default()
}

/// Counts a read that sends no `Get`.
pub(crate) fn record(view: &View, key: &str) {
    tracker(view).inspect(|tracker| _ = tracker.0.detector.record(key));
}

pub(crate) fn catch_up(view: &View) {
    tracker(view).inspect(|tracker| tracker.0.detector.tick());
}

/// What `read` gives, if the first key's entry held `payload` and no write through the library came
/// between that and the end of `read`. The entry is swapped for a lease, which any such write would
/// void, and is then left absent.
pub(crate) async fn while_unwritten<T>(
    node: &Node,
    lookup: &Lookup<'_>,
    payload: &[u8],
    read: impl Future<Output = T>,
) -> Option<T> {
    let place = |view: &View| view.readable(view.index(lookup.index)?, &lookup.keys[0]);
    let view = node.view();
    let ((server, stamp), key) = (place(&view)?, &view.entry_key(&lookup.keys[0]));
    let send = async |purpose, op: Op<'_>| view.send(purpose, &[server], &[op]).await.pop()?.ok();
    let Reply::Found(item, token) = send(Purpose::Get, Op::Get { key }).await? else { return None };
    if item != entry::value(stamp, payload) {
        return None;
    }
    // Under no node's id, so that this process's readers leave it alone too.
    let deadline_ms = view.shared_ms(node.env.now()) + CHECK_TTL.as_millis() as u64;
    let value = &entry::lease(Lease { node: node.env.random(), load: 0, terms: 0, deadline_ms });
    let claim = Op::Swap { key, token: &token, value, ttl: Some(CHECK_TTL) };
    let Reply::Stored(token) = send(Purpose::Lease, claim).await? else { return None };
    let result = read.await;
    let intact = send(Purpose::Fill, Op::DeleteIf { key, token: &token }).await? == Reply::Deleted;
    // A write that marks no entry has changed an epoch or set a fence by the time it commits.
    (intact && place(&*node.refresh().await.ok()?)?.1 == stamp).then_some(result)
}

/// What may answer a read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Accept {
    /// Only the item as its server has it.
    Latest,
    /// Also a copy, if one is kept. Its token is of no use for a swap.
    Copies,
}

/// A batch of `Get`s.
#[derive(Clone, Copy)]
pub(crate) struct Gets<'a> {
    pub(crate) view: &'a View,
    pub(crate) purpose: Purpose,
    pub(crate) accept: Accept,
    pub(crate) servers: &'a [usize],
    pub(crate) ops: &'a [Op<'a>],
}

/// Reads last-level items.
pub(crate) async fn get(view: &View, accept: Accept, gets: Vec<(usize, Op<'_>)>) -> Vec<Answer> {
    let (servers, ops): (SmallVec<[_; 2]>, SmallVec<[_; 2]>) = gets.into_iter().unzip();
    Gets { view, purpose: Purpose::Value, accept, servers: &servers, ops: &ops }
        .send(|_, _| true)
        .await
}

impl Gets<'_> {
    /// Answers each. `usable` tells whether the item at a position is fit to be a local copy.
    pub(crate) async fn send(self, usable: impl Fn(usize, &[u8]) -> bool + Sync) -> Vec<Answer> {
        let mut hot = SmallVec::<[_; 1]>::new();
        for (at, (&server, op)) in self.servers.iter().zip(self.ops).enumerate() {
            if let Some((server, tracker)) = tracked(self.view, server)
                && tracker.0.detector.record(op.key())
            {
                hot.push(self.plan(at, server, tracker));
            }
        }
        // Taking a key out of a batch only to share it would cost more requests than it saves.
        hot.retain(|plan| self.ops.len() == 1 || plan.ask.shelf.is_some() || plan.ways > 1);
        if hot.is_empty() {
            return self.view.send(self.purpose, self.servers, self.ops).await;
        }
        // Boxed, so that the future of a cold read stays small.
        if self.ops.len() == 1 {
            return vec![Box::pin(self.read_hot(hot.remove(0), &usable)).await];
        }
        Box::pin(self.read_mixed(hot.into_vec(), &usable)).await
    }

    async fn read_mixed(
        &self,
        hot: Vec<Plan<'_>>,
        usable: &(impl Fn(usize, &[u8]) -> bool + Sync),
    ) -> Vec<Answer> {
        let positions: Vec<_> = hot.iter().map(|plan| plan.at).collect();
        let is_hot = |at: &usize| positions.binary_search(at).is_ok();
        let cold = (0..self.ops.len()).filter(|at| !is_hot(at));
        let cold: Vec<_> = cold.map(|at| (self.servers[at], self.ops[at])).collect();
        let hot: Vec<_> = hot.into_iter().map(|plan| self.read_hot(plan, usable)).collect();
        let (hot, cold) = join(join_all(hot), self.view.send_each(self.purpose, cold)).await;
        let (mut hot, mut cold) = (hot.into_iter(), cold.into_iter());
        let next = |at| if is_hot(&at) { hot.next() } else { cold.next() };
        (0..self.ops.len()).filter_map(next).collect()
    }

    fn plan<'a>(&'a self, at: usize, server: &Server, tracker: &'a Tracker) -> Plan<'a> {
        let (shield, key) = (&tracker.0, self.ops[at].key().as_bytes());
        let has_policies =
            self.accept == Accept::Copies && (shield.has_copies() || shield.has_splits());
        let name = has_policies.then(|| Name::stored(key)).flatten();
        let value = name.as_ref().filter(|name| name.source != Source::Rows);
        let ways = value.map_or(1, |name| shield.ways(name));
        // Readers under another layout may expect another server. Each holds its view, so no other
        // layout can have this address while they wait.
        let layout = std::ptr::from_ref(&**self.view).addr();
        let ask = Ask {
            key,
            scope: [layout, 2 * self.servers[at] + usize::from(ways > 1)],
            shelf: name.as_ref().and_then(|name| shield.shelf(name)),
            patience: server.timeout(),
        };
        Plan { at, tracker, ask, ways }
    }

    async fn read_hot(
        &self,
        Plan { at, tracker, ask, ways }: Plan<'_>,
        usable: &(impl Fn(usize, &[u8]) -> bool + Sync),
    ) -> Answer {
        let (server, op) = (self.servers[at], self.ops[at]);
        // Boxed, since most readers of a hot key never send it.
        let fetch = async {
            if ways > 1 {
                tracker.0.detector.meter(|meters| meters.split.add(1));
                return Box::pin(split::read(self.view, server, op.key(), ways)).await;
            }
            let replies = Box::pin(self.view.send(self.purpose, &[server], &[op])).await;
            replies.into_iter().next().unwrap_or(Err(StoreError::Timeout))
        };
        let usable = |reply: &Reply| matches!(reply, Reply::Found(item, _) if usable(at, item));
        tracker.0.read_hot(ask, usable, fetch).await
    }
}

/// How one hot key of a batch is read.
struct Plan<'a> {
    at: usize,
    tracker: &'a Tracker,
    ask: Ask<'a, Reply>,
    ways: usize,
}
