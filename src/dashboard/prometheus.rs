//! `/metrics`: Prometheus' text format, version 0.0.4.

use std::fmt::{self, Formatter};

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::Dashboard;
use crate::observe::{Measure, Metrics, Sample};

pub(super) async fn answer(State(dashboard): State<Dashboard>) -> impl IntoResponse {
    let metrics = dashboard.remote.metrics();
    let text = fmt::from_fn(|f| write(&metrics, f)).to_string();
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

fn write(metrics: &Metrics, f: &mut Formatter<'_>) -> fmt::Result {
    let mut family = "";
    for sample @ Sample { name, help, measure, .. } in &metrics.samples {
        if std::mem::replace(&mut family, name) != *name {
            let kind = match measure {
                Measure::Counter(_) => "counter",
                Measure::Gauge(_) => "gauge",
                Measure::Histogram(_) => "histogram",
            };
            writeln!(f, "# HELP {name} {}\n# TYPE {name} {kind}", escaped(help))?;
        }
        let own = labels(sample, None);
        match measure {
            Measure::Counter(n) | Measure::Gauge(n) => writeln!(f, "{name}{own} {n}")?,
            Measure::Histogram(histogram) => {
                let bounded = histogram.buckets.iter();
                let bounded = bounded.map(|(bound, n)| (bound.as_secs_f64().to_string(), *n));
                for (bound, n) in bounded.chain([("+Inf".to_owned(), histogram.count)]) {
                    writeln!(f, "{name}_bucket{} {n}", labels(sample, Some(&bound)))?;
                }
                writeln!(f, "{name}_sum{own} {}", histogram.sum.as_secs_f64())?;
                writeln!(f, "{name}_count{own} {}", histogram.count)?;
            }
        }
    }
    Ok(())
}

fn labels(sample: &Sample, bound: Option<&str>) -> String {
    let own = sample.labels.iter().map(|(name, value)| (*name, value.as_str()));
    let pair = |(name, value)| format!("{name}=\"{}\"", escaped(value).replace('"', "\\\""));
    let pairs: Vec<_> = own.chain(bound.map(|bound| ("le", bound))).map(pair).collect();
    if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) }
}

fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\n', "\\n")
}
