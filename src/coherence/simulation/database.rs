//! Transactions with row locks, whose commits can fail, or land late or never.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::history::Write;
use super::log::LogTable;
use super::plan::LEASE;
use super::process::Host;
use super::table::{Key, MAX_ROWS, Row};
use crate::change_log::{LogRecord, Logged, RecordId};
use crate::cluster::state::State;
use crate::cluster::{Cluster, Renewal, digest};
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
    pub(super) log: LogTable,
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
    /// The entries of its rows, as they were and are.
    pub(super) keys: BTreeSet<Key>,
    /// Those that it adds to the change log, and those of other writers that it deletes.
    pub(super) records: Vec<LogRecord>,
    pub(super) taken: Vec<RecordId>,
    epochs: Vec<Renewal>,
    pub(super) host: Arc<Host>,
}

impl Transaction {
    pub(super) async fn begin(host: &Arc<Host>) -> Self {
        let database = &host.world.database;
        let id = database.server.lock().next_id();
        database.server.lock().open.insert(id);
        let (locks, written, keys, records, taken, epochs) = Default::default();
        let mut this =
            Self { id, locks, written, keys, records, taken, epochs, host: host.clone() };
        if host.world.plan.blocks_control {
            this.locks.push(database.write_lock.clone().lock_owned().await);
        }
        this
    }

    pub(super) fn to_write(&self) -> Arc<Write> {
        let (keys, began) = (self.keys.iter().copied().collect(), self.host.world.now());
        Arc::new(Write { id: self.id, keys, began, writer_died: self.host.dead.clone() })
    }

    pub(super) fn land(self, write: Arc<Write>) -> bool {
        let world = &self.host.world;
        let (mut server, mut history) = (world.database.server.lock(), world.history.lock());
        if !server.open.contains(&self.id) {
            return false;
        }
        trace!(world, "t{} lands {:?}, epochs {:?}", self.id, self.written, self.epochs);
        let mut rows = history.rows();
        self.written.iter().for_each(|(&id, &row)| rows[id] = row);
        history.land(write, rows, world.now(), !self.records.is_empty());
        if !self.taken.is_empty() {
            world.count("commit that takes others' records");
            server.log.delete(&self.taken);
        }
        if server.log.insert(&self.records) {
            world.count("commit out of order");
        }
        server.epochs.extend(self.epochs.iter().cloned());
        true
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.host.world.database.server.lock().open.remove(&self.id);
    }
}

/// What a library transaction does about its records.
pub(super) enum Records {
    /// The table is not followed.
    None,
    /// It turns them into keys by this process's view.
    Taken(Arc<Cluster>),
    /// Its isolation level also keeps it from seeing the control table as it is.
    Left,
}

pub(super) struct Committing {
    pub(super) transaction: Transaction,
    pub(super) write: Arc<Write>,
    pub(super) records: Records,
}

impl Committing {
    async fn statement(&self) -> Result<()> {
        let Transaction { id, host, .. } = &self.transaction;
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
        self.transaction.host.world.plan.blocks_control
    }

    async fn prepare(&mut self) -> Result<Prepared> {
        let view = match &self.records {
            Records::Taken(cluster) => Some(cluster.view()),
            _ => None,
        };
        self.statement().await?;
        let logged = view.map_or_else(Logged::default, |view| self.transaction.take_records(&view));
        let server = self.transaction.host.world.database.server.lock();
        let digest = digest(server.revision, &server.epochs);
        Ok(Prepared {
            id: TransactionId(self.transaction.id.into()),
            digest: (!matches!(self.records, Records::Left)).then_some(digest),
            logged,
        })
    }

    async fn renew(&mut self, epochs: &[Renewal]) -> Result<()> {
        self.transaction.epochs = epochs.to_vec();
        self.statement().await
    }

    async fn commit(self) -> Outcome {
        let Self { transaction, write, .. } = self;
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
