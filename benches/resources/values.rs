//! Large values and large batches, in a remote keyspace.

use rapidash::{Keyspace, Remote};

use crate::TARGET;
use crate::by_hand::ByHand;
use crate::payload::{LINE_BYTES, Page};
use crate::support::measure::{Load, Outcome, leak};

pub(crate) const CASES: &[&str] =
    &["get_10kb", "get_100kb", "set_10kb", "set_100kb", "get_many_100", "get_many_1000"];

const LOAD: Load = Load { rounds: 31, tasks: 1, calls: 20 };

/// The same pages on both sides.
pub(crate) struct Filled {
    pub(crate) pages: Vec<Page>,
    pub(crate) ours: Keyspace<u32, Page>,
    by_hand: &'static ByHand,
}

impl Filled {
    pub(crate) async fn new(
        remote: &Remote,
        by_hand: &'static ByHand,
        count: u32,
        bytes: usize,
    ) -> &'static Self {
        let pages: Vec<_> = (0..count).map(|key| Page::new(key, bytes)).collect();
        let ours = Keyspace::builder("pages").remote(remote).build();
        for page in &pages {
            ours.set(&page.key, page.clone()).await.unwrap();
            by_hand.set(page).await;
        }
        leak(Self { pages, ours, by_hand })
    }

    pub(crate) fn any(&self) -> &Page {
        &self.pages[fastrand::usize(..self.pages.len())]
    }

    /// Compares whole values, which the timed code has no time for.
    async fn check(&self) {
        for page in &self.pages {
            assert_eq!(self.ours.get(&page.key).await.unwrap().as_deref(), Some(page));
            assert_eq!(self.by_hand.get(page.key).await.as_ref(), Some(page));
        }
    }

    async fn get(&'static self) -> Outcome {
        let ours = move |_| async move {
            let key = self.any().key;
            assert_eq!(self.ours.get(&key).await.unwrap().unwrap().key, key);
        };
        let baseline = move |_| async move {
            let key = self.any().key;
            assert_eq!(self.by_hand.get(key).await.unwrap().key, key);
        };
        LOAD.compare(TARGET, ours, baseline).await
    }

    /// Each side is given a value of its own, as if it had just been computed.
    async fn set(&'static self) -> Outcome {
        let ours = move |_| async move {
            let page = self.any();
            self.ours.set(&page.key, page.clone()).await.unwrap();
        };
        let baseline = move |_| async move { self.by_hand.set(&self.any().clone()).await };
        LOAD.compare(TARGET, ours, baseline).await
    }

    async fn get_many(&'static self, count: usize) -> Outcome {
        let keys = move || (0..count).map(|_| self.any().key).collect::<Vec<_>>();
        let ours = move |_| async move {
            let keys = keys();
            let found = self.ours.get_many(&keys).await.unwrap();
            assert!(found.iter().map(|page| page.as_ref().unwrap().key).eq(keys));
        };
        let baseline = move |_| async move {
            let keys = keys();
            let found = self.by_hand.get_many(&keys).await;
            assert!(found.iter().map(|page| page.as_ref().unwrap().key).eq(keys));
        };
        Load { calls: 5, ..LOAD }.compare(TARGET, ours, baseline).await
    }
}

pub(crate) async fn run(case: &str, remote: &Remote, by_hand: &'static ByHand) -> Outcome {
    let (count, bytes) = match case {
        "get_10kb" | "set_10kb" => (100, 10_000),
        "get_100kb" | "set_100kb" => (100, 100_000),
        _ => (5_000, LINE_BYTES),
    };
    let filled = Filled::new(remote, by_hand, count, bytes).await;
    let outcome = match case {
        "get_10kb" | "get_100kb" => filled.get().await,
        "set_10kb" | "set_100kb" => filled.set().await,
        "get_many_100" => filled.get_many(100).await,
        "get_many_1000" => filled.get_many(1_000).await,
        _ => unreachable!("{case} is listed but not written"),
    };
    filled.check().await;
    outcome
}
