//! Reads of cache servers, with hot keys counted, shared, copied or split.

use futures_util::future::{join, join_all};
use smallvec::SmallVec;

use super::keys::{ParsedKey, shown};
use super::router::Router;
use super::send::{OpResult, Purpose};
use super::split;
use crate::hot_keys::{HotRead, Report, Source};
use crate::observe::Secrets;
use crate::store::{Op, Reply, Server, StoreError, Tracker};

impl Router {
    /// The tracker that all servers share.
    fn tracker(&self) -> Option<&Tracker> {
        (0..self.servers.len()).find_map(|server| Some(self.tracked(server)?.1))
    }

    pub(crate) fn hot_keys(&self, secrets: &Secrets) -> Report {
        let name = |key: &[u8]| shown(&String::from_utf8_lossy(key), secrets);
        self.tracker().map(|it| it.0.detector.report_named(name)).unwrap_or_default()
    }

    /// Counts a read that sends no `Get`.
    pub(crate) fn count_read(&self, key: &str) {
        self.tracker().inspect(|tracker| _ = tracker.0.detector.record(key));
    }

    /// Lets keys cool, which otherwise happens at the next read.
    pub(crate) fn age_hot_keys(&self) {
        self.tracker().inspect(|tracker| tracker.0.detector.tick());
    }

    /// Reads last-level items.
    pub(crate) async fn get(&self, accept: Accept, gets: Vec<(usize, Op<'_>)>) -> Vec<OpResult> {
        let (servers, ops): (SmallVec<[_; 2]>, SmallVec<[_; 2]>) = gets.into_iter().unzip();
        Gets { router: self, purpose: Purpose::Value, accept, servers: &servers, ops: &ops }
            .send(|_, _| true)
            .await
    }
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
    pub(crate) router: &'a Router,
    pub(crate) purpose: Purpose,
    pub(crate) accept: Accept,
    pub(crate) servers: &'a [usize],
    pub(crate) ops: &'a [Op<'a>],
}

impl Gets<'_> {
    /// Answers each. `usable` tells whether the item at a position is fit to be a local copy.
    pub(crate) async fn send(self, usable: impl Fn(usize, &[u8]) -> bool + Sync) -> Vec<OpResult> {
        let mut hot = SmallVec::<[_; 1]>::new();
        for (at, (&server, op)) in self.servers.iter().zip(self.ops).enumerate() {
            if let Some((server, tracker)) = self.router.tracked(server)
                && tracker.0.detector.record(op.key())
            {
                hot.push(self.plan(at, server, tracker));
            }
        }
        // Taking a key out of a batch only to share it would cost more requests than it saves.
        hot.retain(|plan| self.ops.len() == 1 || plan.read.copies.is_some() || plan.ways > 1);
        if hot.is_empty() {
            return self.router.send(self.purpose, self.servers, self.ops).await;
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
    ) -> Vec<OpResult> {
        let positions: Vec<_> = hot.iter().map(|plan| plan.at).collect();
        let is_hot = |at: &usize| positions.binary_search(at).is_ok();
        let cold = (0..self.ops.len()).filter(|at| !is_hot(at));
        let cold: Vec<_> = cold.map(|at| (self.servers[at], self.ops[at])).collect();
        let hot: Vec<_> = hot.into_iter().map(|plan| self.read_hot(plan, usable)).collect();
        let (hot, cold) = join(join_all(hot), self.router.send_each(self.purpose, cold)).await;
        let (mut hot, mut cold) = (hot.into_iter(), cold.into_iter());
        let next = |at| if is_hot(&at) { hot.next() } else { cold.next() };
        (0..self.ops.len()).filter_map(next).collect()
    }

    fn plan<'a>(&'a self, at: usize, server: &Server, tracker: &'a Tracker) -> Plan<'a> {
        let (shield, key) = (&tracker.0, self.ops[at].key());
        let has_policies =
            self.accept == Accept::Copies && (shield.has_copies() || shield.has_splits());
        let name = has_policies.then(|| ParsedKey::new(key)).flatten().map(|key| key.name());
        let value = name.as_ref().filter(|name| name.source != Source::Rows);
        let ways = value.map_or(1, |name| shield.ways(name));
        // Readers with another router may expect another server. Each holds its router, so no other
        // can have this address while they wait.
        let router = std::ptr::from_ref(self.router).addr();
        let read = HotRead {
            key: key.as_bytes(),
            scope: [router, 2 * self.servers[at] + usize::from(ways > 1)],
            copies: name.as_ref().and_then(|name| shield.copies_for(name)),
            patience: server.timeout(),
        };
        Plan { at, tracker, read, ways }
    }

    async fn read_hot(
        &self,
        Plan { at, tracker, read, ways }: Plan<'_>,
        usable: &(impl Fn(usize, &[u8]) -> bool + Sync),
    ) -> OpResult {
        let (server, op) = (self.servers[at], self.ops[at]);
        // Boxed, since most readers of a hot key never send it.
        let fetch = async {
            if ways > 1 {
                tracker.0.detector.meter(|meters| meters.split.add(1));
                return Box::pin(split::read(self.router, server, op.key(), ways)).await;
            }
            let replies = Box::pin(self.router.send(self.purpose, &[server], &[op])).await;
            replies.into_iter().next().unwrap_or(Err(StoreError::Timeout))
        };
        let usable = |reply: &Reply| matches!(reply, Reply::Found(item, _) if usable(at, item));
        tracker.0.read_hot(read, usable, fetch).await
    }
}

/// How one hot key of a batch is read.
struct Plan<'a> {
    at: usize,
    tracker: &'a Tracker,
    read: HotRead<'a, Reply>,
    ways: usize,
}
