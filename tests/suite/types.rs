//! Column types and names, through a write, a hit, a snapshot and the database.

use std::fmt::Debug;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use time::macros::{date, datetime, time};
use uuid::Uuid;

use crate::support::*;

matrix!(databases: every_shared_type_survives, each_database_has_types_of_its_own, names_may_be_anything, text_is_equal_as_its_collation_says, enums_sort_as_the_server_sorts_them);
matrix!(everywhere: large_rows_are_compressed_or_left_to_the_database);

#[derive(Debug, Clone, Copy, PartialEq, Field, sqlx::Type)]
#[sqlx(type_name = "term", rename_all = "snake_case")]
enum Term {
    EarlyMorning,
    Morning,
    Daytime,
}

#[derive(Debug, Clone, Copy, PartialEq, Field)]
#[repr(i16)]
enum Plan {
    Paid = 7,
}

#[derive(Debug, Clone, PartialEq, Field)]
struct Cents(i64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Field)]
#[rapidash(json)]
struct Settings {
    dark: bool,
}

/// For each column: writes the value and NULL, and reads them back through each level and index.
macro_rules! survives {
    ($world:ident, $($field:ident: $ty:ty = $column:expr, $value:expr, $hit:expr;)*) => {{
        #[derive(Debug, Clone, PartialEq, Rapidash)]
        #[rapidash(table = "samples", $(index($field)),*)]
        struct Sample {
            #[rapidash(primary_key)]
            id: i64,
            $($field: Option<$ty>,)*
        }
        #[derive(Debug, Clone, PartialEq, Rapidash)]
        #[rapidash(table = "copies", $(index($field)),*)]
        struct Copied {
            #[rapidash(primary_key)]
            id: i64,
            $($field: Option<$ty>,)*
        }
        let columns = [$(format!("{} {}", stringify!($field), $column)),*].join(", ");
        $world.sql(&format!("CREATE TABLE samples (id BIGINT PRIMARY KEY, {columns}); CREATE TABLE copies (id BIGINT PRIMARY KEY, {columns})")).await;
        let cache = $world.builder().read_write::<Sample>().read_only::<Copied>().warm_up().await.unwrap();
        let (full, empty) = (Sample { id: 1, $($field: Some($value),)* }, Sample { id: 2, $($field: None,)* });
        assert_eq!(cache.insert(NewSample { id: 1, $($field: Some($value),)* }).await.unwrap(), full);
        assert_eq!(cache.insert(NewSample { id: 2, $($field: None,)* }).await.unwrap(), empty);
        warm(&cache, Sample::query().filter(Sample::ID.is_in([1, 2])).order_by(Sample::ID.asc()), &[full.clone(), empty]).await;
        $world.sql("INSERT INTO copies SELECT * FROM samples").await;
        cache.invalidate(Writes::table::<Copied>()).await.unwrap();
        assert_eq!(cache.table::<Copied>().await.unwrap().get(1), Some(&Copied { id: 1, $($field: Some($value),)* }));

        let mut position = 0;
        $(
            position += 1;
            if let Some(hit) = $hit {
                looked_up::<DB, Sample, $ty>(&cache, position, $value, if hit { Level::Second } else { Level::Database }).await;
                looked_up::<DB, Copied, $ty>(&cache, position, $value, if hit { Level::First } else { Level::Database }).await;
            }
        )*
        let mut moved = Sample { id: 2, ..full.clone() };
        cache.update(&mut moved).await.unwrap();
        assert_eq!(moved, Sample { id: 2, ..full });
    }};
}

async fn looked_up<DB: TestDb, T: Model + PartialEq + Debug, F: Field>(
    cache: &Cache<DB>,
    position: usize,
    value: F,
    level: Level,
) {
    let query =
        T::query().filter(rapidash::Column::<T, Option<F>>::new(position).is_in([&value, &value]));
    assert_eq!(query.explain(cache).unwrap().level, level, "{query:?}");
    let stored = query.clone().bypass_cache().fetch_all(cache).await.unwrap();
    assert_eq!(stored.len(), 1, "{query:?}");
    match level {
        Level::Second => warm(cache, query, &stored).await,
        _ => assert_eq!(query.fetch_all(cache).await.unwrap(), stored),
    }
}

const HIT: Option<bool> = Some(true);
const ASKED: Option<bool> = Some(false);

fn moment() -> DateTime<Utc> {
    DateTime::from_timestamp(1_767_225_599, 999_999_000).unwrap()
}

async fn create_term<DB: TestDb>(world: &World<DB>) -> &'static str {
    if DB::KIND == Kind::Postgres {
        world.sql("CREATE TYPE term AS ENUM ('early_morning', 'morning', 'daytime')").await;
    }
    DB::pick("ENUM('early_morning', 'morning', 'daytime')", "term", "TEXT")
}

async fn every_shared_type_survives<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let term = create_term(&world).await;
    let (naive, zoned) = (
        DB::pick("DATETIME(6)", "TIMESTAMP", "DATETIME"),
        DB::pick("TIMESTAMP(6) NULL", "TIMESTAMPTZ", "DATETIME"),
    );
    let json = DB::pick("JSON", "JSONB", "TEXT");
    survives! { world,
        a: i16 = "SMALLINT", i16::MIN, HIT;
        b: i32 = "INT", i32::MAX, HIT;
        c: Cents = "BIGINT", Cents(i64::MIN), HIT;
        d: f32 = DB::pick("FLOAT", "REAL", "REAL"), 0.1, HIT;
        e: f64 = "DOUBLE PRECISION", -1e-300, HIT;
        f: bool = "BOOLEAN", true, HIT;
        g: String = "TEXT", "Renée 😀".to_owned(), HIT;
        h: Vec<u8> = DB::pick("BLOB", "BYTEA", "BLOB"), vec![0, 255, 10], HIT;
        i: Term = term, Term::Morning, HIT;
        j: Term = "VARCHAR(20)", Term::EarlyMorning, HIT;
        k: Plan = "SMALLINT", Plan::Paid, HIT;
        l: NaiveDate = "DATE", NaiveDate::from_ymd_opt(1969, 12, 31).unwrap(), HIT;
        m: NaiveTime = "TIME(6)", moment().time(), HIT;
        n: NaiveDateTime = naive, moment().naive_utc(), HIT;
        o: DateTime<Utc> = zoned, moment(), HIT;
        p: time::Date = "DATE", date!(2024-02-29), HIT;
        q: time::Time = "TIME(6)", time!(0:00:00.5), HIT;
        r: time::PrimitiveDateTime = naive, datetime!(1901-01-01 1:02:03.000004), HIT;
        s: time::OffsetDateTime = zoned, datetime!(2026-06-01 12:00 +9), Some(DB::KIND != Kind::Sqlite);
        t: Uuid = DB::pick("BINARY(16)", "UUID", "BLOB"), Uuid::from_u128(0x0123_4567_89ab_cdef << 20), HIT;
        u: Uuid = "CHAR(36)", Uuid::max(), HIT;
        v: Decimal = "DECIMAL(14, 4)", Decimal::new(-12_345_678_901_200, 4), HIT;
        w: Json<Vec<i32>> = json, Json(vec![1, 2]), None::<bool>;
        x: Settings = json, Settings { dark: true }, None::<bool>;
        y: serde_json::Value = json, serde_json::json!({"a": [null, "é"]}), None::<bool>;
    }
}

async fn each_database_has_types_of_its_own<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    create_term(&world).await;
    let oracle = is_oracle::<DB>();
    match DB::KIND {
        Kind::MySql => survives! { world,
            a: i8 = "TINYINT", i8::MIN, HIT;
            b: u8 = "TINYINT UNSIGNED", u8::MAX, HIT;
            c: u16 = "SMALLINT UNSIGNED", u16::MAX, HIT;
            d: i32 = "MEDIUMINT", -8_388_608, HIT;
            e: u32 = "INT UNSIGNED", u32::MAX, HIT;
            f: u64 = "BIGINT UNSIGNED", u64::MAX, HIT;
            g: u16 = "YEAR", 2155, HIT;
            h: u64 = "BIT(12)", 0xabc, HIT;
            i: bool = "BIT(1)", true, HIT;
            j: Vec<Term> = "SET('early_morning', 'morning', 'daytime')", vec![Term::EarlyMorning, Term::Daytime], HIT;
            k: String = "VARCHAR(9) CHARACTER SET latin1", "Ärger €".to_owned(), HIT;
            l: String = "VARCHAR(9) COLLATE utf8mb4_turkish_ci", "İ".to_owned(), ASKED;
            m: Uuid = if oracle { "CHAR(36)" } else { "UUID" }, Uuid::from_u128(0x0123_4567_89ab_4def_8123_4567_89ab_cdef), HIT;
            n: Decimal = "DECIMAL(65, 30)", Decimal::new(15, 1), HIT;
        },
        Kind::Postgres => {
            world
                .sql("CREATE DOMAIN positive AS INT CHECK (VALUE > 0); CREATE EXTENSION citext")
                .await;
            survives! { world,
                a: Vec<i32> = "INT[]", vec![1, -2], ASKED;
                b: Vec<Option<String>> = "VARCHAR(9)[]", vec![Some("a,\"b".into()), None], ASKED;
                c: Vec<Term> = "term[]", vec![Term::Daytime], ASKED;
                d: Vec<Decimal> = "NUMERIC[]", vec![Decimal::new(150, 2)], ASKED;
                e: Vec<DateTime<Utc>> = "TIMESTAMPTZ[]", vec![moment()], ASKED;
                f: Vec<Uuid> = "UUID[]", Vec::new(), ASKED;
                g: Vec<f32> = "REAL[]", vec![0.1], ASKED;
                h: i32 = "positive", 5, HIT;
                i: String = "CITEXT", "Élan".to_owned(), HIT;
                j: String = "TIMETZ", "01:02:03+09".to_owned(), ASKED;
                k: String = "INTERVAL", "1 day".to_owned(), ASKED;
                l: Settings = "JSON", Settings { dark: false }, None::<bool>;
                m: Settings = "JSONB", Settings { dark: false }, ASKED;
            }
        }
        Kind::Sqlite => survives! { world,
            a: u32 = "INTEGER", u32::MAX, HIT;
            b: Decimal = "TEXT", Decimal::MAX, ASKED;
            c: String = "", "no affinity".to_owned(), HIT;
            d: f64 = "NUMERIC", 2.0, HIT;
            e: DateTime<chrono::FixedOffset> = "TEXT", DateTime::parse_from_rfc3339("2026-01-01T00:00:00.000000001+09:00").unwrap(), ASKED;
        },
    }
}

async fn names_may_be_anything<DB: TestDb>(world: World<DB>) {
    macro_rules! odd_names {
        ($schema:literal, $create:expr) => {{
            #[derive(Debug, Clone, PartialEq, Rapidash)]
            #[rapidash(schema = $schema, table = "Order \"by`", unique(select))]
            struct Odd {
                #[rapidash(primary_key, generated, column = "Id")]
                id: i64,
                select: String,
                #[rapidash(column = "a?$1 b")]
                spaced: i32,
            }
            world.sql($create).await;
            let cache = world.builder().read_write::<Odd>().warm_up().await.unwrap();
            let query = || Odd::query().filter(Odd::SELECT.eq("x")).order_by(Odd::SPACED.desc());
            warm(&cache, query(), &[]).await;
            cache.upsert(NewOdd { select: "x".into(), spaced: 1 }, Odd::SELECT).await.unwrap();
            query().limit(1).update().set(Odd::SPACED.mul(5)).execute(&cache).await.unwrap();
            warm(&cache, query(), &[Odd { id: 1, select: "x".into(), spaced: 5 }]).await;
        }};
    }
    let columns = r#"("Id" {id}, "select" VARCHAR(9) NOT NULL UNIQUE, "a?$1 b" INT NOT NULL, unmapped INT DEFAULT 3)"#;
    match DB::KIND {
        Kind::MySql => {
            let create = format!(
                "CREATE DATABASE `Other Place`; CREATE TABLE `Other Place`.`Order \"by``` {}",
                columns.replace('"', "`")
            );
            odd_names!("Other Place", &create);
        }
        Kind::Postgres => odd_names!(
            "Other Place",
            &format!(
                r#"CREATE SCHEMA "Other Place"; CREATE TABLE "Other Place"."Order ""by`" {columns}"#
            )
        ),
        Kind::Sqlite => odd_names!("main", &format!(r#"CREATE TABLE "Order ""by`" {columns}"#)),
    }
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "people", index(folded), index(exact), index(usual))]
struct Person {
    #[rapidash(primary_key, generated)]
    id: i64,
    folded: String,
    exact: String,
    usual: String,
}

async fn text_is_equal_as_its_collation_says<DB: TestDb>(world: World<DB>) {
    let folded =
        DB::pick("VARCHAR(20) COLLATE utf8mb4_general_ci", "CITEXT", "TEXT COLLATE NOCASE");
    let exact = DB::pick("VARCHAR(20) COLLATE utf8mb4_bin", "TEXT", "TEXT");
    let extension = DB::pick("", "CREATE EXTENSION citext;", "");
    world.sql(&format!("{extension} CREATE TABLE people (id {{id}}, folded {folded} NOT NULL, exact {exact} NOT NULL, usual VARCHAR(20) NOT NULL)")).await;
    let cache = world.builder().read_write::<Person>().warm_up().await.unwrap();
    let columns = [Person::FOLDED, Person::EXACT, Person::USUAL];
    let cases = [
        ("alice", "Alice", true),
        ("renee", "Renée", DB::KIND == Kind::MySql),
        ("bo@x.io", "BO@X.IO", true),
    ];
    for (asked, stored, folds) in cases {
        for column in columns {
            warm(&cache, Person::query().filter(column.eq(asked)), &[]).await;
        }
        let row = [cache
            .insert(NewPerson { folded: stored.into(), exact: stored.into(), usual: stored.into() })
            .await
            .unwrap()];
        for (column, found) in columns.into_iter().zip([folds, false, DB::KIND == Kind::MySql]) {
            warm(&cache, Person::query().filter(column.eq(asked)), &row[..usize::from(found)])
                .await;
        }
    }
    if DB::KIND == Kind::MySql {
        // This collation holds all characters past the basic plane equal. One that no reader can
        // fold still invalidates the entry of one that they can.
        let smiling = || Person::query().filter(Person::FOLDED.eq("😀"));
        warm(&cache, smiling(), &[]).await;
        let row = cache
            .insert(NewPerson {
                folded: "\u{20bb7}".into(),
                exact: String::new(),
                usual: String::new(),
            })
            .await
            .unwrap();
        warm(&cache, smiling(), &[row]).await;
        let why = Person::query()
            .filter(Person::FOLDED.eq("\u{20bb7}"))
            .explain(&cache)
            .unwrap()
            .to_string();
        assert!(why.contains("only the server knows how column folded"), "{why}");
    }
}

async fn enums_sort_as_the_server_sorts_them<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    macro_rules! slots {
        ($($model:ident $register:ident $level:ident;)*) => {$(
            #[derive(Debug, Clone, Rapidash)]
            #[rapidash(table = "slots", index(term))]
            struct $model {
                #[rapidash(primary_key)]
                id: i64,
                term: Term,
            }
            let cache = world.builder().$register::<$model>().warm_up().await.unwrap();
            let all = || $model::query().filter($model::ID.is_in([1, 2, 3]));
            let (early, morning, day) = (Term::EarlyMorning, Term::Morning, Term::Daytime);
            for (query, expected) in [
                (all().order_by($model::TERM.asc()), DB::pick(vec![early, morning, day], vec![early, morning, day], vec![day, early, morning])),
                (all().filter($model::TERM.gt(day)).limit(9), DB::pick(vec![morning, early], vec![], vec![morning, early])),
            ] {
                assert_eq!(query.explain(&cache).unwrap().level, Level::$level);
                for query in [query.clone(), query.clone(), query.bypass_cache()] {
                    assert_eq!(query.fetch_all(&cache).await.unwrap().iter().map(|slot| slot.term).collect::<Vec<_>>(), expected);
                }
            }
            cache.close().await;
        )*};
    }
    let term = create_term(&world).await;
    world.sql(&format!("CREATE TABLE slots (id BIGINT PRIMARY KEY, term {term} NOT NULL)")).await;
    world
        .sql("INSERT INTO slots VALUES (1, 'morning'), (2, 'daytime'), (3, 'early_morning')")
        .await;
    slots! { Cached read_write Second; Held read_only First; }
}

#[derive(Clone, PartialEq, Rapidash)]
#[rapidash(table = "files")]
struct File {
    #[rapidash(primary_key)]
    id: i64,
    body: Vec<u8>,
}

impl Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "File({}, {} bytes)", self.id, self.body.len())
    }
}

async fn large_rows_are_compressed_or_left_to_the_database<DB: TestDb>(world: World<DB>) {
    world
        .sql(&format!(
            "CREATE TABLE files (id BIGINT PRIMARY KEY, body {} NOT NULL)",
            DB::pick("LONGBLOB", "BYTEA", "BLOB")
        ))
        .await;
    let cache = world.builder().read_write::<File>().warm_up().await.unwrap();
    let mut file = cache.insert(NewFile { id: 1, body: vec![7; 1_200_000] }).await.unwrap();
    warm(&cache, File::find(1), std::slice::from_ref(&file)).await;

    fastrand::Rng::with_seed(1).fill(&mut file.body);
    cache.update(&mut file).await.unwrap();
    for _ in 0..3 {
        let (found, used) = counting(&cache, File::find(1).fetch_one(&cache)).await;
        assert_eq!((found.unwrap(), used.hits), (file.clone(), 0));
    }
    file.body.truncate(10);
    cache.update(&mut file).await.unwrap();
    warm(&cache, File::find(1), &[file]).await;
    assert_eq!(cache.stats().fences, 0);
}
