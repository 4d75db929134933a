//! A first-level table takes at most 1.5 times its rows' own size, and 40 bytes a row per index.

use rapidash::Model;
use sqlx::PgPool;

use crate::live_heap;
use crate::support::report::Report;
use crate::tables::{self, ById, ByName, LARGE, SMALL};

pub(crate) async fn run(report: &mut Report) {
    let mut lines = String::new();
    for (size, rows) in [("100k", SMALL), ("1m", LARGE)] {
        let [integer, string] = ["integer", "string"].map(|key| format!("table_{size}/{key}"));
        if !report.wants(&integer) && !report.wants(&string) {
            continue;
        }
        let (_server, pool) = tables::seeded(rows).await;
        if report.wants(&integer) {
            lines += &line::<ById>(&integer, &pool, rows, 3).await;
        }
        if report.wants(&string) {
            lines += &line::<ByName>(&string, &pool, rows, 2).await;
        }
        pool.close().await;
    }
    if !lines.is_empty() {
        let head = format!("{:<24}{:>8}{:>8}{:>8}", "bytes a row", "rows", "table", "bound");
        report.table(&format!("{head}\n{lines}"));
    }
}

async fn line<T: Model>(name: &str, pool: &PgPool, rows: i64, indexes: u32) -> String {
    let start = live_heap();
    let cache = tables::warm_up::<T>(pool).await;
    let snapshot = cache.table::<T>().await.unwrap();
    assert_eq!(snapshot.len() as i64, rows);
    let loaded = live_heap();
    let copy: Vec<T> = snapshot.iter().cloned().collect();
    let (own, table) = ((live_heap() - loaded) / rows as f64, (loaded - start) / rows as f64);
    drop(std::hint::black_box(copy));
    cache.close().await;

    let bound = 1.5 * own + f64::from(40 * indexes);
    let verdict = if table <= bound { "met" } else { "missed" };
    format!("{name:<24}{own:>8.1}{table:>8.1}{bound:>8.1}  {verdict}\n")
}
