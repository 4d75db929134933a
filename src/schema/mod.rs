//! What the derive describes and what the catalog adds: tables, columns, values and their encoding.

pub(crate) mod catalog;
pub(crate) mod check;
pub(crate) mod collation;
pub(crate) mod compare;
pub(crate) mod encoding;
mod field;
pub(crate) mod fold;
pub(crate) mod form;
pub(crate) mod key;
mod model;
pub(crate) mod sql_type;
mod table;
pub(crate) mod types;
mod value;

pub use field::{Field, FieldType, Kind};
pub use model::{FieldDef, IndexDef, Model, ModelDef, NewRow, Role};
pub(crate) use table::{Index, Mapped, Table};
pub use value::{Time, Value};
