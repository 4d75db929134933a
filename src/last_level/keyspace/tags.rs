//! Random tokens on the servers, which invalidate many entries at once: an entry counts only while
//! the tokens that it was written under are still there. So an evicted token is safe.

use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::Instant;

use super::record::{after, until};
use crate::last_level::lock::unique;
use crate::last_level::routed_key::RoutedKey;
use crate::routing::{Purpose, Router, keys};
use crate::store::{Op, Reply};

/// How long a process trusts a keyspace's generation. Clearing the keyspace waits this long.
pub(super) const GENERATION_TTL: Duration = Duration::from_millis(500);

/// By tag.
pub(super) type Tokens = foldhash::HashMap<String, u64>;

/// A token and when its item expires.
fn parse(item: &[u8]) -> Option<(u64, u64)> {
    let [token, expires] = item.as_chunks().0 else { return None };
    Some((u64::from_be_bytes(*token), u64::from_be_bytes(*expires)))
}

/// The tokens at `routed`. With `needed`, a pair of the time now and a later one, each is made or
/// kept to last until then. Without it, one that is absent is 0. `None` if its server did not answer.
pub(super) async fn fetch(
    router: &Router,
    routed: &[RoutedKey],
    needed: Option<(u64, u64)>,
) -> Vec<Option<u64>> {
    let mut tokens = vec![None; routed.len()];
    let mut open: Vec<_> = (0..routed.len()).collect();
    // The second round reads what a rival wrote in the first.
    for _ in 0..2 {
        let gets = open.iter().map(|&at| routed[at].get()).collect();
        let mut renewals = Vec::new();
        for (&at, reply) in open.iter().zip(router.send_each(Purpose::Value, gets).await) {
            let (found, version) = match reply {
                Ok(Reply::Found(item, version)) => (parse(&item), Some(version)),
                Ok(Reply::Missing) => (None, None),
                _ => continue,
            };
            tokens[at] = found.map(|(token, _)| token).or(needed.is_none().then_some(0));
            let Some((now, needed)) = needed else { continue };
            if found.is_none_or(|(_, expires)| expires < needed) {
                // Twice as long as it must, so that few writes have to renew it.
                let expires = after(needed, until(now, needed));
                let token = tokens[at].unwrap_or_else(unique);
                let item = [token.to_be_bytes(), expires.to_be_bytes()].concat();
                renewals.push((at, version, token, item, until(now, expires)));
            }
        }
        let writes = renewals.iter().map(|(at, version, _, value, ttl)| {
            let RoutedKey { server, key } = &routed[*at];
            (*server, Op::compare_and_set(key, version.as_ref(), Some((value, *ttl))))
        });
        let replies = router.send_each(Purpose::Value, writes.collect()).await;
        open.clear();
        for ((at, _, token, ..), reply) in renewals.iter().zip(replies) {
            match reply {
                Ok(Reply::Stored(_)) => tokens[*at] = Some(*token),
                Ok(Reply::Refused) => open.push(*at),
                _ => {}
            }
        }
    }
    tokens
}

/// A keyspace's generation on each server, so that no one server's outage hides all of its keys.
#[derive(Default)]
pub(super) struct Generations(RwLock<Vec<(String, u64, Instant)>>);

pub(super) fn generation_key(router: &Router, server: usize, name: &str) -> RoutedKey {
    RoutedKey { server, key: keys::generation(&router.prefix, name) }
}

impl Generations {
    /// By position in the router. `None` for a server that was not asked about, or did not answer.
    pub(super) async fn of(
        &self,
        router: &Router,
        name: &str,
        routed: &[RoutedKey],
    ) -> smallvec::SmallVec<[Option<u64>; 4]> {
        let (asked, mut lapsed) = (Instant::now(), Vec::new());
        let mut generations = smallvec::smallvec![None; router.servers.len()];
        {
            let known = self.0.read();
            for &RoutedKey { server, .. } in routed {
                match known.get(server) {
                    Some((owner, generation, until))
                        if asked < *until && *owner == router.servers[server].name =>
                    {
                        generations[server] = Some(*generation)
                    }
                    _ if lapsed.contains(&server) => {}
                    _ => lapsed.push(server),
                }
            }
        }
        if !lapsed.is_empty() {
            let routed: Vec<_> =
                lapsed.iter().map(|&at| generation_key(router, at, name)).collect();
            let fetched = Box::pin(fetch(router, &routed, Some((0, u64::MAX)))).await;
            let mut known = self.0.write();
            known.resize(router.servers.len(), (String::new(), 0, asked));
            for (server, generation) in lapsed.into_iter().zip(fetched) {
                generations[server] = generation;
                if let Some(generation) = generation {
                    known[server] =
                        (router.servers[server].name.clone(), generation, asked + GENERATION_TTL);
                }
            }
        }
        generations
    }
}
