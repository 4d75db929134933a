//! A Redis Cluster of three primaries, each with one replica.

use std::ops::Range;

use crate::replication::{self, ask, field, is_primary, order, wait_until};
use crate::server::free_port;
use crate::{Product, Server};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16384;

/// A running cluster, which replaces a primary that is silent for a second.
pub struct Cluster {
    nodes: Vec<Server>,
}

impl Cluster {
    /// A cluster that no pause of a busy machine makes fail over.
    pub fn steady() -> Self {
        let cluster = Self::start(&[]);
        cluster.nodes.iter().for_each(|node| order(node, "CONFIG SET cluster-node-timeout 15000"));
        cluster
    }

    /// Starts the nodes, each also with `args`, and blocks until they agree.
    pub fn start(args: &[&str]) -> Self {
        let settings = "--cluster-enabled yes --cluster-node-timeout 1000 \
            --cluster-replica-validity-factor 0 --cluster-allow-replica-migration no";
        let (mut nodes, mut buses) = (Vec::new(), Vec::new());
        for _ in 0..2 * PRIMARIES {
            // The default is in the ephemeral range, where it may be taken.
            let bus = free_port().to_string();
            let node = Server::builder(Product::Redis).args(replication::PROMPT);
            let node = node.args(settings.split(' ')).args(["--cluster-port", &bus]);
            nodes.push(node.args(args.iter().copied()).start());
            buses.push(bus);
        }
        for (n, node) in nodes.iter().enumerate() {
            order(node, &format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1));
            if n < PRIMARIES {
                let (first, end) = (n * SLOTS / PRIMARIES, (n + 1) * SLOTS / PRIMARIES);
                order(node, &format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
            }
            for (other, bus) in nodes.iter().zip(&buses).take(n) {
                order(node, &format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port()));
            }
        }
        for (primary, replica) in nodes.iter().zip(&nodes[PRIMARIES..]) {
            let follow = format!("CLUSTER REPLICATE {}", id(primary));
            wait_until("a replica knows its primary", || ask(replica, &follow).starts_with("+OK"));
        }
        let cluster = Self { nodes };
        cluster.settle();
        cluster
    }

    /// The URL, with every node as a seed.
    pub fn url(&self) -> String {
        format!("redis+cluster://{}", replication::hosts(&self.nodes))
    }

    /// Primaries and replicas.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// The nodes that call themselves primaries.
    pub fn primaries(&self) -> Vec<&Server> {
        self.nodes.iter().filter(|node| is_primary(node)).collect()
    }

    /// The slot of `key`, as the servers compute it.
    pub fn slot(&self, key: &str) -> usize {
        let reply = self.nodes[0].command(&format!("CLUSTER KEYSLOT {}", quoted(key)));
        reply.trim_start_matches(':').trim_end().parse().expect("a slot is a number")
    }

    /// The primary that has `slot`.
    pub fn owner(&self, slot: usize) -> &Server {
        let has_slot = |node: &&Server| {
            let table = node.command("CLUSTER NODES");
            let own = table.lines().find(|line| line.contains("myself")).unwrap_or_default();
            ranges(own).any(|range| range.contains(&slot))
        };
        self.nodes.iter().find(has_slot).expect("a node has the slot")
    }

    /// Blocks until all nodes agree on who has what, and every replica is in step.
    pub fn settle(&self) {
        wait_until("the cluster settles", || {
            let first = roles(&self.nodes[0]);
            let is_settled = |node| {
                field(node, "CLUSTER INFO", "cluster_state") == "ok"
                    && replication::is_in_step(node)
                    && roles(node) == first
            };
            first.len() == self.nodes.len()
                && first.iter().all(|role| !role.contains("fail"))
                && first.iter().filter(|role| role.contains("master")).count() == PRIMARIES
                && self.nodes.iter().all(is_settled)
        });
    }

    /// Has the replica of `primary` take its place without telling it first, and returns that one.
    pub fn depose(&self, primary: &Server) -> &Server {
        let replica = self.replica(primary);
        order(replica, "CLUSTER FAILOVER TAKEOVER");
        replica
    }

    /// Has `primary` ignore its replica, so that it does not find out when that one deposes it.
    pub fn estrange(&self, primary: &Server) {
        order(primary, &format!("CLUSTER FORGET {}", id(self.replica(primary))));
    }

    fn replica(&self, primary: &Server) -> &Server {
        let port = primary.port().to_string();
        let follows = |node: &&Server| field(node, "INFO replication", "master_port") == port;
        self.nodes.iter().find(follows).expect("the primary has a replica")
    }

    /// Moves `slot` and its keys to another primary. `between` runs before each step after the first.
    pub fn migrate(&self, slot: usize, mut between: impl FnMut()) {
        let (source, primaries) = (self.owner(slot), self.primaries());
        let others: Vec<_> = primaries.iter().filter(|node| node.port() != source.port()).collect();
        let target = others[slot % others.len()];
        let (source_id, target_id) = (id(source), id(target));
        order(target, &format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
        order(source, &format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
        loop {
            between();
            let listed = source.command(&format!("CLUSTER GETKEYSINSLOT {slot} 1"));
            let Some(key) = listed.lines().nth(2) else { break };
            let key = quoted(key);
            order(source, &format!("MIGRATE 127.0.0.1 {} {key} 0 10000", target.port()));
        }
        for node in [target, &source].into_iter().chain(others) {
            order(node, &format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
            between();
        }
    }

    /// The slots of up to `count` keys that exist, picked at random.
    pub fn busy_slots(&self, count: usize) -> Vec<usize> {
        let primaries = self.primaries();
        let replies = primaries.iter().cycle().take(count).map(|node| node.command("RANDOMKEY"));
        replies.filter_map(|reply| Some(self.slot(reply.lines().nth(1)?))).collect()
    }
}

fn quoted(key: &str) -> String {
    format!("\"{}\"", key.as_bytes().escape_ascii())
}

fn id(node: &Server) -> String {
    node.command("CLUSTER MYID").lines().nth(1).expect("the node has an id").to_owned()
}

/// Each node's id, flags, primary and slots, as `node` knows them.
fn roles(node: &Server) -> Vec<String> {
    let role = |line: &str| {
        let [id, _, flags, primary, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (flags, slots) =
            (flags.trim_start_matches("myself,"), ranges(line).collect::<Vec<_>>());
        Some(format!("{id} {flags} {primary} {slots:?}"))
    };
    let mut roles: Vec<_> = ask(node, "CLUSTER NODES").lines().filter_map(role).collect();
    roles.sort();
    roles
}

/// The slots in one line of `CLUSTER NODES`.
fn ranges(line: &str) -> impl Iterator<Item = Range<usize>> {
    line.split(' ').skip(8).filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..last.parse::<usize>().ok()? + 1)
    })
}
