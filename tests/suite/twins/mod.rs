//! Random schemas, each with a twin that plain SQL writes. Errors, stored rows and cached reads must
//! all agree.
//!
//! `RAPIDASH_SEED=n` sets the first schema, and `RAPIDASH_SEEDS=n` how many there are.

mod schema;
mod write;

use fastrand::Rng;
use rapidash::Query;
use schema::{Owner, Pet, Schema};

use crate::support::*;

matrix!(databases: generated_schemas_match_their_twins, followed_schemas_match_their_twins);

const WRITES: i64 = 12;

/// On both sides of where lists of keys change their SQL, are no longer padded, and are given up.
const SIZES: [i64; 16] = [9, 65, 12, 513, 64, 9, 512, 12, 30, 9, 10_001, 12, 9, 30, 10_000, 12];

async fn followed_schemas_match_their_twins<DB: TestDb>(world: World<DB>) {
    generated_schemas_match_their_twins(world.followed()).await;
}

async fn generated_schemas_match_their_twins<DB: TestDb>(world: World<DB>) {
    let setting = |name| std::env::var(name).ok().map(|value: String| value.parse().unwrap());
    let (first, count) =
        (setting("RAPIDASH_SEED").unwrap_or(0), setting("RAPIDASH_SEEDS").unwrap_or(8));
    let (is_followed, mut hits, mut failed) = (world.is_followed, 0, 0);
    for seed in first..first + count {
        // A database for each, since prepared statements would outlive the types that they return.
        let url = match DB::product() {
            Some(product) => create_on::<DB>(Server::shared(product)).await,
            None => world.url.replace("test.db", &format!("{seed}.db")),
        };
        let world = World::<DB>::open(url, world.store).await.with_short_lease();
        let world = if is_followed { world.followed() } else { world };
        if DB::KIND == Kind::Postgres {
            world.sql("CREATE DOMAIN position_in_list AS BIGINT CHECK (VALUE >= 0); CREATE DOMAIN label AS VARCHAR(12)").await;
        }
        let random = &mut Rng::with_seed(seed);
        let schema = Schema::draw::<DB>(random, SIZES[seed as usize % SIZES.len()]);
        let context = format!("RAPIDASH_SEED={seed} {schema:?}");
        world.sql(&schema.sql("")).await;
        world.sql(&schema.sql("twin_")).await;
        let cache = world.builder().read_write::<Owner>().read_write::<Pet>().warm_up().await;
        let cache = cache.unwrap_or_else(|error| panic!("{context}: {error}"));
        let lookups: Vec<_> = (0..12).map(|_| write::filter(&schema, random)).collect();
        compare(&world, &cache, &lookups, &context).await;
        for step in 0..WRITES {
            let (ours, sql) = write::write(&cache, &schema, random, step).await;
            let plain = DB::run(&mut world.pool.acquire().await.unwrap(), &sql).await;
            let context = format!("{context}\n{sql}\n{ours:?} against {plain:?}");
            let code = |error: &sqlx::Error| Some(error.as_database_error()?.code()?.into_owned());
            let errors =
                (ours.err().map(|it| it.as_sqlx().and_then(code)), plain.err().map(|it| code(&it)));
            assert_eq!(errors.0, errors.1, "{context}");
            failed += u64::from(errors.0.is_some());
            compare(&world, &cache, &lookups, &context).await;
        }
        hits += cache.stats().hits;
        cache.close().await;
        world.pool.close().await;
    }
    let writes = count * WRITES as u64;
    println!(
        "{:?}: {count} schemas, {writes} writes, {failed} refused by both, {hits} hits",
        DB::KIND
    );
    assert!(hits > writes && failed < writes / 2 + 6, "{hits} hits, {failed} of {writes} failed");
}

async fn compare<DB: TestDb>(
    world: &World<DB>,
    cache: &Cache<DB>,
    lookups: &[(Query<Owner>, String)],
    context: &str,
) {
    for table in ["owners", "pets"] {
        let only = |a, b| {
            format!(
                "(SELECT count(*) FROM (SELECT * FROM {a}{table} EXCEPT SELECT * FROM {b}{table}) AS d)"
            )
        };
        let differing =
            world.ints(&format!("SELECT {} + {}", only("", "twin_"), only("twin_", ""))).await;
        assert_eq!(differing, [0], "stored rows of {table}: {context}");
    }
    for (query, sql) in lookups {
        let rows =
            same_as_database(cache, query.clone().order_by(Owner::B.asc()).limit(20), context)
                .await;
        let expected = format!("SELECT b + a * 0 FROM twin_owners WHERE {sql} ORDER BY b LIMIT 20");
        assert_eq!(
            Vec::from_iter(rows.iter().map(|it| it.b)),
            world.ints(&expected).await,
            "{sql}: {context}"
        );
    }
    let codes = || {
        ["c", "d", "e"]
            .into_iter()
            .flat_map(|it| (0..12).flat_map(move |n| [format!("{it}{n}"), format!("{it}{n} ")]))
    };
    for filter in [Owner::UP.is_in(codes()), Owner::CODE.is_in(codes()), Owner::UP.is_null()] {
        same_as_database(cache, Owner::query().filter(filter).limit(99), context).await;
    }
    let by_key = Pet::A.is_in(0..8).and(Pet::B.is_in(0..12));
    let orphans = Pet::A.is_null().and(Pet::B.is_null());
    for filter in
        [Pet::ID.is_in(0..12), Pet::CODE.is_in(codes()), Pet::CODE.is_null(), by_key, orphans]
    {
        same_as_database(cache, Pet::query().filter(filter).limit(99), context).await;
    }
}

async fn same_as_database<DB: TestDb, T>(
    cache: &Cache<DB>,
    query: Query<T>,
    context: &str,
) -> Vec<T>
where
    T: Model + PartialEq + std::fmt::Debug,
{
    let rows = query.clone().fetch_all(cache).await.unwrap();
    assert_eq!(
        rows,
        query.clone().bypass_cache().fetch_all(cache).await.unwrap(),
        "{query:?}: {context}"
    );
    rows
}
