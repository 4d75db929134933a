//! Times Rapidash beside what it replaces: `cargo bench --bench compare -- [FILTER] [--json FILE]`.
//!
//! To add a case, list it in its group's `CASES` and give it an arm in that group's `run`.
//! `docs/performance.md` describes the method.

mod bare;
mod database;
mod first_level;
mod hits;
mod hot_keys;
mod local;
mod measure;
mod models;
mod outage;
mod report;
mod rig;
mod trips;
mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use rapidash_testkit::{Product, Server};
use sqlx::{MySql, Postgres};

use database::Database;
use report::Report;
use rig::Rig;

const USAGE: &str = "usage: cargo bench --bench compare -- [FILTER] [--json FILE]";

#[derive(Default)]
struct Arguments {
    filter: Option<String>,
    json: Option<PathBuf>,
}

fn parse(mut words: impl Iterator<Item = String>) -> Result<Arguments, String> {
    let mut arguments = Arguments::default();
    while let Some(word) = words.next() {
        match word.as_str() {
            "--json" => arguments.json = Some(words.next().ok_or("--json needs a file")?.into()),
            _ if word.starts_with('-') => return Err(format!("unknown option {word}")),
            _ if arguments.filter.is_some() => return Err("only one filter can be given".into()),
            _ => arguments.filter = Some(word),
        }
    }
    Ok(arguments)
}

fn main() -> ExitCode {
    // `cargo bench` passes this flag, and `cargo test` does not.
    if !std::env::args().any(|word| word == "--bench") {
        return ExitCode::SUCCESS;
    }
    match parse(std::env::args().skip(1).filter(|word| word != "--bench")).and_then(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}\n{USAGE}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(arguments: Arguments) -> Result<(), String> {
    let mut report = Report::new(arguments.filter.unwrap_or_default());
    first_level::run(&mut report).await;
    local::run(&mut report).await;
    second_level::<MySql>(&mut report).await;
    second_level::<Postgres>(&mut report).await;
    values::run(&mut report).await;
    hot_keys::run(&mut report).await;
    outage::run(&mut report).await;
    report.finish(arguments.json.as_deref())
}

async fn second_level<DB: Database>(report: &mut Report) {
    let mut server = None;
    for (store, store_name) in [(Product::Memcached, "memcached"), (Product::Redis, "redis")] {
        let name = |case| format!("{case}/{}/{store_name}", DB::LABEL);
        let wanted = |cases: &[&'static str]| -> Vec<_> {
            cases.iter().copied().filter(|&case| report.wants(&name(case))).collect()
        };
        let (hits, trips) = (wanted(hits::CASES), wanted(trips::CASES));
        if hits.is_empty() && trips.is_empty() {
            continue;
        }
        let server = server.get_or_insert_with(|| durable(DB::PRODUCT));
        let store = durable(store);
        let rig = Rig::<DB>::start(server, std::slice::from_ref(&store), store_name).await;
        for case in hits {
            report.add(name(case), hits::run(case, rig, &store).await);
        }
        for case in trips {
            report.add(name(case), trips::run(case, rig).await);
        }
        rig.stop().await;
    }
}

fn durable(product: Product) -> Server {
    Server::builder(product).durable(true).start()
}
