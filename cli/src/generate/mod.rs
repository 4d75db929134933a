//! `rapidash gen`.

mod fields;
mod keys;
mod module;
mod names;
mod structs;

use std::io::Write;

use anyhow::Result;
use rapidash::__admin::Table;
use rapidash::Backend;
use sqlx::Pool;

use crate::connect::{Database, Task};
use crate::output;

const LINE_WIDTH: usize = 100;

/// Print Rust structs for the tables of a live database
///
/// The output is one module, with a function that registers every struct. A comment that starts with
/// TODO marks each decision that is left to you. It needs no control table, and writes nothing.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rapidash gen > src/models.rs
  rapidash gen users billing.invoices
  rapidash gen --schema billing")]
pub(crate) struct Args {
    /// `table` or `schema.table`; all of the schema by default
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// The schema, if not the connection's
    #[arg(long, value_name = "NAME")]
    schema: Option<String>,
    #[command(flatten)]
    database: Database,
}

impl Task for Args {
    fn database(&self) -> &Database {
        &self.database
    }

    async fn run<DB: Backend>(&self, pool: &Pool<DB>, json: bool) -> Result<()> {
        let spinner = output::spinner("Reading the catalog");
        let report = |done, all| spinner.set_message(format!("Reading tables: {done} of {all}"));
        let tables =
            rapidash::__admin::describe(pool, self.schema.as_deref(), &self.tables, &report)
                .await?;
        drop(spinner);
        let module = module::write(&tables, DB::NAME);
        if json {
            output::json(&module)
        } else {
            Ok(std::io::stdout().write_all(module.code.as_bytes())?)
        }
    }
}

/// The columns of the cached indexes that the table's struct would have.
pub(crate) fn indexed_columns(table: &Table) -> Vec<String> {
    let keys = keys::choose(table);
    let cached = keys.primary.into_iter().chain(keys.others).filter(|it| it.unusable.is_none());
    cached.flat_map(|index| index.columns.clone()).collect()
}

/// A comment on something that the user must decide. No name in it can end the line.
fn todo(indent: &str, text: &str) -> String {
    let (mut lines, mut line) = (String::new(), format!("{indent}// TODO:"));
    for word in rapidash::observe::printable(text).split(' ') {
        if line.len() + word.len() >= LINE_WIDTH {
            lines += &(std::mem::replace(&mut line, format!("{indent}//")) + "\n");
        }
        line = format!("{line} {word}");
    }
    lines + &line + "\n"
}
