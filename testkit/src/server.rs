//! A server on a free loopback port, whether an installed program or a container runs it.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::OnceLock;
use std::time::Duration;

use crate::Certificates;
use crate::runner::Runner;

pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(120);

/// A kind of server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Product {
    /// MariaDB, or the Oracle MySQL that `RAPIDASH_TEST_MYSQLD` names.
    MySql,
    /// PostgreSQL, behind PgBouncer if `RAPIDASH_TEST_PGBOUNCER` is 1.
    Postgres,
    /// Memcached.
    Memcached,
    /// Redis.
    Redis,
}

/// The settings of a [`Server`] that has yet to start.
#[derive(Debug, Clone)]
pub struct Builder {
    pub(crate) product: Product,
    pub(crate) args: Vec<String>,
    pub(crate) durable: bool,
    pub(crate) config: Option<String>,
    /// The paths of the authority, the certificate and its key.
    pub(crate) tls: Option<[String; 3]>,
    pub(crate) ready_at: Option<&'static str>,
}

impl Builder {
    /// Adds to the end of the server's command line.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Keeps the server's own fsync settings. Off by default.
    pub fn durable(mut self, durable: bool) -> Self {
        self.durable = durable;
        self
    }

    /// Gives Redis a configuration file.
    pub fn config(mut self, text: String) -> Self {
        self.config = Some(text);
        self
    }

    /// Has a cache server speak only TLS, and only to clients with a certificate.
    pub fn tls(mut self, files: &Certificates) -> Self {
        self.tls = Some(["ca.pem", "leaf.pem", "leaf.key"].map(|file| files.path(file)));
        match self.product {
            Product::Memcached => self.args(["-vv"]).ready_at("server listening"),
            _ => self,
        }
    }

    /// Takes the server for ready once its log has `text`, in place of the product's usual sign.
    pub fn ready_at(mut self, text: &'static str) -> Self {
        self.ready_at = Some(text);
        self
    }

    /// Starts the server and blocks until it accepts commands.
    pub fn start(self) -> Server {
        Server { product: self.product, runner: Runner::start(self) }
    }
}

/// A running server. Dropping it stops it and removes its folder, and so does the end of this
/// process, even by `SIGKILL`. A container that is not dropped is left for `scripts/test` to remove.
pub struct Server {
    product: Product,
    runner: Runner,
}

impl Server {
    /// Starts a server with default settings and blocks until it accepts commands.
    pub fn start(product: Product) -> Self {
        Self::builder(product).start()
    }

    /// A server with other settings.
    pub fn builder(product: Product) -> Builder {
        Builder {
            product,
            args: Vec::new(),
            durable: false,
            config: None,
            tls: None,
            ready_at: None,
        }
    }

    /// This process's one server of that kind, started on first use.
    pub fn shared(product: Product) -> &'static Self {
        static SERVERS: [OnceLock<Server>; 4] = [const { OnceLock::new() }; 4];
        SERVERS[product as usize].get_or_init(|| Self::start(product))
    }

    /// What kind of server this is.
    pub fn product(&self) -> Product {
        self.product
    }

    /// The port in [`url`](Self::url).
    pub fn port(&self) -> u16 {
        self.runner.pooler_port().unwrap_or(self.runner.port())
    }

    /// The server's URL. A database's leads to the database `rapidash`, as a superuser.
    pub fn url(&self) -> String {
        match self.product() {
            Product::MySql | Product::Postgres => self.database_url("rapidash"),
            Product::Memcached => format!("memcached://127.0.0.1:{}", self.port()),
            Product::Redis => format!("redis://127.0.0.1:{}", self.port()),
        }
    }

    /// The URL of another database on this server, which the caller creates.
    pub fn database_url(&self, name: &str) -> String {
        self.url_at(self.port(), name)
    }

    /// Like [`database_url`](Self::database_url), but never through PgBouncer.
    pub fn direct_url(&self, name: &str) -> String {
        self.url_at(self.runner.port(), name)
    }

    /// Sends one line of text to Memcached or Redis, and returns the raw reply.
    pub fn command(&self, line: &str) -> String {
        exchange(self.port(), line).unwrap_or_else(|error| panic!("`{line}` failed: {error}"))
    }

    /// Ends the server as a crash would, and keeps its folder.
    pub fn kill(&self) {
        self.runner.kill();
    }

    /// Kills the server if it runs, and starts it on the same port and folder.
    pub fn restart(&self) {
        if let Err(log) = self.runner.launch() {
            panic!("cannot restart {:?}: {log}", self.product());
        }
    }

    /// Suspends the server. Its connections stay open, and get no answer.
    pub fn freeze(&self) {
        self.runner.freeze();
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.runner.thaw();
    }

    fn url_at(&self, port: u16, name: &str) -> String {
        match self.product() {
            Product::MySql => format!("mysql://root@127.0.0.1:{port}/{name}"),
            Product::Postgres => format!("postgres://postgres@127.0.0.1:{port}/{name}"),
            Product::Redis => format!("redis://127.0.0.1:{port}/{name}"),
            Product::Memcached => panic!("Memcached has no databases"),
        }
    }
}

pub(crate) fn exchange(port: u16, line: &str) -> io::Result<String> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    socket.write_all(format!("{line}\r\n").as_bytes())?;
    socket.shutdown(Shutdown::Write)?;
    let mut reply = Vec::new();
    socket.read_to_end(&mut reply)?;
    Ok(String::from_utf8_lossy(&reply).into_owned())
}

/// A free port below the ephemeral range, where no outgoing connection takes it while its server is down.
pub fn free_port() -> u16 {
    (0..1000)
        .map(|attempt| 12_000 + (RandomState::new().hash_one(attempt) % 20_000) as u16)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a loopback port is free")
}
