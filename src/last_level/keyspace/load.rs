//! Loading keys: once in a process, by leading or following, and once among processes, by load lock.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::Cached;
use super::local_tier::{Lead, LoadResult, Role};
use super::record::{Record, after};
use super::remote_tier::RemoteRead;
use super::slot::{Slot, swap};
use super::tags::Tokens;
use super::tiers::Tiers;
use crate::last_level::lock::{Backoff, release_later};
use crate::observe::{Lane, Trace};
use crate::routing::Accept;
use crate::{Error, ErrorKind, Result};

/// What a follower allows its leader for requests to servers, beside waiting and loading.
const FOLLOW_MARGIN: Duration = Duration::from_secs(10);

const TIMED_OUT: &str = "the loader did not finish in time; raise load_timeout if it needs longer";

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn failed(cause: impl Into<BoxError>) -> Error {
    Error::boxed(ErrorKind::Load, "the loader failed", cause.into())
}

/// A value or none for each key that a loader was asked for.
pub(super) type Values<V> = Result<Vec<Option<V>>>;

/// Each key's position among the caller's keys, and its answer.
pub(super) type Answers<V> = Result<Vec<(usize, Option<Cached<V>>)>>;

/// Loads the keys at these positions.
pub(super) trait BatchLoad<V>: Send {
    fn load(&mut self, positions: Vec<usize>) -> impl Future<Output = Values<V>> + Send;
}

impl<V, F: Future<Output = Values<V>> + Send, L: FnMut(Vec<usize>) -> F + Send> BatchLoad<V> for L {
    fn load(&mut self, positions: Vec<usize>) -> impl Future<Output = Values<V>> + Send {
        self(positions)
    }
}

pub(super) struct KeyToLoad<V> {
    /// Among the caller's keys.
    pub(super) position: usize,
    pub(super) key: String,
    pub(super) tags: Vec<String>,
    /// What the cache still has for it.
    pub(super) old: Option<Record<V>>,
    /// Its server has just said that it has no item.
    pub(super) vacant: bool,
    pub(super) answer: OnceLock<LoadResult<V>>,
}

/// What a caller that has an old value does if another is loading the key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfBusy {
    TakeOld,
    Wait,
}

/// Which try at claiming keys this is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    /// They were just seen to be vacant, so they are locked without being read again.
    Blind,
    Usual,
    /// Others' load locks have been waited for long enough.
    Overdue,
}

pub(super) struct Claim<'a, V: Send + Sync + 'static> {
    pub(super) wanted: &'a KeyToLoad<V>,
    /// What the cache had when the key was claimed.
    pub(super) old: Option<Record<V>>,
    pub(super) lead: Lead<'a, V>,
    pub(super) load_lock: LoadLock,
}

/// A load lock that a server may have. Dropping it lets the next loader in at once.
pub(super) struct LoadLock {
    pub(super) slot: Option<Slot>,
    id: u64,
    taken: u64,
}

impl Drop for LoadLock {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            release_later(slot.release(self.id, self.taken));
        }
    }
}

impl<V: Send + Sync + 'static> Tiers<V> {
    /// Answers each key. `leading` is set while any of them is this caller's to load.
    pub(super) async fn load(
        &self,
        wanted: Vec<KeyToLoad<V>>,
        if_busy: IfBusy,
        source: impl BatchLoad<V>,
        leading: &AtomicBool,
    ) -> Answers<V> {
        let load = self.lead_or_follow(&wanted, if_busy, source, leading);
        self.counters.trace().run(self.counters.span(), load).await?;
        let answer =
            |key: KeyToLoad<V>| Some(key.answer.into_inner()?.map(|it| (key.position, it)));
        wanted.into_iter().filter_map(answer).collect()
    }

    async fn lead_or_follow(
        &self,
        keys: &[KeyToLoad<V>],
        if_busy: IfBusy,
        mut source: impl BatchLoad<V>,
        leading: &AtomicBool,
    ) -> Result<()> {
        // A leader may wait for another process's load, and then make its own.
        let patience = self.settings.load_timeout.saturating_mul(2).saturating_add(FOLLOW_MARGIN);
        let (asked, mut again, mut followed) = (self.local_tier.moment(), false, Duration::ZERO);
        while keys.iter().any(|wanted| wanted.answer.get().is_none()) {
            let (mut leads, mut follows) = (Vec::new(), Vec::new());
            for wanted in keys.iter().filter(|wanted| wanted.answer.get().is_none()) {
                match self.local_tier.lead_or_follow(&wanted.key, &wanted.tags) {
                    Role::Leader(lead) => leads.push((wanted, lead)),
                    Role::Follower(id, end) => follows.push((wanted, id, end)),
                }
            }
            leading.store(!leads.is_empty(), Relaxed);
            // Our own loads come first, so that two batches never wait for each other.
            let mut backoff = Backoff::new(self.settings.load_timeout);
            let vacant = !again && leads.iter().all(|(wanted, _)| wanted.vacant);
            let mut attempt = if vacant { Attempt::Blind } else { Attempt::Usual };
            while !leads.is_empty() {
                // Boxed, so that the futures of the many who only follow stay small.
                let claims = Box::pin(self.claim(&mut leads, if_busy, attempt)).await?;
                if !claims.is_empty() {
                    Box::pin(self.load_claimed(claims, &mut source)).await?;
                }
                let waits = !leads.is_empty() && attempt != Attempt::Blind;
                let overdue = waits && !backoff.pause().await;
                attempt = if overdue { Attempt::Overdue } else { Attempt::Usual };
            }
            leading.store(false, Relaxed);
            // The first leader that stalls is replaced. With a second, this caller gives up.
            let (last_try, since) = (followed >= patience, Instant::now());
            let limit = patience.saturating_mul(1 + u32::from(last_try)).saturating_sub(followed);
            for (KeyToLoad { key, old, answer, .. }, id, end) in follows {
                if let (Some(old), IfBusy::TakeOld) = (old, if_busy) {
                    answer.get_or_init(|| Ok(self.answer(old, self.now())));
                    continue;
                }
                let taken = match timeout(limit.saturating_sub(since.elapsed()), end).await {
                    // Otherwise a write may have returned before we asked. The next load begins
                    // after that, so its answer is always taken.
                    Ok(end) => end.ok().filter(|(_, as_of)| asked < *as_of).map(|end| end.0),
                    Err(_) => {
                        self.local_tier.abandon(key, id);
                        last_try.then(|| Err(failed("the callers that led the load have stalled")))
                    }
                };
                if let Some(taken) = taken {
                    answer.get_or_init(|| taken);
                }
            }
            followed += since.elapsed();
            again = true;
        }
        Ok(())
    }

    /// Answers the keys that have become fresh, and locks those that it can. The rest stay in `leads`.
    async fn claim<'a>(
        &self,
        leads: &mut Vec<(&'a KeyToLoad<V>, Lead<'a, V>)>,
        if_busy: IfBusy,
        attempt: Attempt,
    ) -> Result<Vec<Claim<'a, V>>> {
        let overdue = attempt == Attempt::Overdue;
        let keys: Vec<_> = leads.iter().map(|(wanted, _)| wanted.key.as_str()).collect();
        let writes: Vec<_> = keys.iter().map(|key| self.local_tier.write_count(key)).collect();
        let (checked, read_at) = (self.local_tier.moment(), self.now());
        let seen = match &self.remote_tier {
            Some(tier) if attempt == Attempt::Blind => {
                tier.presume_empty(&tier.remote.router(), &keys).await?
            }
            Some(tier) => tier.read(&keys, Accept::Latest).await?,
            None => keys.iter().map(|_| RemoteRead { record: None, slot: None }).collect(),
        };
        let (now, mut claims, mut free) = (self.now(), Vec::new(), Vec::new());
        let led = std::mem::take(leads).into_iter().zip(writes);
        for (((wanted, lead), writes), RemoteRead { record, slot }) in led.zip(seen) {
            // Another load may have ended between our miss and our lead.
            let local = || self.local_tier.get(&wanted.key).map(Arc::unwrap_or_clone);
            let old = if slot.is_some() { record.filter(|it| now < it.expires) } else { local() };
            let busy = !overdue && slot.as_ref().is_some_and(|slot| slot.is_locked(now));
            let takes_old = busy && if_busy == IfBusy::TakeOld;
            match old {
                Some(record) if self.is_settled(&record, now) || takes_old => {
                    let answer = wanted.answer.get_or_init(|| Ok(self.answer(&record, now)));
                    if slot.is_some() {
                        self.local_tier.copy(&wanted.key, Some(record), writes, read_at);
                    }
                    lead.finish(None, answer, checked);
                }
                _ if busy => leads.push((wanted, lead)),
                old => {
                    let list = if slot.is_some() { &mut free } else { &mut claims };
                    let load_lock = LoadLock { slot, id: lead.id, taken: now };
                    list.push(Claim { wanted, old, lead, load_lock });
                }
            }
        }

        let deadline = after(now, self.settings.load_timeout);
        let locks = free.iter_mut().map(|claim| &mut claim.load_lock);
        let locks = locks.filter_map(|lock| Some(lock.slot.as_mut()?.relock((lock.id, deadline))));
        let outcomes = swap(locks.collect(), now).await;
        for (mut claim, outcome) in free.into_iter().zip(outcomes) {
            match outcome {
                Ok(true) => {}
                Ok(false) => claim.load_lock.slot = None,
                // The server may have taken it all the same.
                Err(_) => drop(LoadLock { slot: claim.load_lock.slot.take(), ..claim.load_lock }),
            }
            if outcome == Ok(false) && !overdue {
                leads.push((claim.wanted, claim.lead));
            } else {
                claims.push(claim);
            }
        }
        Ok(claims)
    }

    async fn load_claimed(
        &self,
        claims: Vec<Claim<'_, V>>,
        source: &mut impl BatchLoad<V>,
    ) -> Result<()> {
        let positions = claims.iter().map(|claim| claim.wanted.position).collect();
        // Read first, so that a tag which is invalidated during the load voids its result.
        let tags: Vec<_> = claims.iter().flat_map(|claim| claim.wanted.tags.clone()).collect();
        let keys: Vec<_> = claims.iter().map(|claim| claim.wanted.key.as_str()).collect();
        let life = self.now()..after(self.now(), self.settings.longest_life());
        let reserved = match &self.failover {
            Some(failover) => Some(failover.reserve(&keys, tags.clone(), life.clone()).await?),
            None => None,
        };
        let tokens = match &self.remote_tier {
            Some(remote_tier) => remote_tier.renew_tags(tags, life).await?,
            None => Tokens::default(),
        };
        self.counters.loads.add(1);
        let step = self.counters.about(Trace::current().trip(Lane::App, "load"), keys.into_iter());
        let load = AssertUnwindSafe(async { source.load(positions).await }).catch_unwind();
        let error = match timeout(self.settings.load_timeout, load).await {
            Ok(Ok(Ok(values))) => {
                step.end(&Ok(()));
                return self.store(claims, values, &tokens, reserved).await;
            }
            Ok(Ok(Err(error))) => error,
            Ok(Err(_)) => Error::new(ErrorKind::Load, "the loader panicked"),
            Err(_) => Error::new(ErrorKind::Load, TIMED_OUT),
        };
        self.counters.load_failures.add(1);
        step.end::<()>(&Err(error.clone()));
        self.fall_back(claims, &error).await
    }
}
