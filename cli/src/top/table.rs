//! A hot-key report as styled lines.

use anstyle::{AnsiColor, Style};
use rapidash::observe::printable;

use super::client::{Key, Report};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const HOT: Style = AnsiColor::Yellow.on_default();
const FAULT: Style = AnsiColor::Red.on_default();
const BAR: usize = 10;

pub(super) fn draw(url: &str, report: &Report) -> Vec<String> {
    let mut lines =
        vec![format!("{BOLD}{url}{BOLD:#}  {DIM}{}{DIM:#}", printable(&report.timestamp))];
    if report.keys.is_empty() {
        lines.push("No key has been read from a cache server lately.".to_owned());
        return lines;
    }
    let summary = format!(
        "{} of {} ranked keys, {} recent reads, hot from {}",
        report.keys.len(),
        grouped(report.total_keys),
        grouped(report.total_count),
        grouped(report.threshold),
    );
    // The key comes last, so that a long one pushes nothing aside.
    let head = format!("RANK        READS   SHARE {:BAR$}  HOT  TREND    SOURCE    KEY", "");
    lines.extend([summary, String::new(), format!("{DIM}{head}{DIM:#}")]);
    let most = report.keys.iter().map(|key| key.count).max().unwrap_or(0);
    lines.extend(report.keys.iter().map(|key| row(key, most, report.total_count)));
    lines
}

fn row(key: &Key, most: u64, total: u64) -> String {
    let share_of = |whole: u64| key.count as f64 / whole.max(key.count).max(1) as f64;
    let bar = "━".repeat((share_of(most) * BAR as f64).ceil() as usize);
    let (style, hot) = if key.hot { (HOT, "hot") } else { (DIM, "-") };
    format!(
        "{:>4} {:>12} {:>6.1}% {style}{bar:BAR$}  {hot:3}{style:#}  {:7}  {:8}  {}",
        key.rank,
        grouped(key.count),
        100.0 * share_of(total),
        printable(&key.trend),
        printable(&key.source),
        printable(&key.key),
    )
}

pub(super) fn fault(error: &anyhow::Error) -> String {
    format!("{FAULT}Trying again: {error}{FAULT:#}")
}

fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}
