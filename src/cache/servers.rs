//! Opens cache servers with this process's logins, and seats them in the ring or takes them out.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::coherence::route::{occupant, seats};
use crate::coherence::{Node, View};
use crate::store::{Address, Identity, Server, ServerOptions, StoreError};
use crate::{Error, ErrorKind, Result};

/// The servers that this process was given, with their credentials.
pub(crate) struct Logins {
    known: Mutex<Vec<Address>>,
    options: ServerOptions,
}

impl Logins {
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

    /// Seats a server that answers in `set`, and waits until the ring has followed.
    pub(crate) async fn add(
        &self,
        node: &Node,
        address: Address,
        set: &str,
        weight: u32,
    ) -> Result<()> {
        let (name, options) = (address.name().to_owned(), &self.options);
        // Checked before the server is asked anything.
        seats(set, &name, weight)?;
        let answered = Server::new(&name, address.open(options.timeout), options).identify().await;
        let identity = answered.map_err(|error| {
            Error::caused(ErrorKind::Unavailable, format!("adding {name}"), error)
        })?;
        let name = name_in_ring(node, &name, identity).await?.unwrap_or(name);
        let added = seats(set, &name, weight)?;
        self.remember(address);
        node.change_servers(|seats| {
            seats.retain(|seat| occupant(seat) != (set, &name));
            seats.extend_from_slice(&added);
        })
        .await
    }
}

/// The name that the ring has for this server, which may be another one.
async fn name_in_ring(node: &Node, name: &str, identity: Identity) -> Result<Option<String>> {
    let probes = node.probe(node.refresh().await?.seats()).await;
    Ok(probes.names_of(name, identity).min_by_key(|other| *other != name).map(str::to_owned))
}

/// Takes a server out of one set or all of them, and waits until the ring has followed.
pub(crate) async fn remove(node: &Node, address: &Address, set: Option<&str>) -> Result<()> {
    let (view, mut name) = (node.refresh().await?, address.name().to_owned());
    if view.seats().iter().all(|seat| occupant(seat).1 != name)
        && let Ok(identity) = async { node.server(&name)?.identify().await }.await
    {
        name = name_in_ring(node, &name, identity).await?.unwrap_or(name);
    }
    let goes = |seat: &(&str, &str)| seat.1 == name && set.is_none_or(|set| set == seat.0);
    let empties_a_set = |seats: &[String]| {
        let (going, staying): (Vec<_>, Vec<_>) =
            seats.iter().map(|seat| occupant(seat)).partition(goes);
        going.iter().any(|gone| staying.iter().all(|seat| seat.0 != gone.0))
    };
    let is_seated = |view: &View| view.seats().iter().any(|seat| goes(&occupant(seat)));
    let joining = view.seats().iter().map(|seat| occupant(seat).1);
    let names: BTreeSet<_> =
        view.servers.iter().map(|it| it.name.as_str()).chain(joining).collect();
    let fault = match set {
        _ if !names.contains(&*name) => {
            format!("is not in the ring, which has {}", Vec::from_iter(names).join(", "))
        }
        Some(set) if !is_seated(&view) => {
            format!("is not in the set {set:?}; name one that it is in")
        }
        _ => {
            // Decided within the change, or two removals at once could each leave the other the last.
            let remove = |seats: &mut Vec<String>| {
                if !empties_a_set(seats) {
                    seats.retain(|seat| !goes(&occupant(seat)));
                }
            };
            node.change_servers(remove).await?;
            if !is_seated(&node.view()) {
                return Ok(());
            }
            "is the last server of its set; add another first, or switch the tables off".to_owned()
        }
    };
    Err(Error::new(ErrorKind::Usage, format!("{} {fault}", address.name())))
}
