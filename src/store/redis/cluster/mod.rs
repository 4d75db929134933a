//! Redis Cluster, as one store.
//!
//! A connection here is one to each primary, and its identity is made of all of theirs. Commands
//! go to no other node, so slots may move among them freely, while any other change to the cluster
//! ends the connection.

mod batch;
mod nodes;
mod slots;

pub(super) use batch::{delete, run};
pub(super) use nodes::ClusterConnection;
