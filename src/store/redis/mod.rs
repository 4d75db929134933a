//! Redis and Valkey: one server, a Sentinel set or a cluster, over multiplexed connections.

mod batch;
mod cluster;
mod coalesce;
mod command;
mod connection;
mod sentinel;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;

use self::cluster::ClusterConnection;
use self::connection::RedisConnection;
use self::sentinel::Sentinels;
use super::address::{Endpoint, Kind, Remote};
use super::manager::{Connection, Manager};
use super::{Identity, Keys, Messages, Op, Reply, Result, Store, StoreFuture, unavailable, within};

pub(super) fn open(remote: &Remote, timeout: Duration) -> Arc<dyn Store> {
    let seeds = remote.places.iter().map(|place| remote.endpoint.at(place.clone()));
    let target = match remote.kind {
        Kind::Sentinel => Target::Sentinel(Arc::new(Sentinels::new(remote, timeout))),
        Kind::Cluster => Target::Cluster(seeds.collect()),
        _ => Target::Single(remote.endpoint.clone()),
    };
    Arc::new(Redis(Manager::new(target, timeout)))
}

enum Target {
    Single(Endpoint),
    Sentinel(Arc<Sentinels>),
    Cluster(Vec<Endpoint>),
}

/// Connections to the servers that together hold a store's keys.
enum Topology {
    Single(RedisConnection),
    Sentinel(RedisConnection, Arc<Sentinels>),
    Cluster(ClusterConnection),
}

impl Topology {
    /// At least one. The first carries the notifications.
    fn primaries(&self) -> &[RedisConnection] {
        match self {
            Self::Single(server) | Self::Sentinel(server, _) => std::slice::from_ref(server),
            Self::Cluster(cluster) => &cluster.primaries,
        }
    }
}

impl Connection for Topology {
    type Target = Target;

    async fn open(target: &Target) -> Result<Self> {
        Ok(match target {
            Target::Single(endpoint) => Self::Single(RedisConnection::open(endpoint).await?),
            Target::Sentinel(set) => Self::Sentinel(set.connect().await?, set.clone()),
            Target::Cluster(seeds) => Self::Cluster(ClusterConnection::open(seeds).await?),
        })
    }

    fn is_closed(&self) -> bool {
        self.primaries().iter().any(RedisConnection::is_closed)
    }

    async fn identify(&self) -> Result<Identity> {
        match self {
            Self::Single(server) => server.identify().await,
            Self::Sentinel(master, sentinels) => sentinels.identify(master).await,
            Self::Cluster(cluster) => cluster.identify().await,
        }
    }

    fn run(&self, ops: &[Op<'_>]) -> impl Future<Output = Result<Vec<Reply>>> {
        match self {
            Self::Single(server) | Self::Sentinel(server, _) => Either::Left(server.run(ops)),
            Self::Cluster(cluster) => Either::Right(cluster::run(cluster, ops)),
        }
    }
}

/// What a scan does with the keys that it finds.
enum Scan<'a> {
    List(Keys<'a>),
    Delete,
}

struct Redis(Arc<Manager<Topology>>);

impl Redis {
    async fn scan(&self, prefix: &str, mut scan: Scan<'_>) -> Result<()> {
        // Escaping every character leaves none with a meaning in the pattern.
        let pattern: String = prefix.chars().flat_map(|c| ['\\', c]).chain(['*']).collect();
        let identity = within(self.0.timeout, self.0.identify()).await?;
        let mut next = Some((0, 0));
        while let Some(start) = next {
            let page = async {
                // A cursor means nothing to another server.
                let call = self.0.call(Some(identity)).await?;
                let result = scan_page(call.connection(), &pattern, start, &mut scan).await;
                call.finish(result)
            };
            next = within(self.0.timeout, page).await?;
        }
        Ok(())
    }
}

/// Takes one page of a primary's matching keys, and returns the primary and cursor of the next.
async fn scan_page(
    topology: &Topology,
    pattern: &str,
    (primary, cursor): (usize, u64),
    scan: &mut Scan<'_>,
) -> Result<Option<(usize, u64)>> {
    let primaries = topology.primaries();
    let server = primaries.get(primary).ok_or_else(|| unavailable("a primary has left"))?;
    let mut command = redis::cmd("SCAN");
    command.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000);
    let (next, keys): (u64, Vec<Vec<u8>>) = server.query(&command).await?;
    let names: Vec<_> = keys.iter().filter_map(|key| str::from_utf8(key).ok()).collect();
    match (scan, topology) {
        (Scan::List(each), _) => names.into_iter().for_each(each),
        (Scan::Delete, _) if keys.is_empty() => {}
        (Scan::Delete, Topology::Cluster(cluster)) => cluster::delete(cluster, &names).await?,
        (Scan::Delete, _) => server.query(redis::cmd("UNLINK").arg(&keys)).await?,
    }
    Ok(match next {
        0 => (primary + 1 < primaries.len()).then_some((primary + 1, 0)),
        _ => Some((primary, next)),
    })
}

impl Store for Redis {
    fn run<'a>(
        &'a self,
        expect: Option<Identity>,
        ops: &'a [Op<'a>],
    ) -> StoreFuture<'a, Vec<Reply>> {
        Box::pin(self.0.run(expect, ops))
    }

    fn identify(&self) -> StoreFuture<'_, Identity> {
        Box::pin(self.0.identify())
    }

    fn subscribe<'a>(&'a self, channel: &'a str) -> StoreFuture<'a, Option<Messages>> {
        Box::pin(async move {
            let call = self.0.call(None).await?;
            let endpoint = &call.connection().primaries()[0].endpoint;
            let result = subscription::open(endpoint, channel, self.0.timeout).await;
            // Not an error of the shared connection, whatever it was.
            call.finish(Ok(result))?.map(Some)
        })
    }

    fn purge<'a>(&'a self, prefix: &'a str) -> StoreFuture<'a, ()> {
        Box::pin(self.scan(prefix, Scan::Delete))
    }

    fn list<'a>(&'a self, prefix: &'a str, each: Keys<'a>) -> StoreFuture<'a, ()> {
        Box::pin(self.scan(prefix, Scan::List(each)))
    }
}
