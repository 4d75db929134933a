//! One suite for every database and every store. Tests that need a server are ignored unless
//! `scripts/test` runs them.

#[macro_use]
mod support;

mod adoption;
mod cancellation;
mod commits;
mod deploys;
mod first_level;
mod indexes;
mod last_level;
mod outages;
mod queries;
mod races;
mod transactions;
mod warm_up;
