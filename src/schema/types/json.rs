//! JSON documents.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::types::Json;

use super::{Element, mismatch};
use crate::schema::{Field, Kind, Value};
use crate::{Error, Result};

/// A type that can be stored as JSON.
pub trait Document: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Document for T {}

/// Writes a document as text.
#[inline]
pub fn write<T: Serialize>(document: &T) -> Value<'static> {
    match serde_json::to_string(document) {
        Ok(text) => Value::Text(text.into()),
        Err(error) => Value::Invalid(format!("the value cannot be written as JSON: {error}")),
    }
}

/// Reads a stored document.
#[inline]
pub fn read<T: DeserializeOwned>(value: &Value<'_>) -> Result<T> {
    match value {
        Value::Text(text) => serde_json::from_str(text),
        Value::Bytes(bytes) => serde_json::from_slice(bytes),
        // SQLite's numeric affinity turns a document that is one number into that number.
        Value::Int(n) => serde_json::from_value((*n).into()),
        Value::BigUint(n) => serde_json::from_value((*n).into()),
        Value::Float(x) if x.is_finite() => serde_json::from_value((*x).into()),
        _ => return Err(mismatch("JSON", value)),
    }
    .map_err(|error| unreadable(&error))
}

// serde's own message quotes the document, so only the position is passed on.
#[cold]
fn unreadable(error: &serde_json::Error) -> Error {
    let what = if error.is_data() { "does not match the Rust type" } else { "is malformed" };
    Error::conversion(match error.line() {
        0 => format!("the JSON {what}"),
        line => format!("the JSON {what} at line {line}, column {}", error.column()),
    })
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Field for Json<T> {
    const KIND: Kind = Kind::Json;

    #[inline]
    fn to_value(&self) -> Value<'_> {
        write(&self.0)
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        read(value).map(Json)
    }
}

impl Field for serde_json::Value {
    const KIND: Kind = Kind::Json;

    #[inline]
    fn to_value(&self) -> Value<'_> {
        write(self)
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        read(value)
    }
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Element for Json<T> {}
impl Element for serde_json::Value {}
