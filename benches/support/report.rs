//! The printed table and the JSON file.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::measure::Outcome;

pub(crate) struct Report {
    filter: String,
    cases: Vec<(String, Outcome)>,
    has_table: bool,
}

impl Report {
    pub(crate) fn new(filter: String) -> Self {
        Self { filter, cases: Vec::new(), has_table: false }
    }

    pub(crate) fn wants(&self, name: &str) -> bool {
        self.filter.split(',').any(|part| name.contains(part))
    }

    pub(crate) fn add(&mut self, name: String, outcome: Outcome) {
        if self.cases.is_empty() {
            println!("{:<36}{:>12}{:>12}{:>8}{:>8}", "case", "ours", "baseline", "ratio", "target");
        }
        let (ours, baseline) = (duration(outcome.ours_ns), duration(outcome.baseline_ns));
        let (ratio, target) = (outcome.ratio(), outcome.target);
        let verdict = if outcome.is_met() { "met" } else { "missed" };
        println!("{name:<36}{ours:>12}{baseline:>12}{ratio:>8.2}{target:>8.2}  {verdict}");
        self.cases.push((name, outcome));
    }

    /// Prints figures that are not times, and so have no target and no place in the JSON file.
    pub(crate) fn table(&mut self, table: &str) {
        println!("\n{table}");
        self.has_table = true;
    }

    pub(crate) fn finish(self, json: Option<&Path>) -> Result<(), String> {
        if self.cases.is_empty() && !self.has_table {
            return Err(format!("no case has `{}` in its name", self.filter));
        }
        let met = self.cases.iter().filter(|(_, outcome)| outcome.is_met()).count();
        println!("{met} of {} targets met", self.cases.len());
        let Some(path) = json else { return Ok(()) };
        let cases = self.cases.into_iter().map(|(name, outcome)| {
            (name, json!({ "ours_ns": outcome.ours_ns, "baseline_ns": outcome.baseline_ns }))
        });
        std::fs::write(path, format!("{:#}\n", Value::Object(cases.collect::<Map<_, _>>())))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))
    }
}

fn duration(ns: f64) -> String {
    match ns {
        ..1e3 => format!("{ns:.1} ns"),
        ..1e6 => format!("{:.1} µs", ns / 1e3),
        _ => format!("{:.2} ms", ns / 1e6),
    }
}
