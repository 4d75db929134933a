//! What holds under every policy.

use std::collections::BTreeMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::super::{Expiry, LocalCache};
use super::{Cause, Heard, Local, POLICIES};
use crate::Clock;

/// Makes most keys share a hash with another.
#[derive(Default)]
struct Colliding(u64);

impl Hasher for Colliding {
    fn write(&mut self, bytes: &[u8]) {
        self.0 += bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>();
    }

    fn finish(&self) -> u64 {
        self.0 % 11
    }
}

#[test]
fn every_value_is_either_held_within_the_bound_or_announced_once() {
    let weigh = |value: u64| value % 7;
    for (policy, seed) in POLICIES.into_iter().flat_map(|p| (0..20).map(move |seed| (p, seed))) {
        let (mut random, heard) = (fastrand::Rng::with_seed(seed), Heard::default());
        let (capacity, clock) = (random.u64(..40), Clock::manual());
        let local = heard.local(capacity).policy(policy).shards(random.usize(..4));
        let local = local.weigher(move |_, &value| weigh(value)).clock(clock.clone());
        let cache = local.hasher(BuildHasherDefault::<Colliding>::default()).build();
        // Each value is written once, so it names its write. With it are its key and deadline.
        let (mut held, mut now, mut causes) = (BTreeMap::new(), 0, Vec::new());
        for value in 0..400 {
            let key = random.u64(..24);
            let live = held.iter().find(|&(_, &(k, end))| k == key && now < end).map(|(&v, _)| v);
            match random.u8(..100) {
                0 => cache.clear(),
                1..3 => cache.retain(|key, _| key % 3 > 0),
                3..6 => cache.purge(),
                6..12 => assert_eq!(cache.remove(&key).as_deref(), live.as_ref()),
                12..20 => {
                    now += 1;
                    clock.advance(Duration::from_secs(1));
                }
                20..50 => assert_eq!(cache.get_cloned(&key), live),
                _ => {
                    let ttl = random.u64(1..10);
                    cache.insert_with_ttl(key, value, Duration::from_secs(ttl));
                    held.insert(value, (key, now + ttl));
                }
            }
            for (key, value, cause) in heard.take() {
                let (owner, end) = held.remove(&value).expect("announced twice");
                assert_eq!((key, cause == Cause::Expired), (owner, end <= now));
                causes.push(cause);
            }
            let mut found: Vec<_> = cache.iter().map(|(key, value)| (*value, key)).collect();
            found.sort_unstable();
            let live = held.iter().filter(|(_, (_, end))| now < *end);
            assert!(live.map(|(&v, &(k, _))| (v, k)).eq(found), "{policy:?}, seed {seed}");
            let weight = held.keys().map(|&value| weigh(value).max(1)).sum();
            assert_eq!((cache.len(), cache.weight()), (held.len(), weight));
            assert!(weight <= capacity, "{policy:?}, seed {seed}");
        }
        let count = |cause| causes.iter().filter(|&&other| other == cause).count() as u64;
        assert_eq!(cache.stats().evictions, count(Cause::Capacity));
        assert_eq!(cache.stats().expirations, count(Cause::Expired));
        assert_eq!(cache.stats().inserts, (causes.len() + held.len()) as u64);
    }
}

#[test]
fn a_small_cache_holds_exactly_its_capacity() {
    for policy in POLICIES {
        for capacity in [0, 1, 2, 3, 10, 100, 2047] {
            let cache: LocalCache<u64, u64> = Local::new(capacity).policy(policy).build();
            for key in 0..2 * capacity + 2 {
                cache.insert(key, key);
                assert_eq!(cache.len() as u64, capacity.min(key + 1), "{policy:?}");
                assert_eq!(cache.contains(&key), capacity > 0, "{policy:?}");
            }
        }
    }
}

#[test]
fn a_value_too_heavy_to_keep_displaces_only_its_own_key() {
    for policy in POLICIES {
        let heard = Heard::default();
        let cache = heard.local(10).policy(policy).weigher(|_, &weight| weight).build();
        cache.insert(1, 3);
        cache.insert(2, 4);
        cache.insert(1, u64::MAX);
        assert_eq!(heard.take(), [(1, 3, Cause::Replaced), (1, u64::MAX, Cause::Capacity)]);
        assert_eq!((cache.get(&1), cache.get_cloned(&2)), (None, Some(4)));
    }
}

#[test]
fn extreme_settings_are_brought_into_range() {
    for policy in POLICIES {
        for (shards, jitter) in [(0, f64::NAN), (usize::MAX, f64::INFINITY), (1, -1.0)] {
            let local = Local::new(u64::MAX).policy(policy).shards(shards).jitter(jitter);
            let local = local.ttl(Duration::MAX).purge_interval(Duration::MAX);
            let cache = local.expiry(Expiry::AfterRead).weigher(|_, &weight| weight).build();
            for key in 0..100 {
                cache.insert(key % 70, u64::MAX >> (key % 8));
            }
            cache.insert(0, 1);
            assert_eq!(cache.get_cloned(&0), Some(1));
            assert_eq!(cache.remaining_ttl(&0), Some(Duration::MAX));
        }
    }
}

#[test]
fn lookups_borrow_their_key_and_share_the_value() {
    let cache: LocalCache<String, Vec<u8>> = Local::new(10).build();
    let value = Arc::new(vec![1]);
    cache.insert("a".to_owned(), value.clone());
    assert!(Arc::ptr_eq(&cache.get("a").unwrap(), &value));
    assert_eq!(*cache.get_or_insert_with("b", || vec![2]), [2]);
    assert!(cache.contains("b") && cache.peek("c").is_none());
    assert_eq!((cache.stats().hits, cache.stats().misses), (1, 1));
}

#[test]
fn a_wrapped_value_keeps_its_weigher_and_listener() {
    let heard = Heard::default();
    let cache = heard.local(10).weigher(|_, &weight| weight).around(Option::as_ref).build();
    cache.insert(1, Some(5));
    cache.insert(2, None);
    assert_eq!(cache.weight(), 6);
    cache.clear();
    assert_eq!(heard.take(), [(1, 5, Cause::Cleared)]);
}
