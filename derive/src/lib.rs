//! The derive macros of `rapidash-orm`. Use them through that crate.

mod attribute;
mod case;
mod errors;
mod field;
mod model;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Maps a struct to a table.
///
/// Besides implementing `Model`, it writes:
///
/// - one column constant for each field, such as `UserLogin::USER_ID`, as visible as the field;
/// - the struct to insert, such as `NewUserLogin`, which is `Debug` and `Clone`.
///
/// The struct must be `Clone`, and each field's type must be a `Field` and `Debug`.
///
/// # On the struct
///
/// | `#[rapidash(…)]` | Meaning |
/// |---|---|
/// | `table = "name"` | The table's name, taken literally. Required. |
/// | `schema = "name"` | The schema that holds the table, if not the connection's own. |
/// | `rename_all = "PascalCase"` | How field names become column names: `lowercase`, `UPPERCASE`, `snake_case`, `SCREAMING_SNAKE_CASE`, `kebab-case`, `SCREAMING-KEBAB-CASE`, `camelCase` or `PascalCase`. |
/// | `primary_key(a, b)` | The primary key, in this order, instead of marking its fields. |
/// | `unique(a, b)` | A unique index on these fields. Repeatable. |
/// | `index(a, b)` | An index on these fields. Repeatable. |
/// | `insert(derive(Deserialize))` | Attributes to put on the insert struct. Repeatable. |
///
/// # On a field
///
/// | `#[rapidash(…)]` | Meaning |
/// |---|---|
/// | `primary_key` | The primary key. Up to 8 fields make a composite key, in field order. |
/// | `column = "name"` | The column's name, taken literally. |
/// | `unique` | A unique index on this field. |
/// | `index` | An index on this field. |
/// | `generated` | The database always supplies the value. Absent from the insert struct. |
/// | `default` | An `Option` in the insert struct, where `None` takes the column's default. |
/// | `version` | An integer that starts at 1 and counts updates. Absent from the insert struct. |
/// | `secret` | Its values are masked in logs and reports. |
/// | `stored_as = "unix_millis"` | The form of a time or a UUID in a loosely typed column. Warm-up asks for it where it is needed. |
/// | `skip` | It maps no column, and takes its type's default. |
/// | `insert(serde(default))` | Attributes to put on this field of the insert struct. Repeatable. |
///
/// `#[sqlx(rename = "…")]` and `#[sqlx(rename_all = "…")]` apply where `column` and `rename_all`
/// are not given. sqlx's `skip`, `try_from` and `json` mean what they do for `FromRow`.
#[proc_macro_derive(Rapidash, attributes(rapidash, sqlx))]
pub fn derive_model(input: TokenStream) -> TokenStream {
    model::derive(&parse_macro_input!(input as DeriveInput)).into()
}

/// Makes a type usable as a column, stored as `#[derive(sqlx::Type)]` would store it.
///
/// | Type | Stored as |
/// |---|---|
/// | A newtype | The type that it wraps |
/// | An enum of unit variants | The variant's label, in a native enum or a text column |
/// | The same with an integer `#[repr]` | The variant's discriminant |
/// | Any serde type marked `json` | A JSON document |
///
/// A `Vec` of the type then maps a PostgreSQL array, or a MySQL `SET` of its labels.
///
/// # Attributes
///
/// | `#[rapidash(…)]` | On | Meaning |
/// |---|---|---|
/// | `rename_all = "snake_case"` | an enum | How variant names become labels: `lowercase`, `UPPERCASE`, `snake_case`, `SCREAMING_SNAKE_CASE`, `kebab-case`, `SCREAMING-KEBAB-CASE`, `camelCase` or `PascalCase`. |
/// | `rename = "label"` | a variant | The label, taken literally. |
/// | `transparent` | a struct | Treats a struct with one named field as a newtype. |
/// | `json` | any type | Stores it as JSON. Needs the `json` feature. |
///
/// The first three are also read from `#[sqlx(…)]`, whose other keys are ignored.
#[proc_macro_derive(Field, attributes(rapidash, sqlx))]
pub fn derive_field(input: TokenStream) -> TokenStream {
    field::derive(&parse_macro_input!(input as DeriveInput)).into()
}
