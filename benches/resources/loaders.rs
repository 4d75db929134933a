//! `get_or_load` on a remote keyspace: a hit, a miss, and many tasks that miss one key at once.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use rapidash::Remote;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use crate::TARGET;
use crate::by_hand::ByHand;
use crate::payload::Page;
use crate::support::measure::{Load, Outcome, leak};
use crate::values::Filled;

pub(crate) const CASES: &[&str] = &["load_hit", "load_miss", "stampede_64", "stampede_640"];

const KEYS: u32 = 1_000;
const BYTES: usize = 1_000;
const LOAD: Load = Load { rounds: 31, tasks: 1, calls: 40 };

/// One side's origin of values. It answers at once, so that only the cache's own work is timed.
struct Origin {
    page: Page,
    next_key: AtomicU32,
    loads: AtomicU32,
}

impl Origin {
    fn new() -> &'static Self {
        leak(Self { page: Page::new(0, BYTES), next_key: KEYS.into(), loads: 0.into() })
    }

    fn new_key(&self) -> u32 {
        self.next_key.fetch_add(1, Relaxed)
    }

    async fn load(&self, key: u32) -> Page {
        self.loads.fetch_add(1, Relaxed);
        let mut page = self.page.clone();
        page.key = key;
        page
    }

    /// Panics unless each new key was loaded once, and no other.
    fn check(&self) {
        assert_eq!(self.loads.load(Relaxed), self.next_key.load(Relaxed) - KEYS);
    }
}

/// Lets the tasks of one process share a read and a load.
#[derive(Default)]
struct Flights(Mutex<HashMap<u32, Arc<OnceCell<Arc<Page>>>>>);

impl Flights {
    async fn share(&self, key: u32, work: impl Future<Output = Page>) -> Arc<Page> {
        let cell = self.0.lock().entry(key).or_default().clone();
        let lead = async || {
            let page = Arc::new(work.await);
            self.0.lock().remove(&key);
            page
        };
        cell.get_or_init(lead).await.clone()
    }
}

async fn at_once<F>(tasks: usize, call: impl Fn() -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    (0..tasks).map(|_| call()).collect::<JoinSet<_>>().join_all().await;
}

pub(crate) async fn run(case: &str, remote: &Remote, by_hand: &'static ByHand) -> Outcome {
    let filled = Filled::new(remote, by_hand, KEYS, BYTES).await;
    let (mine, theirs, flights) = (Origin::new(), Origin::new(), leak(Flights::default()));
    let ours = move |key| async move {
        let load = move || async move { Ok::<_, Infallible>(mine.load(key).await) };
        assert_eq!(filled.ours.get_or_load(&key, load).await.unwrap().key, key);
    };
    let baseline = move |key| async move {
        assert_eq!(flights.share(key, by_hand.get_or_load(key, theirs.load(key))).await.key, key);
    };
    let stampede = async |tasks, calls| {
        let ours = move |_| {
            let key = mine.new_key();
            at_once(tasks, move || ours(key))
        };
        let baseline = move |_| {
            let key = theirs.new_key();
            at_once(tasks, move || baseline(key))
        };
        Load { calls, ..LOAD }.compare(TARGET, ours, baseline).await
    };
    let outcome = match case {
        "load_hit" => {
            let key = move || filled.any().key;
            LOAD.compare(TARGET, move |_| ours(key()), move |_| baseline(key())).await
        }
        "load_miss" => {
            let baseline = move |_| baseline(theirs.new_key());
            LOAD.compare(TARGET, move |_| ours(mine.new_key()), baseline).await
        }
        "stampede_64" => stampede(64, 10).await,
        "stampede_640" => stampede(640, 3).await,
        _ => unreachable!("{case} is listed but not written"),
    };
    mine.check();
    theirs.check();
    outcome
}
