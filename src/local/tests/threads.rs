//! Computations that race, callbacks that call back, and the background purge.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use super::super::LocalCache;
use super::{Cause, Local};
use crate::Clock;

type Cache = LocalCache<u64, u64>;

fn await_misses(cache: &Cache, misses: u64) {
    while cache.stats().misses < misses {
        thread::yield_now();
    }
}

#[test]
fn callers_of_one_key_share_one_computation() {
    let (cache, runs): (Cache, _) = (Local::new(10).build(), AtomicU64::new(0));
    let compute = || {
        await_misses(&cache, 8);
        runs.fetch_add(1, Relaxed)
    };
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(*cache.get_or_insert_with(&1, compute), 0));
        }
    });
    assert_eq!(runs.into_inner(), 1);
}

#[test]
fn a_waiter_takes_over_from_a_computation_that_panics() {
    let (cache, started): (Cache, _) = (Local::new(10).build(), OnceLock::new());
    let fail = || {
        started.set(()).unwrap();
        await_misses(&cache, 2);
        panic!("no value");
    };
    thread::scope(|scope| {
        let first = scope.spawn(|| cache.get_or_insert_with(&1, fail));
        started.wait();
        assert_eq!(*cache.get_or_insert_with(&1, || 2), 2);
        assert!(first.join().is_err());
    });
}

#[test]
fn a_write_beats_a_computation_under_way() {
    type Write = fn(&Cache);
    let writes: [(Write, _); 5] = [
        (|cache| cache.insert(1, 9), 9),
        (|cache| drop(cache.remove(&1)), 2),
        (|cache| cache.retain(|_, _| false), 2),
        (Cache::clear, 2),
        (|cache| drop(cache.remove(&7)), 1),
    ];
    for (write, expected) in writes {
        let cache: Cache = Local::new(10).build();
        thread::scope(|scope| {
            let mut waiter = None;
            let own = cache.get_or_insert_with(&1, || {
                waiter = Some(scope.spawn(|| cache.get_or_insert_with(&1, || 2)));
                await_misses(&cache, 2);
                write(&cache);
                1
            });
            assert_eq!((*own, *waiter.unwrap().join().unwrap()), (1, expected));
        });
        assert_eq!(cache.get_cloned(&1), Some(expected));
    }
}

#[test]
fn a_listener_may_call_its_cache() {
    let own = Arc::new(OnceLock::<Cache>::new());
    let weak = Arc::downgrade(&own);
    let local = Local::new(10).on_evict(move |key: &u64, value: &u64, _| {
        weak.upgrade().unwrap().wait().insert(key + 1, *value);
    });
    let cache = own.get_or_init(|| local.build());
    cache.insert(1, 5);
    cache.remove(&1);
    assert_eq!(cache.get_cloned(&2), Some(5));
}

#[test]
fn the_background_purge_outlives_a_panic_and_lets_go_of_a_dropped_cache() {
    let ((sender, heard), clock) = (mpsc::channel(), Clock::manual());
    let local = Local::new(10).clock(clock.clone()).purge_interval(Duration::ZERO);
    let local = local.ttl(Duration::from_secs(1)).on_evict(move |&key, _, cause| {
        sender.send((key, cause)).unwrap();
        assert_ne!(key, 1, "this listener fails once");
    });
    let cache: Cache = local.build();
    for key in [1, 2] {
        cache.insert(key, key);
        clock.advance(Duration::from_secs(1));
        assert_eq!(heard.recv(), Ok((key, Cause::Expired)));
    }
    drop(cache);
    assert_eq!(heard.recv(), Err(mpsc::RecvError));
}
