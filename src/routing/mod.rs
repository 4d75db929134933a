//! Which cache server holds a key, and sending commands to it. It knows of no database.

mod hash;
mod hot_reads;
pub(crate) mod keys;
mod ring;
mod router;
mod send;
pub(crate) mod sets;
pub(crate) mod split;

pub(crate) use hash::{combine, mix};
pub(crate) use hot_reads::{Accept, Gets};
pub(crate) use ring::Ring;
pub(crate) use router::{Place, RoutedServer, Router};
pub(crate) use send::{OpResult, Purpose};
