//! Committing: mark, commit, release, and wait until the view of any process that could not be
//! told has expired.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio_util::task::TaskTracker;

use super::changes::Changes;
use super::marks::{MARK_TTL, Marks, Unreached, mark, release};
use crate::change_log::{Logged, Reason};
use crate::cluster::{Cluster, Renewal, Uptime, View};
use crate::ids::{Digest, TransactionId, WriterId};
use crate::{Error, ErrorKind, Result};

/// How long a transaction's id is believed across a database restart, after which it may name another
/// transaction or none.
const ID_TRUST: Duration = Duration::from_secs(60);

/// With this many commits being retried in the background, a new one renews its tables' epochs
/// itself, and so needs no retry whatever its outcome.
const MAX_FOLLOW_UPS: usize = 64;

/// An open transaction. Dropping it rolls back.
pub(crate) trait Committer: Send {
    /// Whether the transaction keeps the control table from being written until it ends.
    fn blocks_control(&self) -> bool;

    /// Checks that the transaction can still commit, and takes its records out of the change log.
    fn prepare(&mut self) -> impl Future<Output = Result<Prepared>> + Send;

    /// After [`prepare`](Self::prepare): widens `changes` where the transaction's session may have
    /// read keys unlike everyone else, and tells whether its rows may be written through.
    fn check_session(&self, _changes: &mut Changes) -> bool {
        true
    }

    /// Sets the tables' epochs inside the transaction.
    fn renew(&mut self, epochs: &[Renewal]) -> impl Future<Output = Result<()>> + Send;

    fn commit(self) -> impl Future<Output = Outcome> + Send;
}

pub(crate) struct Prepared {
    pub(crate) id: TransactionId,
    /// Of the control table as it is now that the rows are locked, if the transaction can see that.
    pub(crate) digest: Option<Digest>,
    /// What its own records said.
    pub(crate) logged: Logged,
}

pub(crate) enum Outcome {
    Committed,
    RolledBack(Error),
    /// It is over, and may have committed. Its connection lives on, so its id tells nothing.
    Ended(Error),
    /// It may have committed, or may still.
    Unknown(Error),
}

/// A transaction's dealings with the cache.
struct PendingCommit {
    id: WriterId,
    changes: Changes,
    /// The tables whose epochs the transaction itself renews.
    renewed: Vec<String>,
    cause: Cause,
}

impl PendingCommit {
    fn new(cluster: &Cluster, changes: Changes, cause: Cause) -> Self {
        Self { id: WriterId(cluster.env.random()), changes, renewed: Vec::new(), cause }
    }

    fn renews(&self, table: &str) -> bool {
        self.renewed.iter().any(|renewed| renewed == table)
    }
}

#[derive(PartialEq, Eq)]
enum Cause {
    Commit,
    /// It can simply fail, and be asked for again.
    Invalidation,
}

/// Tells every process of writes, by their entries or else by new epochs.
#[derive(Clone)]
pub(crate) struct Invalidator {
    pub(super) cluster: Arc<Cluster>,
    /// Counts the commits that are being retried in the background.
    follow_ups: TaskTracker,
}

impl Invalidator {
    pub(crate) fn new(cluster: &Arc<Cluster>) -> Self {
        Self { cluster: cluster.clone(), follow_ups: TaskTracker::new() }
    }

    /// Commits, and returns the time from which every process will see the changes. The future
    /// must run to its end.
    pub(crate) async fn commit(
        &self,
        changes: Changes,
        mut transaction: impl Committer,
    ) -> Result<Uptime> {
        let mut writer = PendingCommit::new(&self.cluster, changes, Cause::Commit);
        let view = self.cluster.valid_view().await.ok();
        let incarnation = self.cluster.view().state.incarnation;
        let may_follow_up = self.may_follow_up();
        let marking = async |changes: &Changes| {
            Some(mark(&self.cluster, view.as_ref()?, writer.id, changes).await)
        };
        // The log seldom has news of a plain write, so its marks need not wait for the log.
        let (prepared, mut marked) = join(transaction.prepare(), marking(&writer.changes)).await;
        if prepared.as_ref().is_ok_and(|it| writer.changes.add_logged(&it.logged)) {
            marked = marking(&writer.changes).await;
        }
        let (mut marks, unreached) = marked.unwrap_or_default();
        if !transaction.check_session(&mut writer.changes) {
            marks = marks.without_rows();
        }

        // A new epoch commits with the rows, so it works when nothing else can be reached.
        let whole = match &view {
            Some(view)
                if may_follow_up
                    && (unreached.is_empty()
                        || !transaction.blocks_control()
                            && self.fence_all(view, &unreached).await.is_ok()) =>
            {
                writer.changes.uncaptured(view)
            }
            _ => writer.changes.tables().map(|table| (table, Reason::Unreachable)).collect(),
        };
        writer.renewed = whole.iter().map(|it| it.0.to_owned()).collect();
        let epochs = self.cluster.new_epochs(writer.renewed.iter().map(String::as_str));
        let ready = match &prepared {
            Ok(_) if epochs.is_empty() => Ok(()),
            Ok(_) => transaction.renew(&epochs).await,
            Err(error) => Err(error.clone()),
        };
        let outcome = match ready {
            Ok(()) => transaction.commit().await,
            Err(error) => {
                drop(transaction);
                Outcome::RolledBack(error)
            }
        };

        match outcome {
            Outcome::Committed => {
                self.cluster.report_whole(&whole);
                self.confirm(writer, marks, prepared.ok().and_then(|it| it.digest)).await
            }
            Outcome::RolledBack(error) => {
                // A mark that stays only costs hits, until its deadline.
                release(
                    &self.cluster,
                    &self.cluster.view(),
                    writer.id,
                    &writer.changes,
                    marks.without_rows(),
                )
                .await;
                Err(error)
            }
            Outcome::Ended(error) => {
                if may_follow_up {
                    self.follow_up(writer, None);
                }
                Err(Error::unknown_outcome(error))
            }
            Outcome::Unknown(error) => {
                if may_follow_up {
                    self.follow_up(writer, prepared.ok().map(|it| (it.id, incarnation)));
                }
                Err(Error::unknown_outcome(error))
            }
        }
    }

    /// Invalidates entries whose rows have already changed, and returns when all will see that.
    pub(crate) async fn invalidate(&self, changes: Changes) -> Result<Uptime> {
        let writer = PendingCommit::new(&self.cluster, changes, Cause::Invalidation);
        self.confirm(writer, Marks::default(), Some(self.cluster.view().digest())).await
    }

    /// One try at the same, which leaves it to the caller to wait for fences.
    pub(super) async fn announce_unmarked(&self, changes: Changes) -> Result<Uptime> {
        let writer = PendingCommit::new(&self.cluster, changes, Cause::Invalidation);
        self.announce(&writer, Marks::default()).await
    }

    async fn confirm(
        &self,
        writer: PendingCommit,
        marks: Marks,
        digest: Option<Digest>,
    ) -> Result<Uptime> {
        let renewal_seen = if writer.renewed.is_empty() {
            Uptime::ZERO
        } else {
            self.cluster.env.now() + self.cluster.view().lease()
        };
        match self.announce(&writer, marks).await {
            Ok(visible) => {
                Ok(visible.max(renewal_seen).max(self.settled_from(&writer, digest).await))
            }
            Err(_) if writer.changes.tables().all(|table| writer.renews(table)) => Ok(renewal_seen),
            Err(error) if writer.cause == Cause::Invalidation && !self.may_follow_up() => {
                Err(error)
            }
            Err(error) => {
                self.follow_up(writer, None);
                let message = "the rows are committed, but other processes could not be told yet";
                Err(Error::caused(ErrorKind::CommittedUnconfirmed, message, error))
            }
        }
    }

    /// When no process can read an entry that a fence or a new epoch has yet to hide from it. That
    /// may be this writer's entry, or one that shows its rows as they were before an earlier writer,
    /// who has committed and is still waiting. Once our commit returns, that one must be seen too.
    async fn settled_from(&self, writer: &PendingCommit, digest: Option<Digest>) -> Uptime {
        let mut view = self.cluster.view();
        if digest != Some(view.digest()) {
            match tokio::time::timeout(view.lease(), self.cluster.refresh()).await {
                Ok(Ok(latest)) => view = latest,
                _ => return self.cluster.env.now() + view.lease(),
            }
        }
        view.settled_from(writer.changes.tables())
    }

    /// Makes sure that no view will read an entry from before the commit.
    async fn announce(&self, writer: &PendingCommit, marks: Marks) -> Result<Uptime> {
        // The view of the marks may be too old to show a server or an index that is read by now.
        let view = self.cluster.valid_view().await?;
        let unreached = release(&self.cluster, &view, writer.id, &writer.changes, marks).await;
        self.fence_all(&view, &unreached).await?;

        let mut missed = writer.changes.uncaptured(&view);
        missed.retain(|(table, _)| !writer.renews(table));
        if missed.is_empty() { Ok(Uptime::ZERO) } else { self.cluster.renew(&missed).await }
    }

    async fn fence_all(&self, view: &View, servers: &Unreached) -> Result<()> {
        for (&server, cause) in servers {
            self.cluster.fence(&view.servers[server].name, cause).await?;
        }
        Ok(())
    }

    fn may_follow_up(&self) -> bool {
        self.follow_ups.len() < MAX_FOLLOW_UPS
    }

    /// Keeps trying to announce a commit in the background. One whose outcome is open, as its
    /// id tells, keeps its marks until then: it could otherwise land after the next fill.
    fn follow_up(&self, writer: PendingCommit, mut open: Option<(TransactionId, u64)>) {
        let (this, counted) = (self.clone(), self.follow_ups.token());
        self.cluster.tasks.spawn(async move {
            let (cluster, _counted) = (&this.cluster, counted);
            let retries = async {
                let mut marked = cluster.env.now();
                let doubted = marked + ID_TRUST;
                loop {
                    let view = cluster.view();
                    // The view of the commit may have been from before the restart, so a new
                    // incarnation does not prove that the transaction has ended.
                    if let Some((id, incarnation)) = open
                        && (view.state.incarnation != incarnation && cluster.env.now() > doubted
                            || matches!(cluster.control.is_open(id).await, Ok(false)))
                    {
                        open = None;
                    }
                    if open.is_none() && this.announce(&writer, Marks::default()).await.is_ok() {
                        return;
                    }
                    if open.is_some() && cluster.env.now() > marked + MARK_TTL / 4 {
                        marked = cluster.env.now();
                        mark(cluster, &view, writer.id, &writer.changes).await;
                    }
                    tokio::time::sleep(view.lease() / 10).await;
                }
            };
            cluster.tasks.abandoned.run_until_cancelled(retries).await;
        });
    }
}
