//! What `#[derive(Rapidash)]` says about a struct.

use super::{FieldType, Value};
use crate::Result;

/// A struct that maps a table. Implement it with `#[derive(Rapidash)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not map a table",
    note = "add `#[derive(Clone, Rapidash)]` and `#[rapidash(table = \"…\")]` to it"
)]
pub trait Model: Clone + Send + Sync + 'static {
    /// The primary key: its field's type, a tuple of several, or `Infallible` if there is none.
    type Key;

    #[doc(hidden)]
    const DEF: &'static ModelDef;

    /// The value of the field at this position, or `NULL` past the last.
    #[doc(hidden)]
    fn value(&self, field: usize) -> Value<'_>;

    #[doc(hidden)]
    fn values(&self) -> Vec<Value<'_>> {
        (0..Self::DEF.fields.len()).map(|field| self.value(field)).collect()
    }

    /// Builds the struct from the first values of `row`, one for each field.
    #[doc(hidden)]
    fn from_values(row: &[Value<'_>]) -> Result<Self>;
}

/// A row to insert: the `New…` struct that the derive writes beside a model.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a row to insert",
    note = "use the `New…` struct that `#[derive(Rapidash)]` writes beside the model"
)]
pub trait NewRow: Send + Sync {
    /// The struct that the stored row comes back as.
    type Model: Model;

    /// The value for the model's field at this position, or `None` to leave it to the database.
    #[doc(hidden)]
    fn value(&self, field: usize) -> Option<Value<'_>>;
}

#[doc(hidden)]
#[derive(Debug)]
pub struct ModelDef {
    /// The struct's name, for messages.
    pub name: &'static str,
    pub schema: Option<&'static str>,
    pub table: &'static str,
    pub fields: &'static [FieldDef],
    /// The primary key, which may have no fields, then the declared indexes.
    pub indexes: &'static [IndexDef],
}

#[doc(hidden)]
#[derive(Debug)]
pub struct FieldDef {
    pub name: &'static str,
    pub column: &'static str,
    /// The type as the struct spells it, for messages.
    pub type_name: &'static str,
    pub ty: FieldType,
    pub role: Role,
    pub secret: bool,
    /// The name of the form in which its column holds it.
    pub stored_as: Option<&'static str>,
}

/// Who supplies a field's value.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The application.
    Given,
    /// The application, or the column's default if it gives none on insert.
    Default,
    /// Always the database.
    Generated,
    /// The library: 1 on insert, and one more on each update.
    Version,
}

#[doc(hidden)]
#[derive(Debug)]
pub struct IndexDef {
    /// Positions in [`ModelDef::fields`].
    pub fields: &'static [usize],
    pub unique: bool,
}

impl ModelDef {
    pub(crate) const fn primary_key(&self) -> &'static [usize] {
        self.indexes[0].fields
    }
}
