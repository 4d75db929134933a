//! What an application would write without the library: `rmp-serde`, and the `redis` crate or a
//! socket to Memcached.

use std::io::Write;

use rapidash_testkit::{Product, Server};
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::payload::Page;
use crate::support::measure::leak;

const TTL_SECONDS: u32 = 3600;

pub(crate) enum ByHand {
    Memcached(Mutex<Socket>),
    Redis(MultiplexedConnection),
}

impl ByHand {
    pub(crate) async fn connect(server: &Server) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", server.port())).await.unwrap();
        stream.set_nodelay(true).unwrap();
        if server.product() == Product::Memcached {
            let stream = BufReader::with_capacity(64 * 1024, stream);
            return Self::Memcached(Mutex::new(Socket { stream, buffer: Vec::new() }));
        }
        // The driver borrows it.
        let login = leak(Default::default());
        let (connection, driver) = MultiplexedConnection::new(login, stream).await.unwrap();
        tokio::spawn(driver);
        Self::Redis(connection)
    }

    pub(crate) async fn get(&self, key: u32) -> Option<Page> {
        self.get_many(&[key]).await.pop().flatten()
    }

    /// In one round trip.
    pub(crate) async fn get_many(&self, keys: &[u32]) -> Vec<Option<Page>> {
        match self {
            Self::Memcached(socket) => socket.lock().await.get_many(keys).await,
            Self::Redis(connection) => {
                let mut command = redis::cmd("MGET");
                keys.iter().for_each(|key| _ = command.arg(format!("pages:{key}")));
                let found: Vec<Option<Vec<u8>>> =
                    command.query_async(&mut connection.clone()).await.unwrap();
                found.iter().map(|bytes| bytes.as_deref().map(decode)).collect()
            }
        }
    }

    pub(crate) async fn set(&self, page: &Page) {
        let bytes = rmp_serde::to_vec_named(page).unwrap();
        match self {
            Self::Memcached(socket) => socket.lock().await.set(page.key, &bytes).await,
            Self::Redis(connection) => {
                let mut command = redis::cmd("SETEX");
                command.arg(format!("pages:{}", page.key)).arg(TTL_SECONDS).arg(bytes);
                command.exec_async(&mut connection.clone()).await.unwrap();
            }
        }
    }

    /// It takes no lease, so other processes may load the key too, and it may undo their deletes.
    pub(crate) async fn get_or_load(&self, key: u32, load: impl Future<Output = Page>) -> Page {
        if let Some(page) = self.get(key).await {
            return page;
        }
        let page = load.await;
        self.set(&page).await;
        page
    }
}

fn decode(bytes: &[u8]) -> Page {
    rmp_serde::from_slice(bytes).unwrap()
}

pub(crate) struct Socket {
    stream: BufReader<TcpStream>,
    buffer: Vec<u8>,
}

impl Socket {
    async fn get_many(&mut self, keys: &[u32]) -> Vec<Option<Page>> {
        self.buffer.clear();
        keys.iter().for_each(|key| write!(self.buffer, "mg pages:{key} v\r\n").unwrap());
        self.stream.write_all(&self.buffer).await.unwrap();
        let mut pages = Vec::with_capacity(keys.len());
        for _ in keys {
            let length = self.line().await.strip_prefix("VA ").map(|n| n.parse::<usize>().unwrap());
            if let Some(length) = length {
                self.buffer.resize(length + 2, 0);
                self.stream.read_exact(&mut self.buffer).await.unwrap();
            }
            pages.push(length.map(|length| decode(&self.buffer[..length])));
        }
        pages
    }

    async fn set(&mut self, key: u32, bytes: &[u8]) {
        self.buffer.clear();
        write!(self.buffer, "ms pages:{key} {} T{TTL_SECONDS}\r\n", bytes.len()).unwrap();
        self.buffer.extend_from_slice(bytes);
        self.buffer.extend_from_slice(b"\r\n");
        self.stream.write_all(&self.buffer).await.unwrap();
        assert_eq!(self.line().await, "HD");
    }

    async fn line(&mut self) -> &str {
        self.buffer.clear();
        self.stream.read_until(b'\n', &mut self.buffer).await.unwrap();
        str::from_utf8(self.buffer.trim_ascii_end()).unwrap()
    }
}
