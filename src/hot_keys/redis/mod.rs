//! Hot-key detection and policies for code that uses the `redis` crate.

mod commands;
mod session;
mod split;

use std::sync::Arc;

use parking_lot::Mutex;
use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisError, RedisFuture, RedisResult, Value};

use self::commands::{Effect, effect, words};
use self::session::{Session, Written};
use super::names::Name;
use super::shield::{HotRead, PATIENCE};
use super::{HotKeyOptions, Report, Shield};
use crate::{Clock, Result};

type RedisShield = Shield<Value, RedisError>;

/// Any async connection of the `redis` crate, with hot-key detection and policies. It is a connection
/// too, so existing code takes it unchanged. Clones share their counts and copies.
///
/// Reads of strings and collections are counted. A `GET` of a hot key is shared, copied or split,
/// except in a pipeline, after `WATCH` or `MULTI`, or once the connection has sent `SELECT`. Any command
/// that may write a key drops its copies, and fails if one on a server may be left.
///
/// ```no_run
/// use rapidash::hot_keys::{HotKeyConnection, HotKeyOptions};
/// use redis::AsyncCommands;
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let plain = redis::Client::open("redis://127.0.0.1")?.get_multiplexed_async_connection().await?;
/// let mut connection = HotKeyConnection::new(plain, HotKeyOptions::default())?;
/// let motd: Option<String> = connection.get("motd").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct HotKeyConnection<C> {
    inner: C,
    shield: Arc<RedisShield>,
    /// Clones of a connection share its socket, and so its state on the server.
    session: Arc<Mutex<Session>>,
}

/// Drops local copies however a write ends.
struct Forget<'a>(&'a RedisShield, &'a Written);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.1.keys.iter().for_each(|key| self.0.forget(key));
        if self.1.unnamed {
            self.0.forget_all();
        }
    }
}

impl<C> HotKeyConnection<C> {
    /// Wraps a connection.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if the options have a [`fault`](HotKeyOptions::fault).
    pub fn new(inner: C, options: HotKeyOptions) -> Result<Self> {
        let shield = Arc::new(Shield::for_servers(options, Clock::default())?);
        Ok(Self { inner, shield, session: Arc::default() })
    }

    /// Wraps another connection to the same servers as the same user, such as a pool's next. The two
    /// share their counts, requests and copies.
    pub fn wrap<D>(&self, inner: D) -> HotKeyConnection<D> {
        HotKeyConnection { inner, shield: self.shield.clone(), session: Arc::default() }
    }

    /// The most read keys as of now.
    pub fn hot_keys(&self) -> Report {
        self.shield.report()
    }

    /// The connection that was wrapped. Writes on it drop no copies.
    pub fn into_inner(self) -> C {
        self.inner
    }

    /// Counts the commands' reads, and tells what they write.
    fn follow<'a>(&self, commands: impl Iterator<Item = &'a Cmd>) -> Written {
        let (shield, mut written) = (&self.shield, Written::default());
        let covers = |key: &[u8]| {
            let name = Name::plain(key);
            shield.copies_for(&name).is_some() || shield.ways(&name) > 1
        };
        for command in commands {
            let reads = match effect(command) {
                Effect::Get | Effect::ReadsFirst => 1,
                Effect::ReadsAll => usize::MAX,
                _ => {
                    self.session.lock().follow(command, covers, &mut written);
                    0
                }
            };
            words(command).skip(1).take(reads).for_each(|key| _ = shield.detector.record(key));
        }
        written
    }
}

impl<C: ConnectionLike + Send> HotKeyConnection<C> {
    async fn get_hot(&mut self, get: &Cmd, key: &[u8]) -> RedisResult<Value> {
        let (Self { inner, shield, session }, name) = (self, Name::plain(key));
        let (scope, ways) = ([inner.get_db() as usize, 0], shield.ways(&name));
        let read = HotRead { key, scope, copies: shield.copies_for(&name), patience: PATIENCE };
        let usable = |value: &Value| matches!(value, Value::BulkString(_));
        let mut asked = false;
        let fetch = async {
            // A clone may have changed the connection while this read waited for its turn.
            asked = session.lock().is_plain();
            if !asked {
                return Err((::redis::ErrorKind::Client, "the read cannot be shared").into());
            }
            split::read(inner, get, key, ways).await
        };
        match shield.read_hot(read, usable, fetch).await {
            // Another connection's fault says nothing of this one.
            Ok(Value::ServerError(_)) | Err(_) if !asked => inner.req_packed_command(get).await,
            reply => reply,
        }
    }
}

/// Deletes the copies on servers, even after an error: the write may have been carried out.
async fn settle<T>(
    inner: &mut impl ConnectionLike,
    Forget(shield, written): &Forget<'_>,
    mut reply: RedisResult<T>,
) -> RedisResult<T> {
    for key in &written.keys {
        let deleted = split::delete_copies(inner, key, shield.ways(&Name::plain(key))).await;
        reply = reply.and_then(|reply| deleted.map(|()| reply));
    }
    reply
}

impl<C: ConnectionLike + Send> ConnectionLike for HotKeyConnection<C> {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        if let (Effect::Get, Some(key)) = (effect(command), words(command).nth(1)) {
            return if self.shield.detector.record(key) && self.session.lock().is_plain() {
                Box::pin(self.get_hot(command, key))
            } else {
                self.inner.req_packed_command(command)
            };
        }
        Box::pin(async move {
            let queueing = self.session.lock().is_queueing() && !command.is_no_response();
            let written = self.follow([command].into_iter());
            let forget = Forget(&self.shield, &written);
            let reply = self.inner.req_packed_command(command).await;
            let ran = match &reply {
                Ok(Value::SimpleString(status)) => status != "QUEUED",
                Ok(Value::ServerError(_)) | Err(_) => false,
                Ok(_) => true,
            };
            let ended = queueing && ran && effect(command) != Effect::Multi;
            let late = if ended { self.session.lock().take_queued() } else { Written::default() };
            let late = Forget(&self.shield, &late);
            let reply = settle(&mut self.inner, &forget, reply).await;
            settle(&mut self.inner, &late, reply).await
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let written = self.follow(pipeline.cmd_iter());
            if pipeline.is_transaction() {
                self.session.lock().end_watch();
            }
            let forget = Forget(&self.shield, &written);
            let replies = self.inner.req_packed_commands(pipeline, offset, count).await;
            settle(&mut self.inner, &forget, replies).await
        })
    }

    fn get_db(&self) -> i64 {
        self.inner.get_db()
    }
}

impl<C> std::fmt::Debug for HotKeyConnection<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HotKeyConnection").field("shield", &self.shield).finish_non_exhaustive()
    }
}
