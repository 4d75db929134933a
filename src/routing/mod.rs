//! Which cache server holds a key, and sending commands to it. It knows of no database.

mod gets;
mod hash;
pub(crate) mod keys;
mod ring;
mod router;
mod send;
pub(crate) mod sets;
pub(crate) mod split;

pub(crate) use gets::{Accept, Gets};
pub(crate) use hash::{combine, mix};
pub(crate) use ring::Ring;
pub(crate) use router::{Place, RoutedServer, Router};
pub(crate) use send::{OpResult, Purpose};
