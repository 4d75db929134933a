//! `/snapshot`: all that the page draws, in one reply. `page/model.js` declares the same shape.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Dashboard, hot_keys};
use crate::hot_keys::{HotKey, Report};
use crate::observe::{Measure, Metrics, Sample, names};
use crate::{BreakerState, ChangeLogStatus, Health, ServerStatus};

const KEYS: usize = 100;
const POINTS: usize = 30;

pub(super) async fn answer(State(dashboard): State<Dashboard>) -> Json<Value> {
    let metrics = dashboard.remote.metrics();
    let status = dashboard.status.as_ref().map(|status| status());
    let servers = status.as_ref().map_or_else(|| servers_in(&metrics), |it| it.servers.clone());
    Json(json!({
        "instance": dashboard.instance,
        "seconds": dashboard.started.elapsed().as_secs_f64(),
        "current": status.as_ref().is_none_or(|status| status.current),
        "log": status.and_then(|status| status.change_log).as_ref().map(change_log),
        "reads": reads(&metrics),
        "servers": servers.iter().map(|status| server(status, &metrics)).collect::<Value>(),
        "database": named(&metrics, names::DATABASE_SECONDS.name).next().map(latency),
        "ranking": ranking(&dashboard.remote.hot_keys()),
    }))
}

fn change_log(log: &ChangeLogStatus) -> Value {
    json!({ "records": log.records, "backlog": log.has_backlog, "lag": log.lag.as_secs_f64() })
}

fn named<'a>(metrics: &'a Metrics, name: &'a str) -> impl Iterator<Item = &'a Sample> {
    metrics.samples.iter().filter(move |sample| sample.name == name)
}

#[derive(Default, Serialize)]
struct Reads<'a> {
    table: &'a str,
    index: &'a str,
    level: &'a str,
    hits: u64,
    misses: u64,
    /// By reason.
    bypasses: BTreeMap<&'a str, u64>,
}

/// The indexes that have been read.
fn reads(metrics: &Metrics) -> Vec<Reads<'_>> {
    let mut all = BTreeMap::new();
    for name in [names::HITS.name, names::MISSES.name, names::BYPASSES.name] {
        for sample in named(metrics, name) {
            let Measure::Counter(count @ 1..) = sample.measure else { continue };
            let id @ [table, index, level] = ["table", "index", "level"].map(|l| sample.label(l));
            let reads = all.entry(id).or_insert(Reads { table, index, level, ..Reads::default() });
            if name == names::HITS.name {
                reads.hits = count;
            } else if name == names::MISSES.name {
                reads.misses = count;
            } else {
                reads.bypasses.insert(sample.label("reason"), count);
            }
        }
    }
    all.into_values().collect()
}

/// What the gauges tell of a remote's servers. Only a cache's own remote has health gauges.
fn servers_in(metrics: &Metrics) -> Vec<ServerStatus> {
    let status = |breaker: &Sample| {
        let name = breaker.label("server");
        let states = named(metrics, names::HEALTH.name).filter(|s| s.label("server") == name);
        let health = match states.max_by_key(|state| state.measure == Measure::Gauge(1)) {
            // It has left the ring.
            Some(state) if state.measure == Measure::Gauge(0) => return None,
            Some(state) if state.label("state") == "fenced" => Health::Fenced,
            Some(state) if state.label("state") == "warming" => Health::Warming,
            _ => Health::Up,
        };
        let is_open = breaker.measure == Measure::Gauge(1);
        let breaker = if is_open { BreakerState::Open } else { BreakerState::Closed };
        Some(ServerStatus { name: name.to_owned(), health, breaker })
    };
    named(metrics, names::BREAKER_OPEN.name).filter_map(status).collect()
}

fn server(status: &ServerStatus, metrics: &Metrics) -> Value {
    let mut timers = named(metrics, names::SERVER_SECONDS.name);
    json!({
        "name": status.name,
        "health": status.health,
        "breaker": match status.breaker {
            BreakerState::Closed => "closed",
            BreakerState::Open => "open",
            BreakerState::HalfOpen => "half open",
        },
        "errors": metrics.sum(names::SERVER_ERRORS.name, &[("server", &status.name)]),
        "latency": timers.find(|timer| timer.label("server") == status.name).map(latency),
    })
}

fn latency(sample: &Sample) -> Value {
    let Measure::Histogram(histogram) = &sample.measure else { return Value::Null };
    let buckets = histogram.buckets.iter().map(|(bound, n)| json!([bound.as_secs_f64(), n]));
    json!({ "count": histogram.count, "buckets": buckets.collect::<Value>() })
}

fn ranking(report: &Report) -> Value {
    let describe = |key: &HotKey| {
        let mut described = hot_keys::describe(key);
        described["series"] = key.series.iter().rev().take(POINTS).rev().map(|p| p.reads).collect();
        described
    };
    json!({
        "total": report.total,
        "threshold": report.threshold,
        "hot": report.keys.iter().filter(|key| key.hot).count(),
        "keys": report.keys.iter().take(KEYS).map(describe).collect::<Value>(),
    })
}
