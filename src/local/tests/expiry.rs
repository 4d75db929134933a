//! TTLs, on a clock that is moved by hand.

use std::collections::BTreeSet;
use std::time::Duration;

use super::super::{Expiry, LocalCache};
use super::{Cause, Heard, Local};
use crate::Clock;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn aging(heard: &Heard, clock: &Clock) -> Local<u64, u64> {
    heard.local(10_000).ttl(secs(10)).clock(clock.clone()).purge_interval(secs(3600))
}

#[test]
fn each_kind_of_expiry_is_renewed_by_its_own_events() {
    for (expiry, left) in
        [(Expiry::AfterCreate, 4), (Expiry::AfterUpdate, 5), (Expiry::AfterRead, 7)]
    {
        let (heard, clock) = (Heard::default(), Clock::manual());
        let cache = aging(&heard, &clock).expiry(expiry).build();
        cache.insert(1, 1);
        clock.advance(secs(1));
        cache.insert(1, 2);
        clock.advance(secs(2));
        assert_eq!(cache.get_cloned(&1), Some(2));
        clock.advance(secs(3));
        assert!(cache.peek(&1).is_some() && cache.contains(&1));
        assert_eq!(cache.remaining_ttl(&1), Some(secs(left)));

        clock.advance(secs(left));
        assert_eq!((cache.peek(&1), cache.remaining_ttl(&1), cache.get(&1)), (None, None, None));
        assert_eq!(heard.take(), [(1, 1, Cause::Replaced), (1, 2, Cause::Expired)]);
    }
}

#[test]
fn an_entrys_own_ttl_overrides_the_caches() {
    let (heard, clock) = (Heard::default(), Clock::manual());
    let cache = aging(&heard, &clock).expiry(Expiry::AfterCreate).build();
    cache.insert(1, 1);
    cache.insert_with_ttl(1, 2, secs(99));
    cache.insert_with_ttl(2, 2, Duration::ZERO);
    assert_eq!((cache.remaining_ttl(&1), cache.get(&2)), (Some(secs(99)), None));

    clock.advance(secs(99));
    cache.insert(1, 3);
    assert_eq!(cache.remaining_ttl(&1), Some(secs(10)));
}

#[test]
fn jitter_only_lengthens() {
    let cache = aging(&Heard::default(), &Clock::manual()).jitter(0.5).build();
    (0..200).for_each(|key| cache.insert(key, key));
    let ttls: BTreeSet<_> = (0..200).map(|key| cache.remaining_ttl(&key).unwrap()).collect();
    assert!(ttls.len() > 100 && ttls.iter().all(|ttl| (secs(10)..=secs(15)).contains(ttl)));
}

#[test]
fn a_purge_drops_all_the_expired_and_no_others() {
    let clock = Clock::manual();
    let cache = aging(&Heard::default(), &clock).shards(2).build();
    (0..5000).for_each(|key| cache.insert_with_ttl(key, key, secs(1 + key % 2)));
    clock.advance(secs(1));
    assert_eq!((cache.len(), cache.iter().count()), (5000, 2500));
    cache.purge();
    assert_eq!((cache.len(), cache.iter().count(), cache.stats().expirations), (2500, 2500, 2500));
}

#[test]
fn the_single_thread_form_purges_as_it_is_written() {
    let (heard, clock) = (Heard::default(), Clock::manual());
    let mut cache = aging(&heard, &clock).purge_interval(secs(20)).build_single_thread();
    cache.insert(1, 1);
    clock.advance(secs(19));
    assert_eq!(*cache.get_or_insert_with(&2, || 2), 2);
    assert_eq!((cache.len(), cache.contains(&1)), (2, false));
    clock.advance(secs(1));
    cache.insert(3, 3);
    assert_eq!(heard.take(), [(1, 1, Cause::Expired)]);
}

#[test]
fn the_systems_clock_tells_a_past_deadline_from_a_distant_one() {
    let cache: LocalCache<u64, u64> = Local::new(10).ttl(secs(86_400)).build();
    cache.insert(1, 1);
    cache.insert_with_ttl(2, 2, Duration::ZERO);
    assert_eq!((cache.get_cloned(&1), cache.get(&2)), (Some(1), None));
}
