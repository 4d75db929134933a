//! The master that a set of sentinels names.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use futures_util::future::try_join;
use futures_util::stream::FuturesUnordered;

use super::connection::RedisConnection;
use crate::store::address::{Endpoint, Place, Remote};
use crate::store::{Identity, Result, StoreError, mismatch, unavailable, within};

pub(super) struct Sentinels {
    members: Vec<Arc<Sentinel>>,
    /// The way into whichever server is the master.
    login: Endpoint,
    timeout: Duration,
}

struct Sentinel {
    endpoint: Endpoint,
    service: String,
    /// Taken out while it is in use, so that one that fails or goes silent is never used again.
    idle: ArcSwapOption<RedisConnection>,
}

impl Sentinels {
    pub(super) fn new(remote: &Remote, timeout: Duration) -> Self {
        let member = |place: &Place| {
            let credentials = remote.sentinel_credentials.clone();
            let endpoint =
                Endpoint { database: 0, credentials, ..remote.endpoint.at(place.clone()) };
            let service = remote.service.clone();
            Arc::new(Sentinel { endpoint, service, idle: ArcSwapOption::empty() })
        };
        let members = remote.places.iter().map(member).collect();
        Self { members, login: remote.endpoint.clone(), timeout }
    }

    pub(super) async fn connect(&self) -> Result<RedisConnection> {
        RedisConnection::open(&self.login.at(self.master().await?)).await
    }

    /// A deposed master calls itself a master until a sentinel gets through to it.
    pub(super) async fn identify(&self, master: &RedisConnection) -> Result<Identity> {
        let still_named = async {
            if self.master().await? == master.endpoint.place {
                return Ok(());
            }
            Err(unavailable("the sentinels have chosen another master"))
        };
        Ok(try_join(still_named, master.identify_node()).await?.1)
    }

    /// The newest answer among half of the sentinels, since one alone may be cut off from the rest.
    async fn master(&self) -> Result<Place> {
        let timeout = self.timeout;
        // Tasks, so that the slower ones finish and keep their connections.
        let ask = |member: &Arc<Sentinel>| {
            let member = member.clone();
            tokio::spawn(async move { within(timeout, member.ask()).await })
        };
        let mut pending: FuturesUnordered<_> = self.members.iter().map(ask).collect();
        let (mut answers, mut failure) = (Vec::new(), StoreError::Timeout);
        while answers.len() < self.members.len().div_ceil(2) {
            let too_few = || unavailable(format!("too few sentinels answered ({failure})"));
            match pending.next().await.ok_or_else(too_few)?.map_err(unavailable).flatten() {
                Ok(answer) => answers.push(answer),
                Err(error) => failure = error,
            }
        }
        answers.into_iter().max().map(|(_, place)| place).ok_or(failure)
    }
}

impl Sentinel {
    /// The epoch of the last failover that it knows of, and the master since then.
    async fn ask(&self) -> Result<(u64, Place)> {
        let connection = match self.idle.swap(None).filter(|idle| !idle.is_closed()) {
            Some(idle) => idle,
            None => Arc::new(RedisConnection::open(&self.endpoint).await?),
        };
        // The address in the first reply stays the old one until every replica has followed.
        let mut questions = redis::pipe();
        for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
            questions.cmd("SENTINEL").arg(question).arg(&self.service);
        }
        let (state, (host, port)): (HashMap<String, String>, (String, u16)) =
            questions.query_async(&mut connection.socket()).await.map_err(unavailable)?;
        self.idle.store(Some(connection));
        let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok());
        Ok((epoch.ok_or_else(mismatch)?, Place::Tcp { host, port }))
    }
}
