//! The processes and cache servers that faults are aimed at.

mod crew;
mod door;
mod topology;

use rapidash::Cache;
use sqlx::Pool;

use crew::Crew;
pub(crate) use topology::{Node, Store};

use crate::Result;
use crate::tables::{self, Database};
use crate::worker::Role;

pub(crate) struct Rig<DB: Database> {
    pub(crate) crew: Crew,
    /// This process's own, for ring changes and the sweep.
    pub(crate) cache: Cache<DB>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) store: Store,
}

impl<DB: Database> Rig<DB> {
    /// The crew has yet to start.
    pub(crate) async fn start(
        url: &str,
        store: Store,
        roles: Vec<Role>,
        seed: u64,
    ) -> Result<Self> {
        let pool = Pool::<DB>::connect(url).await?;
        tables::create(&pool).await?;
        let crew = Crew::new(roles, url.to_owned(), seed)?;
        let nodes = Node::start_all(store, &crew.pids).await?;
        // The first is the spare.
        let cache = tables::cache(pool).servers(nodes[1..].iter().map(Node::url)).warm_up().await?;
        Ok(Self { crew, cache, nodes, store })
    }
}
