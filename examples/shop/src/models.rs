//! The tables. Money is in cents.

use rapidash::prelude::*;
use serde::Serialize;

#[derive(Debug, Clone, Serialize, Rapidash)]
#[rapidash(table = "products")]
pub(crate) struct Product {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) price: i64,
}

/// It has no `Debug`, which would print the address.
#[derive(Clone, Serialize, Rapidash)]
#[rapidash(table = "users")]
pub(crate) struct User {
    #[rapidash(primary_key, generated)]
    pub(crate) id: i64,
    pub(crate) name: String,
    /// `secret` keeps it out of Rapidash's logs and dashboard, and `skip` out of our replies.
    #[rapidash(unique, secret)]
    #[serde(skip)]
    pub(crate) email: String,
    pub(crate) balance: i64,
    pub(crate) spent: i64,
}

#[derive(Debug, Clone, Serialize, Rapidash)]
#[rapidash(table = "orders")]
pub(crate) struct Order {
    #[rapidash(primary_key, generated)]
    pub(crate) id: i64,
    #[rapidash(index)]
    pub(crate) user_id: i64,
    pub(crate) product_id: i64,
    pub(crate) quantity: i64,
    pub(crate) total: i64,
}
