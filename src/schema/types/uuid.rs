//! UUIDs, in a native, binary or text column.

use std::borrow::Cow;

use uuid::Uuid;

use super::{Element, mismatch};
use crate::schema::{Field, Kind, Value};
use crate::{Error, Result};

impl Field for Uuid {
    const KIND: Kind = Kind::Uuid;
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Some(Self::from_value(value).ok()?.hyphenated().to_string()));

    #[inline]
    fn to_value(&self) -> Value<'_> {
        Value::Bytes(Cow::Borrowed(self.as_bytes()))
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        match value {
            Value::Bytes(bytes) => Self::from_slice(bytes).map_err(|_| {
                Error::conversion(format!("expected a UUID's 16 bytes, found {}", bytes.len()))
            }),
            Value::Text(text) => {
                Self::try_parse(text).map_err(|_| Error::conversion("the text is not a UUID"))
            }
            _ => Err(mismatch("a UUID", value)),
        }
    }
}

impl Element for Uuid {}
