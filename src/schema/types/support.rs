//! What derived code calls. None of it is public API.

use super::mismatch;
use crate::schema::{Field, FieldDef, Kind, ModelDef, Time, Value};
use crate::{Error, Result};

pub use super::number::integer;
pub use super::try_from::{Mapping, NoField, Probe, TryFromField};

/// Behind `#[rapidash(json)]`.
#[cfg(feature = "json")]
pub mod json {
    pub use crate::schema::types::json::{Document, read, write};

    pub fn write_nullable<T: serde::Serialize>(document: &Option<T>) -> crate::Value<'static> {
        document.as_ref().map_or(crate::Value::Null, write)
    }

    pub use sqlx::types::Json;
}

/// Reads the field of `model` at this position.
#[inline]
pub fn decode<F: Field>(row: &[Value<'_>], position: usize, model: &ModelDef) -> Result<F> {
    let is_millis = || model.fields[position].stored_as == Some("unix_millis");
    match row.get(position) {
        Some(&Value::Int(ms)) if matches!(F::KIND, Kind::Timestamp { .. }) && is_millis() => {
            let time = Time::new(ms.div_euclid(1000), ms.rem_euclid(1000) as u32 * 1_000_000);
            F::from_value(&Value::Time(time)).map_err(|why| unreadable(model, position, Some(why)))
        }
        Some(value) => F::from_value(value).map_err(|why| unreadable(model, position, Some(why))),
        None => Err(unreadable(model, position, None)),
    }
}

#[cold]
pub(super) fn unreadable(model: &ModelDef, position: usize, why: Option<Error>) -> Error {
    let why = why.unwrap_or_else(|| Error::conversion("the row has too few values"));
    let ModelDef { name, table, .. } = model;
    let context = match model.fields.get(position) {
        // The cause may quote the value.
        Some(field) if field.secret => {
            let FieldDef { name: field, type_name, .. } = field;
            return Error::conversion(format!(
                "the stored value of `{name}.{field}` is no {type_name}"
            ));
        }
        Some(field) => format!(
            "cannot read `{name}.{}` ({}) from the column `{}` of `{table}`",
            field.name, field.type_name, field.column
        ),
        None => format!("cannot read field {position} of `{name}`"),
    };
    Error::caused(crate::ErrorKind::Conversion, context, why)
}

/// Whether `F` can be a `version` field.
pub const fn is_counter<F: Field>() -> bool {
    matches!(F::KIND, Kind::Int { .. }) && !F::NULLABLE
}

/// Borrows stored text.
#[inline]
pub fn text<'a>(value: &'a Value<'_>) -> Result<&'a str> {
    value.as_text().ok_or_else(|| mismatch("text", value))
}

/// The error for text that is no label of the enum `name`.
#[cold]
pub fn unknown_label(name: &str, known: &[&str]) -> Error {
    Error::conversion(format!("the text is no label of `{name}`, which has {known:?}"))
}

/// The error for a number that is no discriminant of the enum `name`.
#[cold]
pub fn unknown_number(name: &str, found: i128, known: &[i128]) -> Error {
    Error::conversion(format!("{found} is no variant of `{name}`, which has {known:?}"))
}
