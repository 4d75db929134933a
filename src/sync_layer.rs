//! Calls [`Cache::sync`] for an axum service.

use std::task::{Context, Poll};

use axum::http::Request;
use futures_util::future::BoxFuture;
use tower_layer::Layer;
use tower_service::Service;

use crate::{Backend, Cache};

/// Holds back the answer to a request that may have written, until every process sees its writes.
#[derive(Debug)]
#[must_use]
pub struct SyncLayer<DB: Backend> {
    cache: Cache<DB>,
    every_method: bool,
}

/// A service inside a [`SyncLayer`].
#[derive(Debug)]
pub struct SyncService<DB: Backend, S> {
    layer: SyncLayer<DB>,
    inner: S,
}

impl<DB: Backend> Cache<DB> {
    /// A layer that calls [`sync`](Self::sync) after the handler of any request but a `GET`, `HEAD`,
    /// `OPTIONS` or `TRACE`. Handlers can then write in plain sqlx.
    pub fn sync_layer(&self) -> SyncLayer<DB> {
        SyncLayer { cache: self.clone(), every_method: false }
    }
}

impl<DB: Backend> SyncLayer<DB> {
    /// For routes that write on a `GET` too.
    pub fn every_method(self) -> Self {
        Self { every_method: true, ..self }
    }
}

impl<DB: Backend> Clone for SyncLayer<DB> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), every_method: self.every_method }
    }
}

impl<DB: Backend, S: Clone> Clone for SyncService<DB, S> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<DB: Backend, S> Layer<S> for SyncLayer<DB> {
    type Service = SyncService<DB, S>;

    fn layer(&self, inner: S) -> Self::Service {
        SyncService { layer: self.clone(), inner }
    }
}

impl<DB: Backend, S, Body> Service<Request<Body>> for SyncService<DB, S>
where
    S: Service<Request<Body>, Response: Send, Error: Send, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let may_write = self.layer.every_method || !request.method().is_safe();
        let cache = may_write.then(|| self.layer.cache.clone());
        let answer = self.inner.call(request);
        Box::pin(async move {
            // A handler that fails may have committed first.
            let answer = answer.await;
            if let Some(cache) = cache {
                cache.wait_for_sync().await;
            }
            answer
        })
    }
}
