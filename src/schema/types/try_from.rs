//! Fields with `#[sqlx(try_from = "Via")]`. One whose type is a [`Field`] maps its column itself, and
//! any other goes through `Via`.

#![allow(missing_docs, reason = "only derived code calls it")]

use std::marker::PhantomData;

use super::support::{decode, unreadable};
use crate::schema::{Field, FieldType, Kind, ModelDef, Value};
use crate::{Error, Result};

/// Tells whether `T` is a [`Field`]: the inherent constant hides that of [`NoField`] if it is.
#[derive(Debug)]
pub struct Probe<T>(PhantomData<T>);

impl<T: Field> Probe<T> {
    pub const KIND: Option<Kind> = Some(T::KIND);
}

pub trait NoField {
    const KIND: Option<Kind> = None;
}

impl<T> NoField for Probe<T> {}

#[derive(Debug)]
pub struct TryFromField<const IS_FIELD: bool>;

pub trait Mapping<Own, Via> {
    /// What filters and assignments take.
    type Column: Field;

    fn encode(field: &Own) -> Value<'_>;

    fn decode(row: &[Value<'_>], position: usize, model: &ModelDef) -> Result<Own>;
}

impl<Own: Field, Via> Mapping<Own, Via> for TryFromField<true> {
    type Column = Own;

    fn encode(field: &Own) -> Value<'_> {
        field.to_value()
    }

    fn decode(row: &[Value<'_>], position: usize, model: &ModelDef) -> Result<Own> {
        decode(row, position, model)
    }
}

impl<Own: TryFrom<Via> + Clone, Via: Field + TryFrom<Own>> Mapping<Own, Via>
    for TryFromField<false>
{
    type Column = Via;

    fn encode(field: &Own) -> Value<'_> {
        match Via::try_from(field.clone()) {
            Ok(converted) => converted.to_value().into_owned(),
            Err(_) => Value::Invalid("it does not fit the type that `try_from` names".into()),
        }
    }

    fn decode(row: &[Value<'_>], position: usize, model: &ModelDef) -> Result<Own> {
        let refused = || Some(Error::conversion("the field's `TryFrom` refused the value"));
        Own::try_from(decode(row, position, model)?)
            .map_err(|_| unreadable(model, position, refused()))
    }
}

impl FieldType {
    /// An integer maps the columns of the one that it is converted from, and fails on a value too large.
    #[doc(hidden)]
    #[must_use]
    pub const fn via(self, via: Option<Kind>) -> Self {
        match (self.kind, via) {
            (Kind::Int { .. }, Some(kind @ Kind::Int { .. })) => Self { kind, ..self },
            _ => self,
        }
    }
}
