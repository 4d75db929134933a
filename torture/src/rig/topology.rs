//! The cache servers of a run. Another kind is a [`Store`] with its servers and its own faults.

use std::cell::Cell;

use rapidash_testkit::{Product, Proxy, Server};

use super::door::{Door, Pids};
use crate::Result;
use crate::faults::Fault;

const SERVERS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Store {
    Memcached,
    Redis,
}

impl Store {
    /// The faults that only this kind can have.
    pub(crate) fn faults(self) -> &'static [Fault] {
        match self {
            Self::Memcached => &[],
            Self::Redis => &[Fault::RestoreSnapshot],
        }
    }

    /// Together the servers hold less than the data.
    fn start(self) -> Server {
        let builder = match self {
            Self::Memcached => Server::builder(Product::Memcached).args(["-m", "2", "-t", "1"]),
            // Evicting at random takes marks and leases too.
            Self::Redis => Server::builder(Product::Redis).args([
                "--maxmemory",
                "2mb",
                "--maxmemory-policy",
                "allkeys-random",
            ]),
        };
        builder.start()
    }

    /// The command that lists statistics, and what precedes the count of evictions there.
    fn eviction_statistic(self) -> (&'static str, &'static str) {
        match self {
            Self::Memcached => ("stats", "STAT evictions "),
            Self::Redis => ("INFO stats", "evicted_keys:"),
        }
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
        let (command, label) = self.store.eviction_statistic();
        let reply = self.server.command(command);
        let count = reply.lines().find_map(|line| line.strip_prefix(label)?.parse::<u64>().ok());
        self.evicted_before_crash.get() + count.expect("the server counts evictions")
    }
}
