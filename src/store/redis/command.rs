//! Each [`Op`] as one Redis command, and its reply as a [`Reply`].
//!
//! Scripts are sent whole. They are little longer than their digests and the server compiles each
//! once, while a `NOSCRIPT` halfway through a pipeline would put its commands out of order.

use std::time::Duration;

use bytes::Bytes;
use redis::{Cmd, Value};

use crate::store::{Op, Reply, Result, Token, mismatch, unavailable};

const SWAP: &str = "if redis.call('GET',KEYS[1])==ARGV[1] then \
    return redis.call('SET',KEYS[1],unpack(ARGV,2)) end";

const DELETE_IF: &str = "if redis.call('GET',KEYS[1])==ARGV[1] then \
    return redis.call('DEL',KEYS[1]) end return 0";

/// A script, so that no item is left without its TTL.
const APPEND: &str = "redis.call('APPEND',KEYS[1],ARGV[1]) \
    redis.call('PEXPIRE',KEYS[1],ARGV[2]) return redis.call('GET',KEYS[1])";

/// Ends in a `GET` because Lua would round the reply of `INCRBY` to a double.
const INCREMENT: &str = "redis.call('SET',KEYS[1],ARGV[1],'NX','PX',ARGV[2]) \
    redis.call('INCRBY',KEYS[1],ARGV[3]) return redis.call('GET',KEYS[1])";

/// Redis refuses a TTL that overflows when added to its clock.
const MAX_MILLIS: u128 = 1 << 62;

/// Errors that are about the server, not about one command.
const SERVER_FAULTS: [&str; 7] =
    ["READONLY", "LOADING", "MASTERDOWN", "BUSY", "NOAUTH", "MOVED", "CLUSTERDOWN"];

/// The answer to a command that is not to be sent.
pub(super) fn answer_unsent(op: &Op<'_>) -> Option<Reply> {
    op.rejection()
        .or_else(|| matches!(op.token()?, Token::Version { .. }).then_some(Reply::Refused))
}

/// The item that a conditional op is to find.
pub(super) fn expected<'a>(op: &Op<'a>) -> &'a [u8] {
    if let Some(Token::Content(item)) = op.token() { item } else { &[] }
}

pub(super) fn encode(op: &Op<'_>) -> Cmd {
    let plain = |name: &str, key| {
        let mut command = Cmd::with_capacity(2, op.size());
        command.arg(name).arg(key);
        command
    };
    let script = |source, key, first: &[u8]| {
        let mut command = plain("EVAL", source);
        command.arg(1).arg(key).arg(first);
        command
    };
    let expiry = |ttl: Option<Duration>| ttl.map(|ttl| ("PX", millis(ttl)));
    match *op {
        Op::Get { key } => plain("GET", key),
        Op::Set { key, value, ttl } => plain("SET", key).arg(value).arg(expiry(ttl)).take(),
        Op::Add { key, value, ttl } => {
            plain("SET", key).arg(value).arg("NX").arg(expiry(ttl)).take()
        }
        Op::Swap { key, value, ttl, .. } => {
            script(SWAP, key, expected(op)).arg(value).arg(expiry(ttl)).take()
        }
        Op::Delete { key } => plain("DEL", key),
        Op::DeleteIf { key, .. } => script(DELETE_IF, key, expected(op)),
        Op::Append { key, record, ttl } => script(APPEND, key, record).arg(millis(ttl)).take(),
        Op::Increment { key, by, initial, ttl } => {
            let mut command =
                script(INCREMENT, key, itoa::Buffer::new().format(initial).as_bytes());
            command.arg(millis(ttl)).arg(by).take()
        }
        Op::Publish { channel, message } => plain("PUBLISH", channel).arg(message).take(),
    }
}

pub(super) fn answer(op: &Op<'_>, value: Value) -> Result<Reply> {
    Ok(match (op, value) {
        (_, Value::ServerError(error)) if SERVER_FAULTS.contains(&error.code()) => {
            return Err(unavailable(error));
        }
        (Op::Publish { .. }, Value::Int(_)) => Reply::Done,
        (Op::Publish { channel, .. }, Value::ServerError(error)) => {
            tracing::warn!(channel, %error, "Redis refused to publish a message");
            Reply::Done
        }
        (_, Value::ServerError(error)) => Reply::Failed(error.to_string()),
        (Op::Get { .. } | Op::Append { .. } | Op::Increment { .. }, Value::BulkString(bytes)) => {
            let bytes = Bytes::from(bytes);
            Reply::Found(bytes.clone(), Token::Content(bytes))
        }
        (Op::Get { .. } | Op::Append { .. }, Value::Nil) => Reply::Missing,
        (Op::Set { .. } | Op::Add { .. } | Op::Swap { .. }, Value::Okay) => {
            Reply::Stored(Token::Content(Bytes::copy_from_slice(op.payload())))
        }
        (Op::Add { .. } | Op::Swap { .. }, Value::Nil) => Reply::Refused,
        (Op::Delete { .. } | Op::DeleteIf { .. }, Value::Int(1)) => Reply::Deleted,
        (Op::Delete { .. }, Value::Int(0)) => Reply::Missing,
        (Op::DeleteIf { .. }, Value::Int(0)) => Reply::Refused,
        _ => return Err(mismatch()),
    })
}

/// For a command that stands for several ops, and answers with a list.
pub(super) fn answer_all(ops: &[Op<'_>], value: Value) -> Result<Vec<Reply>> {
    match value {
        Value::Array(values) if values.len() == ops.len() => {
            ops.iter().zip(values).map(|(op, value)| answer(op, value)).collect()
        }
        error @ Value::ServerError(_) => ops.iter().map(|op| answer(op, error.clone())).collect(),
        _ => Err(mismatch()),
    }
}

/// Rounded up, and never zero, which Redis refuses.
pub(super) fn millis(ttl: Duration) -> u64 {
    ttl.as_nanos().div_ceil(1_000_000).clamp(1, MAX_MILLIS) as u64
}
