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
mod models;
mod outage;
mod rig;
#[path = "../support/mod.rs"]
mod support;
mod trips;
mod values;

use std::process::ExitCode;

use rapidash_testkit::Product;
use sqlx::{MySql, Postgres};

use database::Database;
use rig::Rig;
use support::report::Report;
use support::{durable, measure, report};

fn main() -> ExitCode {
    support::main(async |report| {
        first_level::run(report).await;
        local::run(report).await;
        second_level::<MySql>(report).await;
        second_level::<Postgres>(report).await;
        values::run(report).await;
        hot_keys::run(report).await;
        outage::run(report).await;
    })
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
