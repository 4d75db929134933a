//! `rapidash migrate`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use rapidash::__admin::{self, Migration, Triggers};
use rapidash::Backend;
use rapidash::observe::printable;
use serde_json::json;
use sqlx::Pool;

use crate::connect::{Database, Task};
use crate::{generate, output};

const CONTROL_TABLE: &str = "rapidash_control";
const CHANGE_LOG: &str = "rapidash_changes";

/// Create the control table and the change log, print their SQL with the triggers, or remove the log
///
/// By itself it creates the two tables, unless they exist, and no triggers. Each form may be repeated.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rapidash migrate
  rapidash migrate --sql users 'posts(id,author_id)' 'plans()' > migrations/0007_rapidash.sql
  rapidash migrate --sql --delimiter users | mysql shop
  rapidash migrate --remove")]
pub(crate) struct Args {
    /// Run nothing, and print the SQL for the two tables and for the triggers of each TABLE
    #[arg(long)]
    sql: bool,
    /// A table to follow, with the columns of its cached indexes: `users(id,email)`. A bare table has
    /// those that `rapidash gen` would index. By default, the tables that are cached now
    #[arg(value_name = "TABLE", requires = "sql", conflicts_with = "remove")]
    tables: Vec<String>,
    /// Add the DELIMITER lines that the `mysql` client needs, and that sqlx refuses
    #[arg(long, requires = "sql", conflicts_with = "remove")]
    delimiter: bool,
    /// Drop all of Rapidash's triggers, and then the change log. The control table stays
    #[arg(long, conflicts_with = "sql")]
    remove: bool,
    /// How long running processes get to notice that the triggers are gone; make it longer than their
    /// schema_check_interval
    #[arg(long, requires = "remove", conflicts_with = "sql", value_name = "DURATION")]
    #[arg(default_value = "15s", value_parser = wait)]
    wait: Duration,
    #[command(flatten)]
    database: Database,
}

fn wait(text: &str) -> Result<Duration, &'static str> {
    // humantime can panic on a sum near 2^64 seconds, which so short a text cannot reach.
    let parsed = (text.len() <= 12).then(|| humantime::parse_duration(text).ok()).flatten();
    let wait = parsed.filter(|wait| *wait <= Duration::from_secs(24 * 3600));
    wait.ok_or("give up to a day, with its unit, such as 15s or 2min")
}

impl Task for Args {
    fn database(&self) -> &Database {
        &self.database
    }

    async fn run<DB: Backend>(&self, pool: &Pool<DB>, json: bool) -> Result<()> {
        if self.sql {
            return self.print(pool, json).await;
        }
        if self.remove {
            return self.remove(pool, json).await;
        }
        rapidash::migrate(pool).await?;
        let line = format!(
            "The control table {CONTROL_TABLE} and the change log {CHANGE_LOG} are in place."
        );
        let result = json!({ "control_table": CONTROL_TABLE, "change_log": CHANGE_LOG });
        output::done(json, &result, &line)
    }
}

impl Args {
    async fn print<DB: Backend>(&self, pool: &Pool<DB>, json: bool) -> Result<()> {
        ensure!(
            !self.delimiter || DB::NAME == "MySQL",
            "only MySQL needs --delimiter; leave it out"
        );
        let spinner = output::spinner("Reading the catalog");
        let migration = __admin::migration(pool, &self.tables, generate::indexed_columns).await?;
        drop(spinner);
        let sql = script(&migration, DB::NAME, self.delimiter);
        if !json {
            return Ok(std::io::stdout().write_all(sql.as_bytes())?);
        }
        let table = |it: &Triggers| json!({ "name": it.table, "columns": it.columns });
        let tables: Vec<_> = migration.triggers.iter().map(table).collect();
        output::json(&json!({ "tables": tables, "skipped": migration.skipped, "sql": sql }))
    }

    async fn remove<DB: Backend>(&self, pool: &Pool<DB>, json: bool) -> Result<()> {
        let spinner = output::spinner("Dropping the triggers");
        let tables = __admin::remove_triggers(pool).await?;
        if !tables.is_empty() {
            // Until its next schema check, a process's commits take their records from the log.
            spinner.set_message("Waiting for running processes to notice");
            tokio::time::sleep(self.wait).await;
        }
        __admin::remove_log(pool).await?;
        drop(spinner);
        let triggers = match tables.is_empty() {
            true => "There were no triggers".to_owned(),
            false => format!("Dropped the triggers on {}", tables.join(", ")),
        };
        let line = format!("{triggers}. The change log is gone, and the control table stays.");
        output::done(json, &json!({ "dropped_triggers_on": tables }), &line)
    }
}

/// `database` is sqlx's name for it.
fn script(migration: &Migration, database: &str, delimiter: bool) -> String {
    let mut sql = comment("Written by `rapidash migrate --sql`. It is safe to run again.");
    if database == "PostgreSQL" {
        sql += &comment(
            "Run it in one transaction, as sqlx and `psql -1` do, or a write may go unrecorded.",
        );
    }
    sql = format!("{sql}\n{}", migration.tables);
    for table in &migration.skipped {
        sql = format!("{sql}\n{}", comment(&format!("{table}; it cannot be followed.")));
    }
    let (start, end, reset) = match delimiter {
        true => ("DELIMITER //\n", "//\n", "DELIMITER ;\n"),
        false => ("", ";\n", ""),
    };
    for Triggers { table, columns, statements } in &migration.triggers {
        let title = comment(&format!("Follows {table}({}).", columns.join(", ")));
        sql = format!("{sql}\n{title}{start}{}{end}{reset}", statements.join(end));
    }
    sql
}

/// No name in it can end the line.
fn comment(text: &str) -> String {
    format!("-- {}\n", printable(text))
}
