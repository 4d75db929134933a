//! The reads of the workload.

use rapidash::{Executor, Result};

use super::Worker;
use crate::history::{Event, Index, Read, now};
use crate::tables::{Database, Item, keys};

/// Looks keys up, and notes when, and what came back.
pub(crate) async fn observe<'a, DB: Database>(
    executor: impl Into<Executor<'a, DB>>,
    index: Index,
    keys: Vec<i64>,
) -> Result<(Read, Vec<Item>)> {
    let began = now();
    let items = Item::lookup(index, &keys).fetch_all(executor).await?;
    let rows = items.iter().map(Item::row).collect();
    Ok((Read { index, keys, began, ended: now(), rows }, items))
}

impl<DB: Database> Worker<DB> {
    pub(super) async fn read(&self) -> Result<()> {
        let index = Index::ALL[self.pick(0..3) as usize];
        let count = if self.pick(0..5) == 0 { self.pick(2..6) } else { 1 };
        let mut wanted: Vec<_> =
            (0..count).map(|_| self.pick(keys(index, self.pick_group()))).collect();
        wanted.sort_unstable();
        wanted.dedup();
        Event::Read(observe(&self.cache, index, wanted).await?.0).record();
        Ok(())
    }
}
