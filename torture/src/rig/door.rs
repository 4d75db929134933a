//! One address for a cache server, behind which each process has a proxy of its own.
//!
//! All processes must know a server by the same URL, since the ring is shared. So they are told
//! apart by who owns the connecting socket, which Linux shows in `/proc`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rapidash_testkit::Proxy;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::Result;

/// The process id of each worker, by its seat.
pub(crate) type Pids = Arc<[AtomicU32]>;

pub(crate) struct Door {
    pub(crate) port: u16,
    /// One for each seat, and a last one for this process.
    pub(crate) proxies: Arc<[Proxy]>,
    listener: JoinHandle<()>,
}

impl Door {
    pub(crate) async fn open(target: u16, pids: Pids) -> Result<Self> {
        let mut proxies = Vec::new();
        for _ in 0..=pids.len() {
            proxies.push(Proxy::start(target).await);
        }
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (port, proxies) = (listener.local_addr()?.port(), Arc::<[_]>::from(proxies));
        let listener = tokio::spawn(accept(listener, port, pids, proxies.clone()));
        Ok(Self { port, proxies, listener })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn accept(listener: TcpListener, port: u16, pids: Pids, proxies: Arc<[Proxy]>) {
    loop {
        let (client, peer) = listener.accept().await.expect("the door can accept");
        let (pids, proxies) = (pids.clone(), proxies.clone());
        spawn_blocking(move || {
            let mut pids = pids.iter().map(|pid| pid.load(Relaxed)).chain([std::process::id()]);
            // A connection without an owner has been closed already.
            if let Some(socket) = socket(peer.port(), port)
                && let Some(seat) = pids.position(|pid| owns(pid, &socket))
            {
                proxies[seat].adopt(client);
            }
        });
    }
}

/// What a descriptor of the socket between two local ports links to.
fn socket(from: u16, to: u16) -> Option<String> {
    let (from, to) = (format!(":{from:04X} "), format!(":{to:04X} "));
    let table = BufReader::new(File::open("/proc/net/tcp").expect("/proc is mounted"));
    let mut lines = table.lines().map_while(|line| line.ok());
    let line =
        lines.find(|line| line.split_once(&from).is_some_and(|(_, rest)| rest.contains(&to)))?;
    Some(format!("socket:[{}]", line.split_whitespace().nth(9)?))
}

fn owns(pid: u32, socket: &str) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors
        .any(|entry| fs::read_link(entry.path()).is_ok_and(|link| link.as_os_str() == socket))
}
