//! One connection through the proxy.
//!
//! Each direction has a queue in its middle, so that either side can close while the other lives.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::pause::Trigger;
use crate::proxy::{Mode, Shared};

const CHUNK: usize = 64 * 1024;
const QUEUE: usize = 64;
/// How much of the last chunk is kept, to find a pattern that straddles two.
const OVERLAP: usize = 512;

/// Bytes from the server, and when they are due at the client.
type Delayed = (Vec<u8>, Option<Instant>);

struct Relay {
    shared: Arc<Shared>,
    cut: CancellationToken,
    cut_client: CancellationToken,
    reply_hold: Mutex<Option<Arc<Trigger>>>,
    answered: AtomicBool,
}

pub(crate) async fn run(client: TcpStream, port: u16, shared: Arc<Shared>, cut: CancellationToken) {
    let _ended = cut.clone().drop_guard();
    let relay = Relay {
        shared,
        cut,
        cut_client: CancellationToken::new(),
        reply_hold: Mutex::new(None),
        answered: AtomicBool::new(true),
    };
    tokio::select! {
        biased;
        () = relay.cut.cancelled() => {}
        _ = relay.connect(client, port) => {}
    }
}

impl Relay {
    async fn connect(&self, mut client: TcpStream, port: u16) -> io::Result<()> {
        self.passable().await;
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (request_sender, requests) = channel(QUEUE);
        let (reply_sender, replies) = channel(QUEUE);
        let client_side = async move {
            let (reader, writer) = client.split();
            tokio::select! {
                biased;
                () = self.cut_client.cancelled() => {}
                () = self.read_requests(reader, request_sender) => {}
                _ = self.write_replies(writer, replies) => {}
            }
        };
        let (reader, writer) = server.split();
        let ((), (), written) = tokio::join!(
            client_side,
            self.read_replies(reader, reply_sender),
            self.write_requests(writer, requests),
        );
        written
    }

    async fn read_requests(&self, mut client: ReadHalf<'_>, requests: Sender<Vec<u8>>) {
        let mut buffer = vec![0; CHUNK];
        while let Ok(length @ 1..) = client.read(&mut buffer).await {
            if self.answered.swap(false, Ordering::SeqCst) {
                self.shared.round_trips.fetch_add(1, Ordering::SeqCst);
            }
            // If the server has gone, its last replies are still to be delivered.
            let _ = requests.send(self.replaced(&buffer[..length])).await;
        }
    }

    async fn write_requests(
        &self,
        mut server: WriteHalf<'_>,
        mut requests: Receiver<Vec<u8>>,
    ) -> io::Result<()> {
        let mut recent = Vec::new();
        let mut last_trigger = None;
        while let Some(chunk) = requests.recv().await {
            recent.drain(..recent.len().saturating_sub(OVERLAP));
            recent.extend_from_slice(&chunk);
            if let Some(trigger) = self.take_trigger(&recent, chunk.len()) {
                self.obey(trigger.clone());
                if trigger.holds_reply {
                    *self.reply_hold.lock().unwrap() = Some(trigger.clone());
                } else {
                    self.hold(&trigger).await;
                }
                last_trigger = Some(trigger);
            }
            self.passable().await;
            server.write_all(&chunk).await?;
        }
        if let Some(trigger) = last_trigger {
            trigger.resumed.cancelled().await;
        }
        self.passable().await;
        server.shutdown().await
    }

    async fn read_replies(&self, mut server: ReadHalf<'_>, replies: Sender<Delayed>) {
        let mut buffer = vec![0; CHUNK];
        while let Ok(length @ 1..) = server.read(&mut buffer).await {
            let trigger = self.reply_hold.lock().unwrap().take();
            if let Some(trigger) = trigger {
                self.hold(&trigger).await;
                if trigger.cut_client.is_cancelled() {
                    continue;
                }
            }
            let delay = *self.shared.delay.lock().unwrap();
            let due = (!delay.is_zero()).then(|| Instant::now() + delay);
            // The client may have gone, which the server is not to notice yet.
            let _ = replies.send((self.replaced(&buffer[..length]), due)).await;
        }
    }

    async fn write_replies(
        &self,
        mut client: WriteHalf<'_>,
        mut replies: Receiver<Delayed>,
    ) -> io::Result<()> {
        while let Some((chunk, due)) = replies.recv().await {
            if let Some(due) = due {
                sleep_until(due).await;
            }
            self.passable().await;
            self.answered.store(true, Ordering::SeqCst);
            client.write_all(&chunk).await?;
        }
        self.passable().await;
        Ok(())
    }

    fn replaced(&self, chunk: &[u8]) -> Vec<u8> {
        let mut chunk = chunk.to_vec();
        for (text, with) in self.shared.replacements.lock().unwrap().iter() {
            for start in 0..chunk.len() {
                if chunk[start..].starts_with(text.as_bytes()) {
                    chunk[start..start + text.len()].copy_from_slice(with.as_bytes());
                }
            }
        }
        chunk
    }

    /// The first armed trigger whose pattern ends within the last `fresh` bytes of `recent`.
    fn take_trigger(&self, recent: &[u8], fresh: usize) -> Option<Arc<Trigger>> {
        let mut triggers = self.shared.triggers.lock().unwrap();
        triggers.retain(|trigger| !trigger.resumed.is_cancelled());
        let index = triggers.iter().position(|trigger| {
            let pattern = &trigger.pattern[..];
            let start = (recent.len() - fresh).saturating_sub(pattern.len() - 1);
            recent[start..].windows(pattern.len()).any(|window| window == pattern)
        })?;
        Some(triggers.remove(index))
    }

    /// Lets the trigger's handle cut this connection.
    fn obey(&self, trigger: Arc<Trigger>) {
        let (cut, cut_client) = (self.cut.clone(), self.cut_client.clone());
        tokio::spawn(cut.clone().run_until_cancelled_owned(async move {
            if trigger.cut.run_until_cancelled(trigger.cut_client.cancelled()).await.is_some() {
                cut_client.cancel();
                trigger.cut.cancelled().await;
            }
            cut.cancel();
        }));
    }

    async fn hold(&self, trigger: &Trigger) {
        trigger.hold().await;
        // A handle that is cut and then dropped must not let the held bytes slip out.
        if trigger.cut.is_cancelled() {
            std::future::pending().await
        }
    }

    async fn passable(&self) {
        let _ = self.shared.mode.subscribe().wait_for(|mode| *mode == Mode::Pass).await;
    }
}
