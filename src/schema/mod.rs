//! What the derive describes and what the catalog adds: tables, columns, values and their encoding.

mod field;
mod model;
mod value;

pub use field::{Field, FieldType, Kind};
pub use model::{FieldDef, IndexDef, Model, ModelDef, NewRow, Role};
pub use value::{Time, Value};
