//! Sends commands to a router's servers.

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::keys::shown;
use super::router::{RoutedServer, Router};
use crate::observe::{Lane, Trace};
use crate::store::{Op, Reply, StoreError};

/// What commands are for. Those for rows go only to the very server that the router names, and not
/// to a restarted or replaced one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Get,
    Lease,
    Fill,
    Mark,
    Release,
    /// Anything in the last level.
    Value,
}

pub(crate) type OpResult = Result<Reply, StoreError>;

impl Router {
    /// Runs one last-level op.
    pub(crate) async fn send_one(&self, server: usize, op: Op<'_>) -> OpResult {
        self.servers[server].run(Purpose::Value, &[op]).await?.pop().ok_or(StoreError::Timeout)
    }

    /// [`send`](Self::send) for pairs of a server and an op.
    pub(crate) async fn send_each(
        &self,
        purpose: Purpose,
        ops: Vec<(usize, Op<'_>)>,
    ) -> Vec<OpResult> {
        let (servers, ops): (SmallVec<[_; 2]>, SmallVec<[_; 2]>) = ops.into_iter().unzip();
        self.send(purpose, &servers, &ops).await
    }

    /// Runs each op on its server, all servers at once.
    pub(crate) async fn send(
        &self,
        purpose: Purpose,
        servers: &[usize],
        ops: &[Op<'_>],
    ) -> Vec<OpResult> {
        let Some(&first) = servers.first() else { return Vec::new() };
        if servers.iter().all(|&server| server == first) {
            return match self.servers[first].run(purpose, ops).await {
                Ok(replies) => replies.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error); ops.len()],
            };
        }
        let mut batches = vec![Vec::new(); self.servers.len()];
        servers.iter().zip(ops).for_each(|(&server, &op)| batches[server].push(op));
        let runs = self.servers.iter().zip(&batches).map(|(server, ops)| server.run(purpose, ops));
        let mut outcomes: Vec<_> =
            join_all(runs).await.into_iter().map(|run| run.map(Vec::into_iter)).collect();
        let next = |&server: &usize| match &mut outcomes[server] {
            Ok(replies) => replies.next().ok_or(StoreError::Timeout),
            Err(error) => Err(error.clone()),
        };
        servers.iter().map(next).collect()
    }
}

impl RoutedServer {
    async fn run(&self, purpose: Purpose, ops: &[Op<'_>]) -> Result<Vec<Reply>, StoreError> {
        let Some(first) = ops.first() else { return Ok(Vec::new()) };
        let server = self.client.as_ref().map_err(Clone::clone)?;
        let (expect, trace) = match purpose {
            Purpose::Value => (None, Trace::join(server.observer())),
            _ => (Some(self.identity.ok_or(StoreError::WrongServer)?), Trace::current()),
        };
        let mut step = trace.trip(Lane::Cache, purpose.command(first));
        let replies = match purpose {
            // To give up on these is to fence the server for every process.
            Purpose::Mark | Purpose::Release => server.run_despite_breaker(expect, ops).await,
            _ => server.run(expect, ops).await,
        };
        step.with(|draft| {
            // A notice goes with the write that it announces.
            let is_shown = |op: &Op<'_>| !op.is_publish() || first.is_publish();
            let secrets = draft.observer.secrets.load();
            let keys: Vec<_> = ops.iter().filter(|op| is_shown(op)).map(Op::key).collect();
            draft.keys(keys.into_iter().map(|key| shown(key, &secrets).1));
            draft.step.server.clone_from(&self.name);
            match &replies {
                Ok(replies) => draft.outcomes(
                    ops.iter()
                        .zip(replies)
                        .filter(|it| is_shown(it.0))
                        .map(|it| purpose.outcome(it.1)),
                ),
                Err(StoreError::Timeout) => draft.fail("Timeout"),
                Err(_) => draft.fail("Unavailable"),
            }
        });
        replies
    }
}

impl Purpose {
    fn command(self, op: &Op<'_>) -> &'static str {
        match (self, op) {
            (Self::Lease, _) => "lease",
            (Self::Fill, _) => "fill",
            (Self::Mark, _) => "mark",
            (Self::Release, _) => "release",
            (_, Op::Get { .. }) => "get",
            (_, Op::Set { .. } | Op::Append { .. }) => "set",
            (_, Op::Add { .. }) => "add",
            (_, Op::Swap { .. }) => "swap",
            (_, Op::Delete { .. } | Op::DeleteIf { .. }) => "delete",
            (_, Op::Increment { .. }) => "increment",
            (_, Op::Publish { .. }) => "publish",
        }
    }

    fn outcome(self, reply: &Reply) -> &'static str {
        match reply {
            Reply::Found(..) | Reply::Missing if matches!(self, Self::Mark | Self::Release) => {
                "marked"
            }
            Reply::Found(..) => "found",
            Reply::Missing => "missing",
            Reply::Stored(_) => "stored",
            Reply::Deleted => "deleted",
            Reply::Done => "ok",
            Reply::Refused => "refused",
            Reply::Failed(_) => "failed",
        }
    }
}
