//! Random rows, writes and queries, with every level's answer checked against plain sqlx.
//!
//! `RAPIDASH_SEED=n` runs another sequence.

mod generate;
mod oracle;
mod sample;

use generate::{Condition, Generator, Search};
use oracle::Oracle;
use sample::{Frozen, Live, Sample};

use crate::support::*;

matrix!(databases: every_level_matches_plain_sql);

const ROUNDS: usize = 5;
const QUERIES_PER_LEVEL_AND_ROUND: usize = 2000;
const ROWS: u64 = 50;

async fn every_level_matches_plain_sql<DB: Oracle>(world: World<DB>) {
    let seed = std::env::var("RAPIDASH_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = Generator::new(seed, DB::KIND);
    let world = World { lease: std::time::Duration::from_secs(1), ..world };
    world.sql(&sample::schema::<DB>()).await;
    let cache = world.builder().read_only::<Frozen>().read_write::<Live>().warm_up().await.unwrap();
    // Queries asked, and answered without the database: first level, cold second level, warm second level.
    let mut tallies = [(0, 0); 3];
    let mut rows_seen = 0;

    for _ in 0..ROUNDS {
        write(&world, &cache, &mut random).await;
        world.sql("DELETE FROM frozen; INSERT INTO frozen SELECT * FROM live").await;
        cache.invalidate(Writes::table::<Frozen>()).await.unwrap();
        let mut earlier = Vec::new();
        for n in 0..QUERIES_PER_LEVEL_AND_ROUND {
            let search = random.search(false);
            let expected = DB::select(&world.pool, "frozen", &search).await;
            check::<DB, Frozen>(&cache, &search, &expected, &mut tallies[0]).await;

            if n % 10 == 0 {
                write(&world, &cache, &mut random).await;
            }
            // Some queries come back after writes, to find entries that those left stale.
            let search = if n % 3 == 2 {
                earlier.swap_remove(random.below(earlier.len()))
            } else {
                random.search(true)
            };
            let expected = DB::select(&world.pool, "live", &search).await;
            for tally in &mut tallies[1..] {
                check::<DB, Live>(&cache, &search, &expected, tally).await;
            }
            rows_seen += expected.len();
            earlier.push(search);
        }
    }
    println!("{:?}, seed {seed}: (queries, cached) {tallies:?}, {rows_seen} rows", DB::KIND);
    for ((asked, served), floor) in tallies.into_iter().zip([0.5, 0.2, 0.5]) {
        assert!(f64::from(served) >= f64::from(asked) * floor, "{tallies:?}");
    }
    assert!(tallies[0].0 + tallies[1].0 >= 20_000 && rows_seen > 10_000);
}

async fn check<DB: TestDb, T: sample::Mapped>(
    cache: &Cache<DB>,
    search: &Search,
    expected: &[Sample],
    tally: &mut (u32, u32),
) {
    let query = T::search(search);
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
        rows.len() == expected.len() && odd.is_none(),
        "{search:?}\n{}\n{:?} against {:?}\n{odd:?}",
        query.explain(cache).unwrap(),
        ids(&rows),
        ids(expected)
    );
    *tally = (tally.0 + 1, tally.1 + u32::from(used.queries == 0));
}

async fn write<DB: Oracle>(world: &World<DB>, cache: &Cache<DB>, random: &mut Generator) {
    let missing = ROWS.saturating_sub(Live::query().count(cache).await.unwrap());
    let new: Vec<_> = (0..missing).map(|_| random.row()).collect();
    assert_eq!(cache.insert_many(new).await.unwrap(), missing);

    let search = Search { limit: Some(1 + random.below(4) as u64), ..random.search(true) };
    let search = if random.below(2) == 0 {
        search
    } else {
        Search::all(vec![Condition::In(0, random.values(0))])
    };
    let (query, matched) =
        (<Live as sample::Mapped>::search(&search), DB::select(&world.pool, "live", &search).await);
    match (random.below(5), matched.first()) {
        (0, _) => assert_eq!(query.delete().execute(cache).await.unwrap(), matched.len() as u64),
        (1, Some(row)) => drop(
            cache.upsert(sample::NewLive { id: row.id, ..random.row() }, Live::ID).await.unwrap(),
        ),
        _ => {
            let update = (0..=random.below(3))
                .fold(query.update(), |update, _| update.set(random.assignment()));
            assert_eq!(update.execute(cache).await.unwrap(), matched.len() as u64);
        }
    }
}
