//! `rapidash verify`.

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use rapidash::__admin::{AdminClient, Progress, Verification};
use rapidash::Backend;
use rapidash::observe::printable;

use crate::connect::{Access, Errand};
use crate::output::{self, BAD, BOLD, DOUBTFUL, GOOD};

/// Compare a table's cached entries with the database, and drop those that differ
///
/// It finds changed rows, deleted rows, and cached absences of rows that now exist. It reads the whole
/// table for each batch of entries, and again if any differ. It fills nothing, and prints no keys or
/// values. It fails if it could not check every entry.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rapidash verify users
  rapidash verify billing.invoices --config rapidash.toml --json")]
pub(crate) struct Args {
    /// `table` or `schema.table`
    table: String,
    /// The most entries to hold in memory, at a few hundred bytes each
    #[arg(long, default_value = "250000", value_name = "N")]
    batch: NonZeroUsize,
    #[command(flatten)]
    access: Access,
}

impl Errand for Args {
    fn access(&self) -> &Access {
        &self.access
    }

    async fn run<DB: Backend>(&self, client: &AdminClient<DB>, json: bool) -> Result<()> {
        let spinner = output::spinner("Reading the catalog");
        let report = |progress| {
            spinner.set_message(match progress {
                Progress::Listing => "Listing the servers' keys".to_owned(),
                Progress::Entries { read, of } => format!("Reading entries: {read} of {of}"),
                Progress::Rows { read } => format!("Reading the table: {read} rows"),
                Progress::Confirming { entries } => format!("Confirming {entries} differences"),
            });
        };
        let found = client.verify(&self.table, self.batch, &report).await?;
        drop(spinner);
        let printed = if json { output::json(&found) } else { print(&found) };
        // Before an error in printing, since a closed pipe counts as success.
        let fix = "`rapidash invalidate` needs no cache server, and covers them all";
        let whole = found.unchecked.is_empty() && found.unlisted.is_empty();
        ensure!(
            whole,
            "some entries could not be checked; if a login is missing, pass --config or --server; {fix}"
        );
        printed
    }
}

fn print(found: &Verification) -> Result<()> {
    let Verification { checked, mismatched, repaired, skipped, .. } = found;
    let (out, table) = (&mut anstream::stdout().lock(), printable(&found.table));
    let style = if *mismatched == 0 { GOOD } else { BAD };
    writeln!(
        out,
        "{BOLD}{table}{BOLD:#}: {checked} checked, {style}{mismatched} mismatched{style:#}, {repaired} repaired"
    )?;
    if *skipped > 0 {
        writeln!(out, "{skipped} skipped, which no reader would be served")?;
    }
    for (cause, count) in &found.unchecked {
        writeln!(out, "{DOUBTFUL}{count} not checked{DOUBTFUL:#}: {}", printable(cause))?;
    }
    for (server, cause) in &found.unlisted {
        writeln!(
            out,
            "{DOUBTFUL}{} not checked{DOUBTFUL:#}: {}",
            printable(server),
            printable(cause)
        )?;
    }
    for server in &found.unread {
        writeln!(
            out,
            "{} skipped: it is not up, so none of its entries will be served",
            printable(server)
        )?;
    }
    if found.first_level {
        writeln!(out, "Copies of the whole table in processes' memory are not checked.")?;
    }
    Ok(())
}
