//! Loading keys: once in a process, by leading or following, and once among processes, by load lock.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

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

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn failed(cause: impl Into<BoxError>) -> Error {
    Error::boxed(ErrorKind::Load, "the loader failed", cause.into())
}

/// Loads the keys at these positions, and gives a value or none for each.
pub(super) trait BatchLoad<V>: Send {
    fn load(
        &mut self,
        positions: Vec<usize>,
    ) -> impl Future<Output = Result<Vec<Option<V>>>> + Send;
}

impl<V, F, L> BatchLoad<V> for L
where
    L: FnMut(Vec<usize>) -> F + Send,
    F: Future<Output = Result<Vec<Option<V>>>> + Send,
{
    fn load(
        &mut self,
        positions: Vec<usize>,
    ) -> impl Future<Output = Result<Vec<Option<V>>>> + Send {
        self(positions)
    }
}

pub(super) struct KeyToLoad<V> {
    pub(super) key: String,
    pub(super) tags: Vec<String>,
    /// What the cache still has for it.
    pub(super) old: Option<Record<V>>,
    /// Its server has just said that it has no item.
    pub(super) vacant: bool,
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
    pub(super) position: usize,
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
    /// Answers each key. Unless it is `patient`, a caller with an old value takes that rather than
    /// wait for another's load.
    pub(super) async fn load(
        &self,
        wanted: &[KeyToLoad<V>],
        patient: bool,
        source: impl BatchLoad<V>,
    ) -> Result<Vec<LoadResult<V>>> {
        self.load_showing(wanted, patient, source, &AtomicBool::new(false)).await
    }

    /// The same, and `leading` is set while any of the keys is this caller's to load.
    pub(super) fn load_showing(
        &self,
        wanted: &[KeyToLoad<V>],
        patient: bool,
        source: impl BatchLoad<V>,
        leading: &AtomicBool,
    ) -> impl Future<Output = Result<Vec<LoadResult<V>>>> {
        let load = self.lead_or_follow(wanted, patient, source, leading);
        self.counters.trace().run(self.counters.span(), load)
    }

    async fn lead_or_follow(
        &self,
        wanted: &[KeyToLoad<V>],
        patient: bool,
        mut source: impl BatchLoad<V>,
        leading: &AtomicBool,
    ) -> Result<Vec<LoadResult<V>>> {
        let mut answers: Vec<_> = wanted.iter().map(|_| None).collect();
        // A leader may wait for another process's load, and then make its own.
        let patience = self.settings.load_timeout.saturating_mul(2).saturating_add(FOLLOW_MARGIN);
        let (asked, mut again, mut followed) = (self.local_tier.moment(), false, Duration::ZERO);
        while answers.iter().any(Option::is_none) {
            let (mut leads, mut follows) = (Vec::new(), Vec::new());
            for (position, wanted) in
                wanted.iter().enumerate().filter(|(position, _)| answers[*position].is_none())
            {
                match self.local_tier.lead_or_follow(&wanted.key, &wanted.tags) {
                    Role::Leader(lead) => leads.push((position, lead)),
                    Role::Follower(flight) => follows.push((position, flight)),
                }
            }
            leading.store(!leads.is_empty(), Relaxed);
            // Our own loads come first, so that two batches never wait for each other.
            let mut backoff = Backoff::new(self.settings.load_timeout);
            let vacant = !again && leads.iter().all(|(position, _)| wanted[*position].vacant);
            let mut attempt = if vacant { Attempt::Blind } else { Attempt::Usual };
            while !leads.is_empty() {
                // Boxed, so that the futures of the many who only follow stay small.
                let claims =
                    Box::pin(self.claim(wanted, &mut leads, &mut answers, patient, attempt));
                let claims = claims.await?;
                if !claims.is_empty() {
                    Box::pin(self.load_claimed(wanted, claims, &mut answers, &mut source)).await?;
                }
                let waits = !leads.is_empty() && attempt != Attempt::Blind;
                let overdue = waits && !backoff.pause().await;
                attempt = if overdue { Attempt::Overdue } else { Attempt::Usual };
            }
            leading.store(false, Relaxed);
            // The first leader that stalls is replaced. With a second, this caller gives up.
            let (last_try, since) = (followed >= patience, Instant::now());
            let limit = patience.saturating_mul(1 + u32::from(last_try)).saturating_sub(followed);
            for (position, flight) in follows {
                let KeyToLoad { key, old, .. } = &wanted[position];
                if let Some(old) = old.as_ref().filter(|_| !patient) {
                    answers[position] = Some(Ok(self.answer(old, self.now())));
                    continue;
                }
                let end = timeout(limit.saturating_sub(since.elapsed()), flight.end.clone()).await;
                answers[position] = match end {
                    // Otherwise a write may have returned before we asked. The next load begins
                    // after that, so its answer is always taken.
                    Ok(end) => end.ok().filter(|(_, as_of)| asked < *as_of).map(|end| end.0),
                    Err(_) => {
                        self.local_tier.abandon(key, &flight);
                        last_try.then(|| Err(failed("the callers that led the load have stalled")))
                    }
                };
            }
            followed += since.elapsed();
            again = true;
        }
        Ok(answers.into_iter().flatten().collect())
    }

    /// Answers the keys that have become fresh, and locks those that it can. The rest stay in `leads`.
    async fn claim<'a>(
        &self,
        wanted: &[KeyToLoad<V>],
        leads: &mut Vec<(usize, Lead<'a, V>)>,
        answers: &mut [Option<LoadResult<V>>],
        patient: bool,
        attempt: Attempt,
    ) -> Result<Vec<Claim<'a, V>>> {
        let overdue = attempt == Attempt::Overdue;
        let keys: Vec<_> =
            leads.iter().map(|(position, _)| wanted[*position].key.as_str()).collect();
        let write_counts: Vec<_> =
            keys.iter().map(|key| self.local_tier.write_count(key)).collect();
        let (checked, read_at) = (self.local_tier.moment(), self.now());
        let seen = match &self.remote_tier {
            Some(remote_tier) if attempt == Attempt::Blind => {
                remote_tier.presume_empty(&keys).await?
            }
            Some(remote_tier) => remote_tier.read(&keys, Accept::Latest).await?,
            None => keys.iter().map(|_| RemoteRead { record: None, slot: None }).collect(),
        };
        let (now, mut claims, mut free) = (self.now(), Vec::new(), Vec::new());
        let led = std::mem::take(leads).into_iter().zip(keys.into_iter().zip(write_counts));
        for (((position, lead), (key, writes)), RemoteRead { record, slot }) in led.zip(seen) {
            // Another load may have ended between our miss and our lead.
            let local = || self.local_tier.get(key).map(Arc::unwrap_or_clone);
            let old =
                if slot.is_some() { record.filter(|record| now < record.expires) } else { local() };
            let busy = !overdue && slot.as_ref().is_some_and(|slot| slot.is_locked(now));
            match old {
                Some(record) if self.is_settled(&record, now) || busy && !patient => {
                    let answer = answers[position].insert(Ok(self.answer(&record, now)));
                    if slot.is_some() {
                        self.local_tier.copy(key, Some(record), writes, read_at);
                    }
                    lead.finish(None, answer, checked);
                }
                _ if busy => leads.push((position, lead)),
                old => {
                    let list = if slot.is_some() { &mut free } else { &mut claims };
                    let load_lock = LoadLock { slot, id: lead.id, taken: now };
                    list.push(Claim { position, old, lead, load_lock });
                }
            }
        }

        let deadline = after(now, self.settings.load_timeout);
        let locks = free.iter_mut().filter_map(|Claim { load_lock, .. }| {
            let slot = load_lock.slot.as_mut()?;
            let item = slot.with_lock((load_lock.id, deadline));
            Some((slot, item))
        });
        let outcomes = swap(locks.collect(), now).await;
        for (mut claim, outcome) in free.into_iter().zip(outcomes) {
            match outcome {
                Ok(true) => {}
                Ok(false) => claim.load_lock.slot = None,
                // The server may have taken it all the same.
                Err(_) => drop(LoadLock { slot: claim.load_lock.slot.take(), ..claim.load_lock }),
            }
            if outcome == Ok(false) && !overdue {
                leads.push((claim.position, claim.lead));
            } else {
                claims.push(claim);
            }
        }
        Ok(claims)
    }

    async fn load_claimed(
        &self,
        wanted: &[KeyToLoad<V>],
        claims: Vec<Claim<'_, V>>,
        answers: &mut [Option<LoadResult<V>>],
        source: &mut impl BatchLoad<V>,
    ) -> Result<()> {
        let positions: Vec<_> = claims.iter().map(|claim| claim.position).collect();
        // Read first, so that a tag which is invalidated during the load voids its result.
        let tags: Vec<_> = positions.iter().flat_map(|&at| wanted[at].tags.clone()).collect();
        let keys: Vec<_> = positions.iter().map(|&at| wanted[at].key.as_str()).collect();
        let (now, until) = (self.now(), after(self.now(), self.settings.longest_life()));
        let reserved = self.reserve_copies(&keys, &tags, until).await?;
        let tokens = match &self.remote_tier {
            Some(remote_tier) => {
                remote_tier
                    .tag_tokens(&remote_tier.remote.router(), tags, Some((now, until)))
                    .await?
            }
            None => Tokens::default(),
        };
        self.counters.loads.add(1);
        let step = self.counters.about(Trace::current().trip(Lane::App, "load"), keys.into_iter());
        let load = AssertUnwindSafe(async { source.load(positions).await }).catch_unwind();
        let error = match timeout(self.settings.load_timeout, load).await {
            Ok(Ok(Ok(values))) => {
                step.end(&Ok(()));
                return self.store(wanted, claims, values, &tokens, reserved, answers).await;
            }
            Ok(Ok(Err(error))) => error,
            Ok(Err(_)) => Error::new(ErrorKind::Load, "the loader panicked"),
            Err(_) => Error::new(
                ErrorKind::Load,
                "the loader did not finish in time; raise load_timeout if it needs longer",
            ),
        };
        self.counters.load_failures.add(1);
        step.end::<()>(&Err(error.clone()));
        self.fall_back(wanted, claims, &error, answers).await
    }
}
