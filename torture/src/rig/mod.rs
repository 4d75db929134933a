//! The processes and cache servers that faults are aimed at.

mod crew;
mod door;
mod replicated;
mod topology;

use rapidash::Cache;
use sqlx::Pool;

use crew::Crew;
pub(crate) use replicated::Replicated;
pub(crate) use topology::{Node, Store};

use crate::Result;
use crate::tables::{self, Database, Setup};
use crate::worker::Role;

pub(crate) struct Rig<DB: Database> {
    pub(crate) crew: Crew,
    /// This process's own, for ring changes and the sweep.
    pub(crate) cache: Cache<DB>,
    /// Empty if the store is replicated.
    pub(crate) nodes: Vec<Node>,
    pub(crate) replicated: Option<Replicated>,
    pub(crate) store: Store,
}

impl<DB: Database> Rig<DB> {
    /// The crew has yet to start.
    pub(crate) async fn start(
        url: &str,
        store: Store,
        roles: Vec<Role>,
        setup: Setup,
        seed: u64,
    ) -> Result<Self> {
        let pool = Pool::<DB>::connect(url).await?;
        tables::create(&pool, setup).await?;
        let crew = Crew::new(roles, setup, url.to_owned(), seed)?;
        let replicated = store.start_replicated();
        let (nodes, urls) = match &replicated {
            Some(servers) => (Vec::new(), vec![servers.url()]),
            None => {
                let nodes = Node::start_all(store, &crew.pids).await?;
                // The first is the spare.
                let urls = nodes[1..].iter().map(Node::url).collect();
                (nodes, urls)
            }
        };
        let cache = tables::cache(pool, setup).servers(urls).warm_up().await?;
        Ok(Self { crew, cache, nodes, replicated, store })
    }

    /// A replicated store's count leaves out what a server evicted before it restarted.
    pub(crate) fn evictions(&self) -> u64 {
        let replicated = self.replicated.iter().flat_map(Replicated::nodes);
        let replicated = replicated.map(|server| self.store.evictions(server));
        self.nodes.iter().map(Node::evictions).chain(replicated).sum()
    }
}
