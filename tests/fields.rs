//! The built-in column types: round trips, stored forms, and agreement with sqlx on SQLite.
#![cfg(all(feature = "chrono", feature = "sqlite"))]

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use fastrand::Rng;
use rapidash::{ErrorKind, Field, FieldType, Kind, Time, Value};
use rust_decimal::Decimal;
use sqlx::types::Json;
use sqlx::{Connection, Decode, Encode, Sqlite, SqliteConnection, Type};
use time::{OffsetDateTime, PrimitiveDateTime, UtcOffset};
use uuid::Uuid;

fn text(text: &str) -> Value<'_> {
    Value::Text(text.into())
}

#[track_caller]
fn round_trips<F: Field + PartialEq + Debug>(fields: impl IntoIterator<Item = F>) {
    for field in fields {
        let value = field.to_value();
        assert_eq!(F::from_value(&value).unwrap(), field);
        if let Some(to_text) = F::TO_TEXT {
            assert_eq!(F::from_value(&text(&to_text(&value).unwrap())).unwrap(), field);
        }
    }
}

#[track_caller]
fn refuses<F: Field + Debug>(value: Value<'_>) {
    let error = F::from_value(&value).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conversion);
    assert!(!error.to_string().contains("secret"), "{error}");
}

async fn sqlite() -> SqliteConnection {
    SqliteConnection::connect("sqlite::memory:").await.unwrap()
}

async fn writes_as_sqlx<F>(db: &mut SqliteConnection, field: F)
where
    F: Field + Clone + PartialEq + Debug + Type<Sqlite> + for<'q> Encode<'q, Sqlite>,
{
    let query = sqlx::query_scalar("SELECT ?").bind(field.clone());
    let stored: String = query.fetch_one(db).await.unwrap();
    assert_eq!(F::TO_TEXT.unwrap()(&field.to_value()), Some(stored));
    round_trips([field]);
}

async fn reads_as_sqlx<F>(db: &mut SqliteConnection, value: &Value<'_>)
where
    F: Field + Unpin + Debug + Type<Sqlite> + for<'r> Decode<'r, Sqlite>,
{
    let query = sqlx::query_scalar::<_, F>("SELECT ?");
    let query = match value {
        Value::Int(n) => query.bind(n),
        Value::Float(x) => query.bind(x),
        other => query.bind(String::from_value(other).unwrap()),
    };
    // Compared as printed, since equality ignores offsets.
    let expected = format!("{:?}", query.fetch_one(db).await.unwrap());
    assert_eq!(format!("{:?}", F::from_value(value).unwrap()), expected);
}

#[test]
fn numbers_round_trip() {
    let mut rng = Rng::with_seed(1);
    macro_rules! integers {
        ($($ty:ident)*) => {$(
            round_trips([$ty::MIN, 0, $ty::MAX]);
            round_trips((0..200).map(|_| rng.$ty(..)));
        )*};
    }
    integers!(i8 i16 i32 i64 u8 u16 u32 u64);
    round_trips([true, false]);
    round_trips([f32::MIN, f32::MAX, f32::INFINITY, f32::from_bits(1), 0.1]);
    round_trips((0..500).map(|_| f64::from_bits(rng.u64(..))).filter(|x| !x.is_nan()));
    assert!(f32::from_value(&f32::NAN.to_value()).unwrap().is_nan());
    assert_eq!((1u64.to_value(), true.to_value()), (Value::Int(1), Value::Int(1)));
    assert_eq!(u32::KIND, Kind::Int { bits: 32, signed: false });
}

#[test]
fn numbers_convert_only_within_range() {
    assert_eq!(i8::from_value(&Value::Float(-128.0)).unwrap(), i8::MIN);
    assert_eq!(f32::from_value(&Value::Int(3)).unwrap(), 3.0);
    assert!(bool::from_value(&Value::Int(-2)).unwrap());
    refuses::<i8>(Value::Int(128));
    refuses::<u64>(Value::Int(-1));
    refuses::<i64>(Value::BigUint(1 << 63));
    for x in [0.5, 2f64.powi(63), f64::MAX, f64::INFINITY, f64::NAN] {
        refuses::<i64>(Value::Float(x));
    }
    refuses::<f32>(Value::Float(f64::MAX));
    refuses::<i32>(Value::Null);
    refuses::<i32>(text("secret"));
}

#[test]
fn text_bytes_and_containers_round_trip() {
    let samples = ["", "a,b", "\0é🐎"];
    round_trips(samples.map(String::from));
    round_trips(samples.map(Box::<str>::from));
    round_trips(samples.map(Arc::<str>::from));
    round_trips([vec![], vec![0u8, 255]]);
    round_trips([None, Some(vec![]), Some(vec![Some(1), None])]);
    round_trips([vec![vec![1u8], vec![]]]);
    assert_eq!(Vec::<Option<i32>>::KIND, Kind::Array(&const { FieldType::of::<Option<i32>>() }));
    assert_eq!(Vec::<u8>::from_value(&text("a")).unwrap(), b"a");
    assert_eq!(Vec::<String>::from_value(&text("a,b")).unwrap(), ["a", "b"]);
    assert!(Vec::<String>::from_value(&text("")).unwrap().is_empty());
    refuses::<Vec<i32>>(Value::Array(vec![Value::Null]));
    refuses::<String>(Value::Bytes(b"secret".into()));
}

#[tokio::test]
async fn times_are_written_as_sqlx_writes_them() {
    let (mut rng, db) = (Rng::with_seed(2), &mut sqlite().await);
    for round in 0..200 {
        let seconds = rng.i64(-62_167_000_000..253_402_000_000);
        let unit = 10u32.pow(round % 10);
        let nanos = rng.u32(..1_000_000_000) / unit * unit;
        let offset = if rng.bool() { 0 } else { rng.i32(-1439..1440) * 60 };

        let utc = DateTime::from_timestamp(seconds, nanos).unwrap();
        writes_as_sqlx(db, utc).await;
        writes_as_sqlx(db, utc.with_timezone(&FixedOffset::east_opt(offset).unwrap())).await;
        writes_as_sqlx(db, utc.naive_utc()).await;
        writes_as_sqlx(db, utc.date_naive()).await;
        writes_as_sqlx(db, utc.time()).await;

        let utc = OffsetDateTime::from_value(&utc.to_value()).unwrap();
        assert_eq!((utc.unix_timestamp(), utc.nanosecond()), (seconds, nanos));
        writes_as_sqlx(db, utc.to_offset(UtcOffset::from_whole_seconds(offset).unwrap())).await;
        writes_as_sqlx(db, PrimitiveDateTime::new(utc.date(), utc.time())).await;
        writes_as_sqlx(db, utc.date()).await;
        writes_as_sqlx(db, utc.time()).await;
    }
    for extreme in [DateTime::<Utc>::MIN_UTC, DateTime::<Utc>::MAX_UTC] {
        writes_as_sqlx(db, extreme).await;
        writes_as_sqlx(db, extreme.naive_utc()).await;
        writes_as_sqlx(db, extreme.date_naive()).await;
    }
    writes_as_sqlx(db, PrimitiveDateTime::MIN).await;
    writes_as_sqlx(db, PrimitiveDateTime::MAX.assume_offset(time::macros::offset!(-5))).await;
}

#[tokio::test]
async fn times_are_read_as_sqlx_reads_them() {
    let db = &mut sqlite().await;
    let mut stamps = vec![Value::Int(-1), Value::Float(2_440_587.4), Value::Float(2_460_000.123)];
    for clock in ["01:02", "01:02:03", "01:02:03.45", "01:02:03.1234567891"] {
        for zone in ["", "Z", "+09:00", "-03:30"] {
            reads_as_sqlx::<NaiveTime>(db, &text(&format!("{clock}{zone}"))).await;
            stamps.extend(
                [' ', 'T'].map(|t| Value::Text(format!("2024-02-29{t}{clock}{zone}").into())),
            );
        }
    }
    for stamp in &stamps {
        reads_as_sqlx::<DateTime<FixedOffset>>(db, stamp).await;
        reads_as_sqlx::<DateTime<Utc>>(db, stamp).await;
        reads_as_sqlx::<NaiveDateTime>(db, stamp).await;
    }
    reads_as_sqlx::<OffsetDateTime>(db, &text("2016-12-31T23:59:60Z")).await;
}

#[test]
fn an_offset_with_seconds_keeps_its_instant() {
    round_trips([DateTime::UNIX_EPOCH.with_timezone(&FixedOffset::east_opt(1172).unwrap())]);
    round_trips([OffsetDateTime::UNIX_EPOCH.to_offset(time::macros::offset!(+0:19:32))]);
}

#[test]
fn impossible_times_are_errors() {
    let leap = NaiveTime::from_hms_milli_opt(23, 59, 59, 1500).unwrap();
    assert!(matches!(leap.to_value(), Value::Invalid(_)));
    assert!(matches!(vec![NaiveDate::MIN.and_time(leap)].to_value(), Value::Invalid(_)));
    let times =
        [i64::MIN, i64::MAX].map(|seconds| Value::Time(Time { seconds, nanos: 0, offset: 1 }));
    let texts = ["", "secret", "2023-02-29 00:00", "2024-01-01 24:00", "2024-01-01 00:00:00."];
    let floats = [f64::NAN, f64::MAX, f64::MIN].map(Value::Float);
    for value in times.into_iter().chain(texts.map(text)).chain(floats) {
        refuses::<NaiveDate>(value.clone());
        refuses::<NaiveTime>(value.clone());
        refuses::<NaiveDateTime>(value.clone());
        refuses::<DateTime<FixedOffset>>(value.clone());
        refuses::<time::Date>(value.clone());
        refuses::<time::Time>(value.clone());
        refuses::<OffsetDateTime>(value);
    }
    refuses::<time::Time>(Value::Time(Time::new(86_400, 0)));
}

#[tokio::test]
async fn uuids_are_bytes_or_hyphenated_text() {
    let uuid = Uuid::from_u128(Rng::with_seed(3).u128(..));
    round_trips([Uuid::nil(), Uuid::max(), uuid]);
    let query = sqlx::query_as("SELECT ?, ?").bind(uuid).bind(uuid.hyphenated());
    let (bytes, hyphenated): (Vec<u8>, String) =
        query.fetch_one(&mut sqlite().await).await.unwrap();
    assert_eq!(uuid.to_value(), Value::Bytes(bytes.into()));
    assert_eq!(Uuid::TO_TEXT.unwrap()(&uuid.to_value()), Some(hyphenated));
    refuses::<Uuid>(text("secret"));
    refuses::<Uuid>(Value::Bytes(b"secret".into()));
}

#[test]
fn decimals_keep_their_scale_and_never_round() {
    let mut rng = Rng::with_seed(4);
    round_trips([Decimal::MIN, Decimal::MAX, Decimal::new(1, 28)]);
    for _ in 0..500 {
        let mantissa = rng.i128(..) >> rng.u32(33..128);
        let number = Decimal::from_i128_with_scale(mantissa, rng.u32(..=28));
        assert_eq!(
            Decimal::from_value(&number.to_value()).unwrap().to_string(),
            number.to_string()
        );
    }
    let read = |value| Decimal::from_value(&value).unwrap().to_string();
    let padded = format!("{}.{:030}", Decimal::MAX, 0);
    assert_eq!(read(text(&padded)), Decimal::MAX.to_string());
    assert_eq!(read(Value::Decimal(format!("-1.{:0<30}", 5).into())), format!("-1.{:0<28}", 5));
    assert_eq!(read(Value::Float(0.99)), "0.99");
    assert_eq!(read(Value::BigUint(u64::MAX)), u64::MAX.to_string());
    assert_eq!((-Decimal::new(0, 2)).to_value(), Value::Decimal("0.00".into()));
    for bad in ["", ".", "-", "NaN", "secret", &format!("0.{:029}", 1), &"9".repeat(65)] {
        refuses::<Decimal>(text(bad));
    }
    refuses::<Decimal>(Value::Float(f64::INFINITY));
}

#[test]
fn json_is_text_or_a_number() {
    round_trips([serde_json::json!(null), serde_json::json!({"a": [1, "é", u64::MAX]})]);
    assert_eq!(Json(vec![1]).to_value(), text("[1]"));
    assert_eq!(Json::<u8>::from_value(&Value::Int(7)).unwrap().0, 7);
    assert_eq!(serde_json::Value::from_value(&Value::Float(1.5)).unwrap(), 1.5);
    assert!(matches!(Json(HashMap::from([((1, 2), 3)])).to_value(), Value::Invalid(_)));
    refuses::<Json<u8>>(text("\"secret\""));
    refuses::<serde_json::Value>(text("secret"));
}
