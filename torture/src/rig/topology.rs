//! The cache servers of a run. Another kind is a [`Store`] with its servers and its own faults.

use std::cell::Cell;

use rapidash_testkit::{Cluster, Product, Proxy, Sentinels, Server};

use super::Replicated;
use super::door::{Door, Pids};
use crate::Result;
use crate::faults::Fault;

const SERVERS: usize = 4;

/// Evicting at random takes marks and leases too.
const EVICT: [&str; 2] = ["--maxmemory-policy", "allkeys-random"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Store {
    Memcached,
    Redis,
    Cluster,
    Sentinel,
}

impl Store {
    /// The faults that only this kind can have.
    pub(crate) fn faults(self) -> &'static [Fault] {
        match self {
            Self::Memcached => &[],
            Self::Redis | Self::Cluster | Self::Sentinel => &[Fault::RestoreSnapshot],
        }
    }

    /// Together the servers hold less than the data.
    fn start(self) -> Server {
        let builder = match self {
            Self::Memcached => Server::builder(Product::Memcached).args(["-m", "2", "-t", "1"]),
            _ => Server::builder(Product::Redis).args(["--maxmemory", "2mb"]).args(EVICT),
        };
        builder.start()
    }

    pub(super) fn start_replicated(self) -> Option<Replicated> {
        // Replication and the cluster's tables take memory before any key does.
        let args =
            |limit| [EVICT, ["--maxmemory", limit], ["--repl-backlog-size", "64kb"]].concat();
        match self {
            Self::Memcached | Self::Redis => None,
            Self::Cluster => Some(Replicated::Cluster(Cluster::start(&args("3mb")))),
            Self::Sentinel => Some(Replicated::Sentinels(Sentinels::start(&args("4mb")))),
        }
    }

    pub(super) fn evictions(self, server: &Server) -> u64 {
        let (command, label) = match self {
            Self::Memcached => ("stats", "STAT evictions "),
            _ => ("INFO stats", "evicted_keys:"),
        };
        let reply = server.command(command);
        let count = reply.lines().find_map(|line| line.strip_prefix(label)?.parse().ok());
        count.expect("the server counts evictions")
    }
}

/// One member of the ring, or a spare.
pub(crate) struct Node {
    store: Store,
    pub(crate) server: Server,
    door: Door,
    evicted_before_crash: Cell<u64>,
}

impl Node {
    pub(crate) async fn start_all(store: Store, pids: &Pids) -> Result<Vec<Self>> {
        let mut nodes = Vec::new();
        for _ in 0..SERVERS {
            let server = store.start();
            let door = Door::open(server.port(), pids.clone()).await?;
            nodes.push(Self { store, server, door, evicted_before_crash: Cell::new(0) });
        }
        Ok(nodes)
    }

    pub(crate) fn url(&self) -> String {
        self.server
            .url()
            .replace(&format!(":{}", self.server.port()), &format!(":{}", self.door.port))
    }

    /// The way from one worker to this server.
    pub(crate) fn proxy(&self, seat: usize) -> &Proxy {
        &self.door.proxies[seat]
    }

    pub(crate) fn crash(&self) {
        self.evicted_before_crash.set(self.evictions());
        self.server.kill();
    }

    pub(crate) fn evictions(&self) -> u64 {
        self.evicted_before_crash.get() + self.store.evictions(&self.server)
    }
}
