//! One query builder, with the database's answer on every level.

use chrono::{NaiveDate, NaiveDateTime};
use rapidash::{Filter, Query, Sql};
use tokio_stream::StreamExt;

use crate::support::*;

matrix!(databases: every_level_gives_the_databases_answer, explain_names_the_level_or_the_reason, limits_are_refused_clearly);
matrix!(everywhere: hits_hold_what_the_database_stored);

macro_rules! scores {
    ($($name:ident)*) => {$(
        #[derive(Debug, Clone, PartialEq, Rapidash)]
        #[rapidash(table = "scores", index(team), index(team, n))]
        struct $name {
            #[rapidash(primary_key)]
            id: i64,
            team: i32,
            n: Option<i32>,
            m: i32,
        }
    )*};
}

scores!(First Second Uncached);

async fn scores<DB: TestDb>(world: &World<DB>) -> Cache<DB> {
    let n = |id: i32| if id % 7 == 0 { "NULL".to_owned() } else { (id % 5).to_string() };
    let rows: Vec<_> =
        (1..=60).map(|id| format!("({id}, {}, {}, {})", id % 3, n(id), id * 37 % 11)).collect();
    world
        .sql(
            "CREATE TABLE scores (id BIGINT PRIMARY KEY, team INT NOT NULL, n INT, m INT NOT NULL)",
        )
        .await;
    world.sql(&format!("INSERT INTO scores VALUES {}", rows.join(", "))).await;
    world
        .builder()
        .read_only::<First>()
        .read_write::<Second>()
        .uncached::<Uncached>()
        .warm_up()
        .await
        .unwrap()
}

macro_rules! cases {
    ($S:ident) => {{
        let team = || $S::query().filter($S::TEAM.is_in([0, 2]));
        let filtered = |filter: Filter<$S>| team().filter(filter).order_by($S::ID.asc());
        [
            (filtered($S::N.ne(1)), "AND n <> 1 ORDER BY id"),
            (filtered($S::N.not_in([1])), "AND n NOT IN (1) ORDER BY id"),
            (filtered($S::N.not_in([Some(1), None])), "AND n NOT IN (1, NULL) ORDER BY id"),
            (filtered($S::N.not_in([0; 0])), "ORDER BY id"),
            (filtered($S::N.is_in((2..40).map(Some).chain([None]))), "AND n >= 2 ORDER BY id"),
            (filtered(!$S::N.lt(2)), "AND NOT n < 2 ORDER BY id"),
            (filtered($S::N.le(2).and($S::M.gt(4))), "AND n <= 2 AND m > 4 ORDER BY id"),
            (filtered($S::N.between(1, 3)), "AND n BETWEEN 1 AND 3 ORDER BY id"),
            (filtered($S::N.is_null()), "AND n IS NULL ORDER BY id"),
            (filtered($S::N.is_not_null()), "AND n IS NOT NULL ORDER BY id"),
            (filtered(!$S::N.eq(1).or($S::M.ge(8))), "AND NOT (n = 1 OR m >= 8) ORDER BY id"),
            (
                team().order_by($S::N.asc()).order_by($S::M.desc()).limit(7).offset(3),
                "ORDER BY n, m DESC, id DESC LIMIT 7 OFFSET 3",
            ),
            (
                team().order_by($S::N.desc()).order_by($S::M.asc()).limit(9),
                "ORDER BY n DESC, m, id LIMIT 9",
            ),
            (
                team().filter($S::TEAM.eq(2)).order_by($S::N.desc()).limit(9),
                "AND team = 2 ORDER BY n DESC, id DESC LIMIT 9",
            ),
            (team().offset(35), "ORDER BY id LIMIT 99 OFFSET 35"),
            (team().limit(0), "LIMIT 0"),
            (team().limit(u64::MAX).offset(u64::MAX), "LIMIT 0"),
        ]
    }};
}

async fn agrees<DB: TestDb, T: Model + std::fmt::Debug>(
    world: &World<DB>,
    cache: &Cache<DB>,
    (query, sql): (Query<T>, &str),
    level: Level,
    id: fn(T) -> i64,
) {
    let expected = world.ints(&format!("SELECT id FROM scores WHERE team IN (0, 2) {sql}")).await;
    assert_eq!(query.explain(cache).unwrap().level, level, "{sql}");
    let ids = |rows: Vec<T>| rows.into_iter().map(id).collect::<Vec<_>>();
    assert_eq!(ids(query.clone().fetch_all(cache).await.unwrap()), expected, "{level:?} {sql}");
    let others = async {
        assert_eq!(
            ids(query.clone().fetch(cache).collect::<Result<_, _>>().await.unwrap()),
            expected,
            "{level:?} {sql}"
        );
        assert_eq!(
            query.clone().fetch_optional(cache).await.unwrap().map(id),
            expected.first().copied(),
            "{level:?} {sql}"
        );
        assert_eq!(
            query.clone().count(cache).await.unwrap(),
            expected.len() as u64,
            "{level:?} {sql}"
        );
        assert_eq!(
            query.clone().exists(cache).await.unwrap(),
            !expected.is_empty(),
            "{level:?} {sql}"
        );
    };
    assert_eq!(
        counting(cache, others).await.1.queries,
        if level == Level::Database { 4 } else { 0 },
        "{sql}"
    );
}

async fn every_level_gives_the_databases_answer<DB: TestDb>(world: World<DB>) {
    let cache = scores(&world).await;
    for case in cases!(First) {
        agrees(&world, &cache, case, Level::First, |row| row.id).await;
    }
    for case in cases!(Second) {
        agrees(&world, &cache, case, Level::Second, |row| row.id).await;
    }
    for case in cases!(Uncached) {
        agrees(&world, &cache, case, Level::Database, |row| row.id).await;
    }
    assert_fails(Second::find(99).fetch_one(&cache).await, ErrorKind::NotFound, "Second");
}

async fn explain_names_the_level_or_the_reason<DB: TestDb>(world: World<DB>) {
    let cache = scores(&world).await;
    let says = |query: Query<Second>| query.explain(&cache).unwrap().to_string();
    let team = || Second::query().filter(Second::TEAM.eq(1));
    assert_eq!(says(team()), "second level, by index (team)");
    assert_eq!(says(team().filter(Second::N.eq(1))), "second level, by index (team, n)");
    assert_eq!(says(team().filter(Second::ID.eq(1))), "second level, by index (id)");
    assert!(
        says(Second::query().filter(Second::TEAM.gt(1)))
            .starts_with("database, because no declared index")
    );
    assert_eq!(says(team().bypass_cache()), "database, because the query bypasses the cache");

    let says = |query: Query<First>| query.explain(&cache).unwrap().to_string();
    assert_eq!(
        says(First::query().filter(First::TEAM.is_in([0, 1])).filter(First::N.gt(2))),
        "first level, by index (team, n)"
    );
    assert_eq!(says(First::query().filter(First::M.eq(1))), "first level, by a scan of all rows");
    assert!(
        Uncached::find(1).explain(&cache).unwrap().to_string().ends_with("registered as uncached")
    );

    let raw = || team().filter(Filter::sql(Sql::new("m % ").bind(2).push(" = 0")));
    assert_eq!(raw().explain(&cache).unwrap().level, Level::Database);
    assert_eq!(
        [raw().count(&cache).await.unwrap() as i64],
        *world.ints("SELECT count(*) FROM scores WHERE team = 1 AND m % 2 = 0").await
    );
}

async fn limits_are_refused_clearly<DB: TestDb>(world: World<DB>) {
    let cache = scores(&world).await;
    let chain = (2..2000).fold(Uncached::ID.eq(1), |filter, id| filter.or(Uncached::ID.eq(id)));
    assert_eq!(Uncached::query().filter(chain).count(&cache).await.unwrap(), 60);
    let nested = (0..100_000).fold(First::ID.eq(1), |filter, _| !filter);
    assert_fails(First::query().filter(nested).count(&cache).await, ErrorKind::Usage, "nest");
    assert_fails(User::find(1).fetch_all(&cache).await, ErrorKind::Usage, ".read_write::<User>()");
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "visits")]
struct Visit {
    #[rapidash(primary_key, generated)]
    id: i64,
    at: NaiveDateTime,
    #[rapidash(default)]
    source: String,
}

async fn hits_hold_what_the_database_stored<DB: TestDb>(world: World<DB>) {
    let time = DB::pick("DATETIME(0)", "TIMESTAMP(0)", "DATETIME");
    world.sql(&format!("CREATE TABLE visits (id {{id}}, at {time} NOT NULL, source VARCHAR(9) NOT NULL DEFAULT 'web')")).await;
    let cache = world.builder().read_write::<Visit>().warm_up().await.unwrap();
    let at = |milli| {
        NaiveDate::from_ymd_opt(2026, 1, 2).unwrap().and_hms_milli_opt(3, 4, 5, milli).unwrap()
    };

    let mut visit = cache.insert(NewVisit { at: at(400), source: None }).await.unwrap();
    assert_eq!(visit, Visit { id: 1, at: DB::pick(at(0), at(0), at(400)), source: "web".into() });
    visit.at = at(700);
    cache.update(&mut visit).await.unwrap();
    let (hit, used) = counting(&cache, Visit::find(1).fetch_one(&cache)).await;
    assert_eq!((hit.unwrap(), used.queries), (visit.clone(), 0));
    assert_eq!(Visit::find(1).bypass_cache().fetch_one(&cache).await.unwrap(), visit);
}
