//! Cache servers behind one trait. Stores move bytes; what the bytes mean is decided above them.

mod address;
mod breaker;
#[cfg(any(feature = "memcached", feature = "redis"))]
mod manager;
#[cfg(feature = "memcached")]
mod memcached;
mod memory;
mod op;
#[cfg(feature = "redis")]
mod redis;
mod server;
#[cfg(any(feature = "memcached", feature = "redis"))]
mod socket;
// Not in the package, since they need the testkit. In a checkout, tests always have `tls`.
#[cfg(all(test, feature = "memcached", feature = "redis", feature = "tls"))]
mod tests;
#[cfg(all(feature = "tls", any(feature = "memcached", feature = "redis")))]
mod tls;
mod tracker;
mod warning;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::BoxStream;

pub(crate) use address::Address;
pub use breaker::{Breaker, BreakerState};
#[cfg(all(any(test, fuzzing), feature = "memcached"))]
pub(crate) use memcached::fuzzing::replies as fuzz_memcached;
pub(crate) use memory::Memory;
pub(crate) use server::{Server, ServerOptions};
pub(crate) use tracker::Tracker;

/// The longest key that every store accepts. Keys are printable ASCII without spaces.
pub(crate) const MAX_KEY: usize = 250;

/// The largest value that every store accepts, leaving room under Memcached's item limit of
/// 1 MiB for its header and for appended records.
pub(crate) const MAX_VALUE: usize = 900 * 1024;

/// One atomic command on one key or channel.
///
/// An item never expires before its `ttl`, and `None` keeps it until it is evicted.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Op<'a> {
    /// Answers `Found` or `Missing`.
    Get { key: &'a str },
    /// Answers `Stored`.
    Set { key: &'a str, value: &'a [u8], ttl: Option<Duration> },
    /// Stores only if the key is absent. Answers `Stored` or `Refused`.
    Add { key: &'a str, value: &'a [u8], ttl: Option<Duration> },
    /// Stores only if the item is still the one that `token` names. Answers `Stored` or `Refused`.
    Swap { key: &'a str, token: &'a Token, value: &'a [u8], ttl: Option<Duration> },
    /// Answers `Deleted` or `Missing`.
    Delete { key: &'a str },
    /// Deletes only the item that `token` names. Answers `Deleted` or `Refused`.
    DeleteIf { key: &'a str, token: &'a Token },
    /// Appends to the item, creating it if absent, and resets its TTL. It never loses to other
    /// clients' commands. Answers `Found` with the item at or after the append, or `Missing` if
    /// the item was appended to and has already gone, or no token for it can be trusted.
    Append { key: &'a str, record: &'a [u8], ttl: Duration },
    /// Adds `by` to a decimal number, which keeps its TTL. An absent item first becomes `initial`
    /// with `ttl`. Answers `Found` with the sum, or `Failed` if the item is not a number.
    ///
    /// Stores agree only on numbers from 0 to `i64::MAX`. A `Get` may find spaces after the digits.
    Increment { key: &'a str, by: i64, initial: u64, ttl: Duration },
    /// Sends `message` to the channel's subscribers, if the store has notifications. Answers `Done`
    /// whether or not anyone gets it. A retry may deliver it twice.
    Publish { channel: &'a str, message: &'a [u8] },
}

/// A store's answer to one [`Op`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Reply {
    Found(Bytes, Token),
    Missing,
    Stored(Token),
    Deleted,
    /// The command has nothing to report.
    Done,
    /// The command's condition did not hold, and nothing changed.
    Refused,
    /// The server is well but could not carry this command out, for example for lack of memory.
    Failed(String),
}

/// Names one version of an item.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Token {
    /// A CAS id. These start again after a restart, so one holds only on its own connection.
    Version { id: u64, connection: u64 },
    /// The item's bytes, for a store without versions.
    Content(Bytes),
}

/// Tells one run of one server from any other, and is the same in every process.
pub(crate) type Identity = u64;

/// Why a whole batch got no answer. Any of its commands may have been carried out, or may yet be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum StoreError {
    Timeout,
    /// The connection leads to another server than the caller expected. Nothing was sent.
    WrongServer,
    /// The server answers, but one run of it cannot be told from the next. It holds no rows.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Unidentified(String),
    Unavailable(String),
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout => f.write_str("the cache server did not answer in time"),
            Self::WrongServer => f.write_str("the cache server was restarted or replaced"),
            Self::Unidentified(cause) => write!(
                f,
                "the cache server cannot hold rows, as a restart would go unnoticed: {cause}"
            ),
            Self::Unavailable(cause) => write!(f, "the cache server is unavailable: {cause}"),
        }
    }
}

impl std::error::Error for StoreError {}

type Result<T, E = StoreError> = std::result::Result<T, E>;
type StoreFuture<'a, T> = BoxFuture<'a, Result<T>>;

fn unavailable(cause: impl ToString) -> StoreError {
    StoreError::Unavailable(cause.to_string())
}

#[cfg(any(feature = "memcached", feature = "redis"))]
fn mismatch() -> StoreError {
    unavailable("the server's reply does not fit the command")
}

fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    tokio::time::timeout(timeout, work).map(|done| done.unwrap_or(Err(StoreError::Timeout)))
}

/// Takes each key of a list.
pub(crate) type Keys<'a> = &'a mut (dyn FnMut(&str) + Send);

/// The messages of one channel.
pub(crate) type Messages = BoxStream<'static, Bytes>;

/// One cache server. Every future is safe to drop at any point.
pub(crate) trait Store: Send + Sync + 'static {
    /// Runs `ops` in order, in one round trip, and answers each. With `expect`, they are sent only
    /// on a connection whose server has that identity.
    ///
    /// A cluster keeps only the order of each key's commands, and publishes last.
    fn run<'a>(
        &'a self,
        expect: Option<Identity>,
        ops: &'a [Op<'a>],
    ) -> StoreFuture<'a, Vec<Reply>>;

    /// Asks the server who it is now, and holds the connection to that answer.
    fn identify(&self) -> StoreFuture<'_, Identity>;

    /// Deletes every item whose key starts with `prefix`.
    fn purge<'a>(&'a self, prefix: &'a str) -> StoreFuture<'a, ()>;

    /// Gives `each` the keys that start with `prefix`, in any order and perhaps more than once.
    fn list<'a>(&'a self, _prefix: &'a str, _each: Keys<'a>) -> StoreFuture<'a, ()> {
        Box::pin(std::future::ready(Err(unavailable("it cannot list its keys"))))
    }

    /// The messages published on `channel` from the moment this resolves, or `None` if the store
    /// has no notifications. The stream has no gaps: it ends where a message may have been missed.
    fn subscribe<'a>(&'a self, _channel: &'a str) -> StoreFuture<'a, Option<Messages>> {
        Box::pin(std::future::ready(Ok(None)))
    }

    /// Whether [`Op::Publish`] is answered without asking the server.
    fn ignores_publish(&self) -> bool {
        false
    }
}
