//! A closed cache no longer follows the ring, so it cannot tell where a key lives. To the last level,
//! all of its servers are then unreachable.

use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::coherence::{Node, View};
use crate::store::{Breaker, Identity, Op, Reply, Server, ServerOptions, Store, StoreError};
use crate::{Error, ErrorKind};

/// Not while `close` still waits for commits, since they have values to apply.
#[inline]
pub(super) fn is_closed(node: &Node) -> bool {
    node.tasks.is_closed() && node.tasks.is_empty()
}

const CAUSE: &str = "the cache has been closed; call close() only after its last use";

pub(super) fn error() -> Error {
    Error::new(ErrorKind::Unavailable, CAUSE)
}

/// The same servers as in `last`, each of which refuses everything.
pub(super) fn view(last: &View) -> View {
    let options = ServerOptions { breaker: Breaker::disabled(), ..ServerOptions::default() };
    let refusing = |name: &str| Arc::new(Server::new(name, Arc::new(Closed), &options));
    let servers = last.servers.iter().map(|server| (server.name.clone(), refusing(&server.name)));
    View::fixed(servers.collect(), last.seats().to_vec(), "")
}

struct Closed;

fn refusal<T: Send + 'static>() -> BoxFuture<'static, Result<T, StoreError>> {
    Box::pin(ready(Err(StoreError::Unavailable(CAUSE.into()))))
}

impl Store for Closed {
    fn run<'a>(
        &'a self,
        _: Option<Identity>,
        _: &'a [Op<'a>],
    ) -> BoxFuture<'a, Result<Vec<Reply>, StoreError>> {
        refusal()
    }

    fn identify(&self) -> BoxFuture<'_, Result<Identity, StoreError>> {
        refusal()
    }

    fn purge<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        refusal()
    }
}
