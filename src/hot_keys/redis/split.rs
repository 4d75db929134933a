//! Splitting by key names, which a cluster or a proxy spreads over its servers. The protocol is that
//! of the library's own split values.

use redis::aio::ConnectionLike;
use redis::{Cmd, RedisResult, Value, cmd};
use xxhash_rust::xxh3::xxh3_64;

use crate::hot_keys::split::{COPY_TTL, SplitCopy, new_lease};

const SWAP: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then \
                    redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end";

/// Its hash tag comes first, so that any in the key itself does not keep the copies in one slot.
fn copy_key(key: &[u8], copy: usize) -> Vec<u8> {
    [format!("rd-copy:{{{:x}.{copy}}}:", xxh3_64(key)).as_bytes(), key].concat()
}

pub(super) async fn read(
    connection: &mut impl ConnectionLike,
    get: &Cmd,
    key: &[u8],
    ways: usize,
) -> RedisResult<Value> {
    let copy = fastrand::usize(..ways);
    if copy == 0 {
        return connection.req_packed_command(get).await;
    }
    let (key, ttl) = (copy_key(key, copy), COPY_TTL.as_millis() as u64);
    match connection.req_packed_command(cmd("GET").arg(&key)).await {
        Ok(Value::BulkString(item)) => match SplitCopy::parse(&item) {
            SplitCopy::Value(value) => return Ok(Value::BulkString(value.to_vec())),
            SplitCopy::Absent => return Ok(Value::Nil),
            SplitCopy::Leased => return connection.req_packed_command(get).await,
        },
        Ok(Value::Nil) => {}
        _ => return connection.req_packed_command(get).await,
    }
    let (lease, mut take) = (new_lease(), cmd("SET"));
    take.arg(&key).arg(&lease).arg("NX").arg("PX").arg(ttl);
    let leased = matches!(connection.req_packed_command(&take).await, Ok(Value::Okay));
    let reply = connection.req_packed_command(get).await?;
    let item = match &reply {
        Value::BulkString(value) if leased => SplitCopy::item(Some(value)),
        Value::Nil if leased => SplitCopy::item(None),
        _ => return Ok(reply),
    };
    let mut swap = cmd("EVAL");
    swap.arg(SWAP).arg(1).arg(&key).arg(&lease).arg(item).arg(ttl);
    // A copy that is not filled only sends its readers to the key itself.
    let _ = connection.req_packed_command(&swap).await;
    Ok(reply)
}

/// One command for each copy, as a cluster takes no command or pipeline across slots.
pub(super) async fn delete_copies(
    connection: &mut impl ConnectionLike,
    key: &[u8],
    ways: usize,
) -> RedisResult<()> {
    let mut outcome = Ok(());
    for copy in 1..ways {
        let deleted = cmd("DEL").arg(copy_key(key, copy)).exec_async(connection).await;
        outcome = outcome.and(deleted);
    }
    outcome
}
