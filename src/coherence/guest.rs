//! A guest among the running processes, as the `rapidash` command is.
//!
//! It declares nothing, fills nothing and does no upkeep, and it never fences a server: that it
//! cannot reach one says nothing about the others, and it has no commit to make up for.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::select;

use super::admin::ring_is_settled;
use super::entry::{Entry, Log};
use super::node::{Node, Role, Settings};
use super::send::Purpose;
use super::view::View;
use crate::schema::key::IndexSpec;
use crate::store::{Op, Reply, StoreError, Token};
use crate::{Error, ErrorKind, Result};

/// A change that a guest has asked for.
#[derive(Clone, Copy)]
pub(crate) enum Errand<'a> {
    Ring,
    Table(&'a str),
}

/// An entry that a reader would be served now.
pub(crate) struct Hit {
    pub(crate) index: u64,
    pub(crate) payload: Bytes,
    server: usize,
    key: String,
    token: Token,
}

pub(super) fn no_state() -> Error {
    let message = "no process has warmed up on this database yet; start the application first";
    Error::new(ErrorKind::Usage, message)
}

impl Node {
    /// Reads the shared state, and writes nothing.
    pub(crate) async fn visit(settings: Settings) -> Result<Arc<Self>> {
        let node = Self::new(settings, Role::Guest);
        node.refresh().await?;
        Ok(node)
    }

    pub(crate) async fn leave(&self) {
        self.abandoned.cancel();
        self.control.close().await;
    }

    /// Whether the database has restarted or been cloned, and no process has noticed yet.
    pub(crate) async fn has_moved(&self) -> Result<bool> {
        let view = self.refresh().await?;
        Ok(!view.state.is_about(&self.control.read(view.revision).await?))
    }

    /// Runs `change`, and moves it through its phases in case no other process is there to do so.
    pub(crate) async fn see_through(
        &self,
        errand: Errand<'_>,
        change: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let steps = async {
            loop {
                tokio::time::sleep(self.view().lease() / 4).await;
                // `change` has a deadline, and reports a control table that stays out of reach.
                if let Err(error) = self.advance(errand).await {
                    tracing::debug!(%error, "advancing a change");
                }
            }
        };
        select(pin!(change), pin!(steps)).await.factor_first().0
    }

    /// What a reader would be served for each key. Its stamp tells which index it belongs to.
    pub(crate) async fn hits(
        &self,
        view: &View,
        indexes: &[Arc<IndexSpec>],
        keys: &[&str],
    ) -> Vec<Result<Option<Hit>, StoreError>> {
        let readable = |spec: &IndexSpec, key| view.readable(view.index(spec.id)?, key);
        let located = keys.iter().enumerate().filter_map(|(at, &key)| {
            let (server, _) = indexes.iter().find_map(|spec| readable(spec, key))?;
            Some((at, server, view.entry_key(key)))
        });
        let located: Vec<_> = located.collect();
        let gets = located.iter().map(|(_, server, key)| (*server, Op::Get { key }));
        let replies = view.send_each(Purpose::Get, gets.collect()).await;

        let mut hits: Vec<_> = keys.iter().map(|_| Ok(None)).collect();
        for ((at, server, key), reply) in located.into_iter().zip(replies) {
            let hit = |bytes: Bytes, token| {
                let entry = Log::parse(&bytes, view.shared_ms(self.env.now()))?.entry();
                let Entry::Value { stamp, payload } = entry else { return None };
                let spec = indexes
                    .iter()
                    .find(|spec| readable(spec, keys[at]) == Some((server, stamp)))?;
                Some(Hit { index: spec.id, payload: bytes.slice(payload), server, key, token })
            };
            hits[at] = reply.and_then(|reply| match reply {
                Reply::Found(bytes, token) => Ok(hit(bytes, token)),
                Reply::Failed(cause) => Err(StoreError::Unavailable(cause)),
                _ => Ok(None),
            });
        }
        hits
    }
}

impl View {
    pub(crate) fn ring_is_changing(&self) -> bool {
        !ring_is_settled(self)
    }

    /// Deletes hits of this view, and counts those that are gone. One that a writer has touched
    /// since is void already, and keeps its mark.
    pub(crate) async fn evict(&self, hits: &[Hit]) -> usize {
        let deletes =
            hits.iter().map(|hit| (hit.server, Op::DeleteIf { key: &hit.key, token: &hit.token }));
        let replies = self.send_each(Purpose::Release, deletes.collect()).await;
        replies.iter().filter(|reply| matches!(reply, Ok(Reply::Deleted | Reply::Refused))).count()
    }
}
