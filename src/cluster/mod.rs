//! What the processes of one database share through its control table: the ring, each server's
//! health, and each table's mode, indexes and epoch.
//!
//! It reaches the database only through [`Control`], so that a simulation can run this very code.

mod clients;
mod control;
mod env;
mod layout;
mod member;
mod operations;
mod phases;
mod poll;
mod report;
mod roll_call;
pub(crate) mod servers;
pub(crate) mod state;
mod tasks;
mod unrelayed;
mod upkeep;
mod view;

#[cfg(test)]
pub(crate) use control::digest;
pub(crate) use control::{Control, DIGEST_MODULUS, Reading, Renewal};
pub(crate) use env::{Env, Uptime};
pub(crate) use layout::Layout;
pub(crate) use member::{DeclaredIndex, Member};
pub(crate) use poll::{Cluster, Settings};
pub use state::{Health, Mode};
pub(crate) use unrelayed::Unrelayed;
pub(crate) use upkeep::{PendingChange, join, see_through};
pub(crate) use view::View;
