//! Real servers and a fault proxy for tests, examples and benchmarks.
//!
//! Everything here panics when it cannot do its job, so no test passes without its server.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RAPIDASH_TEST_MYSQLD=/path/to/mysqld` | [`Product::MySql`] is that Oracle MySQL, not MariaDB |
//! | `RAPIDASH_TEST_PGBOUNCER=1` | [`Product::Postgres`] sits behind PgBouncer in transaction mode |
//! | `RAPIDASH_TEST_REDIS=/path/to/valkey-server` | [`Product::Redis`] is that program |
//!
//! With the `testcontainers` feature, each [`Server`] is a Docker container. It then refuses those
//! variables and every setting but [`Builder::durable`], so there is no [`Cluster`] or [`Sentinels`].

mod browser;
mod certificates;
mod cluster;
#[cfg(feature = "testcontainers")]
mod container;
#[cfg(not(feature = "testcontainers"))]
mod installed;
mod pause;
#[cfg_attr(feature = "testcontainers", expect(dead_code, reason = "only the browser uses it"))]
mod process;
mod proxy;
#[cfg(not(feature = "testcontainers"))]
mod recipe;
mod relay;
mod replication;
mod sentinels;
mod server;

#[cfg(feature = "testcontainers")]
use container as runner;
#[cfg(not(feature = "testcontainers"))]
use installed as runner;

pub use browser::Browser;
pub use certificates::Certificates;
pub use cluster::Cluster;
pub use pause::Pause;
pub use proxy::{Mode, Proxy};
pub use sentinels::Sentinels;
pub use server::{Builder, Product, Server, free_port};
