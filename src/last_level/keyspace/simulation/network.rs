//! One process's way to the cache servers, on which requests and replies are delayed and lost.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::Remote;
use crate::routing::Router;
use crate::store::{
    Breaker, Identity, Memory, Op, Reply, Server, ServerOptions, Store, StoreError,
};

/// Like Memcached, it has no notices, so nothing but the entries tells of a write.
struct Wire {
    store: Arc<Memory>,
    loss: f64,
}

pub(super) fn connect(stores: &[Arc<Memory>], loss: f64) -> Remote {
    let options = ServerOptions { breaker: Breaker::disabled(), ..ServerOptions::default() };
    let names: Vec<_> = (0..stores.len()).map(|n| format!("server{n}")).collect();
    let servers = names.iter().zip(stores).map(|(name, store)| {
        let wire = Arc::new(Wire { store: store.clone(), loss });
        Server::new(name, wire, &options)
    });
    Remote::of(Router::fixed("", servers.collect(), &names), options.observer.clone())
}

/// Sleeps for up to `most` milliseconds.
pub(super) async fn pause(most: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..=most))).await;
}

impl Wire {
    async fn cross(&self) -> Result<(), StoreError> {
        pause(if fastrand::u8(..8) == 0 { 100 } else { 2 }).await;
        if fastrand::f64() < self.loss { Err(StoreError::Timeout) } else { Ok(()) }
    }
}

impl Store for Wire {
    fn run<'a>(
        &'a self,
        expect: Option<Identity>,
        ops: &'a [Op<'a>],
    ) -> BoxFuture<'a, Result<Vec<Reply>, StoreError>> {
        Box::pin(async move {
            self.cross().await?;
            let replies = self.store.run(expect, ops).await;
            self.cross().await.and(replies)
        })
    }

    fn identify(&self) -> BoxFuture<'_, Result<Identity, StoreError>> {
        self.store.identify()
    }

    fn purge<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        self.store.purge(prefix)
    }
}
