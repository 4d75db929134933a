//! Values in MySQL's binary protocol.

use chrono::{DateTime, NaiveDate};
use sqlx::error::BoxDynError;
use sqlx::mysql::{MySql, MySqlArguments, MySqlRow};
use sqlx::{Arguments, Decode, Row, Type, ValueRef};

use crate::database::{Wire, undecodable};
use crate::schema::sql_type::Class;
use crate::schema::{Time, Value};

pub(super) fn bind(
    arguments: &mut MySqlArguments,
    value: Value<'_>,
    wire: Wire,
) -> Result<(), BoxDynError> {
    match value {
        Value::Null => arguments.add(None::<&str>),
        Value::Int(n) => arguments.add(n),
        Value::BigUint(n) => arguments.add(n),
        Value::Float(x) => arguments.add(x),
        Value::Text(text) | Value::Decimal(text) => arguments.add(&*text),
        Value::Bytes(bytes) => arguments.add(&*bytes),
        Value::Time(time) => {
            // A cast would turn a year that MySQL lacks into NULL.
            let in_range = (-62_167_219_200..253_402_300_800).contains(&time.seconds);
            let time = DateTime::from_timestamp(time.seconds, time.nanos).filter(|_| in_range);
            let format = match wire.class {
                Class::Date => "%F",
                Class::Time => "%T%.6f",
                _ => "%F %T%.6f",
            };
            arguments
                .add(time.ok_or("MySQL's years run from 0 to 9999")?.format(format).to_string())
        }
        Value::Array(_) | Value::Invalid(_) => Err("MySQL has no arrays".into()),
    }
}

#[inline]
pub(super) fn decode(row: &MySqlRow, position: usize, class: Class) -> sqlx::Result<Value<'_>> {
    fn get<'r, T: Decode<'r, MySql>>(raw: sqlx::mysql::MySqlValueRef<'r>) -> sqlx::Result<T> {
        T::decode(raw).map_err(sqlx::Error::Decode)
    }
    let raw = row.try_get_raw(position)?;
    if matches!(class, Class::Date | Class::Timestamp { .. }) {
        // sqlx calls a zero date NULL, which SQL does not.
        let Ok(bytes) = get::<&[u8]>(raw) else { return Ok(Value::Null) };
        return timestamp(bytes).map(Value::Time).ok_or_else(|| undecodable("date"));
    }
    if raw.is_null() {
        return Ok(Value::Null);
    }
    Ok(match class {
        Class::Int { .. } | Class::Bool if <i64 as Type<MySql>>::compatible(&raw.type_info()) => {
            Value::Int(get(raw)?)
        }
        Class::Int { .. } | Class::Bool | Class::Bit | Class::Year => {
            row.try_get::<u64, _>(position)?.into()
        }
        Class::Float { .. } => Value::Float(row.try_get(position)?),
        Class::Decimal => Value::Decimal(get::<&str>(raw)?.into()),
        Class::Bytes => Value::Bytes(get::<&[u8]>(raw)?.into()),
        Class::Time => Value::Time(duration(get(raw)?).ok_or_else(|| undecodable("time"))?),
        _ => Value::Text(get::<&str>(raw)?.into()),
    })
}

/// The fields after the length byte. The server leaves off those at the end that are zero.
fn padded<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let (fields, mut padded) = (bytes.get(1..)?, [0; N]);
    padded.get_mut(..fields.len())?.copy_from_slice(fields);
    Some(padded)
}

fn seconds_of(hour: u8, minute: u8, second: u8) -> i64 {
    i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second)
}

fn timestamp(bytes: &[u8]) -> Option<Time> {
    let [y0, y1, month, day, hour, minute, second, micros @ ..] = padded::<11>(bytes)?;
    let year = u16::from_le_bytes([y0, y1]);
    let Some(date) = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into()) else {
        return Some(Time::new(i64::MIN, 0));
    };
    let midnight = date.and_time(chrono::NaiveTime::MIN).and_utc().timestamp();
    Some(Time::new(
        midnight + seconds_of(hour, minute, second),
        u32::from_le_bytes(micros).checked_mul(1000)?,
    ))
}

fn duration(bytes: &[u8]) -> Option<Time> {
    let [negative, d0, d1, d2, d3, hour, minute, second, micros @ ..] = padded::<12>(bytes)?;
    let seconds =
        i64::from(u32::from_le_bytes([d0, d1, d2, d3])) * 86_400 + seconds_of(hour, minute, second);
    let micros = seconds.checked_mul(1_000_000)?.checked_add(u32::from_le_bytes(micros).into())?;
    Some(Time::from_micros(if negative == 0 { micros } else { -micros }))
}
