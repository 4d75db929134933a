//! A closed cache no longer follows the ring, so it cannot tell where a key lives. To the last level,
//! all of its servers are then unreachable.

use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::routing::Router;
use crate::store::{Breaker, Identity, Op, Reply, Server, ServerOptions, Store, StoreError};
use crate::{Error, ErrorKind};

const CAUSE: &str = "the cache has been closed; call close() only after its last use";

pub(super) fn error() -> Error {
    Error::new(ErrorKind::Unavailable, CAUSE)
}

/// The same servers as in `last`, each of which refuses everything.
pub(super) fn router(last: &Router) -> Router {
    let options = ServerOptions { breaker: Breaker::disabled(), ..ServerOptions::default() };
    let mut router = last.clone();
    // Another prefix is another channel, so the subscriptions end and local copies are dropped.
    router.prefix.clear();
    for server in &mut router.servers {
        server.client = Ok(Server::new(&server.name, Arc::new(Closed), &options).into());
    }
    router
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
