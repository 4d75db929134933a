//! A trigger gives each value the key that a lookup has, whatever the writer's session.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use uuid::Uuid;

use super::*;

matrix!(databases: every_type_of_key_is_recorded);
matrix!(mysql: mysqls_own_types_are_recorded);
matrix!(sqlite: a_database_in_utf_16_is_recorded);

/// A struct with an index on each column, and the lookups that find a row by each.
macro_rules! keys {
    ($model:ident $table:literal $($field:ident $column:ident $ty:ty,)*) => {
        #[derive(Debug, Clone, PartialEq, Rapidash)]
        #[rapidash(table = $table, $(index($field)),*)]
        struct $model {
            #[rapidash(primary_key)]
            id: i64,
            $($field: Option<$ty>,)*
        }

        impl $model {
            fn lookups(&self) -> Vec<Query<Self>> {
                let filters = [$(match self.$field.clone() {
                    Some(value) => Self::$column.eq(value),
                    None => Self::$column.is_null(),
                }),*];
                filters.map(|filter| Self::query().filter(filter)).into()
            }
        }
    };
}

keys! { Typed "typed"
    big BIG i64, flag FLAG bool, wide WIDE f64, narrow NARROW f32, price PRICE Decimal, word WORD String,
    exact EXACT String, fixed FIXED String, bytes BYTES Vec<u8>, token TOKEN Uuid, day DAY NaiveDate,
    clock CLOCK NaiveTime, at AT NaiveDateTime, zoned ZONED DateTime<Utc>,
}

keys! { Own "own"
    huge HUGE u64, padded PADDED u32, bits BITS u64, year YEAR u16, label LABEL String, latin LATIN String,
    day DAY NaiveDate,
}

/// Moves the rows of `table` out and back in, in a session with these settings. Returns how many
/// of the lookups were hits.
async fn come_and_go<DB: TestDb, T: Model + PartialEq + std::fmt::Debug>(
    (world, cache): (&World<DB>, &Cache<DB>),
    (table, settings): (&str, &str),
    lookups: Vec<Query<T>>,
) -> usize {
    let is_cached = |query: &Query<T>| query.explain(cache).unwrap().level == Level::Second;
    let lookups: Vec<_> = lookups.into_iter().filter(is_cached).collect();
    let writer = &mut connect::<DB>(&world.direct_url(), 1).await.acquire().await.unwrap();
    DB::run(writer, &format!("CREATE TEMPORARY TABLE kept AS SELECT * FROM {table}; {settings}"))
        .await
        .unwrap();
    for sql in [
        format!("DELETE FROM {table}"),
        format!("INSERT INTO {table} SELECT * FROM kept"),
        format!("UPDATE {table} SET id = id + 100"),
    ] {
        agree(cache, lookups.clone()).await;
        DB::run(writer, &sql).await.unwrap();
        cache.sync().await.unwrap();
    }
    agree(cache, lookups.clone()).await;
    world.assert_invalidated_by_key(cache);
    lookups.len()
}

async fn every_type_of_key_is_recorded<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let columns = DB::pick(
        "wide DOUBLE, narrow FLOAT, price DECIMAL(28, 9), word VARCHAR(40) COLLATE utf8mb4_general_ci, exact VARCHAR(40) COLLATE utf8mb4_bin,
         fixed CHAR(40), bytes VARBINARY(40), token BINARY(16), day DATE, clock TIME(6), at DATETIME(6), zoned TIMESTAMP(6) NULL",
        "wide FLOAT8, narrow FLOAT4, price NUMERIC, word CITEXT, exact TEXT, fixed CHAR(40), bytes BYTEA, token UUID, day DATE,
         clock TIME, at TIMESTAMP, zoned TIMESTAMPTZ",
        "wide REAL, narrow REAL, price NUMERIC, word TEXT COLLATE NOCASE, exact TEXT, fixed TEXT COLLATE RTRIM, bytes BLOB, token BLOB,
         day DATE, clock TIME, at DATETIME, zoned DATETIME",
    );
    let extension = DB::pick("", "CREATE EXTENSION citext;", "");
    world.sql(&format!("{extension} CREATE TABLE typed (id BIGINT PRIMARY KEY, big BIGINT, flag BOOLEAN, {columns})")).await;
    let cache = world.builder().read_write::<Typed>().warm_up().await.unwrap();
    let samples = [
        (
            i64::MIN,
            0.1 + 0.2,
            "-0.000000001",
            "",
            "1969-12-31T23:59:59.999999",
            "2027-10-31T00:30:00.000001Z",
        ),
        (
            i64::MAX,
            -1.234_567_890_123_456_7e-30,
            "1234567.5",
            "a,b;c%d'~!\\ ",
            "1000-01-01T00:00:00",
            "2027-10-31T01:30:00Z",
        ),
        (0, 1e22, "100", "Straße É😀", "9999-12-30T12:34:56.5", "1970-01-03T00:00:00.25Z"),
    ];
    for (id, (big, wide, price, text, at, zoned)) in (1..).zip(samples) {
        let (at, text): (NaiveDateTime, _) = (at.parse().unwrap(), Some(text.to_owned()));
        let row = NewTyped {
            id,
            big: Some(big),
            flag: Some(id == 1),
            wide: Some(wide),
            narrow: Some(wide as f32),
            price: Some(price.parse().unwrap()),
            word: text.clone(),
            exact: text.clone(),
            bytes: text.clone().map(|text| text.bytes().map(|byte| byte ^ b'a').collect()),
            fixed: text,
            token: Some(Uuid::from_u128(big as u128)),
            day: Some(at.date()),
            clock: Some(at.time()),
            at: Some(at),
            zoned: Some(zoned.parse().unwrap()),
        };
        cache.insert(row).await.unwrap();
    }
    write(&world, &cache, "INSERT INTO typed (id) VALUES (4)").await;
    let rows = Typed::query().fetch_all(&cache).await.unwrap();
    let settings = DB::pick(
        "SET time_zone = '+05:45', NAMES latin1, sql_mode = 'ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES', div_precision_increment = 0",
        "SET TimeZone = 'Europe/Berlin'; SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -5; SET bytea_output = escape;
         SET standard_conforming_strings = off; SET search_path = public, pg_catalog",
        "PRAGMA recursive_triggers = on",
    );
    let cached = come_and_go(
        (&world, &cache),
        ("typed", settings),
        rows.iter().flat_map(Typed::lookups).collect(),
    )
    .await;
    assert!(cached >= DB::pick(50, 56, 40), "only {cached} lookups are cached");
}

async fn mysqls_own_types_are_recorded<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    world.sql("CREATE TABLE own (id BIGINT PRIMARY KEY, huge BIGINT UNSIGNED, padded INT(8) ZEROFILL, bits BIT(64), year YEAR,
            label ENUM('b', 'É'), latin VARCHAR(9) CHARACTER SET latin1 COLLATE latin1_bin, day DATE);
        INSERT INTO own VALUES (1, 18446744073709551615, 7, 18446744073709551615, 2155, 'É', 'é ', '2027-01-02'), (2, 0, 0, 0, 1901, 'b', '', NULL)").await;
    let cache = world.builder().read_write::<Own>().warm_up().await.unwrap();
    let rows = Own::query().fetch_all(&cache).await.unwrap();
    let cached = come_and_go(
        (&world, &cache),
        ("own", "DO 0"),
        rows.iter().flat_map(Own::lookups).collect(),
    )
    .await;
    assert_eq!(cached, 14);

    let lenient = &mut connect::<DB>(&world.url, 1).await.acquire().await.unwrap();
    DB::run(
        lenient,
        "SET sql_mode = ''; UPDATE own SET day = '0000-00-00'; UPDATE own SET day = '2027-01-03'",
    )
    .await
    .unwrap();
    cache.sync().await.unwrap();
    agree(&cache, rows[0].lookups()).await;
    world.assert_invalidated_by_key(&cache);
}

async fn a_database_in_utf_16_is_recorded(world: World<sqlx::Sqlite>) {
    for encoding in ["UTF-16le", "UTF-16be"] {
        let url = world.url.replace("test.db", encoding);
        let first = connect::<sqlx::Sqlite>(&url, 1).await;
        let sql = format!("PRAGMA encoding = '{encoding}'; CREATE TABLE first (n)");
        sqlx::Sqlite::run(&mut first.acquire().await.unwrap(), &sql).await.unwrap();
        let world = World::<sqlx::Sqlite>::open(url, world.store).await.followed();
        let cache = world.users().await;
        write(&world, &cache, "UPDATE users SET email = 'é😀'").await;
        assert_eq!(come_and_go((&world, &cache), ("users", ""), vec![by_email("é😀")]).await, 1);
    }
}
