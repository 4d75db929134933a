//! Integers, booleans and floating-point numbers.

use super::{Element, mismatch, out_of_range};
use crate::Result;
use crate::schema::{Field, Kind, Value};

/// Reads any stored whole number, in a type wide enough for them all.
#[inline]
pub fn integer(value: &Value<'_>) -> Result<i128> {
    match *value {
        Value::Int(n) => Ok(n.into()),
        Value::BigUint(n) => Ok(n.into()),
        // The cast saturates far outside the range of any field.
        Value::Float(x) if x.fract() == 0.0 => Ok(x as i128),
        _ => Err(mismatch("an integer", value)),
    }
}

macro_rules! integers {
    ($($ty:ty => $write:expr),* $(,)?) => {$(
        impl Field for $ty {
            const KIND: Kind = Kind::Int { bits: <$ty>::BITS as u8, signed: <$ty>::MIN != 0 };

            #[inline]
            fn to_value(&self) -> Value<'_> {
                $write((*self).into())
            }

            #[inline]
            fn from_value(value: &Value<'_>) -> Result<Self> {
                Self::try_from(integer(value)?).map_err(|_| out_of_range(stringify!($ty)))
            }
        }
    )*};
}

integers! {
    i8 => Value::Int,
    i16 => Value::Int,
    i32 => Value::Int,
    i64 => Value::Int,
    u8 => Value::Int,
    u16 => Value::Int,
    u32 => Value::Int,
    u64 => <Value<'_> as From<u64>>::from,
}

impl Field for bool {
    const KIND: Kind = Kind::Bool;

    #[inline]
    fn to_value(&self) -> Value<'_> {
        Value::Int((*self).into())
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        match *value {
            Value::Int(n) => Ok(n != 0),
            Value::BigUint(n) => Ok(n != 0),
            _ => Err(mismatch("a boolean", value)),
        }
    }
}

impl Field for f64 {
    const KIND: Kind = Kind::Float { bits: 64 };

    #[inline]
    fn to_value(&self) -> Value<'_> {
        Value::Float(*self)
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        match *value {
            Value::Float(x) => Ok(x),
            Value::Int(n) => Ok(n as f64),
            Value::BigUint(n) => Ok(n as f64),
            _ => Err(mismatch("a floating-point number", value)),
        }
    }
}

impl Field for f32 {
    const KIND: Kind = Kind::Float { bits: 32 };

    #[inline]
    fn to_value(&self) -> Value<'_> {
        Value::Float((*self).into())
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let wide = f64::from_value(value)?;
        let narrow = wide as f32;
        if narrow.is_infinite() && wide.is_finite() {
            return Err(out_of_range("f32"));
        }
        Ok(narrow)
    }
}

impl Element for i8 {}
impl Element for i16 {}
impl Element for i32 {}
impl Element for i64 {}
impl Element for u16 {}
impl Element for u32 {}
impl Element for u64 {}
impl Element for bool {}
impl Element for f32 {}
impl Element for f64 {}
