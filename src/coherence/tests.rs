//! What a process may pile up while its control table fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;

use super::*;
use crate::change_log::{EVERY_TABLE, Page, RecordId};
use crate::cluster::{self, Cluster, Control, Env, Member, Reading, Renewal, Settings, Uptime};
use crate::ids::{Revision, TableEpoch, TransactionId};
use crate::store::StoreError;
use crate::{Error, ErrorKind, Result};

/// Once `locked`, it fails each write after a while, and finds every transaction still open.
#[derive(Default)]
struct Table {
    row: Mutex<(Option<Revision>, String)>,
    epochs: Mutex<BTreeMap<String, TableEpoch>>,
    locked: AtomicBool,
}

fn failure() -> Error {
    Error::new(ErrorKind::Database, "it failed")
}

impl Table {
    async fn lock(&self) -> Result<()> {
        if !self.locked.load(SeqCst) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
        Err(failure())
    }
}

impl Control for Arc<Table> {
    fn read(&self, _: Option<Revision>) -> BoxFuture<'_, Result<Reading>> {
        let ((revision, state), epochs) = (self.row.lock().clone(), self.epochs.lock().clone());
        Box::pin(std::future::ready(Ok(Reading { revision, state, epochs, ..Reading::default() })))
    }

    fn swap(
        &self,
        _: Option<Revision>,
        to: Revision,
        state: String,
    ) -> BoxFuture<'_, Result<bool>> {
        Box::pin(async move {
            self.lock().await?;
            *self.row.lock() = (Some(to), state);
            Ok(true)
        })
    }

    fn renew<'a>(&'a self, epochs: &'a [Renewal]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.lock().await?;
            self.epochs.lock().extend(epochs.iter().cloned());
            Ok(())
        })
    }

    fn read_log(&self) -> BoxFuture<'_, Result<Page>> {
        unreachable!("no table is followed")
    }

    fn trim_log<'a>(&'a self, _: &'a [RecordId]) -> BoxFuture<'a, Result<()>> {
        unreachable!("no table is followed")
    }

    fn is_open(&self, _: TransactionId) -> BoxFuture<'_, Result<bool>> {
        Box::pin(std::future::ready(Ok(self.locked.load(SeqCst))))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// A transaction whose outcome is never learned. It counts the epochs that it renews.
struct Lost<'a>(&'a AtomicUsize);

impl Committer for Lost<'_> {
    fn blocks_control(&self) -> bool {
        false
    }

    async fn prepare(&mut self) -> Result<Prepared> {
        Ok(Prepared { id: TransactionId(0), digest: None, logged: Default::default() })
    }

    async fn renew(&mut self, epochs: &[Renewal]) -> Result<()> {
        self.0.fetch_add(epochs.len(), SeqCst);
        Ok(())
    }

    async fn commit(self) -> Outcome {
        Outcome::Unknown(failure())
    }
}

async fn locked_out() -> (Arc<Cluster>, Arc<Table>) {
    let table = Arc::new(Table::default());
    let settings = Settings {
        env: Env::simulated(0),
        observer: Arc::default(),
        control: Box::new(table.clone()),
        reads_log: false,
        open: Box::new(|_| Err(StoreError::Timeout)),
    };
    let cluster = cluster::join(settings, Member::default()).await.unwrap();
    table.locked.store(true, SeqCst);
    (cluster, table)
}

fn write_to(table: &str) -> Changes {
    let mut changes = Changes::default();
    changes.write(table, &[]);
    changes
}

#[tokio::test(start_paused = true)]
async fn past_64_unconfirmed_commits_each_renews_its_own_epochs() {
    let ((cluster, table), renewed) = (locked_out().await, AtomicUsize::new(0));
    let (invalidator, standing) = (Invalidator::new(&cluster), cluster.tasks.tracker.len());
    for _ in 0..100 {
        let error = invalidator.commit(write_to("db.t"), Lost(&renewed)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    }
    let refused = invalidator.invalidate(write_to(EVERY_TABLE)).await.unwrap_err();
    assert_eq!((cluster.tasks.tracker.len() - standing, renewed.load(SeqCst)), (64, 36));
    assert_eq!(refused.kind(), ErrorKind::Database, "it promises no retry");

    table.locked.store(false, SeqCst);
    tokio::time::sleep(Duration::from_secs(1)).await;
    invalidator.commit(write_to("db.t"), Lost(&renewed)).await.unwrap_err();
    assert_eq!((cluster.tasks.tracker.len() - standing, renewed.load(SeqCst)), (1, 36));
}

#[tokio::test(start_paused = true)]
async fn a_change_does_not_sit_out_the_failures_of_all_before_it() {
    let (cluster, _) = locked_out().await;
    let changes = join_all((0..100).map(|_| cluster.update(|state| state.epoch.0 ^= 1))).await;
    assert!(changes.iter().all(Result::is_err));
    assert!(cluster.env.now() < Uptime::ZERO + Duration::from_secs(20), "{:?}", cluster.env.now());
}
