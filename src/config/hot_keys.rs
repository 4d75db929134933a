//! `[hot_keys]`.

use super::value::{HOUR, MILLISECOND};
use super::{Checked, Given, Table, Value};
use crate::hot_keys::{HotKeyOptions, Keys, LocalCopy};

const KEYS: &[&str] = &[
    "error_rate",
    "top",
    "window",
    "decay",
    "threshold",
    "sample",
    "history",
    "share_reads",
    "local_copies",
    "splits",
];
const VALUES: &[&str] = &["key", "pattern", "keyspace"];
const ROWS: &[&str] = &["table", "rows"];

pub(super) fn read(value: &Value<'_>) -> Checked<HotKeyOptions> {
    type Options = HotKeyOptions;
    let table = value.table(KEYS)?;
    let mut options = Options::default()
        .given(table.get("error_rate", |rate| rate.real(0.000_01..=0.1))?, Options::error_rate)
        .given(table.get("top", |top| top.integer(1..=10_000))?, Options::top)
        .given(table.get("window", |w| w.duration(10 * MILLISECOND..=HOUR))?, Options::window)
        .given(table.get("decay", below_one)?, Options::decay)
        .given(table.get("threshold", |count| count.integer(1..=1 << 40))?, Options::threshold)
        .given(table.get("sample", |sample| sample.integer(1..=1024))?, Options::sample)
        .given(table.get("history", |history| history.integer(2..=1000))?, Options::history)
        .given(table.get("share_reads", Value::flag)?, Options::share_reads);
    for (keys, copy) in table.list("local_copies", local_copy)? {
        options = options.local_copy(keys, copy);
    }
    for (keys, servers) in table.list("splits", split)? {
        options = options.split(keys, servers);
    }
    options.fault().map_or(Ok(options), |fault| Err(value.fault(format!("is wrong: {fault}"))))
}

fn below_one(value: &Value<'_>) -> Checked<f64> {
    value.real(0.0..=0.999)
}

fn local_copy(value: &Value<'_>) -> Checked<(Keys, LocalCopy)> {
    let own = &["stale_for_up_to", "jitter", "capacity", "refresh_ahead"];
    let table = value.table(&[VALUES, ROWS, own].concat())?;
    let ttl = table.require("stale_for_up_to", |ttl| ttl.duration(MILLISECOND..=HOUR))?;
    let ahead = table.get("refresh_ahead", |ahead| match ahead.delay()? {
        margin if margin < ttl => Ok(margin),
        _ => Err(ahead.fault("must be shorter than `stale_for_up_to`")),
    })?;
    let copy = LocalCopy::stale_for_up_to(ttl)
        .given(table.get("jitter", below_one)?, LocalCopy::jitter)
        .given(table.get("capacity", |most| most.integer(1..=100_000))?, LocalCopy::capacity)
        .given(ahead, LocalCopy::refresh_ahead);
    Ok((keys(value, &table, &[VALUES, ROWS].concat())?, copy))
}

fn split(value: &Value<'_>) -> Checked<(Keys, usize)> {
    let table = value.table(&[VALUES, &["servers"]].concat())?;
    Ok((keys(value, &table, VALUES)?, table.require("servers", |count| count.integer(2..=64))?))
}

fn keys(policy: &Value<'_>, table: &Table<'_>, allowed: &[&str]) -> Checked<Keys> {
    let given = [
        table.get("key", Value::text)?.map(Keys::key),
        table.get("pattern", Value::text)?.map(Keys::pattern),
        table.get("keyspace", Value::name)?.map(Keys::keyspace),
        table.get("table", Value::name)?.map(Keys::table),
        table.get("rows", Value::text)?.map(Keys::rows),
    ];
    let mut given = given.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(keys), None) => Ok(keys),
        _ => Err(policy.fault(format!("needs exactly one of `{}`", allowed.join("`, `")))),
    }
}
