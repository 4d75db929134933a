//! Text and bytes.

use std::borrow::Cow;
use std::sync::Arc;

use super::support::text;
use super::{Element, mismatch};
use crate::Result;
use crate::schema::{Field, Kind, Value};

macro_rules! strings {
    ($($ty:ty),*) => {$(
        impl Field for $ty {
            const KIND: Kind = Kind::Text;

            #[inline]
            fn to_value(&self) -> Value<'_> {
                Value::Text(Cow::Borrowed(self))
            }

            #[inline]
            fn from_value(value: &Value<'_>) -> Result<Self> {
                match value {
                    Value::Decimal(digits) => Ok(Self::from(&**digits)),
                    _ => text(value).map(Self::from),
                }
            }
        }

        impl Element for $ty {}
    )*};
}

strings!(String, Box<str>, Arc<str>);

impl Field for Vec<u8> {
    const KIND: Kind = Kind::Bytes;

    #[inline]
    fn to_value(&self) -> Value<'_> {
        Value::Bytes(Cow::Borrowed(self))
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        match value {
            Value::Bytes(bytes) => Ok(bytes.to_vec()),
            Value::Text(text) => Ok(text.as_bytes().to_vec()),
            _ => Err(mismatch("bytes", value)),
        }
    }
}

impl Element for Vec<u8> {}
