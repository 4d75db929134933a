//! Redis and Valkey: one server, a Sentinel set or a cluster, over multiplexed connections.

mod batch;
mod cluster;
mod command;
mod connection;
mod gather;
mod login;
mod sentinel;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use self::cluster::ClusterConnection;
use self::connection::RedisConnection;
use self::sentinel::{MasterConnection, Sentinels};
use super::address::Remote;
use super::link::{Connection, Link, unavailable, within};
use super::{Identity, Keys, Op, Reply, Store, StoreError};

pub(super) fn single(remote: &Remote, timeout: Duration) -> Arc<dyn Store> {
    Arc::new(Redis::<RedisConnection>(Link::new(remote.endpoint.clone(), timeout)))
}

pub(super) fn sentinel(remote: &Remote, timeout: Duration) -> Arc<dyn Store> {
    let sentinels = Arc::new(Sentinels::new(remote, timeout));
    Arc::new(Redis::<MasterConnection>(Link::new(sentinels, timeout)))
}

pub(super) fn cluster(remote: &Remote, timeout: Duration) -> Arc<dyn Store> {
    let seeds = remote.places.iter().map(|place| remote.endpoint.at(place.clone())).collect();
    Arc::new(Redis::<ClusterConnection>(Link::new(seeds, timeout)))
}

/// Connections to the servers that together hold a store's keys.
trait Topology: Connection {
    /// At least one. The first carries the notifications.
    fn primaries(&self) -> &[RedisConnection];

    fn unlink(&self, keys: &[Vec<u8>]) -> impl Future<Output = Result<(), StoreError>> + Send {
        async move { self.primaries()[0].query(redis::cmd("UNLINK").arg(keys)).await }
    }
}

struct Redis<C: Topology>(Link<C>);

impl<C: Topology> Redis<C> {
    /// Gives `each` the keys under `prefix`, or without it deletes them.
    async fn scan(&self, prefix: &str, mut each: Option<Keys<'_>>) -> Result<(), StoreError> {
        // Escaping every character leaves none with a meaning in the pattern.
        let pattern: String = prefix.chars().flat_map(|c| ['\\', c]).chain(['*']).collect();
        let identity = within(self.0.timeout, self.0.identify()).await?;
        let mut next = Some((0, 0));
        while let Some(page) = next {
            next =
                within(self.0.timeout, self.scan_page(identity, &pattern, page, &mut each)).await?;
        }
        Ok(())
    }

    /// Takes one page of a primary's matching keys, and returns the primary and cursor of the next.
    async fn scan_page(
        &self,
        identity: Identity,
        pattern: &str,
        (primary, cursor): (usize, u64),
        each: &mut Option<Keys<'_>>,
    ) -> Result<Option<(usize, u64)>, StoreError> {
        // A cursor means nothing to another server.
        let call = self.0.call(Some(identity)).await?;
        let page = async {
            let primaries = call.connection().primaries();
            let server = primaries.get(primary).ok_or_else(|| unavailable("a primary has left"))?;
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000);
            let (next, keys): (u64, Vec<Vec<u8>>) = server.query(&scan).await?;
            if let Some(each) = each {
                keys.iter().filter_map(|key| str::from_utf8(key).ok()).for_each(each);
            } else if !keys.is_empty() {
                call.connection().unlink(&keys).await?;
            }
            Ok(match next {
                0 => (primary + 1 < primaries.len()).then_some((primary + 1, 0)),
                _ => Some((primary, next)),
            })
        };
        let result = page.await;
        call.finish(result)
    }
}

impl<C: Topology> Store for Redis<C> {
    fn run<'a>(
        &'a self,
        expect: Option<Identity>,
        ops: &'a [Op<'a>],
    ) -> BoxFuture<'a, Result<Vec<Reply>, StoreError>> {
        Box::pin(self.0.run(expect, ops))
    }

    fn identify(&self) -> BoxFuture<'_, Result<Identity, StoreError>> {
        Box::pin(self.0.identify())
    }

    fn subscribe<'a>(
        &'a self,
        channel: &'a str,
    ) -> BoxFuture<'a, Result<Option<BoxStream<'static, Bytes>>, StoreError>> {
        Box::pin(async move {
            let call = self.0.call(None).await?;
            let endpoint = &call.connection().primaries()[0].endpoint;
            let result = subscription::open(endpoint, channel, self.0.timeout).await;
            // Not an error of the shared connection, whatever it was.
            call.finish(Ok(result))?.map(Some)
        })
    }

    fn purge<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.scan(prefix, None))
    }

    fn list<'a>(
        &'a self,
        prefix: &'a str,
        each: Keys<'a>,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.scan(prefix, Some(each)))
    }
}
