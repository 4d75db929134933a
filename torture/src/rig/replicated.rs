//! Servers that together make one store.

use rapidash_testkit::{Cluster, Sentinels, Server};

pub(crate) enum Replicated {
    Cluster(Cluster),
    Sentinels(Sentinels),
}

impl Replicated {
    pub(crate) fn url(&self) -> String {
        match self {
            Self::Cluster(cluster) => cluster.url(),
            Self::Sentinels(sentinels) => sentinels.url(),
        }
    }

    pub(crate) fn nodes(&self) -> &[Server] {
        match self {
            Self::Cluster(cluster) => cluster.nodes(),
            Self::Sentinels(sentinels) => sentinels.nodes(),
        }
    }

    /// Blocks until the servers agree on their roles, and returns those that hold keys.
    pub(crate) fn settled_primaries(&self) -> Vec<&Server> {
        match self {
            Self::Cluster(cluster) => {
                cluster.settle();
                cluster.primaries()
            }
            Self::Sentinels(sentinels) => {
                sentinels.settle();
                vec![sentinels.master()]
            }
        }
    }

    pub(crate) fn depose(&self, primary: &Server) {
        match self {
            Self::Cluster(cluster) => _ = cluster.depose(primary),
            Self::Sentinels(sentinels) => sentinels.depose(),
        }
    }
}
