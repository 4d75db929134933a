//! Shared requests and local copies, before a source that the test controls.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rapidash::Clock;
use rapidash::hot_keys::{HotKeyOptions, Keys, LocalCopy, Shield};
use tokio::task::yield_now;

use super::{copying, eager};

type Numbers = Shield<u32, ()>;

const SECOND: Duration = Duration::from_secs(1);

/// Reads from a source that has `number`, and is slow enough for another read to overtake.
async fn read(shield: &Numbers, key: &str, number: u32) -> u32 {
    shield.read(key, || yield_now().map(|()| Ok(number))).await.unwrap()
}

fn with_copy(copy: LocalCopy) -> (Numbers, Clock) {
    let (options, clock) = (eager().local_copy(Keys::pattern("a*"), copy), Clock::manual());
    (Shield::with_clock(options, clock.clone()).unwrap(), clock)
}

#[tokio::test(start_paused = true)]
async fn only_hot_keys_are_shared_and_only_if_that_is_on() {
    let cases = [
        (eager(), [0, 1, 1, 1]),
        (eager().share_reads(false), [0, 1, 2, 3]),
        (HotKeyOptions::default(), [0, 1, 2, 3]),
    ];
    for (options, expected) in cases {
        let shield = Numbers::new(options).unwrap();
        assert_eq!(join_all((0..4).map(|number| read(&shield, "a", number))).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_is_no_longer_polled_delays_others_once() {
    let shield = Numbers::new(eager()).unwrap();
    let (mut sending, mut gathering) =
        (pin!(shield.read("a", pending)), pin!(read(&shield, "a", 1)));
    assert_eq!((sending.as_mut().now_or_never(), gathering.as_mut().now_or_never()), (None, None));
    assert_eq!(read(&shield, "a", 2).await, 2);
    let started = tokio::time::Instant::now();
    assert_eq!((read(&shield, "a", 3).await, started.elapsed()), (3, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_or_stalled_reader_strands_nobody() {
    let shield = Numbers::new(eager()).unwrap();
    let mut stalled = pin!(shield.read("a", pending));
    let (mut cancelled, mut last) = (Box::pin(read(&shield, "a", 1)), pin!(read(&shield, "a", 2)));
    assert_eq!(stalled.as_mut().now_or_never(), None);
    assert_eq!(cancelled.as_mut().now_or_never(), None);
    assert_eq!(last.as_mut().now_or_never(), None);
    drop(cancelled);
    assert_eq!(last.await, 2);
}

#[tokio::test]
async fn a_copy_ends_with_its_ttl_and_one_reader_renews_it_ahead() {
    let copy = LocalCopy::stale_for_up_to(10 * SECOND).jitter(0.0).refresh_ahead(2 * SECOND);
    let (shield, clock) = with_copy(copy);
    assert_eq!([read(&shield, "a", 1).await, read(&shield, "b", 1).await], [1, 1]);
    clock.advance(7 * SECOND);
    assert_eq!([read(&shield, "a", 2).await, read(&shield, "b", 2).await], [1, 2]);

    clock.advance(SECOND);
    assert_eq!(join_all([read(&shield, "a", 3), read(&shield, "a", 4)]).await, [3, 1]);
    clock.advance(7 * SECOND);
    assert_eq!(read(&shield, "a", 5).await, 3);
    clock.advance(3 * SECOND);
    assert_eq!(join_all([read(&shield, "a", 6), read(&shield, "a", 7)]).await, [6, 7]);
}

#[tokio::test]
async fn jitter_only_shortens_and_capacity_bounds_the_copies() {
    fastrand::seed(4);
    let copy = LocalCopy::stale_for_up_to(8 * SECOND).refresh_ahead(Duration::ZERO);
    let cases = [
        (copy.clone().jitter(0.5), 6, 20..=80),
        (copy.clone().jitter(0.5), 8, 0..=0),
        (copy.clone(), 0, 100..=100),
        (copy.capacity(10), 0, 1..=10),
    ];
    for (copy, seconds, expected) in cases {
        let ((shield, clock), mut kept) = (with_copy(copy), 0);
        for key in 0..100 {
            read(&shield, &format!("a{key}"), 1).await;
        }
        clock.advance(seconds * SECOND);
        for key in 0..100 {
            kept += shield.read(format!("a{key}"), || async { Err(()) }).await.unwrap_or(0);
        }
        assert!(expected.contains(&kept), "{kept} is not in {expected:?}");
    }
}

#[tokio::test]
async fn a_write_beats_a_read_that_is_under_way() {
    let shield = Numbers::new(copying(Keys::key("a"))).unwrap();
    let mut old = pin!(read(&shield, "a", 1));
    assert_eq!(old.as_mut().now_or_never(), None);
    shield.forget("a");
    assert_eq!([old.await, read(&shield, "a", 2).await, read(&shield, "a", 3).await], [1, 2, 2]);
    shield.forget_all();
    assert_eq!(read(&shield, "a", 4).await, 4);
}
