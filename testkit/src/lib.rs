//! Real servers and a fault proxy for tests, examples and benchmarks.
//!
//! Everything here panics when it cannot do its job, so no test passes without its server.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RAPIDASH_TEST_MYSQLD=/path/to/mysqld` | [`Product::MySql`] is that Oracle MySQL, not MariaDB |
//! | `RAPIDASH_TEST_PGBOUNCER=1` | [`Product::Postgres`] sits behind PgBouncer in transaction mode |
//! | `RAPIDASH_TEST_REDIS=/path/to/valkey-server` | [`Product::Redis`] is that program |

mod browser;
mod certificates;
mod cluster;
mod pause;
mod process;
mod proxy;
mod recipe;
mod relay;
mod replication;
mod sentinels;
mod server;

pub use browser::Browser;
pub use certificates::Certificates;
pub use cluster::Cluster;
pub use pause::Pause;
pub use proxy::{Mode, Proxy};
pub use sentinels::Sentinels;
pub use server::{Builder, Product, Server, free_port};
