//! Runs a server in a Docker container, on a loopback port of this machine.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use testcontainers::core::IntoContainerPort;
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, ContainerRequest, GenericImage, ImageExt, TestcontainersError};

use crate::server::START_TIMEOUT;
use crate::{Builder, Product, free_port};

pub(crate) struct Runner {
    product: Product,
    port: u16,
    /// Taken only to drop it.
    container: Option<Container<GenericImage>>,
}

impl Runner {
    pub(crate) fn start(settings: Builder) -> Self {
        let Builder { product, durable, args, config, tls, ready_at } = settings;
        assert!(
            args.is_empty() && config.is_none() && tls.is_none() && ready_at.is_none(),
            "a container cannot run {product:?} with arguments, TLS, a cluster or sentinels: run \
             scripts/test without --docker, or list this test in testkit/not-in-docker.txt"
        );
        for name in ["RAPIDASH_TEST_MYSQLD", "RAPIDASH_TEST_PGBOUNCER", "RAPIDASH_TEST_REDIS"] {
            assert!(env::var_os(name).is_none(), "a container cannot honour {name}; unset it");
        }
        // A port of Docker's choosing would change on a restart.
        let port = free_port();
        let container = apart(|| request(product, durable, port).start()).unwrap_or_else(|error| {
            panic!("cannot start {product:?}; is Docker running on this machine? {error}")
        });
        let runner = Self { product, port, container: Some(container) };
        runner.wait().unwrap_or_else(|log| panic!("cannot start {product:?}: {log}"));
        runner
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn pooler_port(&self) -> Option<u16> {
        None
    }

    pub(crate) fn kill(&self) {
        self.docker("kill", |container| container.stop_with_timeout(Some(0)));
    }

    pub(crate) fn freeze(&self) {
        self.docker("freeze", Container::pause);
    }

    pub(crate) fn thaw(&self) {
        self.docker("thaw", Container::unpause);
    }

    /// Kills the server if it runs, and starts it. The error is its log.
    pub(crate) fn launch(&self) -> Result<(), String> {
        self.kill();
        self.docker("restart", Container::start);
        self.wait()
    }

    fn wait(&self) -> Result<(), String> {
        let started = Instant::now();
        while !is_ready(self.product, self.port).unwrap_or(false) {
            if started.elapsed() > START_TIMEOUT || !self.docker("inspect", Container::is_running) {
                let log = self.docker("read the log of", |container| {
                    Ok([container.stdout_to_vec()?, container.stderr_to_vec()?].concat())
                });
                return Err(format!("it never became ready\n{}", String::from_utf8_lossy(&log)));
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    fn docker<T: Send>(
        &self,
        verb: &str,
        call: impl FnOnce(&Container<GenericImage>) -> Result<T, TestcontainersError> + Send,
    ) -> T {
        let container = self.container.as_ref().expect("only dropping takes the container");
        apart(|| call(container))
            .unwrap_or_else(|error| panic!("cannot {verb} {:?}: {error}", self.product))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        apart(|| drop(self.container.take()));
    }
}

/// The versions and the settings follow those of the installed servers.
fn request(product: Product, durable: bool, port: u16) -> ContainerRequest<GenericImage> {
    let (image, inner_port, command, unsynced): (_, u16, _, &[&str]) = match product {
        Product::MySql => (
            GenericImage::new("mariadb", "10.11")
                .with_env_var("MARIADB_ALLOW_EMPTY_ROOT_PASSWORD", "1")
                .with_env_var("MARIADB_INITDB_SKIP_TZINFO", "1")
                .with_env_var("MARIADB_DATABASE", "rapidash"),
            3306,
            "mariadbd --max-connections=520 --character-set-server=utf8mb4 \
             --collation-server=utf8mb4_general_ci",
            &["--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0"],
        ),
        Product::Postgres => (
            GenericImage::new("postgres", "15")
                .with_env_var("POSTGRES_HOST_AUTH_METHOD", "trust")
                .with_env_var("POSTGRES_DB", "rapidash")
                .with_env_var(
                    "POSTGRES_INITDB_ARGS",
                    "-E UTF8 --locale=C.UTF-8 --locale-provider=icu --icu-locale=en-US",
                ),
            5432,
            "postgres -N 520 -c dynamic_shared_memory_type=mmap",
            &["-F"],
        ),
        Product::Memcached => {
            (GenericImage::new("memcached", "1.6").into(), 11211, "memcached", &[])
        }
        Product::Redis => {
            (GenericImage::new("redis", "7.0").into(), 6379, "redis-server", &["--save", ""])
        }
    };
    image
        .with_cmd(command.split(' ').chain(unsynced.iter().copied().filter(|_| !durable)))
        .with_label("rapidash-test", env::var("RAPIDASH_TEST_RUN").unwrap_or_default())
        .with_mapped_port(port, inner_port.tcp())
        // The servers have no passwords, and Docker would publish them on every interface.
        .with_host_config_modifier(|host| {
            let ports = host.port_bindings.iter_mut().flat_map(|ports| ports.values_mut());
            for binding in ports.flatten().flatten() {
                binding.host_ip = Some("127.0.0.1".into());
            }
        })
}

/// Asks the server itself: Docker opens the port early, and a log also holds earlier starts.
fn is_ready(product: Product, port: u16) -> io::Result<bool> {
    let (question, at, answer): (&[u8], usize, u8) = match product {
        // The greeting has a header of four bytes, and then the protocol's version.
        Product::MySql => (b"", 4, 10),
        // A startup message is answered with `R`, or during recovery with `E`.
        Product::Postgres => (b"\0\0\0\x17\0\x03\0\0user\0postgres\0\0", 0, b'R'),
        Product::Memcached => (b"version\r\n", 0, b'V'),
        Product::Redis => (b"PING\r\n", 0, b'+'),
    };
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    socket.write_all(question)?;
    let mut reply = [0; 5];
    socket.read_exact(&mut reply)?;
    Ok(reply[at] == answer)
}

/// The blocking API runs a runtime of its own, which would panic on an async test's thread.
fn apart<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(call).join()).unwrap_or_else(|it| panic::resume_unwind(it))
}
