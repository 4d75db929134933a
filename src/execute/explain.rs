//! Tells which level and index serve a query, and why not.

use std::fmt;

use crate::Result;
use crate::cache::Cache;
use crate::database::{Backend, Statement};
use crate::engine::Level;
use crate::engine::ModelId;
use crate::first_level::Found;
use crate::query::Query;
use crate::query::prove::Reason;
use crate::schema::Model;
use crate::second_level::Plan;

/// How a query is served, outside a transaction and while the cache servers are up.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The level that answers.
    pub level: Level,
    /// The columns of the index that it uses. Empty for a scan of a snapshot, or for the database.
    pub index: Vec<String>,
    /// Why the database answers, if it does.
    pub reason: Option<String>,
    /// The query as SQL.
    pub sql: String,
}

impl<T: Model> Query<T> {
    /// Says how the query would be served, without asking any server.
    ///
    /// # Errors
    ///
    /// If `T` is not registered.
    pub fn explain<DB: Backend>(&self, cache: &Cache<DB>) -> Result<Explanation> {
        let engine = &cache.0.engine;
        let registered = engine.registered(ModelId::of::<T>())?;
        let table = &registered.table;
        let served = |id| engine.serves(id).then_some(()).ok_or(Reason::NotServed);
        let index = match registered.level {
            Level::Database => Err(Reason::Uncached),
            _ if registered.outdated => Err(Reason::SchemaChanged),
            Level::First => {
                let snapshot = served(registered.whole.id).and(
                    registered
                        .snapshot_cell
                        .as_ref()
                        .and_then(|cell| cell.last())
                        .ok_or(Reason::NotServed),
                );
                snapshot.and_then(|snapshot| snapshot.search(&self.select, &mut Found::new()))
            }
            Level::Second => Plan::new(table, &self.select).and_then(|plan| {
                let index = &table.indexes[plan.entries.index];
                served(index.spec.id).map(|()| index.fields)
            }),
        };
        Ok(Explanation {
            level: index.map_or(Level::Database, |_| registered.level),
            index: table.column_names(index.unwrap_or_default()),
            reason: index.err().map(|reason| reason.describe(table)),
            sql: Statement::select(table, &self.select).text,
        })
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = self.level.label();
        match &self.reason {
            Some(reason) => write!(f, "database, because {reason}"),
            None if self.index.is_empty() => write!(f, "{level} level, by a scan of all rows"),
            None => write!(f, "{level} level, by index ({})", self.index.join(", ")),
        }
    }
}
