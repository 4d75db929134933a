//! Opens cache servers with this process's credentials, and adds them to the ring or takes them out.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::poll::Cluster;
use super::view::View;
use crate::routing::sets::{set_and_server, vnodes};
use crate::store::{Address, Identity, Server, ServerOptions, StoreError};
use crate::{Error, ErrorKind, Result};

/// The servers that this process was given, with their credentials.
pub(crate) struct Credentials {
    known: Mutex<Vec<Address>>,
    options: ServerOptions,
}

impl Credentials {
    pub(crate) fn new(known: Vec<Address>, options: ServerOptions) -> Arc<Self> {
        Arc::new(Self { known: Mutex::new(known), options })
    }

    /// The ring holds no credentials. A server that another process added gets those of our first
    /// server of its kind.
    pub(crate) fn complete(&self, address: &Address) -> Address {
        let known = self.known.lock();
        let own = known.iter().rfind(|known| known.name() == address.name());
        let alike = own.or_else(|| known.iter().find(|known| known.scheme() == address.scheme()));
        alike.map_or_else(|| address.clone(), |alike| address.with_credentials_of(alike))
    }

    pub(crate) fn open(&self, name: &str) -> Result<Server, StoreError> {
        let address =
            Address::parse(name).map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok(Server::new(name, self.complete(&address).open(self.options.timeout), &self.options))
    }

    fn remember(&self, address: Address) {
        let mut known = self.known.lock();
        let latest = known.iter().rfind(|known| known.name() == address.name());
        if latest != Some(&address) {
            known.push(address);
        }
    }

    /// Adds a server that answers to `set`, and waits until the ring has followed.
    pub(crate) async fn add(
        &self,
        cluster: &Cluster,
        address: Address,
        set: &str,
        weight: u32,
    ) -> Result<()> {
        let (name, options) = (address.name().to_owned(), &self.options);
        // Checked before the server is asked anything.
        vnodes(set, &name, weight)?;
        let answered = Server::new(&name, address.open(options.timeout), options).identify().await;
        let identity = answered.map_err(|error| {
            Error::caused(ErrorKind::Unavailable, format!("adding {name}"), error)
        })?;
        let name = name_in_ring(cluster, &name, identity).await?.unwrap_or(name);
        let added = vnodes(set, &name, weight)?;
        self.remember(address);
        cluster
            .change_servers(|vnodes| {
                vnodes.retain(|vnode| set_and_server(vnode) != (set, &name));
                vnodes.extend_from_slice(&added);
            })
            .await
    }
}

/// The name that the ring has for this server, which may be another one.
async fn name_in_ring(cluster: &Cluster, name: &str, identity: Identity) -> Result<Option<String>> {
    let probes = cluster.clients.probe(cluster.refresh().await?.vnodes()).await;
    Ok(probes.names_of(name, identity).min_by_key(|other| *other != name).map(str::to_owned))
}

/// Takes a server out of one set or all of them, and waits until the ring has followed.
pub(crate) async fn remove(cluster: &Cluster, address: &Address, set: Option<&str>) -> Result<()> {
    let (view, mut name) = (cluster.refresh().await?, address.name().to_owned());
    if view.vnodes().iter().all(|vnode| set_and_server(vnode).1 != name)
        && let Ok(identity) = cluster.clients.identify(&name).await
    {
        name = name_in_ring(cluster, &name, identity).await?.unwrap_or(name);
    }
    let goes = |vnode: &(&str, &str)| vnode.1 == name && set.is_none_or(|set| set == vnode.0);
    let empties_a_set = |vnodes: &[String]| {
        let (going, staying): (Vec<_>, Vec<_>) =
            vnodes.iter().map(|vnode| set_and_server(vnode)).partition(goes);
        going.iter().any(|gone| staying.iter().all(|vnode| vnode.0 != gone.0))
    };
    let is_in_ring = |view: &View| view.vnodes().iter().any(|vnode| goes(&set_and_server(vnode)));
    let joining = view.vnodes().iter().map(|vnode| set_and_server(vnode).1);
    let names: BTreeSet<_> =
        view.servers.iter().map(|it| it.name.as_str()).chain(joining).collect();
    let fault = match set {
        _ if !names.contains(&*name) => {
            format!("is not in the ring, which has {}", Vec::from_iter(names).join(", "))
        }
        Some(set) if !is_in_ring(&view) => {
            format!("is not in the set {set:?}; name one that it is in")
        }
        _ => {
            // Decided within the change, or two removals at once could each leave the other the last.
            let remove = |vnodes: &mut Vec<String>| {
                if !empties_a_set(vnodes) {
                    vnodes.retain(|vnode| !goes(&set_and_server(vnode)));
                }
            };
            cluster.change_servers(remove).await?;
            if !is_in_ring(&cluster.view()) {
                return Ok(());
            }
            "is the last server of its set; add another first, or switch the tables off".to_owned()
        }
    };
    Err(Error::new(ErrorKind::Usage, format!("{} {fault}", address.name())))
}
