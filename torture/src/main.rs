//! Checks Rapidash's promise with real processes and servers under faults. See `--help`.

mod check;
mod faults;
mod history;
mod hostile;
mod options;
mod rig;
mod tables;
mod trial;
mod worker;

use std::env;
use std::process::ExitCode;

use rapidash_testkit::{Product, Server};
use sqlx::{MySql, Postgres};

use check::Tally;
use options::{Options, USAGE};
use worker::Job;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

// No signal is handled: servers, workers and histories all end with this process.
#[tokio::main(worker_threads = 2)]
async fn main() -> Result<ExitCode> {
    if let Ok(job) = env::var(worker::JOB) {
        let job: Job = serde_json::from_str(&job)?;
        if job.database_url.starts_with("mysql:") {
            worker::run::<MySql>(job).await?;
        } else {
            worker::run::<Postgres>(job).await?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let arguments = env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    Ok(match Options::parse(arguments) {
        Ok(Some(options)) => torture(&options).await,
        Ok(None) => {
            println!("{USAGE}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("scripts/torture: {error}; see --help");
            ExitCode::from(2)
        }
    })
}

async fn torture(options: &Options) -> ExitCode {
    println!("seed {}", options.seed);
    let (mut total, mut status) = (Tally::default(), ExitCode::SUCCESS);
    for &(database, product) in &options.databases {
        for &(cache, store) in &options.stores {
            println!("{database} with {cache}, for {:?}", options.share());
            // Pairs get different faults, and the same ones when they are run alone.
            let seed = options.seed ^ (product as u64) << 32 ^ (store as u64) << 40;
            let server = Server::start(product);
            let url = server.direct_url("rapidash");
            let tally = match product {
                Product::MySql => trial::run::<MySql>(&url, store, seed, options).await,
                _ => trial::run::<Postgres>(&url, store, seed, options).await,
            };
            let tally = tally.unwrap_or_else(|error| {
                let mut tally = Tally::default();
                tally.error(error);
                tally
            });
            tally.examples.iter().for_each(|example| println!("  {example}"));
            println!("  {}\n  {tally}", tally.writes());
            if let Some(failure) = tally.failure(options.setup.routes(), options.setup.causes()) {
                println!("  FAILED: {failure}");
                status = ExitCode::FAILURE;
            }
            total += tally;
        }
    }
    println!(
        "counted apart: {} entries left behind by the {} commits whose writers never saw them return",
        total.excused, total.orphans
    );
    println!("{}\n{total}", total.writes());
    status
}
