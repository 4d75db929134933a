//! A first-level table beside one of a tenth of its size.

use std::time::Instant;

use rapidash::{Model, Snapshot};
use sqlx::PgPool;

use crate::support::measure::{Outcome, in_process, interleave};
use crate::support::report::Report;
use crate::tables::{self, ById, ByName, LARGE, SMALL};

const CASES: &[&str] =
    &["growth_hit/integer", "growth_hit/string", "growth_warm_up/integer", "growth_warm_up/string"];

/// Both tables are asked for this many rows, so that the processor's caches treat them alike.
const READ_ROWS: usize = 1_000;

/// No growth, with room for the larger table's rows being on more pages of memory.
const FLAT: f64 = 1.5;

pub(crate) async fn run(report: &mut Report) {
    let cases: Vec<_> = CASES.iter().filter(|case| report.wants(case)).collect();
    if cases.is_empty() {
        return;
    }
    let ((_small, small), (_large, large)) =
        (tables::seeded(SMALL).await, tables::seeded(LARGE).await);
    let rows = || std::iter::repeat_with(|| fastrand::i64(1..=SMALL)).take(READ_ROWS);
    for &case in cases {
        let outcome = match case {
            "growth_hit/integer" => {
                let (small, large) = (load::<ById>(&small).await, load::<ById>(&large).await);
                let ids = rows().map(tables::id).collect::<Vec<_>>().repeat(10);
                in_process(FLAT, &ids, |id| large.get(id).unwrap(), |id| small.get(id).unwrap())
                    .await
            }
            "growth_hit/string" => {
                let (small, large) = (load::<ByName>(&small).await, load::<ByName>(&large).await);
                let names: Vec<_> = rows().map(tables::name).collect();
                let names = names.iter().map(String::as_str).collect::<Vec<_>>().repeat(10);
                let ours = |name: &str| large.get(name).unwrap();
                in_process(FLAT, &names, ours, |name| small.get(name).unwrap()).await
            }
            "growth_warm_up/integer" => warm_up::<ById>(&small, &large).await,
            "growth_warm_up/string" => warm_up::<ByName>(&small, &large).await,
            _ => unreachable!("{case} is listed but not written"),
        };
        report.add(case.to_owned(), outcome);
    }
    small.close().await;
    large.close().await;
}

async fn load<T: Model>(pool: &PgPool) -> Snapshot<T> {
    let cache = tables::warm_up::<T>(pool).await;
    let snapshot = cache.table().await.unwrap();
    cache.close().await;
    snapshot
}

/// The target is what n log n comes to.
async fn warm_up<T: Model>(small: &PgPool, large: &PgPool) -> Outcome {
    let time = async |pool, rows| {
        let started = Instant::now();
        let cache = tables::warm_up::<T>(pool).await;
        let elapsed = started.elapsed();
        assert_eq!(cache.table::<T>().await.unwrap().len() as i64, rows);
        cache.close().await;
        elapsed.as_nanos() as f64
    };
    let work = |rows: i64| rows as f64 * (rows as f64).ln();
    let (ours, baseline) = (async || time(large, LARGE).await, async || time(small, SMALL).await);
    interleave(work(LARGE) / work(SMALL), 3, ours, baseline).await
}
