//! A process: a real member of the cluster, on a host that can be paused, cut off and killed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::control::ControlTable;
use super::machine::Machine;
use super::network::Wire;
use super::plan::LEASE;
use super::table::{ID, NAME, Row, TEAM, WHOLE};
use super::world::{STORES, World};
use crate::cluster::{self, Cluster, DeclaredIndex, Env, Member, Mode, Settings};
use crate::coherence::{EntryReader, Invalidator};
use crate::hot_keys::HotKeyOptions;
use crate::ids::Stamp;
use crate::observe::{Observer, ReadMeters};
use crate::store::{Server, ServerOptions, Tracker};

pub(super) struct Host {
    pub(super) id: u16,
    pub(super) world: Arc<World>,
    pub(super) dead: CancellationToken,
    pub(super) paused_until: Mutex<Duration>,
    /// Until when each store, or for `None` the control table, cannot be reached.
    pub(super) cuts: Mutex<BTreeMap<Option<usize>, Duration>>,
    /// Whether its last reading of the change log gave it something to relay.
    pub(super) has_records: AtomicBool,
}

impl Host {
    pub(super) fn new(world: &Arc<World>) -> Arc<Self> {
        let (dead, paused_until, cuts, has_records) = Default::default();
        let id = world.database.server.lock().next_id();
        Arc::new(Self { id, world: world.clone(), dead, paused_until, cuts, has_records })
    }

    /// Every message passes here, so a paused or dead process neither sends nor hears any.
    pub(super) async fn awake(&self) {
        let until = *self.paused_until.lock();
        if !until.is_zero() && until > self.world.now() {
            tokio::time::sleep(until - self.world.now()).await;
        }
        if self.dead.is_cancelled() {
            std::future::pending().await
        }
    }

    /// Comes before each message, so that a relay may die or pause between any two steps.
    pub(super) fn stumble(&self) {
        let world = &self.world;
        if !self.has_records.load(Relaxed) || !world.chance(world.plan.log.relay_mishap) {
            return;
        }
        world.count("relay mishap");
        if world.chance(0.5) {
            self.kill();
        } else {
            let until = world.now() + world.long_time();
            trace!(world, "p{} pauses until {} ms", self.id, until.as_millis());
            *self.paused_until.lock() = until;
        }
    }

    pub(super) fn is_cut(&self, from: Option<usize>) -> bool {
        self.cuts.lock().get(&from).is_some_and(|&until| self.world.now() < until)
    }

    pub(super) fn kill(&self) {
        trace!(self.world, "p{} dies", self.id);
        self.dead.cancel();
    }

    /// Runs `work` for as long as the process lives.
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.dead.clone().run_until_cancelled_owned(work));
    }
}

pub(super) struct Process {
    pub(super) host: Arc<Host>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) entries: EntryReader,
    pub(super) invalidator: Invalidator,
    pub(super) meters: Arc<ReadMeters>,
    /// The indexes that its build declares.
    pub(super) indexes: Vec<usize>,
    /// The first level's copy of the table, with its stamp.
    pub(super) snapshot: Mutex<Option<(Stamp, Vec<Row>)>>,
}

impl Process {
    pub(super) async fn boot(world: &Arc<World>) -> Option<Arc<Self>> {
        let (host, plan) = (Host::new(world), &world.plan);
        let mut indexes = vec![ID, NAME, TEAM];
        indexes.extend(plan.first_level.then_some(WHOLE));
        if plan.deploys {
            // The first builds are the oldest, so that later ones bring new indexes.
            indexes.retain(|&index| index == ID || world.chance(0.6));
        }
        trace!(world, "p{} boots with indexes {indexes:?}", host.id);
        let declare = |&index: &usize| DeclaredIndex {
            index: world.schema.indexes[index].clone(),
            mode: Mode::On,
        };
        let servers = if plan.private { &["memory://"] } else { &STORES[..plan.stores] };
        let (own, opener) = (Machine::new(world.random(), true), host.clone());
        let observer = Arc::<Observer>::default();
        let hot_keys = plan.hot_from.map(|reads| tracker(reads, &observer));
        let open = move |name: &str| {
            let store = STORES.iter().position(|store| *store == name);
            let machine = store.map_or(&own, |store| &opener.world.machines[store]).clone();
            let wire = Wire { host: opener.clone(), machine, store };
            let (timeout, hot_keys) = (LEASE / 4, hot_keys.clone());
            let options = ServerOptions { timeout, hot_keys, ..ServerOptions::default() };
            Ok(Server::new(name, Arc::new(wire), &options))
        };
        let settings = Settings {
            env: Env::simulated(world.random()),
            observer,
            control: Box::new(ControlTable(host.clone())),
            open: Box::new(open),
            reads_log: plan.log.is_followed,
        };
        let vnodes = servers.iter().map(|&name| name.to_owned()).collect();
        let member = Member::new(vnodes, Some(LEASE), indexes.iter().map(declare).collect());
        let cluster = host.dead.run_until_cancelled(cluster::join(settings, member)).await?.ok()?;
        let meters = ReadMeters::new(&cluster.observer, "", "", "second").into();
        let (entries, invalidator) = (EntryReader::new(&cluster), Invalidator::new(&cluster));
        start_relay(world, &cluster, invalidator.clone());
        let snapshot = Mutex::default();
        Some(Arc::new(Self { host, cluster, entries, invalidator, meters, indexes, snapshot }))
    }
}

/// The wait is a task of the process, so that it has as many before the start as after.
fn start_relay(world: &World, cluster: &Cluster, invalidator: Invalidator) {
    // The first processes boot before faults begin.
    let is_late = world.plan.log.late_relay * 100.0 > world.below(100) as f64;
    let wait = if is_late { LEASE + world.up_to(LEASE * 3) } else { Duration::ZERO };
    cluster.tasks.spawn(async move {
        tokio::time::sleep(wait).await;
        invalidator.start_relay();
    });
}

/// Has the default policies. It samples every read, and no run lasts a window of the real clock, so
/// only the seed decides what is hot.
fn tracker(hot_from: u64, observer: &Arc<Observer>) -> Tracker {
    let options = HotKeyOptions::default().sample(1).window(Duration::from_secs(3600));
    Tracker::new(options.threshold(hot_from).error_rate(0.1), observer).unwrap()
}
