//! Transactions with row locks, whose commits can fail, or land late or never.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::history::Write;
use super::plan::LEASE;
use super::process::Host;
use super::table::{MAX_ROWS, Row};
use crate::cluster::state::State;
use crate::cluster::{Renewal, digest};
use crate::coherence::{Committer, Outcome, Prepared};
use crate::ids::{Revision, TableEpoch, TransactionId};
use crate::{Error, ErrorKind, Result};

type Lock = Arc<tokio::sync::Mutex<()>>;

#[derive(Default)]
pub(super) struct Database {
    /// Held by every writer if the database has one at a time, as SQLite does.
    pub(super) write_lock: Lock,
    pub(super) row_locks: [Lock; MAX_ROWS],
    pub(super) name_locks: [Lock; MAX_ROWS + 1],
    pub(super) server: Mutex<Server>,
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) incarnation: u64,
    pub(super) clock_ahead_ms: u64,
    pub(super) revision: Option<Revision>,
    pub(super) json: String,
    pub(super) state: State,
    pub(super) epochs: BTreeMap<String, TableEpoch>,
    pub(super) open: BTreeSet<u16>,
    last_id: u16,
}

impl Server {
    pub(super) fn next_id(&mut self) -> u16 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn restart(&mut self) {
        self.incarnation += 1;
        self.open.clear();
    }
}

pub(super) fn broken() -> Error {
    Error::new(ErrorKind::Database, "the connection broke")
}

/// Dropping it rolls back.
pub(super) struct Transaction {
    pub(super) id: u16,
    pub(super) locks: Vec<OwnedMutexGuard<()>>,
    pub(super) written: BTreeMap<usize, Option<Row>>,
    epochs: Vec<Renewal>,
    host: Arc<Host>,
}

impl Transaction {
    pub(super) fn begin(host: &Arc<Host>) -> Self {
        let mut server = host.world.database.server.lock();
        let id = server.next_id();
        server.open.insert(id);
        let (locks, written, epochs) = Default::default();
        Self { id, locks, written, epochs, host: host.clone() }
    }

    fn land(self, write: Arc<Write>) -> bool {
        let world = &self.host.world;
        let (mut server, mut history) = (world.database.server.lock(), world.history.lock());
        if !server.open.contains(&self.id) {
            return false;
        }
        trace!(world, "t{} lands {:?}, epochs {:?}", self.id, self.written, self.epochs);
        let mut rows = history.rows();
        self.written.iter().for_each(|(&id, &row)| rows[id] = row);
        history.land(write, rows, world.now());
        server.epochs.extend(self.epochs.iter().cloned());
        true
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.host.world.database.server.lock().open.remove(&self.id);
    }
}

pub(super) struct Committing(pub(super) Transaction, pub(super) Arc<Write>);

impl Committing {
    async fn statement(&self) -> Result<()> {
        let Transaction { id, host, .. } = &self.0;
        host.world.delay(host.world.plan.slow_write / 2.0).await;
        host.awake().await;
        let open = host.world.database.server.lock().open.contains(id);
        if open && !host.world.chance(host.world.plan.failed_commit / 4.0) {
            return Ok(());
        }
        Err(broken())
    }
}

impl Committer for Committing {
    fn blocks_control(&self) -> bool {
        self.0.host.world.plan.blocks_control
    }

    async fn prepare(&mut self) -> Result<Prepared> {
        self.statement().await?;
        let server = self.0.host.world.database.server.lock();
        let digest = digest(server.revision, &server.epochs);
        Ok(Prepared {
            id: TransactionId(self.0.id.into()),
            digest: Some(digest),
            logged: Default::default(),
        })
    }

    async fn renew(&mut self, epochs: &[Renewal]) -> Result<()> {
        self.0.epochs = epochs.to_vec();
        self.statement().await
    }

    async fn commit(self) -> Outcome {
        let Self(transaction, write) = self;
        let host = transaction.host.clone();
        let (world, plan) = (&host.world, &host.world.plan);
        if world.chance(plan.stalled_commit) {
            let stall = world.up_to(LEASE * 4);
            host.cuts.lock().insert(None, world.now() + stall);
            tokio::time::sleep(stall).await;
        }
        host.awake().await;
        if world.chance(plan.failed_commit) {
            return Outcome::RolledBack(broken());
        }
        let (unknown, dies) =
            (world.chance(plan.unknown_commit), world.chance(plan.death_in_commit));
        let (slow, lost) =
            if unknown || dies { (0.7, world.chance(0.25)) } else { (plan.slow_write, false) };
        let late = (unknown && world.chance(plan.late_commit)).then(|| world.up_to(LEASE * 12));
        let server = world.clone();
        let landing = world.commits.spawn(async move {
            match late {
                Some(late) => tokio::time::sleep(late).await,
                None => server.delay(slow).await,
            }
            !lost && transaction.land(write)
        });
        if dies {
            host.kill();
        }
        let known = !unknown && landing.await.unwrap();
        world.delay(plan.slow_write).await;
        host.awake().await;
        if known { Outcome::Committed } else { Outcome::Unknown(broken()) }
    }
}
