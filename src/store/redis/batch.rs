//! A batch for one server, with as little Lua as it can take. Starting a script costs the server
//! as much as several plain commands.

use redis::{Pipeline, Value};

use super::command::{self, millis};
use crate::store::{Op, Reply, StoreError};

/// Each key has three arguments: the expected item, the new one, and a TTL or what to do instead.
const SWAP_ALL: &str = "local r={} for i,k in ipairs(KEYS) do \
    local t,v=ARGV[3*i],redis.pcall('GET',k) \
    if type(v)=='table' then r[i]=v elseif v~=ARGV[3*i-2] then r[i]=t=='del' and 0 \
    elseif t=='del' then r[i]=redis.pcall('DEL',k) \
    elseif t=='forever' then r[i]=redis.pcall('SET',k,ARGV[3*i-1]) \
    else r[i]=redis.pcall('SET',k,ARGV[3*i-1],'PX',t) end end return r";

/// Whether the ops go as one script.
fn are_swaps(ops: &[Op<'_>]) -> bool {
    !ops.is_empty()
        && ops.iter().all(|op| op.token().is_some() && command::answer_unsent(op).is_none())
}

pub(super) fn encode(ops: &[Op<'_>]) -> Pipeline {
    let mut pipeline = Pipeline::with_capacity(ops.len());
    if are_swaps(ops) {
        pipeline.cmd("EVAL").arg(SWAP_ALL).arg(ops.len());
        ops.iter().for_each(|op| _ = pipeline.arg(op.key()));
        for op in ops {
            pipeline.arg(command::expected(op)).arg(op.payload());
            match op {
                Op::Swap { ttl: Some(ttl), .. } => pipeline.arg(millis(*ttl)),
                Op::Swap { ttl: None, .. } => pipeline.arg("forever"),
                _ => pipeline.arg("del"),
            };
        }
        return pipeline;
    }
    for op in ops.iter().filter(|op| command::answer_unsent(op).is_none()) {
        match *op {
            // Others' commands may come between these, as they may on Memcached.
            Op::Append { key, record, ttl } => {
                pipeline.cmd("APPEND").arg(key).arg(record);
                pipeline.cmd("PEXPIRE").arg(key).arg(millis(ttl)).cmd("GET").arg(key)
            }
            _ => pipeline.add_command(command::encode(op)),
        };
    }
    pipeline
}

pub(super) fn answer(ops: &[Op<'_>], mut values: Vec<Value>) -> Result<Vec<Reply>, StoreError> {
    if are_swaps(ops) {
        return command::answer_all(ops, values.pop().ok_or_else(command::mismatch)?);
    }
    let mut values = values.into_iter();
    let mut next = || values.next().ok_or_else(command::mismatch);
    let answer = |op| match (command::answer_unsent(op), op) {
        (Some(reply), _) => Ok(reply),
        (None, Op::Append { .. }) => match (next()?, next()?, next()?) {
            (error @ Value::ServerError(_), ..) | (_, error @ Value::ServerError(_), _) => {
                command::answer(op, error)
            }
            (.., item) => command::answer(op, item),
        },
        (None, _) => command::answer(op, next()?),
    };
    ops.iter().map(answer).collect()
}
