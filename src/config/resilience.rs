//! `[breaker]` and `[retry]`.

use super::{Checked, Given, Value};
use crate::{Breaker, Retry};

const MOST_CALLS: u32 = 1_000_000;
const BREAKER: &[&str] = &[
    "enabled",
    "failure_rate",
    "slow_calls",
    "count_window",
    "time_window",
    "minimum_calls",
    "open_duration",
    "half_open_calls",
];

pub(super) fn breaker(value: &Value<'_>) -> Checked<Breaker> {
    let table = value.table(BREAKER)?;
    if table.get("enabled", Value::flag)? == Some(false) {
        table.forbid(&BREAKER[1..], "with `enabled = false`")?;
        return Ok(Breaker::disabled());
    }
    let calls = |key| table.get(key, |calls| calls.integer(1..=MOST_CALLS));
    let time_window = table.get("time_window", Value::period)?;
    if time_window.is_some() {
        table.forbid(&["count_window"], "beside `time_window`")?;
    }
    let slow = table.get("slow_calls", |slow| {
        let slow = slow.table(&["duration", "rate"])?;
        Ok((slow.require("duration", Value::period)?, slow.require("rate", Value::share)?))
    })?;
    Ok(Breaker::new()
        .given(table.get("failure_rate", Value::share)?, Breaker::failure_rate)
        .given(slow, |breaker, (duration, rate)| breaker.slow_calls(duration, rate))
        .given(calls("count_window")?, Breaker::count_window)
        .given(time_window, Breaker::time_window)
        .given(calls("minimum_calls")?, Breaker::minimum_calls)
        .given(table.get("open_duration", Value::period)?, Breaker::open_duration)
        .given(calls("half_open_calls")?, Breaker::half_open_calls))
}

pub(super) fn retry(value: &Value<'_>) -> Checked<Retry> {
    let table = value.table(&["attempts", "backoff"])?;
    let backoff = table.get("backoff", |backoff| {
        let bounds = backoff.table(&["first", "longest"])?;
        let (first, longest) =
            (bounds.require("first", Value::delay)?, bounds.require("longest", Value::delay)?);
        if first > longest {
            return Err(backoff.fault("has `first` above `longest`; swap them"));
        }
        Ok((first, longest))
    })?;
    Ok(Retry::default()
        .given(table.get("attempts", |attempts| attempts.integer(1..=u32::MAX))?, Retry::attempts)
        .given(backoff, |retry, (first, longest)| retry.backoff(first, longest)))
}
