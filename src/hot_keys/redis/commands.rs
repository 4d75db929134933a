//! What a Redis command may do to keys. One that is not listed may write any of its arguments.

use redis::{Arg, Cmd};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// `GET`, the one command that is shared and copied.
    Get,
    ReadsFirst,
    ReadsAll,
    WritesFirst,
    WritesAny,
    /// It may write keys that it does not name.
    WritesUnnamed,
    Watch,
    Unwatch,
    Multi,
    /// `EXEC` or `DISCARD`.
    End,
    /// From now on its reads may differ from other connections'.
    Select,
    Nothing,
}

pub(super) fn words(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command
        .args_iter()
        .filter_map(|arg| if let Arg::Simple(word) = arg { Some(word) } else { None })
}

pub(super) fn effect(command: &Cmd) -> Effect {
    let mut name = smallvec::SmallVec::<[u8; 24]>::from(words(command).next().unwrap_or_default());
    name.make_ascii_uppercase();
    match str::from_utf8(&name).unwrap_or_default() {
        "GET" if command.args_iter().len() == 2 && !command.is_no_response() => Effect::Get,
        "MGET" | "EXISTS" | "TOUCH" | "SINTER" | "SUNION" | "SDIFF" => Effect::ReadsAll,
        "GET" | "GETRANGE" | "STRLEN" | "GETBIT" | "BITCOUNT" | "TTL" | "PTTL" | "TYPE"
        | "HGET" | "HMGET" | "HGETALL" | "HEXISTS" | "HKEYS" | "HVALS" | "HLEN" | "HSCAN"
        | "LINDEX" | "LLEN" | "LRANGE" | "SCARD" | "SISMEMBER" | "SMISMEMBER" | "SMEMBERS"
        | "SRANDMEMBER" | "SSCAN" | "ZCARD" | "ZCOUNT" | "ZRANGE" | "ZRANGEBYSCORE"
        | "ZREVRANGE" | "ZRANK" | "ZREVRANK" | "ZSCORE" | "ZSCAN" | "XLEN" | "XRANGE"
        | "JSON.GET" => Effect::ReadsFirst,
        "SET" | "SETEX" | "PSETEX" | "SETNX" | "GETSET" | "GETDEL" | "GETEX" | "APPEND"
        | "INCR" | "INCRBY" | "DECR" | "DECRBY" | "EXPIRE" | "PEXPIRE" | "HSET" | "HDEL"
        | "LPUSH" | "RPUSH" | "SADD" | "SREM" | "ZADD" | "ZREM" | "XADD" => Effect::WritesFirst,
        "FLUSHDB" | "FLUSHALL" | "SWAPDB" | "EVAL" | "EVALSHA" | "FCALL" => Effect::WritesUnnamed,
        "WATCH" => Effect::Watch,
        "UNWATCH" => Effect::Unwatch,
        "MULTI" => Effect::Multi,
        "EXEC" | "DISCARD" => Effect::End,
        "SELECT" | "RESET" | "AUTH" | "HELLO" => Effect::Select,
        "CLIENT"
            if words(command).nth(1).is_some_and(|it| it.eq_ignore_ascii_case(b"TRACKING")) =>
        {
            Effect::Select
        }
        "PING" | "ECHO" | "INFO" | "PUBLISH" | "SCAN" | "KEYS" | "DBSIZE" | "TIME" | "CLIENT"
        | "CONFIG" | "CLUSTER" | "SCRIPT" => Effect::Nothing,
        _ => Effect::WritesAny,
    }
}
