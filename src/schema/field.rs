//! The trait that makes a Rust type usable as a column.

use super::Value;
use crate::Result;

/// The family of column types that a Rust type can map.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A boolean.
    Bool,
    /// An integer.
    Int {
        /// Its width.
        bits: u8,
        /// Whether it can be negative.
        signed: bool,
    },
    /// A floating-point number.
    Float {
        /// Its width.
        bits: u8,
    },
    /// An exact number.
    Decimal,
    /// Text.
    Text,
    /// One of these labels, in a native enum or a text column.
    Enum(&'static [&'static str]),
    /// Bytes.
    Bytes,
    /// A UUID, in a native, binary or text column.
    Uuid,
    /// A JSON document.
    Json,
    /// A date.
    Date,
    /// A time of day.
    Time,
    /// A date and a time.
    Timestamp {
        /// Whether it is an instant, rather than a reading of some wall clock.
        zoned: bool,
    },
    /// A PostgreSQL array, or a MySQL `SET`.
    Array(&'static FieldType),
}

/// A Rust type that maps a column. Derive it for enums and newtypes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a column",
    label = "not a column type",
    note = "add `#[derive(rapidash::Field)]` to an enum or newtype of your own",
    note = "types from other crates need a cargo feature: chrono, time, uuid, decimal or json"
)]
pub trait Field: Sized + Send + Sync + 'static {
    /// The columns that this type can map.
    const KIND: Kind;

    /// Whether the type can hold `NULL`.
    const NULLABLE: bool = false;

    /// How to write the value into a column that stores it as text, as SQLite does with times.
    const TO_TEXT: Option<ToText> = None;

    /// The value to store. `from_value` must give an equal `Self` back.
    fn to_value(&self) -> Value<'_>;

    /// Reads a stored value.
    ///
    /// # Errors
    ///
    /// [`Error::conversion`](crate::Error::conversion) if the type cannot hold it.
    fn from_value(value: &Value<'_>) -> Result<Self>;
}

type ToText = fn(&Value<'_>) -> Option<String>;

/// The constants of a [`Field`], as a value.
#[derive(Debug, Clone, Copy)]
pub struct FieldType {
    pub(crate) kind: Kind,
    pub(crate) nullable: bool,
    pub(crate) to_text: Option<ToText>,
}

impl FieldType {
    /// Describes `F`.
    pub const fn of<F: Field>() -> Self {
        Self { kind: F::KIND, nullable: F::NULLABLE, to_text: F::TO_TEXT }
    }
}

impl PartialEq for FieldType {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.nullable) == (other.kind, other.nullable)
    }
}

impl Eq for FieldType {}
