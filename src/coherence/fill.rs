//! Filling entries: take the lease, then read the database, then swap the lease for the value.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::entry::{self, FillLease};
use super::lookup::{
    EntryResult, FillResults, Loaded, Loader, LocatedEntry, Lookup, Misses, Ttl, terms,
};
use crate::Result;
use crate::cluster::{Cluster, View};
use crate::ids::{FillId, ProcessId};
use crate::observe::{ReadMeters, Trace, names};
use crate::routing::Purpose;
use crate::store::{Op, Reply, Token};

/// How long a reader that died keeps others from filling.
const LEASE_TTL: Duration = Duration::from_secs(5);

/// This process's loads that hold fill leases.
pub(crate) struct Fills {
    cluster: Arc<Cluster>,
    pub(super) process: ProcessId,
    pub(super) running: Mutex<foldhash::HashMap<FillId, FillResults>>,
}

impl Fills {
    pub(super) fn new(cluster: &Arc<Cluster>) -> Arc<Self> {
        let process = ProcessId(cluster.env.random());
        Arc::new(Self { cluster: cluster.clone(), process, running: Mutex::default() })
    }

    /// Waits for those that are under way.
    pub(crate) async fn wait(&self) {
        let fills: Vec<_> = self.running.lock().keys().copied().collect();
        while fills.iter().any(|fill| self.running.lock().contains_key(fill)) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    pub(super) async fn lease_and_load(
        self: &Arc<Self>,
        view: &Arc<View>,
        lookup: &Lookup<'_>,
        loader: &mut impl Loader,
        results: &mut [EntryResult],
        misses: &mut Misses,
    ) -> Result<()> {
        let (announce, outcome) = oneshot::channel();
        let mut fill = Fill {
            fills: self.clone(),
            view: view.clone(),
            id: FillId(self.cluster.env.random()),
            ttl: lookup.ttl,
            meters: lookup.meters.clone(),
            leased: Vec::new(),
        };
        self.running.lock().insert(fill.id, outcome.shared());

        let free = std::mem::take(&mut misses.free);
        let deadline_ms = view.shared_ms(self.cluster.env.now()) + LEASE_TTL.as_millis() as u64;
        let lease = |wanted| {
            entry::lease(FillLease {
                process: self.process,
                fill: fill.id,
                terms: terms(wanted, lookup),
                deadline_ms,
            })
        };
        let leases: Vec<_> = free.iter().map(|(wanted, _)| lease(wanted)).collect();
        let claims = free.iter().zip(&leases).map(|((wanted, token), lease)| {
            (
                wanted.server,
                Op::compare_and_set(&wanted.key, token.as_ref(), Some((lease, LEASE_TTL))),
            )
        });
        let (servers, ops): (Vec<_>, Vec<_>) = claims.unzip();
        let replies = view.send(Purpose::Lease, &servers, &ops).await;
        for ((wanted, _), reply) in free.into_iter().zip(replies) {
            match reply {
                Ok(Reply::Stored(token)) => fill.leased.push((wanted, token, Loaded::Incomplete)),
                Ok(Reply::Refused) => misses.busy.push(wanted),
                _ => {
                    // A server that is full refuses leases, but still has hits to give.
                    lookup.coldness.note(false);
                    misses.direct.push((wanted.position, "unavailable"));
                }
            }
        }
        if fill.leased.is_empty() {
            return Ok(());
        }

        // Only now is the database read: a write that the read misses must find the lease.
        lookup.meters.misses.add(fill.leased.len());
        let positions: Vec<_> = fill
            .leased
            .iter()
            .map(|(wanted, ..)| wanted.position)
            .chain(misses.take_direct(lookup, results))
            .collect();
        for (&position, loaded) in positions.iter().zip(loader.load(&positions).await?) {
            results[position].loaded = loaded;
        }
        let by_key = fill.leased.iter_mut().map(|(wanted, _, loaded)| {
            *loaded = results[wanted.position].loaded.clone();
            (lookup.keys[wanted.position].clone(), loaded.clone())
        });
        let _ = announce.send(Arc::new(by_key.collect()));
        Ok(())
    }
}

/// Leases that a reader holds. When it is dropped, a task swaps them for what was loaded, or gives
/// them up, so that the reader need not wait for that.
struct Fill {
    fills: Arc<Fills>,
    view: Arc<View>,
    id: FillId,
    ttl: Ttl,
    meters: Arc<ReadMeters>,
    leased: Vec<(LocatedEntry, Token, Loaded)>,
}

impl Drop for Fill {
    fn drop(&mut self) {
        let (fills, view, id, ttl) = (self.fills.clone(), self.view.clone(), self.id, self.ttl);
        let (leased, meters) = (std::mem::take(&mut self.leased), self.meters.clone());
        self.fills.cluster.tasks.spawn(Trace::current().run(
            tracing::Span::current(),
            async move {
                let env = &fills.cluster.env;
                let until_ms = view
                    .shared_ms(env.now())
                    .saturating_add(ttl.base.as_millis().try_into().unwrap_or(u64::MAX));
                let values = leased.iter().map(|(wanted, _, loaded)| match loaded {
                    Loaded::Rows(rows) if entry::fits(rows) => {
                        Some(entry::value(wanted.stamp, rows))
                    }
                    Loaded::Rows(_) | Loaded::TooLarge => Some(entry::too_large(until_ms)),
                    Loaded::Incomplete => None,
                });
                let values: Vec<_> = values.collect();
                let swaps = leased.iter().zip(&values).map(|((wanted, token, _), value)| {
                    let item = value.as_deref().map(|value| (value, ttl.draw(env)));
                    (wanted.server, Op::compare_and_set(&wanted.key, Some(token), item))
                });
                let (servers, ops): (Vec<_>, Vec<_>) = swaps.unzip();
                let replies = view.send(Purpose::Fill, &servers, &ops).await;
                meters.counter(names::FILLS).add(
                    replies.iter().filter(|reply| matches!(reply, Ok(Reply::Stored(_)))).count(),
                );
                fills.running.lock().remove(&id);
            },
        ));
    }
}
