//! Times the second level's features beside plain sqlx, small and large:
//! `cargo bench --bench wide -- [FILTER] [--json FILE]`.
//!
//! `docs/performance.md` describes the method.

mod bulk;
mod floor;
mod keys;
mod lists;
mod models;
mod plain;
mod reads;
mod related;
mod rig;
mod setups;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod timing;
mod writes;

use std::process::ExitCode;

use sqlx::{MySql, Postgres};

use plain::Database;
use rig::Site;

fn main() -> ExitCode {
    support::main(async |report| {
        on_database(&mut Site::<MySql>::new(report)).await;
        let mut site = Site::<Postgres>::new(report);
        on_database(&mut site).await;
        setups::cluster(&mut site).await;
        setups::logs(&mut site).await;
        floor::run(site.report).await;
    })
}

async fn on_database<DB: Database>(site: &mut Site<'_, DB>) {
    keys::run(site).await;
    lists::run(site).await;
    writes::run(site).await;
    setups::rings(site).await;
    setups::tls(site).await;
    setups::delay(site).await;
}
