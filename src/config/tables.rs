//! `[defaults]`, `[tables.<name>]` and `[triggers.<table>]`.

use std::collections::BTreeMap;

use super::{Checked, Given, Value, servers};
use crate::{Effects, Locking, Mode, TableOptions};

const KEYS: &[&str] = &[
    "ttl",
    "jitter",
    "max_rows",
    "locking",
    "initial_mode",
    "verify",
    "server_set",
    "shard_by",
    "sole_writer",
];

pub(super) fn options(
    value: &Value<'_>,
    base: TableOptions,
    servers: &servers::Settings,
) -> Checked<TableOptions> {
    let table = value.table(KEYS)?;
    Ok(base
        .given(table.get("ttl", Value::period)?, TableOptions::ttl)
        .given(table.get("jitter", Value::share)?, TableOptions::jitter)
        .given(table.get("max_rows", |rows| rows.integer(1..=1_000_000))?, TableOptions::max_rows)
        .given(table.get("locking", locking)?, TableOptions::locking)
        .given(table.get("initial_mode", mode)?, TableOptions::initial_mode)
        .given(table.get("verify", Value::share)?, TableOptions::verify)
        .given(table.get("server_set", |set| servers.set_name(set))?, TableOptions::server_set)
        .given(table.get("shard_by", column)?, TableOptions::shard_by)
        .given(table.get("sole_writer", Value::flag)?, |options, sole_writer| TableOptions {
            sole_writer,
            ..options
        }))
}

/// An empty name undoes the default.
fn column(value: &Value<'_>) -> Checked<String> {
    if value.text()?.is_empty() { Ok(String::new()) } else { value.name() }
}

pub(super) fn locking(value: &Value<'_>) -> Checked<Locking> {
    value.choice(&[
        ("optimistic", Locking::Optimistic),
        ("pessimistic", Locking::Pessimistic),
        ("none", Locking::None),
    ])
}

fn mode(value: &Value<'_>) -> Checked<Mode> {
    value.choice(&[
        ("off", Mode::Off),
        ("invalidate_only", Mode::InvalidateOnly),
        ("shadow", Mode::Shadow),
        ("on", Mode::On),
    ])
}

/// One table's triggers, each with the other tables that it writes.
pub(super) fn triggers(value: &Value<'_>) -> Checked<BTreeMap<String, Effects>> {
    value.map(|writes| writes.list(Value::name).map(Effects::tables))
}
