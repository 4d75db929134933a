//! A batch for one server. Starting a script costs the server as much as several plain commands,
//! so swaps and appends go as one.

use redis::{Pipeline, Value};

use super::command::{self, millis};
use crate::store::{Op, Reply, Result, mismatch};

/// Each key has three arguments: the expected item, the new one, and a TTL or what to do instead.
/// An append has its TTL first.
const WRITE_ALL: &str = "local r,call={},redis.pcall for i,k in ipairs(KEYS) do \
    local e,n,t=ARGV[3*i-2],ARGV[3*i-1],ARGV[3*i] \
    local v=t=='add' and call('APPEND',k,n) or call('GET',k) \
    if type(v)=='table' then r[i]=v elseif t=='add' then r[i]=call('PEXPIRE',k,e) \
    elseif v~=e then r[i]=t=='del' and 0 elseif t=='del' then r[i]=call('DEL',k) \
    elseif t=='forever' then r[i]=call('SET',k,n) else r[i]=call('SET',k,n,'PX',t) end end return r";

fn is_append(op: &Op<'_>) -> bool {
    matches!(op, Op::Append { .. })
}

fn are_one_script(ops: &[Op<'_>]) -> bool {
    let fits = |op| (is_append(op) || op.token().is_some()) && command::answer_unsent(op).is_none();
    !ops.is_empty() && ops.iter().all(fits)
}

pub(super) fn encode(ops: &[Op<'_>]) -> Pipeline {
    let mut pipeline = Pipeline::new();
    if !are_one_script(ops) {
        for op in ops.iter().filter(|op| command::answer_unsent(op).is_none()) {
            pipeline.add_command(command::encode(op));
        }
        return pipeline;
    }
    pipeline.cmd("EVAL").arg(WRITE_ALL).arg(ops.len());
    ops.iter().for_each(|op| _ = pipeline.arg(op.key()));
    for op in ops {
        match *op {
            Op::Append { record, ttl, .. } => pipeline.arg(millis(ttl)).arg(record).arg("add"),
            Op::Swap { value, ttl: Some(ttl), .. } => {
                pipeline.arg(command::expected(op)).arg(value).arg(millis(ttl))
            }
            Op::Swap { value, .. } => pipeline.arg(command::expected(op)).arg(value).arg("forever"),
            _ => pipeline.arg(command::expected(op)).arg("").arg("del"),
        };
    }
    // Outside the script, since Lua would copy and hash each item.
    if ops.iter().any(is_append) {
        pipeline.cmd("MGET");
        ops.iter().filter(|op| is_append(op)).for_each(|op| _ = pipeline.arg(op.key()));
    }
    pipeline
}

pub(super) fn answer(ops: &[Op<'_>], values: Vec<Value>) -> Result<Vec<Reply>> {
    let mut values = values.into_iter();
    if !are_one_script(ops) {
        let mut sent = |op| command::answer(op, values.next().ok_or_else(mismatch)?);
        let reply = |op| command::answer_unsent(op).map_or_else(|| sent(op), Ok);
        return ops.iter().map(reply).collect();
    }
    let mut outcomes = values.next().ok_or_else(mismatch)?;
    if let (Value::Array(outcomes), Some(Value::Array(items))) = (&mut outcomes, values.next()) {
        let appends = ops.iter().zip(outcomes).filter(|(op, _)| is_append(op));
        for ((_, outcome), item) in appends.zip(items) {
            if matches!(outcome, Value::Int(_)) {
                *outcome = item;
            }
        }
    }
    command::answer_all(ops, outcomes)
}
