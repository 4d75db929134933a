//! A client for Memcached's meta protocol, from version 1.6.18.

mod command;
mod connection;
mod expiry;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod login;
mod output;
mod parse;
mod pipeline;
mod purge;

use std::sync::Arc;
use std::time::Duration;

use self::connection::MetaConnection;
use super::address::Endpoint;
use super::manager::Manager;
use super::{Identity, Keys, Op, Reply, Store, StoreFuture};

struct Memcached(Arc<Manager<MetaConnection>>);

pub(super) fn open(endpoint: &Endpoint, timeout: Duration) -> Arc<dyn Store> {
    Arc::new(Memcached(Manager::new(endpoint.clone(), timeout)))
}

impl Store for Memcached {
    fn run<'a>(
        &'a self,
        expect: Option<Identity>,
        ops: &'a [Op<'a>],
    ) -> StoreFuture<'a, Vec<Reply>> {
        Box::pin(self.0.run(expect, ops))
    }

    fn identify(&self) -> StoreFuture<'_, Identity> {
        Box::pin(self.0.identify())
    }

    fn ignores_publish(&self) -> bool {
        true
    }

    fn list<'a>(&'a self, prefix: &'a str, each: Keys<'a>) -> StoreFuture<'a, ()> {
        Box::pin(purge::list(&self.0, prefix, each))
    }

    fn purge<'a>(&'a self, prefix: &'a str) -> StoreFuture<'a, ()> {
        Box::pin(purge::run(&self.0, prefix))
    }
}
