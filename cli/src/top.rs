//! `rapidash top`: a running process's hot keys.

mod client;
mod table;

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anstream::AutoStream;
use anyhow::Result;
use rapidash::observe::printable;
use terminal_size::{Height, terminal_size};

use client::Client;

/// The same as `Dashboard::DEFAULT_ADDRESS`, which is behind a feature that the command does without.
const DEFAULT_URL: &str = "http://127.0.0.1:7274";

const EXAMPLES: &str = "\
Examples:
  rapidash top                                  Watch the dashboard on this machine
  rapidash top https://example.com/admin/cache  Watch one that is mounted in an application
  rapidash top --limit 5 --interval 0.5         Five keys, twice a second
  rapidash top --json | jq -r '.keys[].key'     Print once, for a script";

/// Show the keys that a running process reads most, live
///
/// It asks the process's dashboard. On a terminal it redraws until Ctrl-C. When piped, or with
/// --once or --json, it prints once.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where the dashboard is served or mounted; user:password@ is sent as a basic login
    #[arg(default_value = DEFAULT_URL)]
    url: String,
    /// The most keys to show
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Seconds between redraws
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    interval: Duration,
    /// Print once, even on a terminal
    #[arg(long)]
    once: bool,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give seconds from 0.1 to 3600, such as 2")
}

pub(crate) fn run(args: Args, json: bool) -> Result<()> {
    let client = Client::new(&args.url, args.limit)?;
    let (report, reply) = client.fetch()?;
    let mut table = table::draw(&client.shown, &report);
    if json {
        return Ok(writeln!(std::io::stdout(), "{}", printable_json(&reply))?);
    }
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if args.once || is_dumb || !std::io::stdout().is_terminal() {
        return Ok(writeln!(anstream::stdout(), "{}", table.join("\n"))?);
    }
    let mut fault = None;
    loop {
        redraw(&table, fault.take())?;
        std::thread::sleep(args.interval);
        // A process that has answered once may only be restarting.
        match client.fetch() {
            Ok((report, _)) => table = table::draw(&client.shown, &report),
            Err(error) => fault = Some(table::fault(&error)),
        }
    }
}

/// Leaves the terminal in its usual modes after each frame, so Ctrl-C has nothing to undo.
fn redraw(table: &[String], fault: Option<String>) -> Result<()> {
    let height = terminal_size().map_or(usize::MAX, |(_, Height(rows))| rows.into());
    // Home, and cut long lines rather than wrap them.
    let mut frame = b"\x1b[H\x1b[?7l".to_vec();
    for line in fault.iter().chain(table).take(height.saturating_sub(1).max(1)) {
        // Only the line is filtered, since without colour anstream drops cursor codes too.
        let mut styled = AutoStream::new(Vec::new(), AutoStream::choice(&std::io::stdout()));
        styled.write_all(line.as_bytes())?;
        frame.extend([b"\x1b[2K", &styled.into_inner()[..], b"\n"].concat());
    }
    frame.extend(b"\x1b[J\x1b[?7h");
    let mut out = std::io::stdout().lock();
    out.write_all(&frame)?;
    Ok(out.flush()?)
}

/// JSON leaves some control characters as they are, and a terminal would obey them.
fn printable_json(reply: &serde_json::Value) -> String {
    let escape = |c: char| match c.to_string() {
        text if printable(&text) == text => text,
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    reply.to_string().chars().map(escape).collect()
}
