//! Committing: mark, commit, release, and wait out any process that could not be told.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;

use super::Epoch;
use super::changes::Changes;
use super::env::Instant;
use super::marks::{MARK_TTL, Marks, Unreached};
use super::node::Node;
use super::view::View;
use crate::{Error, ErrorKind, Result};

/// How long a ticket is believed across a database restart, after which it may name another
/// transaction or none.
const TICKET_TRUST: Duration = Duration::from_secs(60);

/// With this many commits being retried in the background, a new one renews its tables' epochs
/// itself, and so needs no retry whatever its outcome.
const MAX_FOLLOW_UPS: usize = 64;

/// An open transaction. Dropping it rolls back.
pub(crate) trait Committer: Send {
    /// Whether the transaction keeps the control table from being written until it ends.
    const BLOCKS_CONTROL: bool;

    /// Checks that the transaction can still commit.
    fn prepare(&mut self) -> impl Future<Output = Result<Prepared>> + Send;

    /// After [`prepare`](Self::prepare): widens `changes` where the transaction's session may have
    /// read keys unlike everyone else, and tells whether its rows may be written through.
    fn vet(&self, _changes: &mut Changes) -> bool {
        true
    }

    /// Sets the tables' epochs inside the transaction.
    fn renew(&mut self, epochs: &[Epoch]) -> impl Future<Output = Result<()>> + Send;

    fn commit(self) -> impl Future<Output = Outcome> + Send;
}

#[derive(Clone, Copy)]
pub(crate) struct Prepared {
    /// For [`Control::is_open`](super::Control::is_open).
    pub(crate) ticket: i64,
    /// Of the control table as it is now that the rows are locked, if the transaction can see that.
    pub(crate) digest: Option<i64>,
}

pub(crate) enum Outcome {
    Committed,
    RolledBack(Error),
    /// It is over, and may have committed. Its connection lives on, so its ticket tells nothing.
    Ended(Error),
    /// It may have committed, or may still.
    Unknown(Error),
}

/// A transaction's dealings with the cache.
struct Writer {
    id: u64,
    changes: Changes,
    /// The tables whose epochs the transaction itself renews.
    renewed: Vec<String>,
    /// An invalidation is not: it can simply fail, and be asked for again.
    is_commit: bool,
}

impl Node {
    /// Commits, and returns the time from which every process will see the changes. The future
    /// must run to its end.
    pub(crate) async fn commit<C: Committer>(
        self: &Arc<Self>,
        changes: Changes,
        mut transaction: C,
    ) -> Result<Instant> {
        let mut writer =
            Writer { id: self.env.random(), changes, renewed: Vec::new(), is_commit: true };
        let view = self.valid_view().await.ok();
        let incarnation = self.view().state.incarnation;
        let may_follow_up = self.may_follow_up();
        let marking = async {
            let view = view.as_ref()?;
            Some(self.mark(view, writer.id, &writer.changes).await)
        };
        let (prepared, marked) = join(transaction.prepare(), marking).await;
        let (mut marks, unreached) = marked.unwrap_or_default();
        if !transaction.vet(&mut writer.changes) {
            marks = marks.without_rows();
        }

        // A new epoch commits with the rows, so it works when nothing else can be reached.
        writer.renewed = match &view {
            Some(view)
                if may_follow_up
                    && (unreached.is_empty()
                        || !C::BLOCKS_CONTROL
                            && self.fence_all(view, &unreached).await.is_ok()) =>
            {
                writer.changes.uncaptured(view).map(str::to_owned).collect()
            }
            _ => writer.changes.tables.keys().cloned().collect(),
        };
        let epochs = self.new_epochs(writer.renewed.iter().map(String::as_str));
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
                self.count_renewals(&epochs);
                self.confirm(writer, marks, prepared.ok().and_then(|it| it.digest)).await
            }
            Outcome::RolledBack(error) => {
                // A mark that stays only costs hits, until its deadline.
                self.release(&self.view(), writer.id, &writer.changes, marks.without_rows()).await;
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
                    self.follow_up(writer, prepared.ok().map(|it| (it.ticket, incarnation)));
                }
                Err(Error::unknown_outcome(error))
            }
        }
    }

    /// Invalidates entries whose rows have already changed, and returns when all will see that.
    pub(crate) async fn invalidate(self: &Arc<Self>, changes: Changes) -> Result<Instant> {
        self.confirm(
            Writer { id: self.env.random(), changes, renewed: Vec::new(), is_commit: false },
            Marks::default(),
            Some(self.view().digest()),
        )
        .await
    }

    async fn confirm(
        self: &Arc<Self>,
        writer: Writer,
        marks: Marks,
        digest: Option<i64>,
    ) -> Result<Instant> {
        let renewal_seen = if writer.renewed.is_empty() {
            Instant::ZERO
        } else {
            self.env.now() + self.view().lease()
        };
        match self.announce(&writer, marks).await {
            Ok(visible) => {
                Ok(visible.max(renewal_seen).max(self.settled_from(&writer, digest).await))
            }
            Err(_) if writer.renewed.len() == writer.changes.tables.len() => Ok(renewal_seen),
            Err(error) if !writer.is_commit && !self.may_follow_up() => Err(error),
            Err(error) => {
                self.follow_up(writer, None);
                let message = "the rows are committed, but other processes could not be told yet";
                Err(Error::caused(ErrorKind::CommittedUnconfirmed, message, error))
            }
        }
    }

    /// When no process can read an entry that a fence or a new epoch has yet to hide from it. That
    /// may be this writer's entry, or one that shows its rows as they were before an earlier writer,
    /// who has committed and is still waiting. Our commit vouches for that one's too.
    async fn settled_from(&self, writer: &Writer, digest: Option<i64>) -> Instant {
        let mut view = self.view();
        if digest != Some(view.digest()) {
            match tokio::time::timeout(view.lease(), self.refresh()).await {
                Ok(Ok(latest)) => view = latest,
                _ => return self.env.now() + view.lease(),
            }
        }
        view.settled_from(writer.changes.tables())
    }

    /// Makes sure that no view will read an entry from before the commit.
    async fn announce(&self, writer: &Writer, marks: Marks) -> Result<Instant> {
        // The view of the marks may be too old to show a server or an index that is read by now.
        let view = self.valid_view().await?;
        let unreached = self.release(&view, writer.id, &writer.changes, marks).await;
        self.fence_all(&view, &unreached).await?;

        let renewed = |table: &&str| writer.renewed.iter().any(|renewed| renewed == table);
        let missed: Vec<_> =
            writer.changes.uncaptured(&view).filter(|table| !renewed(table)).collect();
        if missed.is_empty() { Ok(Instant::ZERO) } else { self.renew(&missed).await }
    }

    async fn fence_all(&self, view: &View, servers: &Unreached) -> Result<()> {
        for (&server, cause) in servers {
            self.fence(&view.servers[server].name, cause).await?;
        }
        Ok(())
    }

    fn may_follow_up(&self) -> bool {
        self.follow_ups.len() < MAX_FOLLOW_UPS
    }

    /// Keeps trying to announce a commit in the background. One whose outcome is open, as its
    /// ticket tells, keeps its marks until then: it could otherwise land after the next fill.
    fn follow_up(self: &Arc<Self>, writer: Writer, mut open: Option<(i64, u64)>) {
        let (node, counted) = (self.clone(), self.follow_ups.token());
        self.spawn(async move {
            let _counted = counted;
            let retries = async {
                let mut marked = node.env.now();
                let doubted = marked + TICKET_TRUST;
                loop {
                    let view = node.view();
                    // The view of the commit may have been from before the restart, so a new
                    // incarnation does not prove that the transaction has ended.
                    if let Some((ticket, incarnation)) = open
                        && (view.state.incarnation != incarnation && node.env.now() > doubted
                            || matches!(node.control.is_open(ticket).await, Ok(false)))
                    {
                        open = None;
                    }
                    if open.is_none() && node.announce(&writer, Marks::default()).await.is_ok() {
                        return;
                    }
                    if open.is_some() && node.env.now() > marked + MARK_TTL / 4 {
                        marked = node.env.now();
                        node.mark(&view, writer.id, &writer.changes).await;
                    }
                    tokio::time::sleep(view.lease() / 10).await;
                }
            };
            node.abandoned.run_until_cancelled(retries).await;
        });
    }
}
