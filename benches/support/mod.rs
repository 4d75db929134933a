//! What the benchmarks share: their command line, their timing and their report.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub(crate) mod measure;
pub(crate) mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use rapidash_testkit::{Product, Server};

use report::Report;

const USAGE: &str =
    concat!("usage: cargo bench --bench ", env!("CARGO_CRATE_NAME"), " -- [FILTER] [--json FILE]");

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

pub(crate) fn main(cases: impl AsyncFnOnce(&mut Report)) -> ExitCode {
    // `cargo bench` passes this flag, and `cargo test` does not.
    if !std::env::args().any(|word| word == "--bench") {
        return ExitCode::SUCCESS;
    }
    let run = |arguments: Arguments| {
        let mut report = Report::new(arguments.filter.unwrap_or_default());
        tokio::runtime::Runtime::new().unwrap().block_on(cases(&mut report));
        report.finish(arguments.json.as_deref())
    };
    match parse(std::env::args().skip(1).filter(|word| word != "--bench")).and_then(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}\n{USAGE}");
            ExitCode::FAILURE
        }
    }
}

pub(crate) fn durable(product: Product) -> Server {
    Server::builder(product).durable(true).start()
}
