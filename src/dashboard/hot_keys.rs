//! `/hot-keys`: the detector's report, in the shape of KeyFlare's API.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::Dashboard;
use crate::hot_keys::{HotKey, Report, Source, Trend};

/// A report may have 10,000 keys of 1,000 points each, which is too much for one reply.
const MAX_SERIES: usize = 100;

struct Parameters {
    limit: usize,
    include_timeseries: bool,
    timeseries_points: usize,
}

impl Parameters {
    fn parse(query: &str) -> Result<Self, String> {
        let mut all = Self { limit: 100, include_timeseries: false, timeseries_points: 50 };
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let wrong = |fix| format!("{name} is {value:?}; give {fix}");
            let count = || {
                let count = value.parse().ok().filter(|&count: &usize| count > 0);
                count.ok_or_else(|| wrong("a whole number from 1"))
            };
            match &*name {
                "limit" | "include_timeseries" | "timeseries_points" if value.is_empty() => {}
                "limit" => all.limit = count()?,
                "timeseries_points" => all.timeseries_points = count()?,
                "include_timeseries" => {
                    all.include_timeseries = value.parse().map_err(|_| wrong("true or false"))?;
                }
                _ => {
                    return Err(format!(
                        "{name:?} is not a parameter; use limit, include_timeseries or timeseries_points"
                    ));
                }
            }
        }
        Ok(all)
    }
}

pub(super) async fn answer(
    State(dashboard): State<Dashboard>,
    RawQuery(query): RawQuery,
) -> Result<Json<Value>, (StatusCode, Json<Value>)> {
    let asked = Parameters::parse(&query.unwrap_or_default())
        .map_err(|error| (StatusCode::BAD_REQUEST, Json(json!({ "error": error }))))?;
    let mut report = dashboard.remote.hot_keys();
    let ranked = report.keys.len();
    report.keys.truncate(asked.limit);
    let mut reply = json!({
        "timestamp": timestamp(SystemTime::now()),
        "top_k": ranked,
        "total_keys": ranked,
        "query_limit": asked.limit,
        "actual_limit": report.keys.len(),
        "total_count": report.total,
        "threshold": report.threshold,
        "keys": report.keys.iter().map(describe).collect::<Value>(),
    });
    if asked.include_timeseries {
        reply["time_series"] = time_series(&report, asked.timeseries_points);
    }
    Ok(Json(reply))
}

pub(super) fn describe(key: &HotKey) -> Value {
    json!({
        "key": key.key,
        "count": key.count,
        "rank": key.rank,
        "first_seen": timestamp(key.first_seen),
        "last_seen": timestamp(key.last_seen),
        "trend": match key.trend {
            Trend::New => "new",
            Trend::Rising => "rising",
            Trend::Steady => "stable",
            Trend::Falling => "falling",
        },
        "hot": key.hot,
        "source": match key.source {
            Source::Rows => "rows",
            Source::Keyspace => "keyspace",
            Source::Value => "value",
        },
    })
}

/// The last windows, oldest first.
fn time_series(report: &Report, points: usize) -> Value {
    let interval = match report.series.as_slice() {
        [.., before, last] => last.end.duration_since(before.end).unwrap_or_default().as_secs_f64(),
        _ => 0.0,
    };
    let windows = report.series.iter().rev().enumerate().take(points).rev();
    let describe = |(age, window): (usize, &crate::hot_keys::Point)| {
        let mut reads = BTreeMap::<&str, u64>::new();
        for key in report.keys.iter().take(MAX_SERIES) {
            // Masked keys can share a name.
            *reads.entry(&key.key).or_default() +=
                key.series.iter().nth_back(age).map_or(0, |point| point.reads);
        }
        let rate = |reads: u64| if interval > 0.0 { reads as f64 / interval } else { 0.0 };
        let rates: BTreeMap<_, _> = reads.iter().map(|(key, &reads)| (key, rate(reads))).collect();
        json!({ "timestamp": timestamp(window.end), "interval": interval, "keys": reads, "rates": rates })
    };
    windows.map(describe).collect()
}

fn timestamp(time: SystemTime) -> String {
    // humantime panics outside the years 1970 to 9999.
    let latest = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, latest)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_series_has_a_bounded_number_of_keys() {
        use std::time::Duration;

        use crate::hot_keys::{Detector, HotKeyOptions};

        let (clock, window) = (crate::Clock::manual(), Duration::from_secs(10));
        let options = HotKeyOptions::default().sample(1).top(2 * MAX_SERIES).window(window);
        let detector = Detector::with_clock(options, clock.clone()).unwrap();
        for read in 0..8 * (MAX_SERIES + 1) {
            detector.record((read / 8).to_string());
        }
        clock.advance(window);
        let report = detector.report();
        let series = time_series(&report, 1);
        assert_eq!(report.keys.len(), MAX_SERIES + 1);
        assert_eq!(series[0]["keys"].as_object().unwrap().len(), MAX_SERIES);
    }
}
