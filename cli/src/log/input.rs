//! Reads the steps of a file or a pipe, and counts the lines that are something else.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use rapidash::observe::{NotAStep, Step, printable};
use serde::Serialize;

use crate::output::remark;

const MAX_LINE: usize = 16 << 20;

/// Lines that gave no step. Blank ones are not counted.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(super) struct Skipped {
    foreign: u64,
    newer: u64,
    too_long: u64,
}

pub(super) struct Input {
    /// For messages.
    pub(super) name: String,
    /// Where the system shows what is being read.
    pub(super) path: PathBuf,
    reader: BufReader<Box<dyn Read>>,
    progress: ProgressBar,
    text: Vec<u8>,
    line: u64,
    has_steps: bool,
    skipped: Skipped,
    newer: Option<NotAStep>,
}

impl Input {
    pub(super) fn open(file: Option<&Path>) -> Result<Self> {
        let (name, path, source): (_, _, Box<dyn Read>) = match file {
            Some(path) if path != "-" => {
                let name = printable(&path.display().to_string());
                let file = File::open(path).with_context(|| format!("opening {name}"))?;
                (name, path, Box::new(file))
            }
            _ => {
                let given = file.is_some() || !io::stdin().is_terminal();
                ensure!(given, "name a log or pipe one in, as in: rapidash log access.jsonl");
                ("standard input".to_owned(), Path::new("/dev/stdin"), Box::new(io::stdin()))
            }
        };
        let size = fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len());
        let template = match size {
            Some(_) => "Reading {wide_bar} {bytes} of {total_bytes}",
            None => "Reading {spinner} {bytes}",
        };
        let progress = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(template)?)
            .with_finish(ProgressFinish::AndClear);
        Ok(Self {
            name,
            path: path.to_owned(),
            reader: BufReader::with_capacity(1 << 16, Box::new(progress.wrap_read(source))),
            progress,
            text: Vec::new(),
            line: 0,
            has_steps: false,
            skipped: Skipped::default(),
            newer: None,
        })
    }

    /// It shows only if standard error is a terminal.
    pub(super) fn show_progress(&self) {
        self.progress.set_draw_target(ProgressDrawTarget::stderr());
    }

    /// The next step and the number of its line. `idle` runs before each read that may block.
    pub(super) fn next(
        &mut self,
        mut idle: impl FnMut() -> io::Result<()>,
    ) -> Result<Option<(u64, Step)>> {
        loop {
            if !self.reader.buffer().contains(&b'\n') {
                idle()?;
            }
            if !self.read_line().with_context(|| format!("reading {}", self.name))? {
                return Ok(None);
            }
            if self.text.trim_ascii().is_empty() {
                continue;
            }
            match Step::parse(&self.text) {
                Ok(step) => {
                    self.has_steps = true;
                    return Ok(Some((self.line, step)));
                }
                Err(newer @ NotAStep::Newer(_)) => {
                    self.skipped.newer += 1;
                    // Said at once, since a pipe may never end.
                    if self.newer.replace(newer).is_none() {
                        self.progress.suspend(|| {
                            remark(format_args!("warning: line {}: {newer}", self.line))
                        });
                    }
                }
                Err(_) => self.skipped.foreign += 1,
            }
        }
    }

    /// `false` at the end. A line that is too long reads as a blank one.
    fn read_line(&mut self) -> io::Result<bool> {
        self.text.clear();
        self.line += 1;
        let read =
            (&mut self.reader).take(MAX_LINE as u64 + 1).read_until(b'\n', &mut self.text)?;
        if read > MAX_LINE && !self.text.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
            self.text.clear();
            self.skipped.too_long += 1;
        }
        Ok(read > 0)
    }

    /// Reports what was skipped, and fails if that was everything.
    pub(super) fn finish(&self) -> Result<Skipped> {
        self.progress.finish_and_clear();
        let Skipped { foreign, newer, too_long } = self.skipped;
        let kinds = [
            (foreign, "not from an access log"),
            (newer, "of a newer format"),
            (too_long, "longer than 16 MiB"),
        ];
        for (count, what) in kinds.into_iter().filter(|kind| kind.0 > 0) {
            remark(format_args!(
                "warning: skipped {count} line{} {what}",
                if count == 1 { "" } else { "s" }
            ));
        }
        match self.newer {
            _ if self.has_steps || foreign + newer + too_long == 0 => Ok(self.skipped),
            Some(newer) => bail!("{}: {newer}", self.name),
            None => bail!(
                "{} has no steps; give it the JSON Lines of AccessLog::file or AccessLog::writer, \
                 uncompressed and in UTF-8",
                self.name
            ),
        }
    }
}
