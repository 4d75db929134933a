//! Second-level hits, against a bare client that fetches the same entries.

use rapidash::prelude::*;
use rapidash_testkit::{Product, Server};

use crate::bare::Bare;
use crate::database::Database;
use crate::measure::{Load, Outcome, leak};
use crate::models::{LOGINS, LOGINS_PER_USER, USERS, UserLogin};
use crate::rig::Rig;

pub(crate) const CASES: &[&str] = &["hit_pk", "hit_tx", "hit_index10", "hit_in100", "hit_64"];

const ALONE: Load = Load { rounds: 151, tasks: 1, calls: 100 };
const BATCHES: Load = Load { rounds: 101, tasks: 1, calls: 20 };
const CROWD: Load = Load { rounds: 41, tasks: 64, calls: 50 };

pub(crate) async fn run<DB: Database>(
    case: &str,
    rig: &'static Rig<DB>,
    store: &Server,
) -> Outcome {
    rig.fill().await;
    let (cache, bare) = (&rig.cache, leak(Bare::connect(store, CROWD.tasks).await));
    let ids = leak(bare.keys("id", LOGINS).await);
    let users = leak(bare.keys("user_id", USERS).await);

    let bare_one = |keys: &'static [String]| {
        move |task| async move { bare.get(task, &[&keys[fastrand::usize(..keys.len())]]).await }
    };
    let by_id = move |_| async move {
        let id = fastrand::i64(1..=LOGINS);
        assert_eq!(UserLogin::find(id).fetch_one(cache).await.unwrap().id, id);
    };

    let before = cache.stats();
    let outcome = match case {
        "hit_pk" => ALONE.compare(1.15, by_id, bare_one(ids)).await,
        "hit_tx" => {
            let ours = move |_| async move {
                let (id, mut tx) = (fastrand::i64(1..=LOGINS), cache.begin().await.unwrap());
                assert_eq!(UserLogin::find(id).fetch_one(&mut tx).await.unwrap().id, id);
                tx.commit().await.unwrap();
            };
            ALONE.compare(1.2, ours, bare_one(ids)).await
        }
        "hit_index10" => {
            let ours = move |_| async move {
                let user = UserLogin::USER_ID.eq(fastrand::i64(1..=USERS));
                let rows = UserLogin::query().filter(user).fetch_all(cache).await.unwrap();
                assert_eq!(rows.len() as i64, LOGINS_PER_USER);
            };
            ALONE.compare(1.2, ours, bare_one(users)).await
        }
        "hit_in100" => {
            let ours = move |_| async move {
                let query = UserLogin::query().filter(UserLogin::ID.is_in(hundred_ids()));
                assert_eq!(query.fetch_all(cache).await.unwrap().len(), 100);
            };
            let baseline = move |task| async move {
                bare.get(task, &hundred_ids().map(|id| ids[id as usize - 1].as_str())).await;
            };
            BATCHES.compare(1.5, ours, baseline).await
        }
        "hit_64" => {
            let target = if store.product() == Product::Memcached { 0.5 } else { 1.3 };
            CROWD.compare(target, by_id, bare_one(ids)).await
        }
        _ => unreachable!("{case} is listed but not written"),
    };
    let stats = cache.stats() - before;
    assert!(stats.hit_rate() == 1.0, "{case} did not only hit: {stats:?}");
    rig.check().await;
    outcome
}

/// Distinct, and in no order: the stride shares no factor with the number of rows.
fn hundred_ids() -> [i64; 100] {
    let start = fastrand::i64(0..LOGINS);
    std::array::from_fn(|n| (start + n as i64 * 3571) % LOGINS + 1)
}
