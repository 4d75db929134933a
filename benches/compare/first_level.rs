//! First-level reads against hand-written maps, and warm-up against `fetch_all`.

use std::collections::BTreeMap;
use std::time::Instant;

use rapidash::prelude::*;
use rapidash_testkit::Product;
use sqlx::{PgPool, Postgres};

use crate::database::Database;
use crate::measure::{Outcome, in_process, interleave};
use crate::models::{Event, PastEvent, SparseEvent};
use crate::report::Report;

const CASES: &[&str] =
    &["first_pk", "first_pk_sparse", "first_in5", "first_range", "first_warm_up"];

const EVENTS: i64 = 4_000;
const PAST_EVENTS: i64 = 1_000_000;
/// Each `event_id` has a row for each of this many weeks.
const WEEKS: i64 = 20;

pub(crate) async fn run(report: &mut Report) {
    let cases: Vec<_> = CASES.iter().filter(|case| report.wants(case)).collect();
    if cases.is_empty() {
        return;
    }
    let server = crate::durable(Product::Postgres);
    let pool = PgPool::connect(&server.url()).await.unwrap();
    rapidash::migrate(&pool).await.unwrap();
    Postgres::script(&pool, seed("events", EVENTS)).await;
    for &case in cases {
        let outcome = match case {
            "first_warm_up" => warm_up(&pool).await,
            "first_pk_sparse" => sparse(&pool).await,
            _ => read(case, &pool).await,
        };
        report.add(case.to_owned(), outcome);
    }
    pool.close().await;
}

async fn read(case: &str, pool: &PgPool) -> Outcome {
    let cache =
        Cache::builder(pool.clone()).sole_writer().read_only::<Event>().warm_up().await.unwrap();
    let events = cache.table::<Event>().await.unwrap();
    cache.close().await;
    let rows: Vec<Event> = sqlx::query_as("SELECT * FROM events").fetch_all(pool).await.unwrap();
    let by_id: foldhash::HashMap<_, _> = rows.iter().map(|row| (row.id, row.clone())).collect();
    let id = || fastrand::i64(1..=EVENTS);
    match case {
        "first_pk" => in_process(3.0, &inputs(id), |id| events.get(id), |id| by_id.get(&id)).await,
        "first_in5" => {
            // Distinct, since a list of gets would repeat a row that `IN` returns once.
            let five = || -> [i64; 5] {
                let start = id();
                std::array::from_fn(|n| (start + n as i64 * 1_237) % EVENTS + 1)
            };
            let ours = |ids| events.select(&Event::query().filter(Event::ID.is_in(ids))).unwrap();
            let baseline = |ids: [i64; 5]| {
                let mut found = Vec::with_capacity(ids.len());
                found.extend(ids.iter().filter_map(|id| by_id.get(id)));
                found
            };
            in_process(5.0, &inputs(five), ours, baseline).await
        }
        "first_range" => {
            let by_week: BTreeMap<_, _> =
                rows.into_iter().map(|row| ((row.event_id, row.start_week), row)).collect();
            let input = || {
                let term = if fastrand::bool() { "day" } else { "night" };
                (fastrand::i64(0..EVENTS / WEEKS), fastrand::i32(0..WEEKS as i32), term)
            };
            let ours = |(event, week, term): (i64, i32, &str)| {
                let query = Event::query()
                    .filter(Event::EVENT_ID.eq(event))
                    .filter(Event::START_WEEK.le(week))
                    .filter(Event::END_WEEK.ge(week))
                    .filter(Event::TERM.eq(term));
                events.select(&query).unwrap()
            };
            let baseline = |(event, week, term): (i64, i32, &str)| {
                let started = by_week.range((event, i32::MIN)..=(event, week)).map(|(_, row)| row);
                started.filter(|row| row.end_week >= week && row.term == term).collect()
            };
            in_process(3.0, &inputs(input), ours, baseline).await
        }
        _ => unreachable!("{case} is listed but not written"),
    }
}

/// Ids with wide gaps are hashed, while consecutive ones are found by position.
async fn sparse(pool: &PgPool) -> Outcome {
    let spread = "UPDATE sparse_events SET id = id * 1000003";
    Postgres::script(pool, format!("{}; {spread}", seed("sparse_events", EVENTS))).await;
    let cache = Cache::builder(pool.clone())
        .sole_writer()
        .read_only::<SparseEvent>()
        .warm_up()
        .await
        .unwrap();
    let events = cache.table::<SparseEvent>().await.unwrap();
    cache.close().await;
    let query = sqlx::query_as::<_, SparseEvent>("SELECT * FROM sparse_events");
    let rows = query.fetch_all(pool).await.unwrap();
    let ids = inputs(|| rows[fastrand::usize(..rows.len())].id);
    let by_id: foldhash::HashMap<_, _> = rows.into_iter().map(|row| (row.id, row)).collect();
    in_process(3.0, &ids, |id| events.get(id), |id| by_id.get(&id)).await
}

fn inputs<I>(draw: impl Fn() -> I) -> Vec<I> {
    std::iter::repeat_with(draw).take(10_000).collect()
}

async fn warm_up(pool: &PgPool) -> Outcome {
    Postgres::script(pool, seed("past_events", PAST_EVENTS)).await;
    let ours = async || {
        let (started, builder) = (Instant::now(), Cache::builder(pool.clone()).sole_writer());
        let cache =
            tokio::spawn(builder.read_only::<PastEvent>().warm_up()).await.unwrap().unwrap();
        let elapsed = started.elapsed();
        assert_eq!(cache.table::<PastEvent>().await.unwrap().len() as i64, PAST_EVENTS);
        cache.close().await;
        elapsed.as_nanos() as f64
    };
    let baseline = async || {
        let (started, pool) = (Instant::now(), pool.clone());
        let query = sqlx::query_as::<_, PastEvent>("SELECT * FROM past_events");
        let rows =
            tokio::spawn(async move { query.fetch_all(&pool).await }).await.unwrap().unwrap();
        let elapsed = started.elapsed();
        assert_eq!(rows.len() as i64, PAST_EVENTS);
        elapsed.as_nanos() as f64
    };
    interleave(1.5, 3, ours, baseline).await
}

fn seed(table: &str, rows: i64) -> String {
    format!(
        "CREATE TABLE {table} (
             id BIGINT NOT NULL, event_id BIGINT NOT NULL, term TEXT NOT NULL,
             start_week INT NOT NULL, end_week INT NOT NULL,
             created_at TIMESTAMP NOT NULL, updated_at TIMESTAMP NOT NULL);
         INSERT INTO {table}
         SELECT n + 1, n / {WEEKS}, CASE n % 2 WHEN 0 THEN 'day' ELSE 'night' END,
                n % {WEEKS}, n % {WEEKS} + 3, '2024-03-01 09:30:00', '2024-06-01 18:00:00'
         FROM generate_series(0, {rows} - 1) AS n;
         ALTER TABLE {table} ADD PRIMARY KEY (id), ADD UNIQUE (event_id, start_week)"
    )
}
