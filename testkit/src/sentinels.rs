//! A Redis master and its replica, watched by three sentinels.

use crate::replication::{self, ask, is_in_step, is_primary, order, wait_until};
use crate::{Builder, Product, Server};

/// A running Sentinel set, which replaces a master that is silent for a second.
pub struct Sentinels {
    nodes: Vec<Server>,
    sentinels: Vec<Server>,
}

impl Sentinels {
    /// Starts the servers, those with data also with `args`, and blocks until they agree.
    pub fn start(args: &[&str]) -> Self {
        let node = Server::builder(Product::Redis).args(replication::PROMPT);
        let node = node.args(args.iter().copied());
        let nodes = vec![node.clone().start(), node.start()];
        order(&nodes[1], &format!("REPLICAOF 127.0.0.1 {}", nodes[0].port()));
        // A sentinel asks the master for its replicas at once, and then only every ten seconds.
        wait_until("the replica is in step", || is_in_step(&nodes[1]));
        let sentinels = (0..3).map(|_| Self::sentinel(&nodes[0], "").start()).collect();
        let set = Self { nodes, sentinels };
        set.settle();
        set
    }

    /// One sentinel that knows `master` as `cache`, with `more` lines of configuration.
    pub fn sentinel(master: &Server, more: &str) -> Builder {
        let config = format!(
            "sentinel monitor cache 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds cache 1000\n\
             sentinel failover-timeout cache 2000\n{more}\n",
            master.port()
        );
        let builder = Server::builder(Product::Redis).config(config).args(["--sentinel"]);
        builder.ready_at("+monitor master")
    }

    /// The URL, with every sentinel.
    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/cache", replication::hosts(&self.sentinels))
    }

    /// The servers that hold data.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// The sentinels.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The server that the first sentinel names.
    pub fn master(&self) -> &Server {
        self.named_by(&self.sentinels[0])
    }

    /// Blocks until the sentinels know each other and agree on a master, whose replica is in step.
    pub fn settle(&self) {
        wait_until("the sentinels settle", || {
            let master = self.master().port();
            let agrees = |sentinel| {
                let status = format!("status=ok,address=127.0.0.1:{master},slaves=1,sentinels=3");
                ask(sentinel, "INFO sentinel").contains(&status)
            };
            let has_its_role =
                |node| is_in_step(node) && is_primary(node) == (node.port() == master);
            self.sentinels.iter().all(agrees) && self.nodes.iter().all(has_its_role)
        });
    }

    /// Has the replica promoted. The old master is told only several seconds later.
    pub fn depose(&self) {
        let (leader, old) = (&self.sentinels[0], self.master().port());
        wait_until("a failover", || {
            // Refused while one is under way, and until the replica has been heard from.
            if self.master().port() == old {
                ask(leader, "SENTINEL FAILOVER cache");
            }
            self.sentinels.iter().all(|sentinel| self.named_by(sentinel).port() != old)
        });
    }

    fn named_by(&self, sentinel: &Server) -> &Server {
        let reply = sentinel.command("SENTINEL GET-MASTER-ADDR-BY-NAME cache");
        let named = |node: &&Server| reply.ends_with(&format!("\n{}\r\n", node.port()));
        self.nodes.iter().find(named).expect("the sentinel names one of the servers")
    }
}
