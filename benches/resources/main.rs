//! Times large values, batches, loaders and large tables, each also at ten times the size:
//! `cargo bench --bench resources -- [FILTER] [--json FILE]`.

mod by_hand;
mod growth;
mod loaders;
mod near;
mod payload;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod values;

use std::process::ExitCode;

use rapidash::Remote;
use rapidash_testkit::{Product, Server};

use by_hand::ByHand;
use support::measure::leak;

/// The most that the last level should cost, over the same work written by hand.
const TARGET: f64 = 2.0;

fn main() -> ExitCode {
    support::main(async |report| {
        near::run(report).await;
        for (product, store) in [(Product::Memcached, "memcached"), (Product::Redis, "redis")] {
            let name = |case| format!("{case}/{store}");
            let cases = values::CASES.iter().chain(loaders::CASES);
            let cases: Vec<_> = cases.filter(|case| report.wants(&name(**case))).collect();
            for &case in cases {
                // One for each case, so that none has its entries evicted by another's.
                let server = Server::start(product);
                let remote = Remote::builder([server.url()]).build().unwrap();
                let by_hand = leak(ByHand::connect(&server).await);
                let outcome = match values::CASES.contains(&case) {
                    true => values::run(case, &remote, by_hand).await,
                    false => loaders::run(case, &remote, by_hand).await,
                };
                report.add(name(case), outcome);
            }
        }
        growth::run(report).await;
    })
}
