//! `rapidash status`.

use std::io::Write;
use std::time::Duration;

use anstyle::Style;
use anyhow::Result;
use rapidash::__admin::{AdminClient, ChangeLogReport, IndexReport, ServerReport, TableReport};
use rapidash::{Backend, Health, Mode};

use crate::connect::{Access, Errand};
use crate::output::{self, BAD, DOUBTFUL, GOOD, PLAIN, label};

/// Show the servers, the tables, the change log and the lease that all processes share
///
/// It changes nothing. A server's health is what the processes hold of it; whether it answers is what
/// this command finds, with the logins that it was given.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rapidash status
  rapidash status --config rapidash.toml --json")]
pub(crate) struct Args {
    #[command(flatten)]
    access: Access,
}

impl Errand for Args {
    fn access(&self) -> &Access {
        &self.access
    }

    async fn run<DB: Backend>(&self, client: &AdminClient<DB>, json: bool) -> Result<()> {
        let report = client.status().await?;
        if json {
            return output::json(&report);
        }
        let out = &mut anstream::stdout().lock();
        writeln!(out, "Lease: {:?}", Duration::from_millis(report.lease_ms))?;
        let (log, style) = change_log(report.change_log.as_ref());
        writeln!(out, "Change log: {style}{log}{style:#}")?;
        if report.ring_is_changing {
            writeln!(out, "{DOUBTFUL}The ring is changing.{DOUBTFUL:#}")?;
        }
        if report.database_has_moved {
            let note = "The database has restarted or been cloned; the next process starts with an empty cache.";
            writeln!(out, "{DOUBTFUL}{note}{DOUBTFUL:#}")?;
        }
        writeln!(out)?;
        output::table(
            out,
            ["SERVER", "HEALTH", "SET:WEIGHT", "ANSWERS"],
            report.servers.iter().map(server),
        )?;
        writeln!(out)?;
        Ok(output::table(
            out,
            ["TABLE", "MODE", "FOLLOWED", "CACHED"],
            report.tables.iter().map(table),
        )?)
    }
}

fn change_log(log: Option<&ChangeLogReport>) -> (String, Style) {
    let Some(&ChangeLogReport { records, has_backlog, lag_ms }) = log else {
        return ("none".to_owned(), PLAIN);
    };
    let lag = Duration::from_millis(lag_ms);
    match (records, has_backlog) {
        (0, false) => ("empty".to_owned(), GOOD),
        (0, true) => ("cannot be read; grant SELECT on rapidash_changes".to_owned(), BAD),
        (1, false) => (format!("1 record, lag {lag:?}"), PLAIN),
        (_, false) => (format!("{records} records, lag {lag:?}"), PLAIN),
        (_, true) => {
            (format!("over {records} records, lag {lag:?}; nothing is hit meanwhile"), BAD)
        }
    }
}

fn server(server: &ServerReport) -> [(String, Style); 4] {
    let health = match server.health {
        Some(Health::Up) => (label(Health::Up), GOOD),
        Some(Health::Fenced) => (label(Health::Fenced), BAD),
        Some(Health::Warming) => (label(Health::Warming), DOUBTFUL),
        None => ("joining".to_owned(), DOUBTFUL),
    };
    let sets = server
        .sets
        .iter()
        .map(|(set, weight)| format!("{}:{weight}", if set.is_empty() { "(main)" } else { set }));
    let answers = match (server.answers, &server.error) {
        (None, _) => ("only to its own process".to_owned(), PLAIN),
        (_, Some(error)) => (format!("no: {error}"), BAD),
        _ => ("yes".to_owned(), GOOD),
    };
    [(server.name.clone(), PLAIN), health, (list(sets, "leaving"), PLAIN), answers]
}

fn table(table: &TableReport) -> [(String, Style); 4] {
    let whole = table.first_level.then(|| "whole, in memory".to_owned());
    let cached = list(whole.into_iter().chain(table.indexes.iter().map(index)), "nothing");
    let mode = (label(table.mode), if table.mode == Mode::On { GOOD } else { DOUBTFUL });
    let followed = if table.followed { ("yes".to_owned(), GOOD) } else { ("no".to_owned(), PLAIN) };
    [(table.name.clone(), PLAIN), mode, followed, (cached, PLAIN)]
}

fn index(index: &IndexReport) -> String {
    let set = if index.set.is_empty() { String::new() } else { format!(" on {}", index.set) };
    let shard = index.shard_by.as_ref().map(|column| format!(" by {column}")).unwrap_or_default();
    let phase = if index.active { "" } else { " not active" };
    format!("({}){set}{shard}{phase}", index.columns.join(", "))
}

fn list(items: impl Iterator<Item = String>, otherwise: &str) -> String {
    items.reduce(|list, item| format!("{list}, {item}")).unwrap_or(otherwise.to_owned())
}
