//! One suite for every database and every store. Tests that need a server are ignored unless
//! `scripts/test` runs them.

#[macro_use]
mod support;

mod adoption;
mod cancellation;
mod cascades;
mod change_log;
mod commits;
mod config;
mod conflicts;
mod damage;
mod database_faults;
mod defaults;
mod deploys;
mod differential;
mod exact;
mod first_level;
mod hot_keys;
mod indexes;
mod keyspaces;
mod last_level;
mod layers;
mod limits;
mod locks;
mod observe;
mod outages;
mod pool_hooks;
mod queries;
mod races;
mod recovery;
mod round_trips;
mod routing;
mod schema_changes;
mod schemas;
mod sessions;
mod topologies;
mod transactions;
mod twins;
mod types;
mod warm_up;
mod writes;
