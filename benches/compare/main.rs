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
mod outside;
mod rig;
#[path = "../support/mod.rs"]
mod support;
mod trips;
mod values;

use std::process::ExitCode;

use rapidash::Builder;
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
        let (outside, sole) = (wanted(outside::CASES), wanted(trips::SOLE_WRITER_CASES));
        if [&hits, &trips, &outside, &sole].iter().all(|cases| cases.is_empty()) {
            continue;
        }
        let server = server.get_or_insert_with(|| durable(DB::PRODUCT));
        let store = durable(store);
        let rig = Rig::<DB>::start(server, std::slice::from_ref(&store), store_name).await;
        for case in hits {
            report.add(name(case), hits::run(case, rig, &store).await);
        }
        for case in outside {
            report.add(name(case), outside::run(case, rig).await);
        }
        for case in trips {
            report.add(name(case), trips::run(case, rig).await);
        }
        rig.stop().await;
        if sole.is_empty() {
            continue;
        }
        let (stores, database) = (std::slice::from_ref(&store), format!("sole_{store_name}"));
        let rig = Rig::<DB>::start_with(server, stores, &database, Builder::sole_writer).await;
        for case in sole {
            report.add(name(case), trips::run(case, rig).await);
        }
        rig.stop().await;
    }
}
