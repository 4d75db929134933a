//! A cache's metrics and hot keys over HTTP.

mod host;
mod hot_keys;
mod page;
mod prometheus;
mod snapshot;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::{from_fn, map_response};
use axum::response::Response;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::{Backend, Cache, Error, ErrorKind, Remote, Result, Status};

/// A live page at `/`, Prometheus metrics at `/metrics`, and hot keys as JSON at `/hot-keys`.
///
/// It is read-only and **has no login, while keys may hold your users' data**. It needs the `axum`
/// feature.
///
/// ```no_run
/// # async fn run(cache: rapidash::Cache<sqlx::Sqlite>) {
/// use rapidash::Dashboard;
///
/// // On its own, at http://127.0.0.1:7274
/// tokio::spawn(Dashboard::new(&cache).serve());
/// // Or in your application, behind its login.
/// let app: axum::Router = axum::Router::new().nest("/cache", Dashboard::new(&cache).router());
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Dashboard {
    remote: Remote,
    /// A remote has no database, and so no shared state.
    status: Option<Arc<dyn Fn() -> Status + Send + Sync>>,
    /// Tells the page that counts are another process's, and cannot be subtracted.
    instance: u32,
    started: Instant,
}

impl Dashboard {
    /// Where [`serve`](Self::serve) listens, and `rapidash top` looks.
    pub const DEFAULT_ADDRESS: SocketAddr =
        SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7274));

    /// The dashboard of a `&Cache` or a `&Remote`. It keeps a clone of it, and does no work between
    /// requests.
    pub fn new(source: impl Into<Self>) -> Self {
        source.into()
    }

    /// The routes, to mount under any prefix of an application with any state. Checking the caller
    /// and the `Host` header is then left to the application.
    ///
    /// axum's `nest` puts the page at the prefix as it is written. `nest_service` puts it there both
    /// with and without a trailing slash.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        Router::new()
            .route("/", get(page::answer))
            .route("/metrics", get(prometheus::answer))
            .route("/hot-keys", get(hot_keys::answer))
            .route("/snapshot", get(snapshot::answer))
            .route_layer(map_response(keep_private))
            .with_state(self)
    }

    /// Serves at [`DEFAULT_ADDRESS`](Self::DEFAULT_ADDRESS), as [`serve_on`](Self::serve_on) does.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) if the port is taken.
    pub async fn serve(self) -> Result<()> {
        let address = Self::DEFAULT_ADDRESS;
        let listener = TcpListener::bind(address).await.map_err(|error| {
            let message = format!(
                "the dashboard cannot listen on {address} (give serve_on a listener on a free port)"
            );
            Error::caused(ErrorKind::Config, message, error)
        })?;
        self.serve_on(listener).await
    }

    /// Accepts connections until the future is dropped. On a loopback address it refuses requests
    /// whose `Host` is not local, so that no web site can read keys by DNS rebinding.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) if the listener has no address.
    pub async fn serve_on(self, listener: TcpListener) -> Result<()> {
        let failed = |error| {
            Error::caused(ErrorKind::Config, "the dashboard cannot use its listener", error)
        };
        let mut router = self.router();
        if listener.local_addr().map_err(failed)?.ip().to_canonical().is_loopback() {
            router = router.layer(from_fn(host::only_local));
        }
        axum::serve(listener, router).await.map_err(failed)
    }
}

impl From<&Remote> for Dashboard {
    fn from(remote: &Remote) -> Self {
        let instance = fastrand::u32(..);
        Self { remote: remote.clone(), status: None, instance, started: Instant::now() }
    }
}

impl<DB: Backend> From<&Cache<DB>> for Dashboard {
    fn from(cache: &Cache<DB>) -> Self {
        let (dashboard, cache) = (Self::from(cache.remote()), cache.clone());
        Self { status: Some(Arc::new(move || cache.status())), ..dashboard }
    }
}

impl std::fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dashboard").field("servers", &self.remote).finish_non_exhaustive()
    }
}

/// No proxy may keep a reply, and no browser may take a key in it for markup.
async fn keep_private(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
