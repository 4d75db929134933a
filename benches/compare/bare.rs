//! The least that a client can do: fetch the cache's own entries, and decode nothing.

use percent_encoding::percent_decode_str;
use rapidash_testkit::{Product, Server};
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

pub(crate) enum Bare {
    /// A socket for each task, so its lock is never contended.
    Memcached(Vec<Mutex<Socket>>),
    Redis(MultiplexedConnection),
}

impl Bare {
    pub(crate) async fn connect(server: &Server, tasks: usize) -> Self {
        if server.product() == Product::Redis {
            let config = AsyncConnectionConfig::new().set_response_timeout(None);
            let (login, stream) = (Default::default(), dial(server).await);
            let connected = MultiplexedConnection::new_with_config(&login, stream, config).await;
            let (connection, driver) = connected.unwrap();
            tokio::spawn(driver);
            return Self::Redis(connection);
        }
        let mut sockets = Vec::new();
        for _ in 0..tasks {
            let stream = BufReader::with_capacity(64 * 1024, dial(server).await);
            sockets.push(Mutex::new(Socket { stream, buffer: Vec::new() }));
        }
        Self::Memcached(sockets)
    }

    /// The keys of the entries for `column` = 1 to `count`.
    pub(crate) async fn keys(&self, column: &str, count: i64) -> Vec<String> {
        let all: Vec<String> = match self {
            Self::Memcached(sockets) => sockets[0].lock().await.keys().await,
            Self::Redis(connection) => {
                redis::cmd("KEYS").arg("*").query_async(&mut connection.clone()).await.unwrap()
            }
        };
        let first = format!(":{column}:1");
        let table = all.iter().find_map(|key| key.strip_suffix(&first)).expect("a filled cache");
        (1..=count).map(|value| format!("{table}:{column}:{value}")).collect()
    }

    /// One round trip. Panics unless every key is found.
    pub(crate) async fn get(&self, task: usize, keys: &[&str]) {
        match self {
            Self::Memcached(sockets) => sockets[task].lock().await.get(keys).await,
            Self::Redis(connection) => {
                let mut command = redis::cmd(if keys.len() == 1 { "GET" } else { "MGET" });
                let found = |value: &_| matches!(value, redis::Value::BulkString(_));
                match connection.clone().send_packed_command(command.arg(keys)).await.unwrap() {
                    redis::Value::Array(values) => assert!(values.iter().all(found)),
                    value => assert!(found(&value)),
                }
            }
        }
    }
}

async fn dial(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", server.port())).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub(crate) struct Socket {
    stream: BufReader<TcpStream>,
    buffer: Vec<u8>,
}

impl Socket {
    async fn get(&mut self, keys: &[&str]) {
        self.buffer.clear();
        for part in keys.iter().flat_map(|key| ["mg ", key, " v\r\n"]) {
            self.buffer.extend_from_slice(part.as_bytes());
        }
        self.stream.write_all(&self.buffer).await.unwrap();
        for _ in keys {
            let length = self.line().await.strip_prefix("VA ").expect("a hit").parse::<usize>();
            self.buffer.resize(length.unwrap() + 2, 0);
            self.stream.read_exact(&mut self.buffer).await.unwrap();
        }
    }

    async fn keys(&mut self) -> Vec<String> {
        self.stream.write_all(b"lru_crawler metadump hash\r\n").await.unwrap();
        let mut keys = Vec::new();
        while let Some(item) = self.line().await.strip_prefix("key=") {
            let key = item.split(' ').next().unwrap_or_default();
            keys.push(percent_decode_str(key).decode_utf8_lossy().into_owned());
        }
        keys
    }

    async fn line(&mut self) -> &str {
        self.buffer.clear();
        self.stream.read_until(b'\n', &mut self.buffer).await.unwrap();
        str::from_utf8(self.buffer.trim_ascii_end()).unwrap()
    }
}
