//! Redis Cluster, as one store.
//!
//! A connection here is one to each primary, and its identity is made of all of theirs. Commands
//! go to no other node, so slots may move among them freely, while any other change to the cluster
//! ends the connection.

mod batch;
mod slots;

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::{select_ok, try_join, try_join_all};
use xxhash_rust::xxh3::xxh3_64;

use self::slots::{SLOTS, Shard, slot_of, survey};
use super::Topology;
use super::connection::RedisConnection;
use crate::store::address::Endpoint;
use crate::store::link::{Connection, unavailable};
use crate::store::{Identity, Op, Reply, StoreError};

pub(super) struct ClusterConnection {
    /// Sorted, so that every process has the primaries in the same order.
    ids: Vec<String>,
    primaries: Vec<RedisConnection>,
    /// For each slot, the primary to try first. A wrong one redirects.
    owners: Box<[AtomicU16]>,
}

impl ClusterConnection {
    fn owner(&self, key: &str) -> usize {
        self.owners[slot_of(key)].load(Relaxed).into()
    }

    fn set_owner(&self, slot: usize, primary: usize) {
        self.owners[slot].store(primary as u16, Relaxed);
    }

    fn assign(&self, shard: &Shard, primary: usize) {
        shard.slots.iter().cloned().flatten().for_each(|slot| self.set_owner(slot, primary));
    }

    /// A deposed primary may not know it, but then the others name its successor.
    async fn check(&self, primary: usize) -> Result<[u8; 8], StoreError> {
        let node = &self.primaries[primary];
        let (identity, shards) = try_join(node.identify_node(), survey(node)).await?;
        match shards.get(&self.ids[primary]) {
            Some(own) if shards.keys().eq(&self.ids) => self.assign(own, primary),
            _ => return Err(primaries_changed()),
        }
        Ok(identity.to_le_bytes())
    }
}

impl Connection for ClusterConnection {
    type Target = Arc<[Endpoint]>;

    async fn open(seeds: &Arc<[Endpoint]>) -> Result<Self, StoreError> {
        let surveys = seeds.iter().map(|seed| {
            async move { Ok((seed, survey(&RedisConnection::open(seed).await?).await?)) }.boxed()
        });
        let ((seed, shards), _) = select_ok(surveys.collect::<Vec<_>>()).await?;
        let endpoints: Vec<_> = shards.values().map(|shard| seed.at(shard.place.clone())).collect();
        let cluster = Self {
            ids: shards.keys().cloned().collect(),
            primaries: try_join_all(endpoints.iter().map(RedisConnection::open)).await?,
            owners: (0..SLOTS).map(|_| AtomicU16::new(0)).collect(),
        };
        shards.values().enumerate().for_each(|(primary, shard)| cluster.assign(shard, primary));
        Ok(cluster)
    }

    fn is_closed(&self) -> bool {
        self.primaries.iter().any(RedisConnection::is_closed)
    }

    async fn identify(&self) -> Result<Identity, StoreError> {
        let checks = (0..self.primaries.len()).map(|primary| self.check(primary));
        Ok(xxh3_64(try_join_all(checks).await?.as_flattened()))
    }

    async fn run(&self, ops: &[Op<'_>]) -> Result<Vec<Reply>, StoreError> {
        batch::run(self, ops).await
    }
}

impl Topology for ClusterConnection {
    fn primaries(&self) -> &[RedisConnection] {
        &self.primaries
    }

    /// One by one, since a command may touch only one slot.
    async fn unlink(&self, keys: &[Vec<u8>]) -> Result<(), StoreError> {
        let mut ops = Vec::new();
        for key in keys {
            let op = str::from_utf8(key).ok().map(|key| Op::Delete { key });
            ops.extend(op.filter(|op| op.rejection().is_none()));
        }
        self.run(&ops).await?.into_iter().try_for_each(|reply| match reply {
            Reply::Failed(cause) => Err(unavailable(cause)),
            _ => Ok(()),
        })
    }
}

fn primaries_changed() -> StoreError {
    unavailable("the cluster's primaries have changed")
}
