//! [`Field`](super::Field) for the types of the standard library and of other crates.
//!
//! Reading runs for every column of every cache hit, so errors are built out of line. They never
//! quote text or bytes, which may be secret.

#[cfg(feature = "chrono")]
mod chrono;
#[cfg_attr(not(any(feature = "chrono", feature = "time")), expect(dead_code))]
pub(super) mod clock;
mod container;
#[cfg(feature = "decimal")]
mod decimal;
#[cfg(feature = "json")]
mod json;
mod number;
#[doc(hidden)]
pub mod support;
mod text;
#[cfg(feature = "time")]
mod time;
mod try_from;
#[cfg(feature = "uuid")]
mod uuid;

pub use container::Element;

use super::Value;
use crate::Error;

/// The error for a value of the wrong type.
#[cold]
fn mismatch(expected: &str, value: &Value<'_>) -> Error {
    let found = match value {
        Value::Null => "NULL, which needs an `Option`",
        Value::Int(_) | Value::BigUint(_) => "an integer",
        Value::Float(_) => "a floating-point number",
        Value::Decimal(_) => "a decimal",
        Value::Text(_) => "text",
        Value::Bytes(_) => "bytes",
        Value::Time(_) => "a date or time",
        Value::Array(_) => "an array",
        Value::Invalid(_) => "a value with no stored form",
    };
    Error::conversion(format!("expected {expected}, found {found}"))
}

/// The error for a value that `target` is too narrow for.
#[cold]
fn out_of_range(target: &str) -> Error {
    Error::conversion(format!("the value is out of range for {target}"))
}
