//! The end of a load: what is stored, what is answered, and as of when that answer holds.

use std::sync::Arc;

use super::Cached;
use super::far::{self, Tokens, Written};
use super::flight::{Claim, Wanted};
use super::near::Answer;
use super::record::Record;
use super::spare::Reserved;
use super::tiers::Tiers;
use crate::routing::Accept;
use crate::store::StoreError;
use crate::{Error, Result};

/// Whether a write has come since a key was claimed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Current,
    Beaten,
    /// A server did not say.
    Unknown,
}

impl<V: Send + Sync + 'static> Tiers<V> {
    /// Judges claims whose leases were swapped with these `outcomes`. `tags_of` gives the tags that
    /// a claim's answer depends on, or `None` if their tokens are not known.
    async fn standings(
        &self,
        wanted: &[Wanted<V>],
        claims: &mut [Claim<'_, V>],
        outcomes: Vec<Result<bool, StoreError>>,
        tags_of: impl Fn(usize, &far::Slot) -> Option<Vec<(String, u64)>>,
    ) -> Result<Vec<Standing>> {
        let mut standings = vec![Standing::Current; claims.len()];
        if let Some(far) = &self.far {
            standings.fill(Standing::Unknown);
            let slots = claims.iter_mut().enumerate();
            let slots: Vec<_> =
                slots.filter_map(|(at, claim)| Some((at, claim.lease.slot.take()?))).collect();
            let (mut swapped, mut items) = (Vec::new(), Vec::new());
            for ((at, slot), outcome) in slots.iter().zip(outcomes) {
                let position = claims[*at].position;
                match (outcome, tags_of(position, slot)) {
                    (Ok(false), _) => standings[*at] = Standing::Beaten,
                    (Ok(true), Some(tags)) => {
                        swapped.push(*at);
                        items.push(Written { key: &wanted[position].key, slot, tags });
                    }
                    _ => {}
                }
            }
            for (at, holds) in swapped.into_iter().zip(far.still_hold(&items).await?) {
                standings[at] = match holds {
                    Some(true) => Standing::Current,
                    Some(false) => Standing::Beaten,
                    None => Standing::Unknown,
                };
            }
        }
        for (standing, claim) in standings.iter_mut().zip(claims) {
            if !claim.lead.is_current() {
                *standing = Standing::Beaten;
            }
        }
        Ok(standings)
    }

    pub(super) async fn store(
        &self,
        wanted: &[Wanted<V>],
        mut claims: Vec<Claim<'_, V>>,
        values: Vec<Option<V>>,
        tokens: &Tokens,
        reserved: Reserved,
        answers: &mut [Option<Answer<V>>],
    ) -> Result<()> {
        let record = |(claim, value): (&Claim<'_, V>, Option<V>)| {
            self.record(value.map(Arc::new), None, wanted[claim.position].tags.clone())
        };
        let records: Vec<_> = claims.iter().zip(values).map(record).collect();
        let keys: Vec<_> = claims.iter().map(|claim| wanted[claim.position].key.as_str()).collect();

        let (now, kept) = (self.now(), |record: &Record<V>| {
            record.value.is_some() || self.settings.missing_ttl.is_some()
        });
        let shared = |record: &Record<V>| {
            kept(record) && (record.value.is_some() || self.near.missing.is_none())
        };
        let mut swaps = Vec::new();
        for (claim, record) in claims.iter_mut().zip(&records) {
            if let (Some(slot), Some(far)) = (&mut claim.lease.slot, &self.far) {
                // A value that cannot be stored is still an answer.
                let item = far
                    .item_for(slot, record, tokens)
                    .inspect_err(|error| tracing::warn!(%error, "a loaded value is not cached"));
                swaps.push((slot, item.ok().filter(|_| shared(record))));
            }
        }
        let checked = self.near.moment();
        let outcomes = far::swap(swaps, now).await;
        let tags_of = |position: usize, _: &far::Slot| {
            wanted[position].tags.iter().map(|tag| Some((tag.clone(), *tokens.get(tag)?))).collect()
        };
        let standings = self.standings(wanted, &mut claims, outcomes, tags_of).await?;
        let mut copies = Vec::new();
        for (((Claim { position, lead, old, .. }, record), key), standing) in
            claims.into_iter().zip(&records).zip(keys).zip(standings)
        {
            let answer = answers[position]
                .insert(Ok(record.value.clone().map(|value| Cached { value, stale: false })));
            let beaten = standing == Standing::Beaten;
            let as_of = if standing == Standing::Current { checked } else { lead.began };
            copies.push((!beaten).then_some(record));
            if beaten {
                lead.give_way(answer);
            } else if kept(record) {
                lead.finish(Some(record.clone()), answer, as_of);
            } else {
                lead.finish(None, answer, as_of);
                if self.far.is_none() && old.is_some() {
                    self.near.write(key, now, |near| {
                        near.get(key).filter(|left| !self.is_settled(left, now)).map(|_| None)
                    });
                }
            }
        }
        if let Some(spare) = &self.spare {
            spare.fill(reserved, &copies, now).await;
        }
        Ok(())
    }

    /// Answers with the old value or the failover copy, or else with the error.
    pub(super) async fn fall_back(
        &self,
        wanted: &[Wanted<V>],
        mut claims: Vec<Claim<'_, V>>,
        error: &Error,
        answers: &mut [Option<Answer<V>>],
    ) -> Result<()> {
        let keys: Vec<_> = claims.iter().map(|claim| wanted[claim.position].key.as_str()).collect();
        let (now, dropped) = (self.now(), self.settings.drop_on_error);
        let releases = claims.iter_mut().filter_map(|Claim { lease, .. }| {
            let slot = lease.slot.as_mut()?;
            let before = slot.with_lease((0, 0)).filter(|_| !dropped);
            Some((slot, before))
        });
        let checked = self.near.moment();
        let outcomes = far::swap(releases.collect(), now).await;
        let standings =
            self.standings(wanted, &mut claims, outcomes, |_, slot| Some(slot.tags())).await?;
        let mut spares = match &self.spare {
            Some(spare) => spare.far.read(&keys, Accept::Latest).await?,
            None => Vec::new(),
        }
        .into_iter();
        for ((Claim { position, lead, old, .. }, key), standing) in
            claims.into_iter().zip(keys).zip(standings)
        {
            let beaten = standing == Standing::Beaten;
            let kept =
                old.as_ref().filter(|_| !dropped && !beaten).and_then(|old| self.answer(old, now));
            let spare =
                spares.next().and_then(|seen| seen.record).filter(|copy| now < copy.expires);
            let spare =
                spare.and_then(|copy| copy.value).map(|value| Cached { value, stale: true });
            // A tag that only the old value has takes it from the local tier, and spares the load.
            let confirmed = standing == Standing::Current
                && (self.far.is_some() || self.near.get(key).is_some());
            let as_of = if kept.is_none() || confirmed { checked } else { lead.began };
            let answer = kept.or_else(|| spare.inspect(|_| self.counters.stale.add(1)));
            let answer = answers[position].insert(answer.map(Some).ok_or_else(|| error.clone()));
            if beaten {
                lead.give_way(answer);
            } else {
                lead.finish(None, answer, as_of);
                self.near.write(key, now, |_| (dropped && old.is_some()).then_some(None));
            }
        }
        Ok(())
    }
}
