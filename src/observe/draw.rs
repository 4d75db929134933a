//! A step as a line for the console.

use serde_json::Value as Json;

use super::{Lane, Step};

/// The most characters of a statement, of the keys, of the arguments and of the values.
const MAX_PART: usize = 96;

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const MAGENTA: &str = "35";
const CYAN: &str = "36";

impl Step {
    /// The names of the columns that [`draw`](Self::draw) fills.
    pub const HEADER: &str =
        "time (UTC)    tx         app    stash    cache    db  command    outcome      took  about";

    /// The step as one line of lanes and an arrow, with no line end. Control characters in it are
    /// escaped, so the only terminal codes are those for `colour`.
    pub fn draw(&self, colour: bool) -> String {
        let paint = |code: &str, text: &str| match colour && !code.is_empty() {
            true => format!("\x1b[{code}m{text}\x1b[0m"),
            false => text.to_owned(),
        };
        let tone = match &*self.outcome {
            "hit" | "found" => GREEN,
            "miss" | "missing" | "stale" | "mixed" | "refused" => YELLOW,
            "bypass" => MAGENTA,
            "failed" => RED,
            _ => "",
        };
        // The end of an id tells it from its neighbours, and finds it in the file.
        let tx = printable(&self.tx);
        let tx = &tx[tx.char_indices().nth_back(8).map_or(0, |(at, _)| at)..];
        let weight = if self.from == Lane::App { BOLD } else { DIM };
        let mut columns = vec![
            paint(DIM, &format!("{}  {tx:9}", clock(self.at))),
            paint(weight, &lanes(self.from, self.to)),
            paint(weight, &format!("{:9}", short(&self.command))),
            paint(tone, &format!("{:8}", short(&self.outcome))),
            format!("{:>7}", duration(self.us)),
        ];
        let about = self.about(tone).into_iter().filter(|(_, text)| !text.is_empty());
        columns.extend(about.map(|(code, text)| paint(code, &short(&text))));
        columns.join("  ")
    }

    /// What follows the columns, with the colour of each part.
    fn about(&self, tone: &'static str) -> [(&'static str, String); 8] {
        let list = |sign: &str, items: &[Json]| match items {
            [] => String::new(),
            _ => format!("{sign} {}", joined(items.iter().map(Json::to_string))),
        };
        let count = match self.count {
            Some(count) if self.command == "dropped" => format!("{count} steps are missing here"),
            Some(count @ 2..) if !self.keys.is_empty() => format!("{count} keys"),
            Some(1) if self.keys.is_empty() => "1 row".to_owned(),
            Some(count) if self.keys.is_empty() => format!("{count} rows"),
            _ => String::new(),
        };
        [
            (tone, self.reason.clone()),
            (tone, joined(self.outcomes.iter().map(|(outcome, keys)| format!("{keys} {outcome}")))),
            (CYAN, self.table.clone()),
            ("", self.gist()),
            ("", self.keys.join(" ")),
            (CYAN, list("←", &self.arguments)),
            (DIM, count),
            (DIM, list("=", &self.values)),
        ]
    }

    /// The statement without its list of columns, which would push the conditions off the line.
    fn gist(&self) -> String {
        match self.sql.strip_prefix("SELECT ").and_then(|rest| rest.split_once(" FROM ")) {
            // The line has named the command and the table.
            Some((_, rest)) if !self.table.is_empty() => {
                rest.split_once(' ').map_or("", |(_, clauses)| clauses).to_owned()
            }
            Some((columns, rest)) if columns.contains(',') => format!("SELECT … FROM {rest}"),
            _ => self.sql.clone(),
        }
    }
}

/// The two lanes that take part are named, so that a line can be read without the header.
fn lanes(from: Lane, to: Lane) -> String {
    const LANES: [(&str, &str, &str); 4] = [
        ("app", " │ ", "─┼─"),
        ("stash", "  │  ", "──┼──"),
        ("cache", "  │  ", "──┼──"),
        ("db", "│ ", "┼─"),
    ];
    let (from, to) = (from as usize, to as usize);
    let crossed = from.min(to)..from.max(to);
    let mut drawn = String::new();
    for (lane, (name, idle, passed)) in LANES.into_iter().enumerate() {
        let named = |lane| lane == from || lane == to;
        drawn += match crossed.contains(&lane) {
            _ if named(lane) => name,
            true => passed,
            false => idle,
        };
        drawn += match (named(lane), named(lane + 1)) {
            _ if lane + 1 == LANES.len() => "",
            _ if !crossed.contains(&lane) => "    ",
            (true, true) if from < to => " ─▶ ",
            (true, true) => " ◀─ ",
            (true, false) if from < to => " ───",
            (true, false) => " ◀──",
            (false, true) if from < to => "──▶ ",
            (false, true) => "─── ",
            (false, false) => "────",
        };
    }
    drawn
}

fn clock(micros: u64) -> String {
    let (seconds, millis) = (micros / 1_000_000, micros / 1000 % 1000);
    format!("{:02}:{:02}:{:02}.{millis:03}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

fn duration(micros: u64) -> String {
    match micros {
        ..1000 => format!("{micros} µs"),
        1000..99_950 => format!("{:.1} ms", micros as f64 / 1e3),
        99_950..1_000_000 => format!("{:.0} ms", micros as f64 / 1e3),
        _ => format!("{:.1} s", micros as f64 / 1e6),
    }
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn short(text: &str) -> String {
    match text.char_indices().nth(MAX_PART) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// `text` with its control characters escaped, so that a terminal shows it as text.
pub fn printable(text: &str) -> String {
    // Those that reorder text could disguise the rest of the line.
    let is_code =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_code(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
