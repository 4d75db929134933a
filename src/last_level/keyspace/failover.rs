//! The failover copies, which answer when a loader fails.

use std::ops::Range;
use std::time::Duration;

use super::record::{Record, after, version_of};
use super::remote_tier::{RemoteTier, Write};
use super::slot::{Slot, swap};
use super::tags::Tokens;
use crate::Result;
use crate::last_level::lock::unique;
use crate::routing::Accept;

pub(super) struct FailoverStore<V> {
    pub(super) remote_tier: RemoteTier<V>,
    pub(super) ttl: Duration,
}

/// The copies' slots as they were before a value was made. Whatever writes, deletes or invalidates
/// one after that keeps the value out of it.
pub(super) struct ReservedCopies<'a, V> {
    store: &'a FailoverStore<V>,
    slots: Vec<Option<Slot>>,
    /// Of the copies that they held.
    versions: Vec<u64>,
    tokens: Tokens,
}

impl<V> FailoverStore<V> {
    fn copy_of(&self, record: &Record<V>, now: u64) -> Option<Record<V>> {
        let expires = after(now, self.ttl).max(record.expires);
        record.value.is_some().then(|| Record { expires, ..record.clone() })
    }

    /// Sets or deletes copies whatever they hold.
    pub(super) async fn write(&self, writes: &[Write<'_, V>], now: u64) -> Result<()> {
        let copies: Vec<_> = writes.iter().map(|write| self.copy_of(write.1?, now)).collect();
        let writes = writes.iter().zip(&copies).map(|(write, copy)| (write.0, copy.as_ref()));
        self.remote_tier.write(&writes.collect::<Vec<_>>(), now).await
    }

    /// Holds the keys' slots for values that are yet to be made, and last for `life` from now.
    pub(super) async fn reserve(
        &self,
        keys: &[&str],
        tags: Vec<String>,
        life: Range<u64>,
    ) -> Result<ReservedCopies<'_, V>> {
        let (now, until) = (life.start, after(life.end, self.ttl));
        let tokens = self.remote_tier.renew_tags(tags, now..until).await?;
        let seen = self.remote_tier.read(keys, Accept::Latest).await?.into_iter();
        let (mut slots, versions): (Vec<_>, Vec<_>) =
            seen.map(|seen| (seen.slot, version_of(seen.record.as_ref()))).unzip();
        // A delete of an empty slot would leave no trace, so each is given something to delete.
        let mut empty: Vec<_> =
            slots.iter_mut().filter(|slot| slot.as_ref().is_some_and(Slot::is_empty)).collect();
        let fills =
            empty.iter_mut().flat_map(|it| &mut **it).map(|it| it.relock((unique(), until)));
        let outcomes = swap(fills.collect(), now).await;
        for (slot, outcome) in empty.into_iter().zip(outcomes) {
            slot.take_if(|_| outcome != Ok(true));
        }
        Ok(ReservedCopies { store: self, slots, versions, tokens })
    }
}

impl<V> ReservedCopies<'_, V> {
    /// Makes one key's copy last longer. It makes no new one: the record was read before the slot
    /// was reserved, so a `clear` may lie between them.
    pub(super) async fn renew(self, record: &Record<V>, now: u64) {
        if self.versions == [record.version] {
            self.fill(&[Some(record)], now).await;
        }
    }

    /// Follows a conditional write. If the slot has changed, what it holds may be older, and must go.
    pub(super) async fn replace(self, key: &str, record: &Record<V>, now: u64) -> Result<()> {
        let store = self.store;
        if self.fill(&[Some(record)], now).await == 1 {
            return Ok(());
        }
        store.write(&[(key, None)], now).await
    }

    /// Copies a record, where there is one, into each of the slots. Counts those that took it.
    pub(super) async fn fill(mut self, records: &[Option<&Record<V>>], now: u64) -> usize {
        let swaps = self.slots.iter_mut().zip(records).filter_map(|(slot, record)| {
            let (slot, copy) = (slot.as_mut()?, self.store.copy_of((*record)?, now));
            let item = copy.map(|it| self.store.remote_tier.item(slot.terms, &it, &self.tokens));
            Some((slot, item.and_then(Result::ok)))
        });
        swap(swaps.collect(), now).await.iter().filter(|&stored| *stored == Ok(true)).count()
    }
}
