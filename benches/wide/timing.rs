//! Gives both sides of a case the same keys, and times them.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::support::measure::{Load, Outcome, interleave, leak};

pub(crate) const TARGET: f64 = 2.0;

/// One side of a case. Boxed, so that the harness is compiled once.
pub(crate) type Side = &'static (dyn Fn(usize) -> BoxFuture<'static, ()> + Sync);

/// `operation` is given the number of its call.
pub(crate) fn side<F>(operation: impl Fn(usize) -> F + Sync + 'static) -> Side
where
    F: Future<Output = ()> + Send + 'static,
{
    let calls = AtomicUsize::new(0);
    leak(move |_: usize| -> BoxFuture<'static, ()> {
        Box::pin(operation(calls.fetch_add(1, Relaxed)))
    })
}

pub(crate) const fn alone(rounds: usize, calls: usize) -> Load {
    Load { rounds, tasks: 1, calls }
}

pub(crate) async fn compare(load: Load, ours: Side, baseline: Side) -> Outcome {
    compare_then(load, ours, baseline, &|| true).await
}

/// Each of our rounds is followed by a wait until `is_quiet`, so that work which it leaves in the
/// background does not slow the baseline.
pub(crate) async fn compare_then(
    load: Load,
    ours: Side,
    baseline: Side,
    is_quiet: &dyn Fn() -> bool,
) -> Outcome {
    let ours = async || {
        let time = load.round(ours).await;
        let quiet = async {
            while !is_quiet() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(5), quiet).await.expect("work was left undone");
        time
    };
    interleave(TARGET, load.rounds, ours, async || load.round(baseline).await).await
}

/// Keys in random order, each dealt once.
pub(crate) struct Deck(&'static [i64]);

impl Deck {
    pub(crate) fn new(keys: Range<i64>) -> Self {
        let keys = keys.collect::<Vec<_>>().leak();
        fastrand::shuffle(keys);
        Self(keys)
    }

    pub(crate) fn deal(&mut self, count: usize) -> &'static [i64] {
        self.0.split_off(..count).expect("the table has too few keys")
    }
}
