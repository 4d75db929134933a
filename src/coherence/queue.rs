//! Shares the database reads that stand in for the cache, so that a cache outage or a
//! hot row that is being written does not become the database's outage.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::read::Loaded;
use crate::Result;

/// How long a reader waits for another's load before it sends its own.
pub(super) const SHARE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Queue {
    lanes: Mutex<foldhash::HashMap<Vec<u8>, Arc<Lane>>>,
}

/// The readers of one set of entries.
#[derive(Default)]
struct Lane {
    started: AtomicU64,
    /// The last load's number and result. Its lock is held while a load runs.
    last: tokio::sync::Mutex<(u64, Vec<Loaded>)>,
}

/// Removes its lane when the last reader leaves.
struct Member<'a> {
    queue: &'a Queue,
    name: Vec<u8>,
    lane: Option<Arc<Lane>>,
}

impl Queue {
    /// The result of a load of the same `name` that started after this call did. One that is
    /// already under way may have read the database before a write that the caller must see.
    pub(super) async fn share(
        &self,
        name: Vec<u8>,
        load: impl Future<Output = Result<Vec<Loaded>>>,
    ) -> Result<Vec<Loaded>> {
        let lane = self.lanes.lock().entry(name.clone()).or_default().clone();
        let mut member = Member { queue: self, name, lane: None };
        let lane = member.lane.insert(lane);
        let asked = lane.started.load(SeqCst);

        let mut last = tokio::time::timeout(SHARE_TIMEOUT, lane.last.lock()).await.ok();
        if let Some(last) = last.as_ref().filter(|last| last.0 > asked) {
            return Ok(last.1.clone());
        }
        let number = lane.started.fetch_add(1, SeqCst) + 1;
        let loaded = load.await?;
        if let Some(last) = &mut last {
            **last = (number, loaded.clone());
        }
        Ok(loaded)
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let mut lanes = self.queue.lanes.lock();
        drop(self.lane.take());
        if lanes.get(&self.name).is_some_and(|lane| Arc::strong_count(lane) == 1) {
            lanes.remove(&self.name);
        }
    }
}
