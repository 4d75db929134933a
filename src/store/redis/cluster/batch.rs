//! One batch, split among the primaries and sent again where they redirect it.
//!
//! A node decides on a redirection before it starts a command, a script included, so nothing runs
//! twice. While a slot migrates, its source runs commands only on the keys that it still has, and
//! sends all others to the target. So each key is in one place, also one that a script creates.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::Value;

use super::nodes::{ClusterConnection, primaries_changed};
use super::slots::{announced, slot_of};
use crate::store::manager::require_success;
use crate::store::redis::command;
use crate::store::{Op, Reply, Result, mismatch, unavailable};

const MAX_ROUNDS: u64 = 16;
/// Enough for a `MOVED` and then an `ASK`. After that, two nodes disagree and need a moment.
const PROMPT_ROUNDS: u64 = 3;

#[derive(Clone, Copy)]
struct Route {
    primary: usize,
    /// The primary is still importing the slot.
    asking: bool,
}

/// The positions of the commands to send, with their routes. Those of one key are in order.
type Pending = Vec<(usize, Route)>;

pub(crate) async fn run(cluster: &ClusterConnection, ops: &[Op<'_>]) -> Result<Vec<Reply>> {
    let replies: Vec<_> = ops.iter().map(command::answer_unsent).collect();
    let (mut keyed, mut messages) = (Pending::new(), Pending::new());
    // Looked up once for each key, or a change to the map could part its commands.
    let mut owners = foldhash::HashMap::default();
    for (at, op) in ops.iter().enumerate().filter(|(at, _)| replies[*at].is_none()) {
        let (list, primary) = match op {
            Op::Publish { .. } => (&mut messages, 0),
            _ if ops.len() == 1 => (&mut keyed, cluster.owner(op.key())),
            _ => (&mut keyed, *owners.entry(op.key()).or_insert_with(|| cluster.owner(op.key()))),
        };
        list.push((at, Route { primary, asking: false }));
    }
    let mut batch = Batch { cluster, ops, replies };
    // A message must not overtake the write that it announces.
    for mut pending in [keyed, messages] {
        let mut rounds = 0;
        while !pending.is_empty() {
            if rounds == MAX_ROUNDS {
                return Err(unavailable("the cluster's nodes kept redirecting a command"));
            }
            if rounds >= PROMPT_ROUNDS {
                tokio::time::sleep(Duration::from_millis(rounds)).await;
            }
            pending = batch.round(pending).await?;
            rounds += 1;
        }
    }
    batch.replies.into_iter().collect::<Option<_>>().ok_or_else(mismatch)
}

/// One by one, since a command may touch only one slot.
pub(crate) async fn delete(cluster: &ClusterConnection, keys: &[&str]) -> Result<()> {
    let deletes = keys.iter().map(|key| Op::Delete { key });
    let ops: Vec<_> = deletes.filter(|op| op.rejection().is_none()).collect();
    require_success(run(cluster, &ops).await?)
}

/// The commands, and the replies that they have got so far.
struct Batch<'a> {
    cluster: &'a ClusterConnection,
    ops: &'a [Op<'a>],
    replies: Vec<Option<Reply>>,
}

impl Batch<'_> {
    /// Sends each primary its share at once, and returns what was redirected.
    async fn round(&mut self, pending: Pending) -> Result<Pending> {
        let mut shares = BTreeMap::<usize, Pending>::new();
        for (at, route) in pending {
            shares.entry(route.primary).or_default().push((at, route));
        }
        let sends: Vec<_> = shares.iter().map(|(&to, share)| self.send(to, share)).collect();
        let answers = try_join_all(sends).await?;
        let (mut again, mut redirected) = (Pending::new(), HashMap::new());
        for ((&from, share), values) in shares.iter().zip(answers) {
            for (&(at, _), value) in share.iter().zip(values) {
                let op = &self.ops[at];
                match self.redirection(from, op.key(), &value)? {
                    Some(route) => again.push((at, *redirected.entry(op.key()).or_insert(route))),
                    None if redirected.contains_key(op.key()) => {
                        return Err(unavailable("a slot arrived between two commands on one key"));
                    }
                    None => self.replies[at] = Some(command::answer(op, value)?),
                }
            }
        }
        Ok(again)
    }

    async fn send(&self, primary: usize, share: &Pending) -> Result<Vec<Value>> {
        let mut pipeline = redis::Pipeline::with_capacity(share.len());
        for &(at, route) in share {
            if route.asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(command::encode(&self.ops[at]));
        }
        let mut values = self.cluster.primaries[primary].send_all(&pipeline).await?.into_iter();
        let answers = share.iter().map(|(_, route)| values.nth(route.asking.into()));
        answers.collect::<Option<_>>().ok_or_else(mismatch)
    }

    fn redirection(&self, from: usize, key: &str, value: &Value) -> Result<Option<Route>> {
        let Value::ServerError(error) = value else { return Ok(None) };
        let asking = match error.code() {
            "ASK" => true,
            "MOVED" => false,
            _ => return Ok(None),
        };
        let target = error.details().and_then(|details| {
            let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
            Some(announced(host, port.parse().ok()?, &self.cluster.primaries[from].endpoint.place))
        });
        let target = target.ok_or_else(mismatch)?;
        // The identity says nothing of any other node.
        let primary = self.cluster.primaries.iter().position(|node| node.endpoint.place == target);
        let primary = primary.ok_or_else(primaries_changed)?;
        if !asking {
            self.cluster.set_owner(slot_of(key), primary);
        }
        Ok(Some(Route { primary, asking }))
    }
}
