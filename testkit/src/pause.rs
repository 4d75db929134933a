//! Holding one request or reply, to put a test at an exact point of a race.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// What a [`Pause`] and the connection that it catches share.
#[derive(Default)]
pub(crate) struct Trigger {
    pub(crate) pattern: Vec<u8>,
    pub(crate) holds_reply: bool,
    pub(crate) reached: CancellationToken,
    pub(crate) resumed: CancellationToken,
    pub(crate) cut: CancellationToken,
    pub(crate) cut_client: CancellationToken,
}

impl Trigger {
    pub(crate) async fn hold(&self) {
        self.reached.cancel();
        self.resumed.cancelled().await;
    }
}

/// A one-shot hold on a [`Proxy`](crate::Proxy)'s traffic. Dropping it resumes.
#[must_use = "dropping a pause resumes it"]
pub struct Pause(pub(crate) Arc<Trigger>);

impl Pause {
    /// Waits until the request or reply is being held. Panics after 30 seconds.
    pub async fn reached(&self) {
        let reached = tokio::time::timeout(Duration::from_secs(30), self.0.reached.cancelled());
        let pattern = self.0.pattern.escape_ascii();
        reached.await.unwrap_or_else(|_| panic!("no traffic reached the pause at `{pattern}`"));
    }

    /// Lets the held bytes, and those behind them, go on.
    pub fn resume(&self) {
        self.0.resumed.cancel();
    }

    /// Closes both sides of the caught connection. The held bytes are lost.
    pub fn cut(&self) {
        self.0.cut.cancel();
    }

    /// Closes only the client's side. The server notices nothing until [`resume`](Self::resume),
    /// when it gets any held request and then the end of the stream.
    pub fn cut_client(&self) {
        self.0.cut_client.cancel();
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.resume();
    }
}
