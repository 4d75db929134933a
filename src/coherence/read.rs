//! Reading entries: hit, or take the lease and then read the database, or share another's load.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::Shared;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::cold::Coldness;
use super::entry::{Entry, Log};
use super::env::{Env, combine};
use super::gets::{self, Accept, Gets};
use super::node::Node;
use super::queue::SHARE_TIMEOUT;
use super::send::Purpose;
use super::view::View;
use crate::Result;
use crate::observe::{ReadMeters, Served};
use crate::schema::encoding::Shape;
use crate::store::{Op, Reply, Token};

/// Milliseconds between looks at an entry that another process is filling.
const WAITS: [u64; 6] = [0, 1, 2, 4, 8, 16];

pub(crate) struct Lookup<'a> {
    pub(crate) index: u64,
    pub(crate) keys: &'a [String],
    pub(crate) shape: &'a Shape,
    pub(crate) ttl: Ttl,
    pub(crate) coldness: &'a Coldness,
    pub(crate) meters: &'a Arc<ReadMeters>,
    pub(crate) accept: Accept,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Ttl {
    pub(crate) base: Duration,
    /// The most that is added at random, as a share of `base`.
    pub(crate) jitter: f64,
}

impl Ttl {
    pub(crate) fn draw(self, env: &Env) -> Duration {
        let share = self.jitter * env.random() as f64 / u64::MAX as f64;
        let extra = Duration::try_from_secs_f64(self.base.as_secs_f64() * share);
        self.base.saturating_add(extra.unwrap_or_default())
    }
}

/// Reads entries from the database.
pub(crate) trait Loader: Send {
    /// How long the reader may wait for entries that are not hits, before it gets an error.
    fn patience(&self) -> Option<Duration> {
        None
    }

    /// Takes a value that lacks some of the reader's columns. Loading the value's own too keeps
    /// readers of different columns from replacing each other's entries for ever.
    fn keep_columns_of(&mut self, _payload: &[u8]) {}

    /// The entries at these positions of the lookup's keys, on a snapshot that starts after the call.
    fn load(&mut self, positions: &[usize]) -> impl Future<Output = Result<Vec<Loaded>>> + Send;
}

#[derive(Debug, Clone, Default)]
pub(crate) enum Loaded {
    Rows(Bytes),
    TooLarge,
    /// The load was cut short before it was certain to have all of these rows.
    #[default]
    Incomplete,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Answer {
    pub(crate) loaded: Loaded,
    pub(crate) served: Served,
}

type Flight = Shared<oneshot::Receiver<Arc<foldhash::HashMap<String, Loaded>>>>;

/// This process's loads that hold leases, by their ids.
pub(super) type Flights = Mutex<foldhash::HashMap<u64, Flight>>;

/// An entry that has no answer yet, on a server that is up.
pub(super) struct Wanted {
    pub(super) position: usize,
    pub(super) server: usize,
    pub(super) key: String,
    pub(super) stamp: u64,
}

/// Entries that were not hits, by what is to be done about them.
#[derive(Default)]
pub(super) struct Misses {
    /// Free to lease, with the token of whatever useless item is there.
    pub(super) free: Vec<(Wanted, Option<Token>)>,
    /// Leased by a load that cannot be shared.
    pub(super) busy: Vec<Wanted>,
    joined: Vec<(usize, Flight)>,
    /// Payloads that are current, but lack some of the reader's columns.
    narrow: Vec<Bytes>,
    /// To be read from the database without a fill, and why.
    pub(super) direct: Vec<(usize, &'static str)>,
}

impl Misses {
    /// The positions of the `direct` entries, which are counted as bypasses.
    pub(super) fn take_direct(
        &mut self,
        lookup: &Lookup<'_>,
        answers: &mut [Answer],
    ) -> Vec<usize> {
        for alike in self.direct.chunk_by(|a, b| a.1 == b.1) {
            lookup.meters.bypass(alike[0].1, alike.len());
        }
        let note = |(position, reason): (usize, _)| {
            answers[position].served = Served::Bypass(reason);
            position
        };
        self.direct.drain(..).map(note).collect()
    }
}

impl Node {
    /// Answers each key of the lookup. `view` must have been taken after the caller was asked.
    pub(crate) async fn read(
        self: &Arc<Self>,
        view: &Arc<View>,
        lookup: &Lookup<'_>,
        loader: &mut impl Loader,
    ) -> Result<Vec<Answer>> {
        let (mut answers, mut misses) =
            (vec![Answer::default(); lookup.keys.len()], Misses::default());
        let wanted = self.locate(view, lookup, &mut misses);
        if lookup.coldness.is_cold() {
            wanted.iter().for_each(|wanted| gets::record(view, &wanted.key));
            misses.free.extend(wanted.into_iter().map(|wanted| (wanted, None)));
        } else {
            self.look(view, lookup, wanted, &mut answers, &mut misses).await;
        }
        if !(misses.free.is_empty()
            && misses.busy.is_empty()
            && misses.joined.is_empty()
            && misses.direct.is_empty())
        {
            // Boxed, so that the future of a hit stays small.
            let patience = loader.patience();
            let resolved = Box::pin(self.resolve(view, lookup, loader, &mut answers, misses));
            match patience {
                Some(patience) => {
                    let resolved = tokio::time::timeout(patience, resolved).await;
                    resolved.map_err(|_| sqlx::Error::PoolTimedOut)??;
                }
                None => resolved.await?,
            }
        }
        Ok(answers)
    }

    /// The first key's rows if they are a hit now. It fills nothing and counts nothing.
    pub(crate) async fn peek(&self, lookup: &Lookup<'_>) -> Option<Bytes> {
        let view = self.view();
        let wanted = self.locate(&view, lookup, &mut Misses::default()).into_iter().next()?;
        let reply = view
            .send(Purpose::Get, &[wanted.server], &[Op::Get { key: &wanted.key }])
            .await
            .pop()?;
        let Ok(Reply::Found(bytes, _)) = reply else { return None };
        match Log::parse(&bytes, view.shared_ms(self.env.now()))?.entry() {
            Entry::Value { stamp, payload } if stamp == wanted.stamp => Some(bytes.slice(payload)),
            _ => None,
        }
    }

    fn locate(
        &self,
        view: &View,
        lookup: &Lookup<'_>,
        misses: &mut Misses,
    ) -> SmallVec<[Wanted; 1]> {
        let index = view.index(lookup.index).filter(|_| view.is_valid(self.env.now()));
        let mut wanted = SmallVec::with_capacity(lookup.keys.len());
        for (position, key) in lookup.keys.iter().enumerate() {
            match index.and_then(|index| view.readable(index, key)) {
                Some((server, stamp)) => {
                    wanted.push(Wanted { position, server, key: view.entry_key(key), stamp })
                }
                None => {
                    // A hot key matters most while the database answers for it.
                    gets::record(view, &view.entry_key(key));
                    misses
                        .direct
                        .push((position, if index.is_some() { "fenced" } else { "lapsed" }));
                }
            }
        }
        wanted
    }

    async fn look(
        &self,
        view: &View,
        lookup: &Lookup<'_>,
        wanted: SmallVec<[Wanted; 1]>,
        answers: &mut [Answer],
        misses: &mut Misses,
    ) {
        let replies = {
            let (servers, ops): (SmallVec<[_; 1]>, SmallVec<[_; 1]>) =
                wanted.iter().map(|wanted| (wanted.server, Op::Get { key: &wanted.key })).unzip();
            // Only a value is copied, and only under the stamp that this reader wants.
            let is_hit = |at: usize, item: &[u8]| {
                let entry = Log::parse(item, view.shared_ms(self.env.now())).map(Log::entry);
                matches!(entry, Some(Entry::Value { stamp, payload })
                    if stamp == wanted[at].stamp && lookup.shape.accepts(&item[payload.clone()]))
            };
            Gets {
                view,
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
        let (now_ms, mut hits) = (view.shared_ms(self.env.now()), 0);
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
                    answers[wanted.position] =
                        Answer { loaded: Loaded::Rows(bytes.slice(payload)), served: Served::Hit };
                    hits += 1;
                }
                Entry::Value { stamp, payload } if stamp == wanted.stamp => {
                    misses.narrow.push(bytes.slice(payload));
                    misses.free.push((wanted, Some(token)));
                }
                Entry::TooLarge => answers[wanted.position].loaded = Loaded::TooLarge,
                Entry::Marked => misses.direct.push((wanted.position, "being_written")),
                Entry::Lease(lease) if lease.node != self.id => misses.busy.push(wanted),
                // The lease is intact after we asked, so no write has ended since the load began.
                Entry::Lease(lease) => match self.flights.lock().get(&lease.load) {
                    Some(flight) if lease.terms == terms(&wanted, lookup) => {
                        misses.joined.push((wanted.position, flight.clone()));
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
        self: &Arc<Self>,
        view: &Arc<View>,
        lookup: &Lookup<'_>,
        loader: &mut impl Loader,
        answers: &mut [Answer],
        mut misses: Misses,
    ) -> Result<()> {
        for wait in WAITS {
            misses.narrow.drain(..).for_each(|payload| loader.keep_columns_of(&payload));
            if !misses.free.is_empty() {
                self.lease_and_load(view, lookup, loader, answers, &mut misses).await?;
            }
            if misses.busy.is_empty() {
                break;
            }
            if wait > 0 {
                tokio::time::sleep(Duration::from_millis(wait)).await;
            }
            self.look(view, lookup, std::mem::take(&mut misses.busy).into(), answers, &mut misses)
                .await;
        }
        let left = misses.free.iter().map(|(wanted, _)| wanted).chain(&misses.busy);
        misses.direct.extend(left.map(|wanted| (wanted.position, "being_filled")));

        let patience = tokio::time::Instant::now() + SHARE_TIMEOUT;
        for (position, flight) in std::mem::take(&mut misses.joined) {
            let results = tokio::time::timeout_at(patience, flight).await.ok().and_then(Result::ok);
            match results.as_ref().and_then(|results| results.get(&lookup.keys[position])) {
                Some(loaded) => {
                    answers[position].loaded = loaded.clone();
                    lookup.meters.misses.add(1);
                }
                None => misses.direct.push((position, "being_filled")),
            }
        }
        let direct = misses.take_direct(lookup, answers);
        if direct.is_empty() {
            return Ok(());
        }
        let mut name = lookup.shape.hash.to_be_bytes().to_vec();
        direct.iter().for_each(|&at| name.extend(lookup.keys[at].bytes().chain([b' '])));
        let loaded = self.queue.share(name, async { loader.load(&direct).await }).await?;
        direct.iter().zip(loaded).for_each(|(&position, loaded)| answers[position].loaded = loaded);
        Ok(())
    }
}

pub(super) fn terms(wanted: &Wanted, lookup: &Lookup<'_>) -> u64 {
    combine(wanted.stamp, lookup.shape.hash)
}
