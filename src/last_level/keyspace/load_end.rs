//! The end of a load: what is stored, what is answered, and as of when that answer holds.

use std::sync::Arc;

use super::Cached;
use super::failover::ReservedCopies;
use super::load::{Claim, KeyToLoad};
use super::record::{NO_LOCK, Record};
use super::remote_tier::{Validity, Written};
use super::slot::{Slot, swap};
use super::tags::Tokens;
use super::tiers::Tiers;
use crate::routing::Accept;
use crate::store::StoreError;
use crate::{Error, Result};

impl<V: Send + Sync + 'static> Tiers<V> {
    /// Judges claims whose load locks were swapped with these `outcomes`. `tags_of` gives the tags that
    /// a claim's answer depends on, or `None` if their tokens are not known.
    async fn validities(
        &self,
        claims: &mut [Claim<'_, V>],
        outcomes: Vec<Result<bool, StoreError>>,
        tags_of: impl Fn(&KeyToLoad<V>, &Slot) -> Option<Vec<(String, u64)>>,
    ) -> Result<Vec<Validity>> {
        let mut validities = vec![Validity::Current; claims.len()];
        if let Some(remote_tier) = &self.remote_tier {
            validities.fill(Validity::Unknown);
            let (mut swapped, mut items) = (Vec::new(), Vec::new());
            let mut outcomes = outcomes.into_iter();
            for (at, Claim { wanted, load_lock, .. }) in claims.iter_mut().enumerate() {
                let Some(slot) = load_lock.slot.take() else { continue };
                match (outcomes.next(), tags_of(wanted, &slot)) {
                    (Some(Ok(false)), _) => validities[at] = Validity::Superseded,
                    (Some(Ok(true)), Some(tags)) => {
                        swapped.push(at);
                        items.push(Written { key: &wanted.key, slot, tags });
                    }
                    _ => {}
                }
            }
            for (at, validity) in swapped.into_iter().zip(remote_tier.validities(&items).await?) {
                validities[at] = validity;
            }
        }
        for (validity, claim) in validities.iter_mut().zip(claims) {
            if !claim.lead.is_current() {
                *validity = Validity::Superseded;
            }
        }
        Ok(validities)
    }

    pub(super) async fn store(
        &self,
        mut claims: Vec<Claim<'_, V>>,
        values: Vec<Option<V>>,
        tokens: &Tokens,
        reserved: Option<ReservedCopies<'_, V>>,
    ) -> Result<()> {
        let record = |(claim, value): (&Claim<'_, V>, Option<V>)| {
            self.record(value.map(Arc::new), None, claim.wanted.tags.clone())
        };
        let records: Vec<_> = claims.iter().zip(values).map(record).collect();

        let now = self.now();
        let kept = |it: &Record<V>| it.value.is_some() || self.settings.missing_ttl.is_some();
        let shared =
            |it: &Record<V>| kept(it) && (it.value.is_some() || self.local_tier.missing.is_none());
        let mut swaps = Vec::new();
        for (claim, record) in claims.iter_mut().zip(&records) {
            if let (Some(slot), Some(tier)) = (&mut claim.load_lock.slot, &self.remote_tier) {
                // A value that cannot be stored is still an answer.
                let item = tier
                    .item(slot.terms, record, tokens)
                    .inspect_err(|error| tracing::warn!(%error, "a loaded value is not cached"));
                swaps.push((slot, item.ok().filter(|_| shared(record))));
            }
        }
        let checked = self.local_tier.moment();
        let outcomes = swap(swaps, now).await;
        let tags_of = |wanted: &KeyToLoad<V>, _: &Slot| {
            wanted.tags.iter().map(|tag| Some((tag.clone(), *tokens.get(tag)?))).collect()
        };
        let validities = self.validities(&mut claims, outcomes, tags_of).await?;
        let mut copies = Vec::new();
        for ((claim, record), validity) in claims.into_iter().zip(&records).zip(validities) {
            let Claim { wanted: KeyToLoad { key, answer, .. }, lead, old, .. } = claim;
            let value = record.value.clone().map(|value| Cached { value, stale: false });
            let answer = answer.get_or_init(|| Ok(value));
            // A superseded load's answer is good only for those who asked before it began.
            let as_of = if validity == Validity::Current { checked } else { lead.began };
            let valid = (validity != Validity::Superseded).then_some(record);
            copies.push(valid);
            lead.finish(valid.filter(|record| kept(record)).cloned(), answer, as_of);
            if valid.is_some() && !kept(record) && self.remote_tier.is_none() && old.is_some() {
                self.local_tier.write(key, now, |local_tier| {
                    local_tier.get(key).filter(|left| !self.is_settled(left, now)).map(|_| None)
                });
            }
        }
        if let Some(reserved) = reserved {
            reserved.fill(&copies, now).await;
        }
        Ok(())
    }

    /// Answers with the old value or the failover copy, or else with the error.
    pub(super) async fn fall_back(
        &self,
        mut claims: Vec<Claim<'_, V>>,
        error: &Error,
    ) -> Result<()> {
        let keys: Vec<_> = claims.iter().map(|claim| claim.wanted.key.as_str()).collect();
        let (now, dropped) = (self.now(), self.settings.drop_on_error);
        let slots = claims.iter_mut().flat_map(|claim| &mut claim.load_lock.slot);
        let releases = slots.map(|slot| if dropped { (slot, None) } else { slot.relock(NO_LOCK) });
        let checked = self.local_tier.moment();
        let outcomes = swap(releases.collect(), now).await;
        let validities = self.validities(&mut claims, outcomes, |_, it| Some(it.tags())).await?;
        let mut copies = match &self.failover {
            Some(failover) => failover.remote_tier.read(&keys, Accept::Latest).await?.into_iter(),
            None => Default::default(),
        };
        for (Claim { wanted, lead, old, .. }, validity) in claims.into_iter().zip(validities) {
            let (key, superseded) = (&wanted.key, validity == Validity::Superseded);
            let usable = old.as_ref().filter(|_| !dropped && !superseded);
            let kept = usable.and_then(|old| self.answer(old, now));
            let copy = copies.next().and_then(|seen| seen.record).filter(|it| now < it.expires);
            let failover = copy.and_then(|it| it.value).map(|value| Cached { value, stale: true });
            // A tag that only the old value has takes it from the local tier, and spares the load.
            let confirmed = validity == Validity::Current
                && (self.remote_tier.is_some() || self.local_tier.get(key).is_some());
            let holds = !superseded && (kept.is_none() || confirmed);
            let as_of = if holds { checked } else { lead.began };
            let answer = kept.or_else(|| failover.inspect(|_| self.counters.stale.add(1)));
            let answer =
                wanted.answer.get_or_init(|| answer.map(Some).ok_or_else(|| error.clone()));
            lead.finish(None, answer, as_of);
            if !superseded {
                self.local_tier.write(key, now, |_| (dropped && old.is_some()).then_some(None));
            }
        }
        Ok(())
    }
}
