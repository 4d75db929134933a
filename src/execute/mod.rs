//! Runs queries and writes on a cache or in a transaction, on whichever level serves them.

mod collector;
mod explain;
mod fetch;
mod related;
mod route;
mod write;

use std::sync::Arc;

pub use explain::Explanation;

use crate::Result;
use crate::cache::Cache;
use crate::database::Backend;
use crate::engine::ModelId;
use crate::engine::{Engine, Registered};
use crate::observe::Trace;
use crate::transaction::Transaction;

/// Where a query runs. Pass `&cache` or `&mut transaction` for it.
#[derive(Debug)]
pub struct Executor<'a, DB: Backend>(On<'a, DB>);

#[derive(Debug)]
enum On<'a, DB: Backend> {
    Cache(&'a Cache<DB>),
    Transaction(&'a mut Transaction<DB>),
}

impl<'a, DB: Backend> From<&'a Cache<DB>> for Executor<'a, DB> {
    fn from(cache: &'a Cache<DB>) -> Self {
        Self(On::Cache(cache))
    }
}

impl<'a, DB: Backend> From<&'a mut Transaction<DB>> for Executor<'a, DB> {
    fn from(transaction: &'a mut Transaction<DB>) -> Self {
        Self(On::Transaction(transaction))
    }
}

/// So that `&mut tx` also works where `tx` is itself a reference.
impl<'a, DB: Backend> From<&'a mut &mut Transaction<DB>> for Executor<'a, DB> {
    fn from(transaction: &'a mut &mut Transaction<DB>) -> Self {
        Self(On::Transaction(transaction))
    }
}

impl<DB: Backend> Executor<'_, DB> {
    fn engine(&self) -> &Arc<Engine<DB>> {
        match &self.0 {
            On::Cache(cache) => &cache.0.engine,
            On::Transaction(transaction) => &transaction.shared.engine,
        }
    }

    fn trace(&self) -> Trace {
        match &self.0 {
            On::Cache(cache) => Trace::begin(&cache.0.engine.cluster.observer),
            On::Transaction(transaction) => transaction.trace.clone(),
        }
    }

    fn registered(&self, model: ModelId) -> Result<Arc<Registered>> {
        self.engine().registered(model)
    }

    fn reborrow(&mut self) -> Executor<'_, DB> {
        Executor(match &mut self.0 {
            On::Cache(cache) => On::Cache(cache),
            On::Transaction(transaction) => On::Transaction(transaction),
        })
    }
}
