//! Column types as the databases have them, and which Rust types can map each.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::compare::decimal_parts;
use super::{FieldType, Kind, Time, Value};

/// A family of SQL syntax and behaviour.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    MySql,
    Postgres,
    Sqlite,
}

/// How a column's values are read and bound. The control table stores these by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Class {
    Bool,
    Int {
        bits: u8,
        signed: bool,
    },
    Bit,
    Year,
    Float {
        bits: u8,
    },
    Decimal,
    Text,
    Enum,
    Set,
    Bytes,
    Uuid,
    Json,
    Date,
    Time,
    Timestamp {
        zoned: bool,
    },
    /// A type that is known only by its text form.
    Other,
    /// SQLite types values, not columns.
    Sqlite(Affinity),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Affinity {
    Integer,
    Real,
    Numeric,
    Text,
    Blob,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SqlType {
    /// For an array, the class of its elements.
    pub(crate) class: Class,
    pub(crate) array: bool,
    /// For casts: PostgreSQL's name for the type or its elements, quoted, or MySQL's for a decimal.
    pub(crate) cast: Option<Cow<'static, str>>,
}

impl SqlType {
    pub(crate) const INT: Self = Self::of(Class::Int { bits: 64, signed: true });
    pub(crate) const TEXT: Self = Self::of(Class::Text);
    pub(crate) const BYTES: Self = Self::of(Class::Bytes);

    pub(crate) const fn of(class: Class) -> Self {
        Self { class, array: false, cast: None }
    }

    /// The type to bind a value as when no column says.
    pub(crate) fn natural(kind: Kind, dialect: Dialect) -> Self {
        let cast = |class, name| Self { cast: Some(Cow::Borrowed(name)), ..Self::of(class) };
        Self::of(match (kind, dialect) {
            (Kind::Uuid, Dialect::MySql | Dialect::Sqlite) => Class::Bytes,
            (_, Dialect::Sqlite) => Class::Sqlite(Affinity::Numeric),
            (Kind::Array(_), Dialect::MySql) => Class::Set,
            (Kind::Array(item), _) => {
                return Self { array: true, ..Self::natural(item.kind, dialect) };
            }
            (Kind::Decimal, _) => return cast(Class::Decimal, "numeric"),
            (Kind::Json, Dialect::Postgres) => return cast(Class::Json, "jsonb"),
            (Kind::Bool, _) => Class::Bool,
            (Kind::Int { bits, signed }, _) => Class::Int { bits, signed },
            (Kind::Float { bits }, _) => Class::Float { bits },
            (Kind::Text | Kind::Enum(_) | Kind::Json, _) => Class::Text,
            (Kind::Bytes, _) => Class::Bytes,
            (Kind::Uuid, _) => Class::Uuid,
            (Kind::Date, _) => Class::Date,
            (Kind::Time, _) => Class::Time,
            (Kind::Timestamp { zoned }, _) => Class::Timestamp { zoned },
        })
    }

    /// Whether a field of this kind can hold every value of the column.
    pub(crate) fn maps_to(&self, kind: Kind, dialect: Dialect) -> bool {
        match kind {
            Kind::Array(item) if self.class == Class::Set => {
                matches!(item.kind, Kind::Text | Kind::Enum(_))
            }
            Kind::Array(item) => self.array && self.class.maps_to(item.kind, dialect),
            _ => !self.array && self.class.maps_to(kind, dialect),
        }
    }

    /// A Rust type that maps the column, to suggest in messages.
    pub(crate) fn rust_type(&self) -> String {
        let scalar = match self.class {
            Class::Int { bits, signed } => {
                &format!("{}{}", if signed { 'i' } else { 'u' }, bits.next_power_of_two())
            }
            Class::Float { bits } => &format!("f{bits}"),
            Class::Bool => "bool",
            Class::Bit => "u64",
            Class::Year => "u16",
            Class::Decimal | Class::Sqlite(Affinity::Numeric) => "Decimal",
            Class::Text | Class::Enum | Class::Other | Class::Sqlite(Affinity::Text) => "String",
            Class::Set => "Vec<String>",
            Class::Bytes | Class::Sqlite(Affinity::Blob) => "Vec<u8>",
            Class::Uuid => "Uuid",
            Class::Json => "serde_json::Value",
            Class::Date => "NaiveDate",
            Class::Time => "NaiveTime",
            Class::Timestamp { zoned: false } => "NaiveDateTime",
            Class::Timestamp { zoned: true } => "DateTime<Utc>",
            Class::Sqlite(Affinity::Integer) => "i64",
            Class::Sqlite(Affinity::Real) => "f64",
        };
        if self.array { format!("Vec<{scalar}>") } else { scalar.to_owned() }
    }

    /// What the database is sent for a field's value, where that is not the value itself.
    #[inline]
    pub(crate) fn stored(&self, field: &FieldType, value: &Value<'_>) -> Option<Value<'static>> {
        match value {
            Value::Text(text) if self.class == Class::Decimal => Some(match decimal_parts(text) {
                Some(_) if text.bytes().any(|it| it.is_ascii_digit()) => {
                    Value::Decimal(text.to_string().into())
                }
                _ if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => return None,
                _ => Value::Invalid("it is not a number in plain notation".into()),
            }),
            Value::Null | Value::Int(_) | Value::Text(_) => None,
            _ => self.convert(field, value),
        }
    }

    fn convert(&self, field: &FieldType, value: &Value<'_>) -> Option<Value<'static>> {
        let as_text = || {
            let text = field.to_text?(value).map(|text| Value::Text(text.into()));
            Some(text.unwrap_or_else(|| Value::Invalid("it has no text form".into())))
        };
        match (value, self.class) {
            (Value::Array(items), Class::Set) => {
                let labels = items.iter().map(|item| item.as_text().filter(|l| !l.contains(',')));
                Some(match labels.collect::<Option<Vec<_>>>() {
                    Some(labels) => Value::Text(labels.join(",").into()),
                    None => Value::Invalid("a SET member cannot be NULL or hold a comma".into()),
                })
            }
            (Value::Array(items), _) => {
                let Kind::Array(item) = field.kind else { return None };
                let stored = |value| {
                    self.stored(item, value).unwrap_or_else(|| Value::clone(value).into_owned())
                };
                Some(Value::Array(items.iter().map(stored).collect()))
            }
            (Value::BigUint(_), Class::Sqlite(_)) => {
                Some(Value::Invalid("SQLite's integers end at i64::MAX".into()))
            }
            (Value::Float(x), Class::Sqlite(_)) if x.is_nan() => Some(Value::Null),
            (Value::Time(_), Class::Sqlite(_))
            | (Value::Decimal(_), Class::Sqlite(Affinity::Text | Affinity::Blob)) => as_text(),
            (Value::Decimal(text), Class::Sqlite(_)) => {
                let whole = text.split_once('.').filter(|(_, f)| f.bytes().all(|b| b == b'0'));
                let int = whole.map_or(&**text, |(whole, _)| whole).parse().map(Value::Int);
                int.or_else(|_| text.parse().map(Value::Float)).ok()
            }
            (Value::Bytes(_), Class::Text | Class::Other | Class::Sqlite(Affinity::Text)) => {
                as_text()
            }
            // The servers keep microseconds.
            (Value::Time(time), _) if time.nanos % 1000 != 0 => {
                Some(Value::Time(Time::new(time.seconds, time.nanos / 1000 * 1000)))
            }
            _ => None,
        }
    }
}

impl Class {
    fn maps_to(self, kind: Kind, dialect: Dialect) -> bool {
        use Affinity as A;
        match (self, kind) {
            (Self::Sqlite(affinity), kind) => match kind {
                Kind::Bool | Kind::Int { .. } => !matches!(affinity, A::Text | A::Real),
                Kind::Float { .. } => affinity != A::Text,
                Kind::Text | Kind::Enum(_) | Kind::Json | Kind::Bytes | Kind::Uuid => {
                    !matches!(affinity, A::Integer | A::Real)
                }
                Kind::Array(_) => false,
                _ => true,
            },
            (Self::Int { bits, signed }, Kind::Int { bits: held, signed: holds_sign }) => {
                if signed == holds_sign { held >= bits } else { holds_sign && held > bits }
            }
            (Self::Int { bits: 8, .. } | Self::Bit | Self::Bool, Kind::Bool)
            | (Self::Bit, Kind::Int { signed: false, .. })
            | (Self::Year, Kind::Int { bits: 16.., .. })
            | (Self::Decimal, Kind::Decimal | Kind::Text)
            | (Self::Text | Self::Enum | Self::Set | Self::Json | Self::Other, Kind::Text)
            | (Self::Text | Self::Enum, Kind::Enum(_))
            | (Self::Text | Self::Json, Kind::Json)
            | (Self::Bytes, Kind::Bytes)
            | (Self::Uuid | Self::Bytes | Self::Text | Self::Other, Kind::Uuid)
            | (Self::Date, Kind::Date)
            | (Self::Time, Kind::Time) => true,
            (Self::Float { bits }, Kind::Float { bits: held }) => held >= bits,
            // sqlx keeps MySQL sessions in UTC, so either type reads either column.
            (Self::Timestamp { zoned }, Kind::Timestamp { zoned: wanted }) => {
                zoned == wanted || dialect == Dialect::MySql
            }
            _ => false,
        }
    }
}
