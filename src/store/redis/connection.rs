//! One connection to Redis.

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, Pipeline};
use redis::{RedisConnectionInfo, RedisError, Value};
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_64;

use super::coalesce::GetCoalescer;
use super::{batch, command};
use crate::store::address::Endpoint;
use crate::store::socket::{Duplex, Socket};
use crate::store::{Identity, Op, Reply, Result, StoreError, unavailable};

pub(super) struct RedisConnection {
    socket: MultiplexedConnection,
    /// Ends when the server closes the connection, so the next call need not fail to find out.
    driver: AbortOnDropHandle<()>,
    pub(super) endpoint: Endpoint,
    gets: GetCoalescer,
}

impl RedisConnection {
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Self> {
        match Socket::dial(endpoint).await? {
            Socket::Tcp(stream) => Self::log_in(stream, endpoint).await,
            Socket::Other(stream) => Self::log_in(stream, endpoint).await,
        }
    }

    async fn log_in(stream: impl Duplex, endpoint: &Endpoint) -> Result<Self> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let login = login_info(endpoint);
        let connected = MultiplexedConnection::new_with_config(&login, stream, config).await;
        let (socket, driver) = connected.map_err(login_error)?;
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        Ok(Self { socket, driver, endpoint: endpoint.clone(), gets: GetCoalescer::default() })
    }

    pub(super) fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        command.query_async(&mut self.socket()).await.map_err(unavailable)
    }

    /// One value for each command, of which any may be an error.
    pub(super) async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        self.socket().send_packed_commands(commands, 0, commands.len()).await.map_err(unavailable)
    }

    /// For one of several nodes, where nothing may be sent before the node's role is known.
    pub(super) async fn identify_node(&self) -> Result<Identity> {
        self.identify().await.map_err(|error| match error {
            StoreError::Unidentified(cause) => StoreError::Unavailable(cause),
            error => error,
        })
    }

    pub(super) fn socket(&self) -> MultiplexedConnection {
        self.socket.clone()
    }

    async fn send(&self, command: &Cmd) -> Result<Value> {
        self.socket().send_packed_command(command).await.map_err(unavailable)
    }

    async fn get_many(&self, ops: &[Op<'_>]) -> Result<Vec<Reply>> {
        let mut mget = Cmd::with_capacity(ops.len() + 1, ops.iter().map(Op::size).sum());
        mget.arg("MGET");
        for op in ops {
            mget.arg(op.key());
        }
        command::answer_all(ops, self.send(&mget).await?)
    }

    async fn pipeline(&self, ops: &[Op<'_>]) -> Result<Vec<Reply>> {
        batch::answer(ops, self.send_all(&batch::encode(ops)).await?)
    }

    pub(super) async fn identify(&self) -> Result<Identity> {
        let mut info = redis::pipe();
        info.cmd("INFO").arg("server").cmd("INFO").arg("replication");
        let replies = self.send_all(&info).await?;
        let sections: Vec<_> = replies.into_iter().map(section).collect::<Result<_, _>>()?;
        let field = |name: &str| {
            let mut lines = sections.iter().flat_map(|section| section.lines());
            lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
        };
        let lacks = |name| StoreError::Unidentified(format!("its INFO lacks `{name}`"));
        if field("role").ok_or_else(|| lacks("role"))? != "master" {
            return Err(unavailable("it is a replica; use the address of its master"));
        }
        // `run_id` survives a demotion and a promotion, between which writes may have been lost.
        // A master draws a new `master_replid` then, and at each start, so that can do alone.
        let replication = field("master_replid").ok_or_else(|| lacks("master_replid"))?;
        let run = match field("run_id") {
            None if replication.bytes().all(|digit| digit == b'0') => return Err(lacks("run_id")),
            run => run.unwrap_or_default(),
        };
        let parts = format!("{run} {replication} {}", self.endpoint.database);
        Ok(xxh3_64(parts.as_bytes()))
    }

    pub(super) async fn run(&self, ops: &[Op<'_>]) -> Result<Vec<Reply>> {
        let is_get = |op: &Op<'_>| matches!(op, Op::Get { .. }) && op.rejection().is_none();
        match ops {
            [op] if is_get(op) => {
                Ok(vec![command::answer(op, self.gets.get(&self.socket, op.key()).await?)?])
            }
            [op] if command::answer_unsent(op).is_none() => {
                Ok(vec![command::answer(op, self.send(&command::encode(op)).await?)?])
            }
            // Boxed, to keep the future of a single command small.
            [_, ..] if ops.iter().all(is_get) => Box::pin(self.get_many(ops)).await,
            _ => Box::pin(self.pipeline(ops)).await,
        }
    }
}

/// The text of a reply to `INFO`.
fn section(reply: Value) -> Result<String> {
    match reply {
        // A command that was renamed away, or that the user may not run.
        Value::ServerError(error) if ["ERR", "NOPERM"].contains(&error.code()) => {
            Err(StoreError::Unidentified(format!("it refuses INFO, so allow that ({error})")))
        }
        Value::ServerError(error) => Err(unavailable(error)),
        text => String::from_redis_value(text).map_err(unavailable),
    }
}

pub(super) fn login_info(endpoint: &Endpoint) -> RedisConnectionInfo {
    let mut login =
        RedisConnectionInfo::default().set_db(endpoint.database.into()).set_skip_set_lib_name();
    if let Some(credentials) = &endpoint.credentials {
        login = login.set_password(&credentials.password);
        if !credentials.user.is_empty() {
            login = login.set_username(&credentials.user);
        }
    }
    login
}

pub(super) fn login_error(error: RedisError) -> StoreError {
    match error.kind() {
        // The server's own words can quote the password.
        ErrorKind::AuthenticationFailed => unavailable("it refused the user or password"),
        _ => unavailable(error),
    }
}
