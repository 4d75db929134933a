//! The typed query builder, and how a query is planned and evaluated in process.

pub(crate) mod ast;
mod builder;
mod column;
mod debug;
pub(crate) mod evaluate;
mod filter;
pub(crate) mod prove;
mod write;

pub use builder::{Query, Queryable};
pub use column::{Assignment, Column, Columns, IntoKey, Operand, Order};
pub use filter::{Filter, Sql};
pub use write::{Delete, Update};
