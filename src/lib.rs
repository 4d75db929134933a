//! A caching ORM layer over sqlx that never serves a stale row.

mod error;
mod schema;
mod store;

pub use error::{Error, ErrorKind, Result};
pub use schema::{Field, Kind, Model, Time, Value};
