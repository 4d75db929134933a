//! Redis, over one multiplexed connection.

mod command;
mod connection;
mod gather;
mod login;
mod subscription;

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use self::connection::RedisConnection;
use super::address::Endpoint;
use super::link::{Link, unavailable, within};
use super::{Identity, Op, Reply, Store, StoreError};

pub(super) struct Redis(Link<RedisConnection>);

impl Redis {
    pub(super) fn new(endpoint: Endpoint, timeout: Duration) -> Self {
        Self(Link::new(endpoint, timeout))
    }

    /// Deletes one page of matching keys, and returns the cursor of the next.
    async fn purge_page(
        &self,
        identity: Identity,
        pattern: &str,
        cursor: u64,
    ) -> Result<u64, StoreError> {
        // A cursor means nothing to another server.
        let call = self.0.call(Some(identity)).await?;
        let mut socket = call.connection().socket();
        let page = async {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000);
            let (next, keys): (u64, Vec<Vec<u8>>) = scan.query_async(&mut socket).await?;
            if !keys.is_empty() {
                redis::cmd("UNLINK").arg(keys).exec_async(&mut socket).await?;
            }
            redis::RedisResult::Ok(next)
        };
        let result = page.await.map_err(unavailable);
        call.finish(result)
    }
}

impl Store for Redis {
    fn run<'a>(
        &'a self,
        expect: Option<Identity>,
        ops: &'a [Op<'a>],
    ) -> BoxFuture<'a, Result<Vec<Reply>, StoreError>> {
        Box::pin(self.0.run(expect, ops))
    }

    fn identify(&self) -> BoxFuture<'_, Result<Identity, StoreError>> {
        Box::pin(self.0.identify())
    }

    fn subscribe<'a>(
        &'a self,
        channel: &'a str,
    ) -> BoxFuture<'a, Result<Option<BoxStream<'static, Bytes>>, StoreError>> {
        Box::pin(async move {
            subscription::open(&self.0.endpoint, channel, self.0.timeout).await.map(Some)
        })
    }

    fn purge<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            // Escaping every character leaves none with a meaning in the pattern.
            let pattern: String = prefix.chars().flat_map(|c| ['\\', c]).chain(['*']).collect();
            let identity = within(self.0.timeout, self.0.identify()).await?;
            let mut cursor = 0;
            loop {
                cursor =
                    within(self.0.timeout, self.purge_page(identity, &pattern, cursor)).await?;
                if cursor == 0 {
                    return Ok(());
                }
            }
        })
    }
}
