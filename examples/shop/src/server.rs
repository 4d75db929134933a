//! The life of the process: warm up, serve, drain and close.

use std::time::Duration;

use anyhow::{Context, Result};
use rapidash::Dashboard;
use sqlx::Pool;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::settings::Settings;
use crate::shop::Shop;
use crate::top_ups::PlainSql;

/// How long requests have to end, so that a stalled client cannot keep the process alive.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) async fn run<DB: PlainSql>(pool: Pool<DB>, settings: &Settings) -> Result<()> {
    let public = TcpListener::bind(settings.listen)
        .await
        .with_context(|| format!("cannot listen on {}; set LISTEN", settings.listen))?;
    let private = TcpListener::bind(settings.dashboard)
        .await
        .with_context(|| format!("cannot listen on {}; set DASHBOARD_PORT", settings.dashboard))?;
    let shop = Shop::open(pool, &settings.cache_urls).await.context("cannot start the cache")?;
    let cache = shop.cache.clone();

    // Before the addresses are printed, since whoever reads them may signal at once.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    println!("Shop: http://{}", public.local_addr()?);
    println!("Dashboard: http://{}", private.local_addr()?);

    // This serves the dashboard's router, and also refuses a `Host` that is not local.
    let dashboard = tokio::spawn(Dashboard::new(&cache).serve_on(private));
    let (stop, stopped) = oneshot::channel::<()>();
    let server = axum::serve(public, shop.router()).with_graceful_shutdown(async {
        let _ = stopped.await;
    });
    let server = tokio::spawn(server.into_future());

    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    drop(stop);
    let drained = timeout(GRACE, server).await;
    dashboard.abort();
    // Even if requests are left: this waits for their commits to reach the cache servers.
    cache.close().await;
    drained.with_context(|| format!("requests were still open after {GRACE:?}"))???;
    cache.pool().close().await;
    println!("Stopped");
    Ok(())
}
