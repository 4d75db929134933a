//! Writes results: JSON, or text whose colour and progress show only on a terminal.

use std::io::{self, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;
use rapidash::observe::printable;
use serde::Serialize;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

pub(crate) fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// Prints a result that one line of text can tell.
pub(crate) fn done(as_json: bool, value: &impl Serialize, line: &str) -> anyhow::Result<()> {
    if as_json { json(value) } else { Ok(writeln!(io::stdout(), "{}", printable(line))?) }
}

/// The name that JSON has for a mode or a health.
pub(crate) fn label(value: impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or_default().replace('_', "-")
}

/// Shows that work goes on, until it is dropped.
pub(crate) fn spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// Writes aligned columns under a heading.
pub(crate) fn table<const N: usize>(
    out: &mut impl Write,
    heading: [&str; N],
    rows: impl Iterator<Item = [(String, Style); N]>,
) -> io::Result<()> {
    let rows = rows.map(|row| row.map(|(text, style)| (printable(&text), style)));
    let rows: Vec<_> =
        [heading.map(|text| (text.to_owned(), BOLD))].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].0.chars().count()).max());
    for row in &rows {
        for (at, (text, style)) in row.iter().enumerate() {
            let width = if at + 1 == N { 0 } else { widths[at].unwrap_or(0) + 2 };
            write!(out, "{style}{text:width$}{style:#}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Unlike `eprintln!`, it does not panic if nobody reads standard error.
pub(crate) fn remark(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
