//! Filling entries: take the lease, then read the database, then swap the lease for the value.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FutureExt;
use tokio::sync::oneshot;

use super::entry::{self, Lease};
use super::node::Node;
use super::read::{Answer, Loaded, Loader, Lookup, Misses, Ttl, Wanted, terms};
use super::send::Purpose;
use super::view::View;
use crate::Result;
use crate::observe::{ReadMeters, Trace, names};
use crate::store::{Op, Reply, Token};

/// How long a reader that died keeps others from filling.
const LEASE_TTL: Duration = Duration::from_secs(5);

impl Node {
    /// Waits for the fills that are under way.
    pub(crate) async fn await_fills(&self) {
        let loads: Vec<_> = self.flights.lock().keys().copied().collect();
        while loads.iter().any(|load| self.flights.lock().contains_key(load)) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    pub(super) async fn lease_and_load(
        self: &Arc<Self>,
        view: &Arc<View>,
        lookup: &Lookup<'_>,
        loader: &mut impl Loader,
        answers: &mut [Answer],
        misses: &mut Misses,
    ) -> Result<()> {
        let (announce, flight) = oneshot::channel();
        let mut fill = Fill {
            node: self.clone(),
            view: view.clone(),
            id: self.env.random(),
            ttl: lookup.ttl,
            meters: lookup.meters.clone(),
            leased: Vec::new(),
        };
        self.flights.lock().insert(fill.id, flight.shared());

        let free = std::mem::take(&mut misses.free);
        let deadline_ms = view.shared_ms(self.env.now()) + LEASE_TTL.as_millis() as u64;
        let lease = |wanted| {
            entry::lease(Lease {
                node: self.id,
                load: fill.id,
                terms: terms(wanted, lookup),
                deadline_ms,
            })
        };
        let leases: Vec<_> = free.iter().map(|(wanted, _)| lease(wanted)).collect();
        let claims = free.iter().zip(&leases).map(
            |((Wanted { server, key, .. }, token), value)| match token {
                Some(token) => (*server, Op::Swap { key, token, value, ttl: Some(LEASE_TTL) }),
                None => (*server, Op::Add { key, value, ttl: Some(LEASE_TTL) }),
            },
        );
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
            .chain(misses.take_direct(lookup, answers))
            .collect();
        for (&position, loaded) in positions.iter().zip(loader.load(&positions).await?) {
            answers[position].loaded = loaded;
        }
        let results = fill.leased.iter_mut().map(|(wanted, _, loaded)| {
            *loaded = answers[wanted.position].loaded.clone();
            (lookup.keys[wanted.position].clone(), loaded.clone())
        });
        let _ = announce.send(Arc::new(results.collect()));
        Ok(())
    }
}

/// Leases that a reader holds. When it is dropped, a task swaps them for what was loaded, or gives
/// them up, so that the reader need not wait for that.
struct Fill {
    node: Arc<Node>,
    view: Arc<View>,
    id: u64,
    ttl: Ttl,
    meters: Arc<ReadMeters>,
    leased: Vec<(Wanted, Token, Loaded)>,
}

impl Drop for Fill {
    fn drop(&mut self) {
        let (node, view, id, ttl) = (self.node.clone(), self.view.clone(), self.id, self.ttl);
        let (leased, meters) = (std::mem::take(&mut self.leased), self.meters.clone());
        self.node.spawn(Trace::current().run(tracing::Span::current(), async move {
            let until_ms = view
                .shared_ms(node.env.now())
                .saturating_add(ttl.base.as_millis().try_into().unwrap_or(u64::MAX));
            let values = leased.iter().map(|(wanted, _, loaded)| match loaded {
                Loaded::Rows(rows) if entry::fits(rows) => Some(entry::value(wanted.stamp, rows)),
                Loaded::Rows(_) | Loaded::TooLarge => Some(entry::too_large(until_ms)),
                Loaded::Incomplete => None,
            });
            let values: Vec<_> = values.collect();
            let fills = leased.iter().zip(&values).map(
                |((Wanted { server, key, .. }, token, _), value)| match value {
                    Some(value) => {
                        (*server, Op::Swap { key, token, value, ttl: Some(ttl.draw(&node.env)) })
                    }
                    None => (*server, Op::DeleteIf { key, token }),
                },
            );
            let (servers, ops): (Vec<_>, Vec<_>) = fills.unzip();
            let replies = view.send(Purpose::Fill, &servers, &ops).await;
            meters
                .counter(names::FILLS)
                .add(replies.iter().filter(|reply| matches!(reply, Ok(Reply::Stored(_)))).count());
            node.flights.lock().remove(&id);
        }));
    }
}
