//! The promise on a Redis Cluster and on a Sentinel set.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rapidash::Health;
use rapidash_testkit::{Cluster, Sentinels};
use sqlx::Sqlite;
use tokio::task::{JoinHandle, block_in_place};

use crate::support::*;

const ROWS: i64 = 50;

/// One process changes every row in each transaction, and another reads them after each commit.
struct Load {
    reader: Cache<Sqlite>,
    stop: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Load {
    async fn start(mut world: World<Sqlite>, url: String) -> Self {
        world.servers = vec![url];
        world.sql(USERS).await;
        for id in 2..=ROWS {
            world.sql(&format!("INSERT INTO users VALUES ({id}, '{id}@x', 10, 0)")).await;
        }
        let process = async || {
            // Under a long lease, a fence for a pause of the machine would outlast the test.
            let timeout = if world.lease == SHORT_LEASE { 1 } else { 10 };
            let builder = world.builder().timeout(Duration::from_secs(timeout));
            builder.read_write::<User>().warm_up().await.unwrap()
        };
        let (writer, reader) = (process().await, process().await);
        let stop = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(change_and_check(writer, reader.clone(), stop.clone()));
        Self { reader, stop, task }
    }

    async fn until(&self, what: &str, holds: impl Fn() -> bool) {
        eventually(what, async || holds() || self.task.is_finished()).await;
    }

    async fn hits(&self) {
        let wanted = self.reader.stats().hits + 4 * ROWS as u64;
        self.until("hits", || self.reader.stats().hits > wanted).await;
    }

    async fn fence(&self) {
        self.until("the fence", || self.reader.status().servers[0].health != Health::Up).await;
    }

    async fn finish(self) {
        self.stop.store(true, Relaxed);
        self.task.await.unwrap();
    }
}

async fn change_and_check(writer: Cache<Sqlite>, reader: Cache<Sqlite>, stop: Arc<AtomicBool>) {
    for n in (1..).take_while(|_| !stop.load(Relaxed)) {
        assert_eq!(in_team(10).update().set(User::N.to(n)).execute(&writer).await.unwrap(), 50);
        // The second reading finds whatever the first one filled.
        for _ in 0..2 {
            let by_id = User::query().filter(User::ID.is_in(1..=ROWS));
            for query in [by_id, in_team(10)] {
                let users = query.fetch_all(&reader).await.unwrap();
                assert_eq!(users.iter().map(|user| user.n).collect::<Vec<_>>(), [Some(n); 50]);
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn fifty_rows_in_one_transaction_stay_fresh_while_a_cluster_reshards() {
    run::<Sqlite, _>(Store::Memory, |world| async move {
        let cluster = Cluster::steady();
        let load = Load::start(world, cluster.url()).await;
        load.hits().await;
        assert!(cluster.primaries().iter().all(|node| node.command("DBSIZE") != ":0\r\n"));
        for slot in cluster.busy_slots(12) {
            let pause = || std::thread::sleep(Duration::from_millis(40));
            block_in_place(|| cluster.migrate(slot, pause));
        }
        load.hits().await;
        assert!(cluster.nodes().iter().any(|node| node.command("INFO errorstats").contains("ASK")));
        assert_eq!(load.reader.status().servers[0].health, Health::Up);
        load.finish().await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_cluster_fails_over_with_no_stale_read_and_no_error() {
    run::<Sqlite, _>(Store::Memory, |world| async move {
        let cluster = Cluster::start(&[]);
        let load = Load::start(world.with_short_lease(), cluster.url()).await;
        load.hits().await;
        let successor = cluster.depose(cluster.owner(0));
        load.fence().await;
        block_in_place(|| cluster.settle());
        load.hits().await;
        successor.kill();
        load.fence().await;
        load.hits().await;
        load.finish().await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_sentinel_set_fails_over_with_no_stale_read_and_no_error() {
    run::<Sqlite, _>(Store::Memory, |world| async move {
        let sentinels = Sentinels::start(&[]);
        let load = Load::start(world.with_short_lease(), sentinels.url()).await;
        load.hits().await;
        let old = sentinels.master();
        old.freeze();
        load.fence().await;
        load.until("a new master", || sentinels.master().port() != old.port()).await;
        // It wakes with old rows, and takes itself for the master.
        old.thaw();
        load.hits().await;
        load.finish().await;
    });
}
