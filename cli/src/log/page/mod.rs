//! Writes the log as one page that needs nothing else.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rapidash::observe::{Step, printable};
use serde::Serialize;
use serde_json::Value as Json;

use super::input::Input;
use super::summary::Summary;

/// A step takes up to two rows, and Firefox lays out nothing taller than 17 million pixels.
const MAX_STEPS: usize = 200_000;
const MAX_TEXT: usize = 128 << 20;

const HTML: &str = include_str!("page.html");
const STYLE: &str = concat!(include_str!("page.css"), include_str!("diagram.css"));
const SCRIPT: &str = concat!(
    include_str!("format.js"),
    include_str!("steps.js"),
    include_str!("summary.js"),
    include_str!("details.js"),
    include_str!("diagram.js"),
    include_str!("main.js"),
);

/// A step's line, start, duration, two lanes and count, and the places of its texts.
type Packed = (u64, u64, u64, u8, u8, Option<u64>, [usize; 14]);

/// The steps, with each distinct text stored once. `steps.js` reads them back.
#[derive(Default)]
pub(super) struct Page {
    steps: Vec<Packed>,
    texts: HashMap<String, usize>,
    bytes: usize,
}

impl Page {
    pub(super) fn add(&mut self, line: u64, step: &Step) {
        if self.steps.len() >= MAX_STEPS || self.bytes >= MAX_TEXT {
            return;
        }
        // Items become text here, since JavaScript would round a 64-bit id. Line ends and tabs
        // can part them, as `printable` leaves none.
        let texts = [
            printable(&step.tx),
            printable(&step.task),
            printable(&step.command),
            printable(&step.outcome),
            printable(&step.reason),
            printable(&step.level),
            printable(&step.table),
            printable(&step.index),
            printable(&step.server),
            printable(&step.sql),
            lines(step.outcomes.iter().map(|(word, keys)| format!("{}\t{keys}", printable(word)))),
            lines(step.keys.iter().map(|key| printable(key))),
            lines(step.arguments.iter().map(shown)),
            lines(step.values.iter().map(cells)),
        ];
        let texts = texts.map(|text| {
            let next = self.texts.len();
            *self.texts.entry(text).or_insert_with_key(|text| {
                self.bytes += text.len();
                next
            })
        });
        self.steps.push((
            line,
            step.at,
            step.us,
            step.from as u8,
            step.to as u8,
            step.count,
            texts,
        ));
    }

    pub(super) fn len(&self) -> u64 {
        self.steps.len() as u64
    }

    pub(super) fn write(&self, out: &Path, name: &str, summary: &Summary) -> Result<()> {
        #[derive(Serialize)]
        struct Data<'a, S> {
            name: &'a str,
            summary: &'a Summary,
            texts: Vec<&'a str>,
            steps: S,
        }
        let mut texts = vec![""; self.texts.len()];
        self.texts.iter().for_each(|(text, &place)| texts[place] = text);
        // A page gets passed around, and the log's folder is no business of its readers.
        let name = name.rsplit(std::path::MAIN_SEPARATOR).next().unwrap_or(name);
        let data = serde_json::to_string(&Data { name, summary, texts, steps: &self.steps })?;
        // With no `<`, nothing in the data can end its element. It goes in last, to stay as it is.
        let html = HTML.replacen("/*style*/", STYLE, 1).replacen("/*script*/", SCRIPT, 1);
        let html = html.replacen("/*data*/", &data.replace('<', "\\u003c"), 1);

        let mut options = File::options();
        // It holds whatever the log does.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create(true).truncate(true).open(out);
        let written = file.and_then(|mut file| file.write_all(html.as_bytes()));
        written.with_context(|| format!("writing {}", out.display()))
    }
}

/// Refuses to write over the input, or over anything but a page.
pub(super) fn check_target(out: &Path, input: &Input) -> Result<()> {
    #[cfg(unix)]
    let identity = |path: &Path| {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
    };
    #[cfg(not(unix))]
    let identity = |path: &Path| fs::canonicalize(path).ok();
    let is_input = identity(out).is_some_and(|out| Some(out) == identity(&input.path));
    // The input may also come from it through a pipe, or it may be a compressed or newer log.
    let mut start = Vec::new();
    let is_log = out.is_file()
        && File::open(out).and_then(|file| file.take(9).read_to_end(&mut start)).is_ok()
        && !b"<!doctype".starts_with(&start.to_ascii_lowercase());
    let folder = out.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    ensure!(
        folder.is_dir() && !out.is_dir(),
        "cannot write {}; name a file in a folder that exists",
        out.display()
    );
    ensure!(
        !is_input && !is_log,
        "the page would overwrite the log or other file {}; name the page first, as in: \
         rapidash log --html log.html access.jsonl",
        out.display()
    );
    Ok(())
}

fn lines(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join("\n")
}

fn shown(value: &Json) -> String {
    printable(&value.to_string())
}

/// A row as its columns' names and values in turn, or any other value alone.
fn cells(value: &Json) -> String {
    let Some(row) = value.as_object().filter(|row| !row.is_empty()) else { return shown(value) };
    let cells = row.iter().flat_map(|(name, value)| [printable(name), shown(value)]);
    cells.collect::<Vec<_>>().join("\t")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_takes_no_step_once_its_text_is_at_the_limit() {
        let mut step = crate::log::missed_select();
        step.sql = "x".repeat(100);
        let mut page = Page { bytes: MAX_TEXT - 100, ..Page::default() };
        (0..2).for_each(|line| page.add(line, &step));
        assert_eq!(page.len(), 1);
    }
}
