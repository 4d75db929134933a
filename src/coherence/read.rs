//! Reading entries: hit, or take the lease and then read the database, or share another's load.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::entry::{Entry, Log};
use super::fill::Fills;
use super::lookup::{EntryResult, Loaded, Loader, LocatedEntry, Lookup, Misses, terms};
use crate::Result;
use crate::cluster::{Cluster, View};
use crate::observe::Served;
use crate::routing::{Gets, Purpose};
use crate::single_flight::{Scope, SingleFlight};
use crate::store::{Op, Reply};

/// How long a load may take before the readers that wait for it send another.
const SHARE_TIMEOUT: Duration = Duration::from_secs(1);

/// Milliseconds between looks at an entry that another process is filling.
const WAITS: [u64; 6] = [0, 1, 2, 4, 8, 16];

pub(crate) struct EntryReader {
    cluster: Arc<Cluster>,
    pub(crate) fills: Arc<Fills>,
    /// Shares the database reads that stand in for the cache, so that a cache outage or a hot row
    /// that is being written does not become the database's outage.
    direct: SingleFlight<Option<Vec<Loaded>>>,
}

impl EntryReader {
    pub(crate) fn new(cluster: &Arc<Cluster>) -> Self {
        let (fills, direct) = (Fills::new(cluster), SingleFlight::new());
        Self { cluster: cluster.clone(), fills, direct }
    }

    /// Answers each key of the lookup. `view` must have been taken after the caller was asked.
    pub(crate) async fn read(
        &self,
        view: &Arc<View>,
        lookup: &Lookup<'_>,
        loader: &mut impl Loader,
    ) -> Result<Vec<EntryResult>> {
        let (mut results, mut misses) =
            (vec![EntryResult::default(); lookup.keys.len()], Misses::default());
        let wanted = self.locate(view, lookup, &mut misses);
        if lookup.coldness.is_cold() {
            wanted.iter().for_each(|wanted| view.count_read(&wanted.key));
            misses.free.extend(wanted.into_iter().map(|wanted| (wanted, None)));
        } else {
            self.look(view, lookup, wanted, &mut results, &mut misses).await;
        }
        if !(misses.free.is_empty()
            && misses.busy.is_empty()
            && misses.joined.is_empty()
            && misses.direct.is_empty())
        {
            // Boxed, so that the future of a hit stays small.
            let patience = loader.patience();
            let resolved = Box::pin(self.resolve(view, lookup, loader, &mut results, misses));
            match patience {
                Some(patience) => {
                    let resolved = tokio::time::timeout(patience, resolved).await;
                    resolved.map_err(|_| sqlx::Error::PoolTimedOut)??;
                }
                None => resolved.await?,
            }
        }
        Ok(results)
    }

    fn locate(
        &self,
        view: &View,
        lookup: &Lookup<'_>,
        misses: &mut Misses,
    ) -> SmallVec<[LocatedEntry; 1]> {
        let index = view.index(lookup.index).filter(|_| view.is_valid(self.cluster.env.now()));
        let mut wanted = SmallVec::with_capacity(lookup.keys.len());
        for (position, key) in lookup.keys.iter().enumerate() {
            match index.and_then(|index| view.readable(index, key)) {
                Some((server, stamp)) => {
                    wanted.push(LocatedEntry { position, server, key: view.entry_key(key), stamp })
                }
                None => {
                    // A hot key matters most while the database answers for it.
                    view.count_read(&view.entry_key(key));
                    let reason = match index {
                        None => "lapsed",
                        Some(_) if view.awaits_relay(key) => "being_written",
                        Some(_) => "fenced",
                    };
                    misses.direct.push((position, reason));
                }
            }
        }
        wanted
    }

    async fn look(
        &self,
        view: &View,
        lookup: &Lookup<'_>,
        wanted: SmallVec<[LocatedEntry; 1]>,
        results: &mut [EntryResult],
        misses: &mut Misses,
    ) {
        let replies = {
            let (servers, ops): (SmallVec<[_; 1]>, SmallVec<[_; 1]>) =
                wanted.iter().map(|wanted| (wanted.server, Op::Get { key: &wanted.key })).unzip();
            // Only a value is copied, and only under the stamp that this reader wants.
            let is_hit = |at: usize, item: &[u8]| {
                let entry =
                    Log::parse(item, view.shared_ms(self.cluster.env.now())).map(Log::entry);
                matches!(entry, Some(Entry::Value { stamp, payload })
                    if stamp == wanted[at].stamp && lookup.shape.accepts(&item[payload.clone()]))
            };
            Gets {
                router: view,
                purpose: Purpose::Get,
                accept: lookup.accept,
                servers: &servers,
                ops: &ops,
            }
            .send(is_hit)
            .await
        };
        lookup.coldness.note(
            replies.iter().all(|reply| matches!(reply, Ok(Reply::Missing))) && !replies.is_empty(),
        );
        let (now_ms, mut hits) = (view.shared_ms(self.cluster.env.now()), 0);
        for (wanted, reply) in wanted.into_iter().zip(replies) {
            let (bytes, token) = match reply {
                Ok(Reply::Found(bytes, token)) => (bytes, token),
                Ok(Reply::Missing) => {
                    misses.free.push((wanted, None));
                    continue;
                }
                _ => {
                    misses.direct.push((wanted.position, "unavailable"));
                    continue;
                }
            };
            match Log::parse(&bytes, now_ms).map_or(Entry::Absent, Log::entry) {
                Entry::Value { stamp, payload }
                    if stamp == wanted.stamp && lookup.shape.accepts(&bytes[payload.clone()]) =>
                {
                    results[wanted.position] = EntryResult {
                        loaded: Loaded::Rows(bytes.slice(payload)),
                        served: Served::Hit,
                    };
                    hits += 1;
                }
                Entry::Value { stamp, payload } if stamp == wanted.stamp => {
                    misses.narrow.push(bytes.slice(payload));
                    misses.free.push((wanted, Some(token)));
                }
                Entry::TooLarge => results[wanted.position].loaded = Loaded::TooLarge,
                Entry::Marked => misses.direct.push((wanted.position, "being_written")),
                Entry::Leased(lease) if lease.process != self.fills.process => {
                    misses.busy.push(wanted)
                }
                // The lease is intact after we asked, so no write has ended since the load began.
                Entry::Leased(lease) => match self.fills.running.lock().get(&lease.fill) {
                    Some(fill) if lease.terms == terms(&wanted, lookup) => {
                        misses.joined.push((wanted.position, fill.clone()));
                    }
                    Some(_) => misses.busy.push(wanted),
                    None => misses.free.push((wanted, Some(token))),
                },
                Entry::Value { .. } | Entry::Absent => misses.free.push((wanted, Some(token))),
            }
        }
        lookup.meters.hits.add(hits);
    }

    async fn resolve(
        &self,
        view: &Arc<View>,
        lookup: &Lookup<'_>,
        loader: &mut impl Loader,
        results: &mut [EntryResult],
        mut misses: Misses,
    ) -> Result<()> {
        for wait in WAITS {
            misses.narrow.drain(..).for_each(|payload| loader.keep_columns_of(&payload));
            if !misses.free.is_empty() {
                self.fills.lease_and_load(view, lookup, loader, results, &mut misses).await?;
            }
            if misses.busy.is_empty() {
                break;
            }
            if wait > 0 {
                tokio::time::sleep(Duration::from_millis(wait)).await;
            }
            self.look(view, lookup, std::mem::take(&mut misses.busy).into(), results, &mut misses)
                .await;
        }
        let left = misses.free.iter().map(|(wanted, _)| wanted).chain(&misses.busy);
        misses.direct.extend(left.map(|wanted| (wanted.position, "being_filled")));

        let patience = tokio::time::Instant::now() + SHARE_TIMEOUT;
        for (position, fill) in std::mem::take(&mut misses.joined) {
            let by_key = tokio::time::timeout_at(patience, fill).await.ok().and_then(Result::ok);
            match by_key.as_ref().and_then(|by_key| by_key.get(&lookup.keys[position])) {
                Some(loaded) => {
                    results[position].loaded = loaded.clone();
                    lookup.meters.misses.add(1);
                }
                None => misses.direct.push((position, "being_filled")),
            }
        }
        let direct = misses.take_direct(lookup, results);
        if direct.is_empty() {
            return Ok(());
        }
        let mut name = lookup.shape.hash.to_be_bytes().to_vec();
        direct.iter().for_each(|&at| name.extend(lookup.keys[at].bytes().chain([b' '])));
        // Errors are not shared, since the next reader may have more patience or better luck.
        let loaded = loop {
            let mut failure = None;
            let load = async { loader.load(&direct).await.map_err(|it| failure = Some(it)).ok() };
            match (self.direct.share(&name, Scope::default(), SHARE_TIMEOUT, load).await, failure) {
                (Some(loaded), _) => break loaded,
                (None, Some(error)) => return Err(error),
                (None, None) => {}
            }
        };
        direct.iter().zip(loaded).for_each(|(&position, loaded)| results[position].loaded = loaded);
        Ok(())
    }
}
