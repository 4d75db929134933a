//! The form in which a column's value travels between struct, database and cache.

use std::borrow::Cow;

/// One column's value, as the database stores it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// SQL `NULL`.
    Null,
    /// An integer, or a boolean as 0 or 1.
    Int(i64),
    /// An integer above `i64::MAX`. Smaller ones are always [`Value::Int`].
    BigUint(u64),
    /// A floating-point number.
    Float(f64),
    /// An exact number in plain notation, such as `-1.50`.
    Decimal(Cow<'a, str>),
    /// Text, an enum's label or a JSON document.
    Text(Cow<'a, str>),
    /// Bytes, or a UUID's sixteen.
    Bytes(Cow<'a, [u8]>),
    /// A date, a time of day, or both.
    Time(Time),
    /// A one-dimensional array.
    Array(Vec<Value<'a>>),
    /// A Rust value with no stored form, and why. Writing it or filtering by it is an error.
    Invalid(String),
}

/// A timestamp counted from 1970-01-01 UTC, a date as its midnight, or a time of day counted from
/// midnight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Time {
    /// Whole seconds, rounded down. `i64::MIN` and `i64::MAX` stand for PostgreSQL's infinities,
    /// and the former also for MySQL's zero date.
    pub seconds: i64,
    /// The fraction of the second, below one billion.
    pub nanos: u32,
    /// Seconds east of UTC. Only text storage keeps it, and no comparison looks at it.
    pub offset: i32,
}

impl Time {
    /// A time with no offset.
    pub const fn new(seconds: i64, nanos: u32) -> Self {
        Self { seconds, nanos, offset: 0 }
    }

    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub(crate) fn from_micros(micros: i64) -> Self {
        Self::new(micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000) as u32 * 1000)
    }
}

impl Value<'_> {
    /// Unlike `==`, this tells `0.0` from `-0.0`.
    pub(crate) fn is_identical(&self, other: &Value<'_>) -> bool {
        match (self, other) {
            (Self::Float(a), Value::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_identical(b))
            }
            _ => self == other,
        }
    }

    /// Whether this is SQL `NULL`.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The same value, owning its contents.
    #[inline(always)]
    pub fn into_owned(self) -> Value<'static> {
        // The rest is recursive, so it is never inlined, and most keys are integers.
        if let Self::Int(n) = self { Value::Int(n) } else { self.copy_contents() }
    }

    fn copy_contents(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Int(n) => Value::Int(n),
            Self::BigUint(n) => Value::BigUint(n),
            Self::Float(x) => Value::Float(x),
            Self::Decimal(text) => Value::Decimal(text.into_owned().into()),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::Time(time) => Value::Time(time),
            Self::Array(items) => Value::Array(items.into_iter().map(Value::into_owned).collect()),
            Self::Invalid(why) => Value::Invalid(why),
        }
    }

    /// The same value, borrowing its contents.
    #[inline]
    pub(crate) fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Decimal(text) => Value::Decimal(Cow::Borrowed(text)),
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Bytes(bytes) => Value::Bytes(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    pub(crate) fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(n) => Some(*n),
            _ => None,
        }
    }
}

impl From<u64> for Value<'_> {
    #[inline]
    fn from(n: u64) -> Self {
        i64::try_from(n).map_or(Self::BigUint(n), Self::Int)
    }
}
