//! `rapidash log`: an access log in the console, as a page, or as a summary.

mod advice;
mod input;
mod page;
mod repeats;
mod summary;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Result, ensure};
use rapidash::observe::{Step, printable};

use input::Input;
use page::Page;
use summary::Tally;

use crate::output::remark;

const EXAMPLES: &str = "\
Examples:
  rapidash log access.jsonl                     Draw every step
  tail -f access.jsonl | rapidash log           Follow a running application
  rapidash log --html log.html access.jsonl     Write a page that works offline
  rapidash log --json access.jsonl | jq .reads  Print the summary

Lines that are not steps, or longer than 16 MiB, are skipped and counted.
A page draws the first 200,000 steps, or 128 MiB of their text, and sums up all of them.";

/// Draws an access log in the console, or as a page with a summary
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The log, as JSON Lines; standard input if it is `-` or left out
    file: Option<PathBuf>,
    /// Write a self-contained page: a summary, and a diagram of each transaction
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
}

pub(crate) fn run(Args { file, html }: Args, json: bool) -> Result<()> {
    let mut input = Input::open(file.as_deref())?;
    if html.is_some() || json {
        sum_up(&mut input, html.as_deref(), json)
    } else {
        draw(&mut input)
    }
}

fn draw(input: &mut Input) -> Result<()> {
    let colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    if !io::stdout().is_terminal() {
        input.show_progress();
    }
    let mut out = BufWriter::new(anstream::stdout().lock());
    let mut header = Some(Step::HEADER);
    // What is drawn goes out whenever the input may keep us waiting.
    while let Some((_, step)) = input.next(|| out.flush())? {
        if let Some(header) = header.take() {
            writeln!(out, "{header}")?;
        }
        writeln!(out, "{}", step.draw(colour))?;
    }
    out.flush()?;
    input.finish().map(drop)
}

fn sum_up(input: &mut Input, html: Option<&Path>, json: bool) -> Result<()> {
    if let Some(out) = html {
        ensure!(out != "-", "--html takes the name of the page to write, such as log.html");
        page::check_target(out, input)?;
    }
    input.show_progress();
    let (mut tally, mut page) = (Tally::default(), html.map(|out| (out, Page::default())));
    while let Some((line, step)) = input.next(|| Ok(()))? {
        tally.add(line, &step);
        if let Some((_, page)) = &mut page {
            page.add(line, &step);
        }
    }
    let summary = tally.finish(input.finish()?);
    if let Some((out, page)) = page {
        page.write(out, &input.name, &summary)?;
        if page.len() < summary.steps {
            remark(format_args!(
                "warning: the page sums up all {} steps, but draws the first {}; \
                 choose a part with grep or tail",
                summary.steps,
                page.len()
            ));
        }
        remark(format_args!("Wrote {}", printable(&out.display().to_string())));
    }
    if json {
        writeln!(io::stdout(), "{}", inert(&serde_json::to_string_pretty(&summary)?))?;
    }
    Ok(())
}

/// The same JSON, with escapes for the characters above ASCII that a terminal would act on.
fn inert(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        if c < '\x7f' || printable(&c.to_string()).starts_with(c) {
            shown.push(c);
        } else {
            shown += &format!("\\u{:04x}", u32::from(c));
        }
    }
    shown
}

#[cfg(test)]
fn missed_select() -> Step {
    let line = br#"{"rapidash": 1, "at": 0, "us": 1, "tx": "a-1",
        "from": "app", "to": "stash", "command": "select", "outcome": "miss"}"#;
    Step::parse(line).unwrap()
}
