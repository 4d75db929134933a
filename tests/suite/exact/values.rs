//! A value is compared and written in the form that its column holds.

use chrono::{DateTime, Utc};
use rapidash::Query;
use sqlx::types::{Decimal, Uuid};

use super::{agree, cached};
use crate::support::*;

matrix!(sqlite: times_keep_their_columns_form, an_unclear_form_is_asked_for, decimals_in_text_are_compared_or_refused);
matrix!(databases: a_uuid_is_found_as_it_is_spelled);
matrix!(each_database_server: a_wide_decimal_is_a_string, is_null_means_what_sql_means);
matrix!(postgres: domains_and_arrays_are_written_and_filtered);
matrix!(mysql: a_volatile_column_is_read_from_the_database, geometries_and_versioned_tables_map, a_loose_collation_keeps_its_letter_case, a_long_fraction_is_kept);

macro_rules! model {
    ($name:ident, $($field:tt)*) => {
        #[derive(Debug, Clone, PartialEq, Rapidash)]
        #[rapidash(table = "t", primary_key(id))]
        struct $name {
            id: i64,
            $($field)*
        }
    };
}

model!(Event, #[rapidash(index)] v: DateTime<Utc>);
model!(MillisEvent, #[rapidash(index, stored_as = "unix_millis")] v: DateTime<Utc>);
model!(ScriptEvent, #[rapidash(index, stored_as = "YYYY-MM-DDTHH:MM:SS.SSSZ")] v: DateTime<Utc>);

async fn reset<DB: TestDb>(world: &World<DB>, column: &str, values: &[&str]) {
    world.sql("DROP TABLE IF EXISTS t; DELETE FROM rapidash_control").await;
    world.sql(&format!("CREATE TABLE t (id BIGINT PRIMARY KEY, v {column})")).await;
    for (id, value) in (1..).zip(values) {
        world.sql(&format!("INSERT INTO t VALUES ({id}, {value})")).await;
    }
}

fn time(text: &str) -> DateTime<Utc> {
    text.parse().unwrap()
}

/// The table has rows of 2020 and 2040, and must store the start of 2030 as `$stored`.
macro_rules! check_times {
    ($world:expr, $model:ident, $new:ident, $stored:expr) => {{
        let (middle, nudge) = (time("2030-01-01T00:00:00Z"), chrono::Duration::nanoseconds(600));
        let filters = || {
            [
                ($model::V.eq(middle), &[3][..]),
                ($model::V.lt(middle), &[1]),
                ($model::V.gt(middle), &[2]),
                ($model::V.ge(middle), &[3, 2]),
                ($model::V.le(middle + nudge), &[1, 3]),
            ]
        };
        let cache = $world.builder().read_write::<$model>().warm_up().await.unwrap();
        assert_eq!(cache.insert($new { id: 3, v: middle }).await.unwrap().v, middle);
        assert_eq!($world.ints(&format!("SELECT id FROM t WHERE v IS {}", $stored)).await, [3]);
        cache.close().await;
        $world.sql("DELETE FROM rapidash_control").await;
        for builder in
            [$world.builder().read_only::<$model>(), $world.builder().uncached::<$model>()]
        {
            let cache = builder.warm_up().await.unwrap();
            for (filter, ids) in filters() {
                let query = $model::query().filter(filter).order_by($model::V.asc());
                let rows = query.clone().fetch_all(&cache).await.unwrap();
                assert_eq!(
                    Vec::from_iter(rows.iter().map(|it| it.id)),
                    ids,
                    "{}: {query:?}",
                    $stored
                );
            }
            cache.close().await;
        }
    }};
}

async fn times_keep_their_columns_form<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let julian = ["julianday('2020-01-01 03:00')", "julianday('2040-01-01 03:00')"];
    for (column, values, stored) in [
        ("INTEGER NOT NULL", ["1577836800", "2208988800"], "1893456000"),
        (
            "INTEGER NOT NULL DEFAULT (strftime('%s', 'now'))",
            ["1577836800", "2208988800"],
            "1893456000",
        ),
        ("REAL NOT NULL", julian, "julianday('2030-01-01')"),
        (
            "DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP",
            ["'2020-01-01 00:00:00'", "'2030-01-01 00:00:01'"],
            "'2030-01-01 00:00:00'",
        ),
        (
            "TEXT NOT NULL",
            ["'2030-01-01T01:00:00+02:00'", "'2030-01-01 00:00:00.5'"],
            "'2030-01-01T00:00:00+00:00'",
        ),
    ] {
        reset(&world, column, &values).await;
        check_times!(world, Event, NewEvent, stored);
    }
    reset(&world, "INTEGER NOT NULL", &["1577836800000", "2208988800000"]).await;
    check_times!(world, MillisEvent, NewMillisEvent, "1893456000000");
    reset(&world, "TEXT NOT NULL", &["'2020-01-01T00:00:00.000Z'", "'2030-01-01T00:00:00.001Z'"])
        .await;
    check_times!(world, ScriptEvent, NewScriptEvent, "'2030-01-01T00:00:00.000Z'");

    // An empty column goes by its default.
    reset(&world, "TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP", &[]).await;
    let cache = world.builder().read_write::<Event>().warm_up().await.unwrap();
    world
        .sql(
            "INSERT INTO t (id) VALUES (1); INSERT INTO t VALUES (2, datetime('now', '+1 second'))",
        )
        .await;
    let last = Event::find(1).fetch_one(&cache).await.unwrap();
    assert_eq!(Event::query().filter(Event::V.gt(last.v)).fetch_one(&cache).await.unwrap().id, 2);
    warm(&cache, Event::query().filter(Event::V.eq(last.v)), &[last]).await;
}

async fn an_unclear_form_is_asked_for<DB: TestDb>(world: World<DB>) {
    for (column, values, says) in [
        (
            "INTEGER NOT NULL",
            ["1577836800000", "1"],
            r#"fit #[rapidash(stored_as = "unix_millis")]"#,
        ),
        // The column would turn a noon into an integer, and SQLite cannot read that offset.
        ("DATETIME NOT NULL", ["2460310.5", "2460311.5"], "in one form"),
        ("TEXT NOT NULL", ["'2020-01-01 00:00:00+02'", "'2020-01-01 00:00:00'"], "in one form"),
        ("DATETIME NOT NULL", ["1577836800", "'2020-01-01 00:00:00'"], "in one form"),
    ] {
        reset(&world, column, &values).await;
        assert_fails(world.builder().uncached::<Event>().warm_up().await, ErrorKind::Schema, says);
    }
    let refused = world.builder().uncached::<ScriptEvent>().warm_up().await;
    assert_fails(refused, ErrorKind::Schema, "does not hold all its values as");
}

model!(Price, v: Decimal);

async fn decimals_in_text_are_compared_or_refused<DB: TestDb>(world: World<DB>) {
    reset(&world, "TEXT NOT NULL", &["'8.25'", "'100.50'", "'100'", "'-0.50'", "'-0.0'"]).await;
    let cache = world.builder().read_write::<Price>().warm_up().await.unwrap();
    for (number, id) in [("8.250", 1), ("100.5", 2), ("100.00", 3), ("-0.5", 4), ("0", 5)] {
        let found = Price::query().filter(Price::V.eq(number.parse::<Decimal>().unwrap()));
        assert_eq!(
            Vec::from_iter(found.fetch_all(&cache).await.unwrap().iter().map(|it| it.id)),
            [id]
        );
    }
    let fifty = Decimal::from(50);
    for query in
        [Price::query().filter(Price::V.gt(fifty)), Price::query().order_by(Price::V.asc())]
    {
        assert_fails(query.fetch_all(&cache).await, ErrorKind::Usage, "make it NUMERIC");
    }
    let add = Price::query().update().set(Price::V.add(fifty)).execute(&cache);
    assert_fails(add.await, ErrorKind::Usage, "make it NUMERIC");
}

model!(Token, #[rapidash(index)] v: Uuid);

async fn a_uuid_is_found_as_it_is_spelled<DB: TestDb>(world: World<DB>) {
    let (old, new) = (Uuid::from_u128(0xabc << 64), Uuid::from_u128(0xdef << 64));
    let column =
        DB::pick("VARCHAR(36) COLLATE utf8mb4_bin NOT NULL", "TEXT NOT NULL", "UUID NOT NULL");
    let spellings: [fn(Uuid) -> String; 3] =
        [|it| format!("'{it:X}'"), |it| format!("'{}'", it.simple()), |it| format!("'{it}'")];
    for spell in spellings {
        reset(&world, column, &[&spell(old)]).await;
        let cache = world.builder().read_write::<Token>().warm_up().await.unwrap();
        warm(&cache, Token::query().filter(Token::V.eq(old)), &[Token { id: 1, v: old }]).await;
        cache.insert(NewToken { id: 2, v: new }).await.unwrap();
        assert_eq!(world.ints(&format!("SELECT id FROM t WHERE v = {}", spell(new))).await, [2]);
        cache.close().await;
    }
    reset(&world, column, &[&spellings[0](old), &spellings[1](new)]).await;
    assert_fails(
        world.builder().uncached::<Token>().warm_up().await,
        ErrorKind::Schema,
        "in one form",
    );
}

async fn a_loose_collation_keeps_its_letter_case<DB: TestDb>(world: World<DB>) {
    let (old, new) = (Uuid::from_u128(0xabc << 64), Uuid::from_u128(0xdef << 64));
    reset(&world, "CHAR(36) NOT NULL", &[&format!("'{old:X}'")]).await;
    let cache = world.builder().read_write::<Token>().warm_up().await.unwrap();
    cache.insert(NewToken { id: 2, v: new }).await.unwrap();
    assert_eq!(world.ints(&format!("SELECT id FROM t WHERE v = BINARY '{new:X}'")).await, [2]);
}

async fn a_long_fraction_is_kept<DB: TestDb>(world: World<DB>) {
    let scale = if is_oracle::<DB>() { 30 } else { 38 };
    reset(&world, &format!("DECIMAL(65, {scale}) NOT NULL"), &[]).await;
    let cache = world.builder().read_write::<Text>().warm_up().await.unwrap();
    let v = format!("1.{}", "7".repeat(scale));
    assert_eq!(cache.insert(NewText { id: 1, v: v.clone() }).await.unwrap().v, v);
}

model!(Text, #[rapidash(index)] v: String);
model!(Flag, v: bool);

async fn a_wide_decimal_is_a_string<DB: TestDb>(world: World<DB>) {
    let (large, larger) = ("9".repeat(59), "9".repeat(60));
    reset(&world, "NUMERIC(60, 0) NOT NULL", &[&large]).await;
    assert_fails(
        world.builder().uncached::<Flag>().warm_up().await,
        ErrorKind::Schema,
        "use String",
    );
    let cache = world.builder().read_write::<Text>().warm_up().await.unwrap();
    let row = cache.insert(NewText { id: 2, v: larger.clone() }).await.unwrap();
    assert_eq!(row.v, larger);
    warm(&cache, Text::query().filter(Text::V.eq(format!("{larger}.0"))), &[row]).await;
    assert_eq!(Text::query().filter(Text::V.gt(large)).count(&cache).await.unwrap(), 1);
    let refused = cache.insert(NewText { id: 3, v: "many".into() }).await;
    assert_fails(refused, ErrorKind::Conversion, "not a number");
}

model!(Pair, v: Option<String>);
model!(Day, v: chrono::NaiveDate);

async fn is_null_means_what_sql_means<DB: TestDb>(world: World<DB>) {
    async fn assert_one<DB: TestDb, T: Model>(world: &World<DB>, query: Query<T>) {
        let cache = world.builder().read_write::<T>().warm_up().await.unwrap();
        assert_eq!(world.ints("SELECT id FROM t WHERE v IS NULL").await, [1]);
        for _ in 0..3 {
            assert_eq!(query.clone().count(&cache).await.unwrap(), 1);
        }
    }
    if DB::KIND == Kind::Postgres {
        world.sql("CREATE TYPE pair AS (a INT, b INT)").await;
        reset(&world, "pair", &["ROW(NULL, NULL)"]).await;
        assert_one(&world, Pair::find(1).filter(Pair::V.is_null())).await;
    } else {
        reset(&world, "DATE NOT NULL", &[]).await;
        world.sql("INSERT IGNORE INTO t VALUES (1, '0000-00-00')").await;
        assert_one(&world, Day::find(1).filter(Day::V.is_null())).await;
    }
}

model!(Odd, #[rapidash(index)] mood: String, ids: Vec<Uuid>, flags: Vec<bool>, host: String, hosts: Vec<String>);

async fn domains_and_arrays_are_written_and_filtered<DB: TestDb>(world: World<DB>) {
    let cache = cached::<DB, Odd>(&world, "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN humour AS mood;
        CREATE DOMAIN flag AS BOOLEAN; CREATE TABLE t (id BIGINT PRIMARY KEY, mood humour NOT NULL, ids TEXT[] NOT NULL,
        flags flag[] NOT NULL, host INET NOT NULL, hosts INET[] NOT NULL)").await;
    let (ids, hosts) = (vec![Uuid::from_u128(7)], vec!["::1".to_owned(), "10.0.0.0/8".into()]);
    let (mood, flags, host) = ("glad".to_owned(), vec![true, false], "10.0.0.1".to_owned());
    let row = Odd {
        id: 1,
        mood: mood.clone(),
        ids: ids.clone(),
        flags: flags.clone(),
        host: host.clone(),
        hosts: hosts.clone(),
    };
    assert_eq!(
        cache
            .insert(NewOdd { id: 1, mood, ids: ids.clone(), flags: flags.clone(), host, hosts })
            .await
            .unwrap(),
        row
    );
    let filters = [
        Odd::MOOD.eq("glad"),
        Odd::MOOD.gt("sad"),
        Odd::MOOD.is_in(["sad", "glad"]),
        Odd::IDS.eq(ids),
        Odd::FLAGS.eq(flags),
        Odd::HOST.eq(row.host.clone()),
    ];
    for filter in filters {
        let query = Odd::query().filter(filter).order_by(Odd::MOOD.asc());
        assert_eq!(query.fetch_one(&cache).await.unwrap(), row);
    }
    agree(&cache, Odd::query().filter(Odd::MOOD.eq("glad"))).await;
}

model!(Offer, #[rapidash(generated)] over: Option<bool>);

async fn a_volatile_column_is_read_from_the_database<DB: TestDb>(world: World<DB>) {
    let table = "CREATE TABLE t (id BIGINT PRIMARY KEY, ends DATETIME(6), late BOOL AS (ends < NOW(6)) VIRTUAL, `over` BOOL AS (late) VIRTUAL)";
    if is_oracle::<DB>() {
        assert!(DB::run(&mut world.pool.acquire().await.unwrap(), table).await.is_err());
        return;
    }
    let cache = cached::<DB, Offer>(&world, table).await;
    world.sql("INSERT INTO t (id, ends) VALUES (1, NOW(6) + INTERVAL 1 SECOND)").await;
    eventually("the end", async || {
        Offer::find(1).fetch_one(&cache).await.unwrap().over == Some(true)
    })
    .await;
    assert!(cache.status().warnings.iter().any(|it| it.contains("can change with no write")));
    assert_fails(
        world.builder().read_only::<Offer>().warm_up().await,
        ErrorKind::Schema,
        "virtual column",
    );
}

model!(Place, v: Vec<u8>);

async fn geometries_and_versioned_tables_map<DB: TestDb>(world: World<DB>) {
    let (periods, versioning) = match is_oracle::<DB>() {
        true => ("", ""),
        false => (
            ", since TIMESTAMP(6) AS ROW START, until TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (since, until)",
            "WITH SYSTEM VERSIONING",
        ),
    };
    let cache = cached::<DB, Place>(
        &world,
        &format!(
            "CREATE TABLE t (id BIGINT PRIMARY KEY, v POINT NOT NULL{periods}) {versioning};
        INSERT INTO t (id, v) VALUES (1, POINT(1, 2)), (2, POINT(3, 4))"
        ),
    )
    .await;
    let mut row = Place { id: 2, ..Place::find(1).fetch_one(&cache).await.unwrap() };
    cache.update(&mut row).await.unwrap();
    assert_eq!(world.ints("SELECT id FROM t WHERE ST_Y(v) = 2 ORDER BY id").await, [1, 2]);
    warm(&cache, Place::find(2), std::slice::from_ref(&row)).await;
    cache.delete_row(&row).await.unwrap();
    assert_eq!(cache.upsert(NewPlace { id: 2, v: row.v.clone() }, Place::ID).await.unwrap(), row);
}
