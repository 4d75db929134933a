//! Misses and writes, which go to the database, against plain sqlx.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use chrono::Utc;
use rapidash::prelude::*;

use crate::database::Database;
use crate::measure::{Load, Outcome, interleave, leak};
use crate::models::{LOGINS, NewUserLogin, USERS, UserLogin};
use crate::rig::Rig;

/// `delete` comes last, since the others need their rows.
pub(crate) const CASES: &[&str] =
    &["miss_pk", "miss_pk_lone", "mixed_64", "mixed_floor", "update", "insert", "delete"];
pub(crate) const SOLE_WRITER_CASES: &[&str] = &["update_sole", "insert_sole", "delete_sole"];

const READS: Load = Load { rounds: 61, tasks: 1, calls: 40 };
pub(crate) const WRITES: Load = Load { rounds: 41, tasks: 1, calls: 10 };
const CROWD: Load = Load { rounds: 21, tasks: 64, calls: 40 };

pub(crate) async fn run<DB: Database>(case: &str, rig: &'static Rig<DB>) -> Outcome {
    rig.fill().await;
    let (cache, plain) = (&rig.cache, &rig.plain);
    let (our_ids, plain_ids) = (leak(Deck::new()), leak(Deck::new()));
    let (case, write_target) = case.strip_suffix("_sole").map_or((case, 2.0), |case| (case, 1.6));
    let outcome = match case {
        "miss_pk" => {
            cache.flush().await.unwrap();
            let before = cache.stats();
            let ours = move |_| select(cache, our_ids.draw());
            let baseline = move |_| plain_select(rig, plain_ids.draw());
            let outcome = READS.compare(1.6, ours, baseline).await;
            assert_eq!((cache.stats() - before).misses, READS.total());
            outcome
        }
        // Among hits, and after a pause in which the servers have gone idle.
        "miss_pk_lone" => {
            cache.flush().await.unwrap();
            let warm = our_ids.draw();
            let ours = async || {
                select(cache, warm).await;
                after_a_pause(select(cache, our_ids.draw())).await
            };
            let baseline = async || after_a_pause(plain_select(rig, plain_ids.draw())).await;
            interleave(1.6, 201, ours, baseline).await
        }
        "mixed_64" | "mixed_floor" => {
            let zipf = leak(Zipf::new(0.99));
            let ours = move |_| async move {
                let id = zipf.draw();
                if is_write() { update(cache, id).await } else { select(cache, id).await }
            };
            let baseline = move |_| async move {
                let id = zipf.draw();
                if is_write() { DB::update(plain, id).await } else { plain_select(rig, id).await }
            };
            // As if the cache stayed right for nothing: its hits, and writes that it never hears of.
            let floor = move |_| async move {
                let id = zipf.draw();
                if is_write() { DB::update(plain, id).await } else { select(cache, id).await }
            };
            match case {
                "mixed_64" => CROWD.compare(0.4, ours, baseline).await,
                _ => CROWD.compare(2.0, ours, floor).await,
            }
        }
        "update" => {
            let ours = move |_| update(cache, our_ids.draw());
            WRITES.compare(write_target, ours, move |_| DB::update(plain, plain_ids.draw())).await
        }
        "insert" => {
            let ours = move |_| async move {
                let mut tx = cache.begin().await.unwrap();
                assert!(tx.insert(new_login()).await.unwrap().id > LOGINS);
                tx.commit().await.unwrap();
            };
            WRITES.compare(write_target, ours, move |_| DB::insert(plain, new_login())).await
        }
        "delete" => {
            let ours = move |_| async move {
                let mut tx = cache.begin().await.unwrap();
                let delete = UserLogin::find(our_ids.draw()).delete();
                assert_eq!(delete.execute(&mut tx).await.unwrap(), 1);
                tx.commit().await.unwrap();
            };
            WRITES.compare(write_target, ours, move |_| DB::delete(plain, plain_ids.draw())).await
        }
        _ => unreachable!("{case} is listed but not written"),
    };
    rig.check().await;
    outcome
}

async fn after_a_pause(work: impl Future<Output = ()> + Send + 'static) -> f64 {
    let timed = async {
        tokio::time::sleep(Duration::from_millis(7)).await;
        let started = Instant::now();
        work.await;
        started.elapsed().as_nanos() as f64
    };
    tokio::spawn(timed).await.unwrap()
}

async fn select<DB: Database>(cache: &Cache<DB>, id: i64) {
    assert_eq!(UserLogin::find(id).fetch_one(cache).await.unwrap().id, id);
}

async fn plain_select<DB: Database>(rig: &Rig<DB>, id: i64) {
    assert_eq!(DB::select(&rig.plain, id).await.id, id);
}

async fn update<DB: Database>(cache: &Cache<DB>, id: i64) {
    let mut tx = cache.begin().await.unwrap();
    let update = UserLogin::find(id).update().set(UserLogin::VISITS.add(1));
    assert_eq!(update.execute(&mut tx).await.unwrap(), 1);
    tx.commit().await.unwrap();
}

fn is_write() -> bool {
    fastrand::u8(..100) < 5
}

fn new_login() -> NewUserLogin {
    static SESSIONS: AtomicI64 = AtomicI64::new(LOGINS);
    let (session, now) = (SESSIONS.fetch_add(1, Relaxed), Utc::now().naive_utc());
    NewUserLogin {
        user_id: fastrand::i64(1..=USERS),
        user_session_id: session,
        name: format!("login {session}"),
        visits: 0,
        created_at: now,
        updated_at: now,
    }
}

/// Every id once, in random order.
pub(crate) struct Deck {
    ids: Vec<i64>,
    drawn: AtomicUsize,
}

impl Deck {
    pub(crate) fn new() -> Self {
        let mut ids: Vec<_> = (1..=LOGINS).collect();
        fastrand::shuffle(&mut ids);
        Self { ids, drawn: AtomicUsize::new(0) }
    }

    pub(crate) fn draw(&self) -> i64 {
        self.ids[self.drawn.fetch_add(1, Relaxed)]
    }
}

/// Ids whose popularity falls with a power of their rank.
struct Zipf {
    ranked: Vec<i64>,
    cumulative: Vec<f64>,
}

impl Zipf {
    fn new(exponent: f64) -> Self {
        let cumulative = (1..=LOGINS).scan(0.0, |sum, rank| {
            *sum += (rank as f64).powf(-exponent);
            Some(*sum)
        });
        Self { ranked: Deck::new().ids, cumulative: cumulative.collect() }
    }

    fn draw(&self) -> i64 {
        let point = fastrand::f64() * self.cumulative[self.cumulative.len() - 1];
        self.ranked[self.cumulative.partition_point(|&sum| sum < point)]
    }
}
