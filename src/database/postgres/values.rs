//! Values in PostgreSQL's binary protocol.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgRow, PgTypeInfo, PgValueFormat, Postgres};
use sqlx::{Arguments, Encode, Row, Type, ValueRef};

use crate::database::{Wire, undecodable};
use crate::schema::sql_type::Class;
use crate::schema::{Time, Value};

/// From 1970 to 2000, where PostgreSQL counts from.
const EPOCH_SECONDS: i64 = 946_684_800;

/// The type that a class is sent as, and its array type.
fn oids(class: Class) -> (u32, u32) {
    match class {
        Class::Bool => (16, 1000),
        Class::Bytes => (17, 1001),
        Class::Int { .. } => (20, 1016),
        Class::Float { .. } => (701, 1022),
        Class::Date => (1082, 1182),
        Class::Time => (1083, 1183),
        Class::Timestamp { zoned: false } => (1114, 1115),
        Class::Timestamp { zoned: true } => (1184, 1185),
        Class::Uuid => (2950, 2951),
        _ => (25, 1009),
    }
}

struct Argument<'a>(Value<'a>, Wire);

impl Type<Postgres> for Argument<'_> {
    fn type_info() -> PgTypeInfo {
        <str as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Argument<'_> {
    fn produces(&self) -> Option<PgTypeInfo> {
        let (scalar, array) = oids(self.1.class);
        Some(PgTypeInfo::with_oid(Oid(if self.1.array { array } else { scalar })))
    }

    fn encode_by_ref(&self, out: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let class = self.1.class;
        match &self.0 {
            Value::Null => return Ok(IsNull::Yes),
            Value::Array(items) => {
                // One dimension, no flags, the element type, the length and the lower bound.
                for word in [1, 0, oids(class).0, u32::try_from(items.len())?, 1] {
                    out.extend_from_slice(&word.to_be_bytes());
                }
                for item in items {
                    let start = out.len();
                    out.extend_from_slice(&(-1i32).to_be_bytes());
                    if !item.is_null() {
                        write(out, item, class)?;
                        let len = i32::try_from(out.len() - start - 4)?;
                        out[start..start + 4].copy_from_slice(&len.to_be_bytes());
                    }
                }
            }
            value => write(out, value, class)?,
        }
        Ok(IsNull::No)
    }
}

fn write(out: &mut Vec<u8>, value: &Value<'_>, class: Class) -> Result<(), BoxDynError> {
    match (value, class) {
        (Value::Int(n), Class::Bool) => out.push(u8::from(*n != 0)),
        (Value::Int(n), Class::Int { .. }) => out.extend_from_slice(&n.to_be_bytes()),
        (Value::Float(x), Class::Float { .. }) => out.extend_from_slice(&x.to_be_bytes()),
        (Value::Bytes(bytes), Class::Bytes | Class::Uuid) => out.extend_from_slice(bytes),
        (Value::Text(text) | Value::Decimal(text), _) => out.extend_from_slice(text.as_bytes()),
        (Value::Time(time), Class::Date) => {
            let days =
                i32::try_from(time.seconds.saturating_sub(EPOCH_SECONDS).div_euclid(86_400))?;
            out.extend_from_slice(&days.to_be_bytes());
        }
        (Value::Time(time), Class::Time | Class::Timestamp { .. }) => {
            let epoch = if class == Class::Time { 0 } else { EPOCH_SECONDS };
            let micros = (i128::from(time.seconds) - i128::from(epoch)) * 1_000_000
                + i128::from(time.nanos / 1000);
            out.extend_from_slice(&i64::try_from(micros)?.to_be_bytes());
        }
        _ => return Err("the value does not fit the column's type".into()),
    }
    Ok(())
}

pub(super) fn bind(
    arguments: &mut PgArguments,
    value: Value<'_>,
    wire: Wire,
) -> Result<(), BoxDynError> {
    arguments.add(Argument(value, wire))
}

#[inline]
pub(super) fn decode(row: &PgRow, position: usize, wire: Wire) -> sqlx::Result<Value<'_>> {
    let raw = row.try_get_raw(position)?;
    if raw.is_null() {
        return Ok(Value::Null);
    }
    let bytes = raw.as_bytes().map_err(sqlx::Error::Decode)?;
    if raw.format() == PgValueFormat::Text && matches!(wire.class, Class::Int { .. }) {
        // From an unprepared statement, which selects only integers and text.
        row.try_get_unchecked(position).map(Value::Int)
    } else if wire.array {
        array(bytes, wire.class)
            .ok_or_else(|| undecodable("array; it must have one dimension and start at 1"))
    } else {
        let oid = raw.type_info().oid().map_or(0, |oid| oid.0);
        scalar(bytes, oid, wire.class)
            .ok_or_else(|| undecodable("value; has the column's type changed?"))
    }
}

#[inline]
fn scalar(bytes: &[u8], oid: u32, class: Class) -> Option<Value<'_>> {
    let int4 = || bytes.try_into().ok().map(i32::from_be_bytes);
    let int8 = || bytes.try_into().ok().map(i64::from_be_bytes);
    Some(match (class, oid) {
        (Class::Int { .. }, 20) => Value::Int(int8()?),
        (Class::Int { .. }, 23) => Value::Int(int4()?.into()),
        (Class::Int { .. }, 21) => Value::Int(i16::from_be_bytes(bytes.try_into().ok()?).into()),
        (Class::Bool, 16) => Value::Int((*bytes.first()?).into()),
        (Class::Float { .. }, 700) => {
            Value::Float(f32::from_be_bytes(bytes.try_into().ok()?).into())
        }
        (Class::Float { .. }, 701) => Value::Float(f64::from_be_bytes(bytes.try_into().ok()?)),
        (Class::Bytes, 17) | (Class::Uuid, 2950) => Value::Bytes(bytes.into()),
        (Class::Time, 1083) => Value::Time(Time::from_micros(int8()?)),
        (Class::Date, 1082) => Value::Time(match int4()? {
            i32::MIN => Time::new(i64::MIN, 0),
            i32::MAX => Time::new(i64::MAX, 0),
            days => Time::new(i64::from(days) * 86_400 + EPOCH_SECONDS, 0),
        }),
        (Class::Timestamp { .. }, 1114 | 1184) => Value::Time(match int8()? {
            infinity @ (i64::MIN | i64::MAX) => Time::new(infinity, 0),
            micros => {
                let time = Time::from_micros(micros);
                Time::new(time.seconds + EPOCH_SECONDS, time.nanos)
            }
        }),
        (Class::Decimal, _) => Value::Decimal(str::from_utf8(bytes).ok()?.into()),
        (Class::Text | Class::Enum | Class::Json | Class::Other, _) => {
            Value::Text(str::from_utf8(bytes).ok()?.into())
        }
        _ => return None,
    })
}

fn array(mut bytes: &[u8], class: Class) -> Option<Value<'_>> {
    let word = |bytes: &mut &[u8]| Some(i32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?));
    let (dimensions, _flags, oid) = (word(&mut bytes)?, word(&mut bytes)?, word(&mut bytes)?);
    let len = match dimensions {
        0 => 0,
        1 => word(&mut bytes).filter(|_| word(&mut bytes) == Some(1))?,
        _ => return None,
    };
    let item = |_| match usize::try_from(word(&mut bytes)?) {
        Ok(len) => scalar(bytes.split_off(..len)?, oid.cast_unsigned(), class),
        Err(_) => Some(Value::Null),
    };
    (0..len).map(item).collect::<Option<_>>().map(Value::Array)
}
