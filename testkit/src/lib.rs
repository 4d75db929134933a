//! Real servers and a fault proxy for tests, examples and benchmarks.
//!
//! Everything here panics when it cannot do its job, so no test passes without its server.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RAPIDASH_TEST_MYSQLD=/path/to/mysqld` | [`Product::MySql`] is that Oracle MySQL, not MariaDB |
//! | `RAPIDASH_TEST_PGBOUNCER=1` | [`Product::Postgres`] sits behind PgBouncer in transaction mode |

mod pause;
mod process;
mod proxy;
mod recipe;
mod relay;
mod server;

pub use pause::Pause;
pub use proxy::{Mode, Proxy};
pub use server::{Builder, Product, Server};
