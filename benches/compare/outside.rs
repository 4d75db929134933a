//! What the change log costs, against the same write to a table with no triggers.

use std::time::{Duration, Instant};

use rapidash::prelude::*;
use rapidash_testkit::Product;

use crate::database::Database;
use crate::measure::{Load, Outcome, interleave, leak};
use crate::models::{LOGINS, UserLogin};
use crate::rig::Rig;
use crate::trips::{Deck, WRITES};

pub(crate) const CASES: &[&str] = &[
    "outside_update",
    "outside_sync",
    "outside_sync_64",
    "outside_bulk",
    "raw_update",
    "update_all",
    "backlog",
];

const CROWD: Load = Load { rounds: 11, tasks: 64, calls: 10 };
const BACKLOG: i64 = 100 * LOGINS;

pub(crate) async fn run<DB: Database>(case: &str, rig: &'static Rig<DB>) -> Outcome {
    rig.fill().await;
    let (cache, plain) = (&rig.cache, &rig.plain);
    let (our_ids, plain_ids) = (leak(Deck::new()), leak(Deck::new()));
    let twin = move |_| DB::update(plain, plain_ids.draw());
    let outcome = match case {
        "outside_update" => {
            WRITES.compare(1.3, move |_| DB::update_outside(plain, our_ids.draw()), twin).await
        }
        "outside_sync" | "outside_sync_64" => {
            let ours = move |_| async move {
                DB::update_outside(plain, our_ids.draw()).await;
                cache.sync().await.unwrap();
            };
            if case == "outside_sync" { WRITES } else { CROWD }.compare(3.0, ours, twin).await
        }
        "outside_bulk" => {
            let update_all = async |table| {
                let sql = format!("UPDATE {table} SET visits = visits + 1");
                let nanos = for_each(LOGINS, DB::script(plain, sql)).await;
                // Or relaying one side's rows would slow the other.
                cache.sync().await.unwrap();
                nanos
            };
            let ours = async || update_all("user_logins").await;
            interleave(4.0, 9, ours, async || update_all("plain_logins").await).await
        }
        "raw_update" => {
            let ours = move |_| async move {
                let mut tx = cache.begin().await.unwrap();
                DB::update_on(tx.sqlx().await.unwrap(), our_ids.draw()).await;
                tx.commit().await.unwrap();
            };
            WRITES.compare(2.0, ours, twin).await
        }
        "update_all" => {
            let update = UserLogin::query().update().set(UserLogin::VISITS.add(1));
            let ours = async || {
                for_each(LOGINS, async { update.clone().execute(cache).await.unwrap() }).await
            };
            let sql = "UPDATE plain_logins SET visits = visits + 1";
            interleave(5.0, 9, ours, async || for_each(LOGINS, DB::script(plain, sql.into())).await)
                .await
        }
        // Against the one statement that writes its records.
        "backlog" => {
            let baseline_ns = for_each(BACKLOG, DB::script(plain, backlog::<DB>())).await;
            let cleared = async {
                cache.sync().await.unwrap();
                while cache
                    .status()
                    .change_log
                    .is_some_and(|log| log.has_backlog || log.records > 0)
                {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            };
            Outcome { ours_ns: for_each(BACKLOG, cleared).await, baseline_ns, target: 4.0 }
        }
        _ => unreachable!("{case} is listed but not written"),
    };
    cache.sync().await.unwrap();
    rig.check().await;
    outcome
}

/// Nanoseconds for each of so many rows.
async fn for_each<T>(rows: i64, work: impl Future<Output = T>) -> f64 {
    let started = Instant::now();
    work.await;
    started.elapsed().as_nanos() as f64 / rows as f64
}

/// Writes the records that a million one-row updates would leave.
fn backlog<DB: Database>() -> String {
    let (columns, values) = match DB::PRODUCT {
        Product::MySql => {
            ("writer, id, written_ms, ", "0, UUID_SHORT(), UNIX_TIMESTAMP() * 1000, ")
        }
        _ => ("", ""),
    };
    format!(
        "INSERT INTO rapidash_changes ({columns}header, key_values)
         SELECT {values}'rapidash1 .user_logins id:i user_id:i user_session_id:i', CONCAT('i', a.id, ',i1,i1')
         FROM plain_logins a, plain_logins b WHERE b.id <= {}",
        BACKLOG / LOGINS
    )
}
