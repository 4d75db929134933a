//! The connections to the primaries, and the slots of each.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::{select_ok, try_join, try_join_all};
use xxhash_rust::xxh3::xxh3_64;

use super::slots::{SLOTS, Shard, slot_of, survey};
use crate::store::address::Endpoint;
use crate::store::redis::connection::RedisConnection;
use crate::store::{Identity, Result, StoreError, unavailable};

pub(crate) struct ClusterConnection {
    /// Sorted, so that every process has the primaries in the same order.
    ids: Vec<String>,
    pub(crate) primaries: Vec<RedisConnection>,
    /// For each slot, the primary to try first. A wrong one redirects.
    owners: Box<[AtomicU16]>,
}

impl ClusterConnection {
    pub(super) fn owner(&self, key: &str) -> usize {
        self.owners[slot_of(key)].load(Relaxed).into()
    }

    pub(super) fn set_owner(&self, slot: usize, primary: usize) {
        self.owners[slot].store(primary as u16, Relaxed);
    }

    fn assign(&self, shard: &Shard, primary: usize) {
        shard.slots.iter().cloned().flatten().for_each(|slot| self.set_owner(slot, primary));
    }

    /// A deposed primary may not know it, but then the others name its successor.
    async fn check(&self, primary: usize) -> Result<[u8; 8]> {
        let node = &self.primaries[primary];
        let (identity, shards) = try_join(node.identify_node(), survey(node)).await?;
        match shards.get(&self.ids[primary]) {
            Some(own) if shards.keys().eq(&self.ids) => self.assign(own, primary),
            _ => return Err(primaries_changed()),
        }
        Ok(identity.to_le_bytes())
    }

    pub(crate) async fn open(seeds: &[Endpoint]) -> Result<Self> {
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

    pub(crate) async fn identify(&self) -> Result<Identity> {
        let checks = (0..self.primaries.len()).map(|primary| self.check(primary));
        Ok(xxh3_64(try_join_all(checks).await?.as_flattened()))
    }
}

pub(super) fn primaries_changed() -> StoreError {
    unavailable("the cluster's primaries have changed")
}
