//! Random rows, writes and queries, with every level's answer checked against plain sqlx. One run
//! goes through a hostile pool, while the oracle keeps a clean one. In another, plain SQL writes too.
//!
//! `RAPIDASH_SEED=n` runs another sequence.

mod generate;
mod hostile;
mod oracle;
mod sample;
mod write;

use generate::{Generator, Search};
use hostile::Hostile;
use oracle::Oracle;
use sample::{Frozen, Live, Sample};

use crate::support::*;

matrix!(databases: every_level_matches_plain_sql, a_hostile_pool_changes_no_answer, writes_in_plain_sql_are_seen);

const ROUNDS: usize = 5;
const QUERIES_PER_LEVEL_AND_ROUND: usize = 1000;
const ROWS: u64 = 50;

struct Trial<DB: TestDb> {
    world: World<DB>,
    cache: Cache<DB>,
    random: Generator,
    hostile: Option<Hostile<DB>>,
    /// Another writer's open transaction.
    bystander: Option<sqlx::Transaction<'static, DB>>,
    /// Each attempt at a write has the next.
    tenant: i64,
    /// Attempts that met a leftover transaction and failed.
    refused: i64,
}

async fn every_level_matches_plain_sql<DB: Oracle>(world: World<DB>) {
    compare(world, false).await;
}

async fn a_hostile_pool_changes_no_answer<DB: Oracle>(world: World<DB>) {
    compare(world, true).await;
}

async fn writes_in_plain_sql_are_seen<DB: Oracle>(world: World<DB>) {
    compare(world.followed(), false).await;
}

async fn compare<DB: Oracle>(world: World<DB>, hostile: bool) {
    let seed: u64 = std::env::var("RAPIDASH_SEED").map_or(1, |seed| seed.parse().unwrap());
    let random = Generator::new(if hostile { !seed } else { seed }, DB::KIND);
    let world = World { lease: std::time::Duration::from_secs(1), ..world };
    world.sql(&sample::schema::<DB>()).await;
    let hostile = if hostile { Some(Hostile::new(&world).await) } else { None };
    let builder = hostile.as_ref().map_or_else(|| world.builder(), |it| it.builder(&world));
    let cache = builder.read_only::<Frozen>().read_write::<Live>().warm_up().await.unwrap();
    hostile.iter().for_each(Hostile::start);
    let mut trial = Trial { world, cache, random, hostile, bystander: None, tenant: 0, refused: 0 };
    // Queries asked, and answered without the database: first level, cold second level, warm second level.
    let mut tallies = [(0, 0); 3];
    let mut rows_seen = 0;

    for _ in 0..ROUNDS {
        trial.write().await;
        trial.freeze().await;
        let mut earlier = Vec::new();
        for n in 0..QUERIES_PER_LEVEL_AND_ROUND {
            let search = trial.random.search(false);
            let expected = DB::select(&trial.world.pool, "frozen", &search).await;
            check::<DB, Frozen>(&trial.cache, &search, &expected, &mut tallies[0]).await;

            if n % 10 == 0 {
                trial.write().await;
            }
            // Some queries come back after writes, to find entries that those left stale.
            let search = if n % 3 == 2 {
                earlier.swap_remove(trial.random.below(earlier.len()))
            } else {
                trial.random.search(true)
            };
            let expected = DB::select(&trial.world.pool, "live", &search).await;
            for tally in &mut tallies[1..] {
                check::<DB, Live>(&trial.cache, &search, &expected, tally).await;
            }
            rows_seen += expected.len();
            earlier.push(search);
        }
    }
    let Trial { tenant: attempts, refused, .. } = trial;
    println!("{:?}, seed {seed}: (queries, cached) {tallies:?}, {rows_seen} rows", DB::KIND);
    for ((asked, served), floor) in tallies.into_iter().zip([0.5, 0.2, 0.5]) {
        assert!(f64::from(served) >= f64::from(asked) * floor, "{tallies:?}");
    }
    assert!(tallies[0].0 + tallies[1].0 >= 10_000 && rows_seen > 5000);
    assert!(refused <= attempts / 2, "{refused} of {attempts} writes were refused");
    if trial.world.is_followed {
        let table = [("table", &*format!("{}.live", trial.world.schema()))];
        assert_eq!(trial.cache.metrics().sum("rapidash_table_invalidations_total", &table), 0);
    }
    trial.hostile.iter().for_each(Hostile::assert_left_everything);
}

async fn check<DB: TestDb, T: sample::Mapped>(
    cache: &Cache<DB>,
    search: &Search,
    expected: &[Sample],
    tally: &mut (u32, u32),
) {
    let query = T::search(search);
    // Oracle MySQL rounds a time that is finer than its column only if its plan uses that index, so
    // its own two answers can differ.
    let plan = query.explain(cache).unwrap().to_string();
    let may_differ =
        is_oracle::<DB>() && plan.contains("how column at (datetime(2)) compares with this value");
    let (rows, used) = counting(cache, query.clone().fetch_all(cache)).await;
    let mut rows: Vec<Sample> = rows
        .unwrap_or_else(|error| panic!("{search:?}: {error}"))
        .into_iter()
        .map(Into::into)
        .collect();
    if !search.is_ordered() {
        rows.sort_by_key(|row| row.id);
    }
    let ids = |rows: &[Sample]| rows.iter().map(|row| row.id).collect::<Vec<_>>();
    // NaN differs from itself, but prints the same.
    let differ = |(a, b): &(&Sample, &Sample)| a != b && format!("{a:?}") != format!("{b:?}");
    let odd = rows.iter().zip(expected).find(differ);
    assert!(
        may_differ || rows.len() == expected.len() && odd.is_none(),
        "{search:?}\n{plan}\n{:?} against {:?}\n{odd:?}",
        ids(&rows),
        ids(expected)
    );
    *tally = (tally.0 + 1, tally.1 + u32::from(used.queries == 0));
}
