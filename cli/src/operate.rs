//! `rapidash invalidate` and `mode`.

use anyhow::Result;
use rapidash::__admin::AdminClient;
use rapidash::{Backend, Mode};
use serde_json::json;

use crate::connect::{Access, Errand};
use crate::output::{self, label};

/// Invalidate a table in every process, after a write that went around the library
///
/// It follows cascades and triggers to the other tables that such a write can change. A trigger that
/// --config does not declare could write anything, so it invalidates every table.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rapidash invalidate users
  rapidash invalidate billing.invoices --config rapidash.toml
  rapidash invalidate '*'")]
pub(crate) struct Invalidate {
    /// `table` or `schema.table`, or `*` for all
    table: String,
    #[command(flatten)]
    access: Access,
}

impl Errand for Invalidate {
    fn access(&self) -> &Access {
        &self.access
    }

    async fn run<DB: Backend>(&self, client: &AdminClient<DB>, json: bool) -> Result<()> {
        let spinner = output::spinner("Waiting for every process to follow");
        let tables = client.invalidate(&self.table).await?;
        drop(spinner);
        let line = match tables.is_empty() {
            true => "Nothing to invalidate: a write there reaches no cached table.".to_owned(),
            false => format!("Invalidated {}.", tables.join(", ")),
        };
        output::done(json, &json!({ "invalidated": tables }), &line)
    }
}

/// Switch a table's mode in every process
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rapidash mode users shadow
  rapidash mode billing.invoices off")]
pub(crate) struct SetMode {
    /// `table` or `schema.table`
    table: String,
    /// How far the cache is trusted with it
    mode: ModeName,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ModeName {
    /// Cache servers are neither read nor written
    Off,
    /// Writes invalidate entries, and reads go to the database
    #[value(alias = "invalidate_only")]
    InvalidateOnly,
    /// Reads go to the database, while the cache is filled and compared
    Shadow,
    /// Reads are served from the cache
    On,
}

impl Errand for SetMode {
    fn access(&self) -> &Access {
        &self.access
    }

    async fn run<DB: Backend>(&self, client: &AdminClient<DB>, json: bool) -> Result<()> {
        let mode = match self.mode {
            ModeName::Off => Mode::Off,
            ModeName::InvalidateOnly => Mode::InvalidateOnly,
            ModeName::Shadow => Mode::Shadow,
            ModeName::On => Mode::On,
        };
        let spinner = output::spinner("Waiting for every process to follow");
        let (table, was) = client.set_mode(&self.table, mode).await?;
        drop(spinner);
        let line = format!("The mode of {table} is {}; it was {}.", label(mode), label(was));
        output::done(json, &json!({ "table": table, "mode": mode, "was": was }), &line)
    }
}
