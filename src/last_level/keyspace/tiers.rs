//! A keyspace's tiers together, by text keys: looking up and writing.

use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;

use super::Cached;
use super::background::Background;
use super::failover::FailoverStore;
use super::local_tier::LocalTier;
use super::record::{Record, after, version_of};
use super::remote_tier::{self, RemoteRead, RemoteTier};
use super::settings::Settings;
use super::slot::{Slot, swap};
use super::stats::Counters;
use super::tags::GENERATION_TTL;
use crate::last_level::lock::unique;
use crate::last_level::notices::Subject;
use crate::last_level::{Remote, closed};
use crate::observe::Draft;
use crate::routing::Accept;
use crate::{Error, ErrorKind, Result};

/// How often a conditional write reads the key again after losing to another writer.
const MAX_ATTEMPTS: usize = 100;

pub(super) struct Tiers<V> {
    pub(super) settings: Settings,
    pub(super) local_tier: Arc<LocalTier<V>>,
    pub(super) remote_tier: Option<RemoteTier<V>>,
    pub(super) failover: Option<FailoverStore<V>>,
    pub(super) locks: OnceLock<Remote>,
    pub(super) counters: Counters,
    pub(super) background: Background,
    pub(super) listening: Once,
}

pub(super) struct Lookup<V> {
    pub(super) records: Vec<Option<Record<V>>>,
    /// Whether the servers said that the keys with no record have no item, not even a load lock.
    pub(super) vacant: bool,
}

impl<V: Send + Sync + 'static> Tiers<V> {
    pub(super) fn now(&self) -> u64 {
        self.settings.clock.unix_ms()
    }

    pub(super) fn locks(&self) -> &Remote {
        let own = self.remote_tier.as_ref().map(|tier| &tier.remote);
        self.locks.get_or_init(|| own.cloned().unwrap_or_else(Remote::in_process))
    }

    pub(super) fn record(
        &self,
        value: Option<Arc<V>>,
        ttl: Option<Duration>,
        tags: Vec<String>,
    ) -> Record<V> {
        let Settings { jitter, stale_for, missing_ttl, .. } = self.settings;
        let ttl = ttl.or(missing_ttl.filter(|_| value.is_none())).unwrap_or(self.settings.ttl);
        let extra = ttl.as_secs_f64() * jitter * fastrand::f64();
        let extra = Duration::try_from_secs_f64(extra).unwrap_or_default();
        let fresh_until = after(self.now(), ttl.saturating_add(extra));
        let expires = if value.is_some() { after(fresh_until, stale_for) } else { fresh_until };
        Record { value, version: unique(), fresh_until, expires, tags }
    }

    /// With only a local tier and no stale period, that tier alone says when an entry ends, as it
    /// may renew entries when they are read.
    pub(super) fn is_fresh(&self, record: &Record<V>, now: u64) -> bool {
        now < record.fresh_until || self.remote_tier.is_none() && self.settings.stale_for.is_zero()
    }

    /// Whether it is fresh, and not yet due to be refreshed ahead of time.
    pub(super) fn is_settled(&self, record: &Record<V>, now: u64) -> bool {
        let ahead = self.settings.refresh_ahead.filter(|_| record.value.is_some());
        self.is_fresh(record, now)
            && ahead.is_none_or(|ahead| after(now, ahead) < record.fresh_until)
    }

    pub(super) fn answer(&self, record: &Record<V>, now: u64) -> Option<Cached<V>> {
        let stale = !self.is_fresh(record, now);
        self.counters.stale.add(stale.into());
        record.value.clone().map(|value| Cached { value, stale })
    }

    /// Each key's record, fresh or stale. Over servers, the local tier counts as a copy.
    pub(super) async fn look(&self, keys: &[&str], accept: Accept) -> Result<Lookup<V>> {
        let trace = self.counters.trace();
        let mut step = self.counters.about(trace.call("get"), keys.iter().copied());
        let looked = step.check(trace.run(self.counters.span(), self.find(keys, accept)).await)?;
        step.with(|draft| {
            let (records, now) = (&looked.records, self.now());
            draft.outcomes(records.iter().map(|record| match record {
                Some(record) if self.is_fresh(record, now) => "hit",
                Some(_) => "stale",
                None => "miss",
            }));
            self.show(draft, records.iter().map(|record| record.as_ref()?.value.as_deref()));
        });
        Ok(looked)
    }

    /// Values are logged if the keyspace has servers, as only then are they known to serialize.
    pub(super) fn show<'a>(&self, draft: &mut Draft, values: impl Iterator<Item = Option<&'a V>>) {
        let Some(RemoteTier { codec, .. }) = &self.remote_tier else { return };
        draft.packed(values.map(|value| Some(codec.body(Some(value?), usize::MAX).ok()?.0)));
    }

    async fn find(&self, keys: &[&str], accept: Accept) -> Result<Lookup<V>> {
        let (now, local_tier) = (self.now(), &self.local_tier);
        let use_local = accept == Accept::Copies || self.remote_tier.is_none();
        let local =
            |key: &&str| local_tier.get(key).filter(|_| use_local).map(Arc::unwrap_or_clone);
        let mut records: Vec<_> = keys.iter().map(local).collect();
        let is_open = |&at: &usize| records[at].as_ref().is_none_or(|it| !self.is_settled(it, now));
        let open: SmallVec<[_; 2]> = (0..keys.len()).filter(is_open).collect();
        self.counters.local_hits.add(keys.len() - open.len());

        let mut vacant = false;
        if let Some(remote_tier) = self.remote_tier.as_ref().filter(|_| !open.is_empty()) {
            let open_keys: SmallVec<[_; 2]> = open.iter().map(|&at| keys[at]).collect();
            let mut write_counts = Vec::new();
            if local_tier.tiers().next().is_some() {
                let listen = || remote_tier.remote.listen(Arc::downgrade(local_tier) as _);
                self.listening.call_once(listen);
                write_counts.extend(open_keys.iter().map(|key| local_tier.write_count(key)));
            }
            let seen = remote_tier.read(&open_keys, accept).await?;
            vacant = seen
                .iter()
                .all(|it| it.record.is_some() || it.slot.as_ref().is_some_and(Slot::is_empty));
            let mut hits = 0;
            for (n, (&at, seen)) in open.iter().zip(seen).enumerate() {
                // A server that does not answer leaves the local copy as the best there is.
                if seen.slot.is_none() {
                    continue;
                }
                records[at] = seen.record.filter(|record| now < record.expires);
                hits += usize::from(records[at].as_ref().is_some_and(|it| self.is_fresh(it, now)));
                if let Some(&writes) = write_counts.get(n) {
                    local_tier.copy(keys[at], records[at].clone(), writes, now);
                }
            }
            self.counters.remote_hits.add(hits);
        }
        self.counters.misses.add(open.iter().filter(|&&at| records[at].is_none()).count());
        Ok(Lookup { records, vacant })
    }

    /// Sets or deletes keys.
    pub(super) async fn write(&self, writes: Vec<(String, Option<Record<V>>)>) -> Result<()> {
        let trace = self.counters.trace();
        let sets = writes.iter().filter_map(|write| write.1.as_ref());
        let command = if sets.clone().next().is_some() { "set" } else { "delete" };
        let mut step = self.counters.about(trace.call(command), writes.iter().map(|it| &*it.0));
        step.with(|draft| self.show(draft, sets.map(|record| record.value.as_deref())));
        let written = trace.run(self.counters.span(), self.put(&writes)).await;
        step.end(&written);
        written
    }

    pub(super) async fn put(&self, writes: &[(String, Option<Record<V>>)]) -> Result<()> {
        let now = self.now();
        let borrowed: Vec<_> = writes.iter().map(|(key, it)| (&**key, it.as_ref())).collect();
        let written = match &self.remote_tier {
            Some(remote_tier) => {
                let keys = borrowed.iter().map(|write| Subject::Key(write.0)).collect();
                let _forget = Forget(&self.local_tier, keys);
                remote_tier.write(&borrowed, now).await
            }
            None => {
                for (key, record) in writes {
                    self.local_tier.write(key, now, |_| Some(record.clone()));
                }
                Ok(())
            }
        };
        match &self.failover {
            Some(failover) => written.and(failover.write(&borrowed, now).await),
            None => written,
        }
    }

    /// Writes the record that `decide` makes of the key's fresh one, if any, as one atomic step.
    pub(super) async fn modify(
        &self,
        key: &str,
        decide: impl Fn(Option<&Record<V>>) -> Option<Record<V>>,
    ) -> Result<bool> {
        let _forget =
            self.remote_tier.as_ref().map(|_| Forget(&self.local_tier, vec![Subject::Key(key)]));
        for _ in 0..MAX_ATTEMPTS {
            let (old, slot) = match &self.remote_tier {
                Some(remote_tier) if remote_tier.remote.is_closed() => return Err(closed::error()),
                Some(remote_tier) => {
                    let seen = remote_tier.read(&[key], Accept::Latest).await?.pop();
                    let Some(RemoteRead { record, slot: Some(slot) }) = seen else {
                        return Err(remote_tier::unreachable());
                    };
                    (record, Some((remote_tier, slot)))
                }
                None => (self.local_tier.get(key).map(Arc::unwrap_or_clone), None),
            };
            let now = self.now();
            let current = old.as_ref().filter(|it| it.value.is_some() && self.is_fresh(it, now));
            let Some(record) = decide(current) else { return Ok(false) };
            let life = || now..record.expires;
            let reserved = match &self.failover {
                Some(store) => Some(store.reserve(&[key], record.tags.clone(), life()).await?),
                None => None,
            };
            if let Some((remote_tier, mut slot)) = slot {
                let tokens = remote_tier.renew_tags(record.tags.clone(), life()).await?;
                // A tag of the record that was read has been invalidated since.
                if old.is_some() && slot.predates(&tokens) {
                    continue;
                }
                let item = remote_tier.item(slot.terms, &record, &tokens)?;
                match swap(vec![(&mut slot, Some(item))], now).await.pop() {
                    Some(Ok(true)) => remote_tier.changed(&slot, key).await?,
                    Some(Ok(false)) => continue,
                    _ => return Err(remote_tier::unreachable()),
                }
            } else if !self.local_tier.write(key, now, |local_tier| {
                let latest = version_of(local_tier.get(key).as_deref());
                (latest == version_of(old.as_ref())).then(|| Some(record.clone()))
            }) {
                continue;
            }
            let touched = version_of(old.as_ref()) == record.version;
            match reserved {
                Some(copy) if touched => copy.renew(&record, now).await,
                Some(copy) => copy.replace(key, &record, now).await?,
                None => {}
            }
            return Ok(true);
        }
        Err(Error::new(ErrorKind::Conflict, "the key keeps changing; try again"))
    }

    /// Invalidates the entries with this tag, or all of them.
    pub(super) async fn invalidate(&self, tag: Option<&str>) -> Result<()> {
        let (subject, mut outcome) = (tag.map_or(Subject::All, Subject::Tag), Ok(()));
        // The entries go before their failover copies, so that no copy is made of one afterwards.
        if self.remote_tier.is_none() {
            self.local_tier.forget(subject);
        }
        let _forget = Forget(&self.local_tier, vec![subject]);
        let failover = self.failover.as_ref().map(|failover| &failover.remote_tier);
        for remote_tier in self.remote_tier.iter().chain(failover) {
            outcome = outcome.and(remote_tier.invalidate(tag).await);
        }
        if tag.is_none() && (self.remote_tier.is_some() || self.failover.is_some()) {
            tokio::time::sleep(GENERATION_TTL).await;
        }
        match &self.remote_tier {
            Some(remote_tier) => outcome.and(remote_tier.announce(subject).await),
            None => outcome,
        }
    }
}

/// Drops local copies after a remote write, however that ends. They are not replaced, since
/// concurrent writers may reach the server in another order than they get here.
struct Forget<'a, V: Send + Sync + 'static>(&'a LocalTier<V>, Vec<Subject<'a>>);

impl<V: Send + Sync + 'static> Drop for Forget<'_, V> {
    fn drop(&mut self) {
        self.1.iter().for_each(|&subject| self.0.forget(subject));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_conditional_write_that_always_loses_gives_up() {
        let keyspace = crate::Keyspace::<str, u8>::builder("a").build();
        let (tiers, attempts) = (&keyspace.tiers, std::cell::Cell::new(0));
        let record = || Some(tiers.record(Some(Arc::new(1)), None, Vec::new()));
        let outcome = tiers.modify("key", |_| {
            attempts.set(attempts.get() + 1);
            tiers.local_tier.write("key", tiers.now(), |_| Some(record()));
            record()
        });
        let kind = outcome.await.unwrap_err().kind();
        assert_eq!((kind, attempts.get()), (ErrorKind::Conflict, MAX_ATTEMPTS));
    }
}
