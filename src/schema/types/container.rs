//! `Option` and `Vec`.

use super::mismatch;
use crate::Result;
use crate::schema::{Field, FieldType, Kind, Value};

/// A [`Field`] whose `Vec` maps a PostgreSQL array or a MySQL `SET`.
///
/// `#[derive(Field)]` implements it; beside a hand-written `Field`, add an empty impl. `u8` lacks
/// it because a `Vec<u8>` is bytes, and arrays lack it because they have one dimension.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an element of an array column",
    note = "arrays have one dimension, and their elements are column types",
    note = "for a type of your own, derive `rapidash::Field`, or implement `rapidash::Element` too"
)]
pub trait Element: Field {}

impl<F: Field> Field for Option<F> {
    const KIND: Kind = F::KIND;
    const NULLABLE: bool = true;
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> = F::TO_TEXT;

    #[inline]
    fn to_value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, F::to_value)
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        if value.is_null() { Ok(None) } else { F::from_value(value).map(Some) }
    }
}

impl<F: Element> Element for Option<F> {}

impl<F: Element> Field for Vec<F> {
    const KIND: Kind = Kind::Array(&FieldType::of::<F>());

    #[inline]
    fn to_value(&self) -> Value<'_> {
        let mut items = Vec::with_capacity(self.len());
        for item in self {
            match item.to_value() {
                // Lifted out, so that no caller has to look for it inside arrays.
                invalid @ Value::Invalid(_) => return invalid,
                value => items.push(value),
            }
        }
        Value::Array(items)
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        match value {
            Value::Array(items) => items.iter().map(F::from_value).collect(),
            // A MySQL `SET`, whose members cannot contain commas.
            Value::Text(set) if set.is_empty() => Ok(Vec::new()),
            Value::Text(set) => {
                set.split(',').map(|member| F::from_value(&Value::Text(member.into()))).collect()
            }
            _ => Err(mismatch("an array", value)),
        }
    }
}
