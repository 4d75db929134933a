//! What our triggers cost a writer in plain sqlx, against the same write to a table with none.

use std::time::Instant;

use crate::database::Database;
use crate::measure::{Outcome, interleave, leak};
use crate::models::LOGINS;
use crate::rig::Rig;
use crate::trips::{Deck, WRITES};

pub(crate) const CASES: &[&str] = &["outside_update", "outside_sync", "outside_bulk"];

pub(crate) async fn run<DB: Database>(case: &str, rig: &'static Rig<DB>) -> Outcome {
    rig.fill().await;
    let (cache, plain) = (&rig.cache, &rig.plain);
    let (our_ids, plain_ids) = (leak(Deck::new()), leak(Deck::new()));
    let twin = move |_| DB::update(plain, plain_ids.draw());
    let outcome = match case {
        "outside_update" => {
            WRITES.compare(1.3, move |_| DB::update_outside(plain, our_ids.draw()), twin).await
        }
        "outside_sync" => {
            let ours = move |_| async move {
                DB::update_outside(plain, our_ids.draw()).await;
                cache.sync().await.unwrap();
            };
            WRITES.compare(3.0, ours, twin).await
        }
        "outside_bulk" => {
            let update_all = async |table| {
                let started = Instant::now();
                DB::script(plain, format!("UPDATE {table} SET visits = visits + 1")).await;
                let elapsed = started.elapsed();
                // Or relaying one side's rows would slow the other.
                cache.sync().await.unwrap();
                elapsed.as_nanos() as f64 / LOGINS as f64
            };
            let ours = async || update_all("user_logins").await;
            interleave(4.0, 9, ours, async || update_all("plain_logins").await).await
        }
        _ => unreachable!("{case} is listed but not written"),
    };
    cache.sync().await.unwrap();
    rig.check().await;
    outcome
}
