//! A loopback TCP proxy that injects faults.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::pause::Trigger;
use crate::{Pause, Server, relay};

/// What a [`Proxy`] does with traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// Forwards it.
    #[default]
    Pass,
    /// Closes live connections, and new ones as they arrive, like a dead server.
    Refuse,
    /// Keeps connections open and forwards nothing, like a partition. As with TCP, what was sent
    /// meanwhile arrives when it ends, unless [`Proxy::cut`] comes first.
    BlackHole,
}

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) mode: watch::Sender<Mode>,
    pub(crate) delay: Mutex<Duration>,
    pub(crate) triggers: Mutex<Vec<Arc<Trigger>>>,
    pub(crate) replacements: Mutex<Vec<(&'static str, &'static str)>>,
    pub(crate) round_trips: AtomicU64,
    /// Ends the connections accepted so far.
    cut: Mutex<CancellationToken>,
}

/// A proxy in front of one loopback port. It runs on the runtime that started it, until dropped.
pub struct Proxy {
    port: u16,
    target: u16,
    shared: Arc<Shared>,
    listener: JoinHandle<()>,
}

impl Proxy {
    /// Listens on a free port, and forwards to `target`.
    pub async fn start(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port is free");
        let port = listener.local_addr().expect("the listener is bound").port();
        let shared = Arc::new(Shared::default());
        let listener = tokio::spawn(accept(listener, target, shared.clone()));
        Self { port, target, shared, listener }
    }

    /// The port that the proxy listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The server's URL, through this proxy.
    pub fn url(&self, server: &Server) -> String {
        self.rewrite(&server.url())
    }

    /// A URL of the target, through this proxy.
    pub fn rewrite(&self, url: &str) -> String {
        let target = format!("127.0.0.1:{}", self.target);
        assert!(url.contains(&target), "{url} does not lead to this proxy's target, {target}");
        url.replacen(&target, &format!("127.0.0.1:{}", self.port), 1)
    }

    /// Relays a connection that was accepted elsewhere, as if it had come to this proxy's port.
    pub fn adopt(&self, client: TcpStream) {
        admit(client, self.target, &self.shared);
    }

    /// Delays every reply, and so every round trip, by this much.
    pub fn set_delay(&self, delay: Duration) {
        *self.shared.delay.lock().unwrap() = delay;
    }

    /// Overwrites `text` in requests and replies with another of its length, as if the server lacked
    /// that command or field. Text that straddles two reads is missed.
    pub fn replace(&self, text: &'static str, with: &'static str) {
        assert!(!text.is_empty() && text.len() == with.len(), "the lengths must be equal");
        self.shared.replacements.lock().unwrap().push((text, with));
    }

    /// Applies to live connections and to new ones.
    pub fn set_mode(&self, mode: Mode) {
        // Cut first, so that nothing held in a black hole gets out.
        let mut cut = self.shared.cut.lock().unwrap();
        if mode == Mode::Refuse {
            std::mem::take(&mut *cut).cancel();
        }
        self.shared.mode.send_replace(mode);
    }

    /// Closes every live connection.
    pub fn cut(&self) {
        std::mem::take(&mut *self.shared.cut.lock().unwrap()).cancel();
    }

    /// How many bursts clients have sent: the first on each connection, and each after a reply.
    pub fn round_trips(&self) -> u64 {
        self.shared.round_trips.load(Ordering::SeqCst)
    }

    /// Forwards the next request that contains `pattern`, and holds what the server sends next.
    pub fn pause_reply_to(&self, pattern: &[u8]) -> Pause {
        self.pause(pattern, true)
    }

    /// Holds the next request that contains `pattern`.
    pub fn pause_request(&self, pattern: &[u8]) -> Pause {
        self.pause(pattern, false)
    }

    fn pause(&self, pattern: &[u8], holds_reply: bool) -> Pause {
        assert!(!pattern.is_empty(), "a pause needs a pattern");
        let trigger =
            Arc::new(Trigger { pattern: pattern.to_vec(), holds_reply, ..Trigger::default() });
        self.shared.triggers.lock().unwrap().push(trigger.clone());
        Pause(trigger)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
        self.set_mode(Mode::Refuse);
    }
}

async fn accept(listener: TcpListener, target: u16, shared: Arc<Shared>) {
    loop {
        let (client, _) = listener.accept().await.expect("the proxy can accept");
        admit(client, target, &shared);
    }
}

fn admit(client: TcpStream, target: u16, shared: &Arc<Shared>) {
    let cut = shared.cut.lock().unwrap();
    if *shared.mode.borrow() != Mode::Refuse {
        tokio::spawn(relay::run(client, target, shared.clone(), cut.child_token()));
    }
}
