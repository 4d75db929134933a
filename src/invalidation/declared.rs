//! What the application says that its own SQL writes.

use std::collections::BTreeSet;

use crate::change_log::{EVERY_TABLE, Reason};
use crate::coherence::Changes;
use crate::engine::ModelId;
use crate::engine::{Registry, dependencies};
use crate::query::ast::Select;
use crate::query::{IntoKey, Query};
use crate::schema::catalog::Nature;
use crate::schema::{Model, Value};
use crate::{Error, ErrorKind, Result};

/// What SQL that the library does not see writes. Cascades and declared triggers are followed from
/// there. Leaving out a write leaves stale rows in the cache.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Writes(pub(crate) Vec<Target>);

#[derive(Debug, Clone)]
pub(crate) enum Target {
    Anything,
    Table(ModelId),
    Named(String),
    Rows(ModelId, Vec<Vec<Value<'static>>>),
    Inserted(ModelId, Box<Select>),
}

impl Writes {
    /// The SQL only reads.
    pub fn none() -> Self {
        Self::default()
    }

    /// It updates or deletes the rows with these primary keys, and changes no primary key. They are
    /// locked before the connection is lent. If one does not exist, this is [`table`](Self::table).
    pub fn rows<T: Model>(keys: impl IntoIterator<Item = impl IntoKey<T::Key>>) -> Self {
        let owned = |values: &[Value<'_>]| values.iter().cloned().map(Value::into_owned).collect();
        Self(vec![Target::Rows(
            ModelId::of::<T>(),
            keys.into_iter().map(|key| key.with_values(owned)).collect(),
        )])
    }

    /// It inserts rows, all of which `query` selects afterwards.
    pub fn inserted<T: Model>(query: Query<T>) -> Self {
        Self(vec![Target::Inserted(ModelId::of::<T>(), Box::new(query.select))])
    }

    /// It writes any rows of this table. If the table is cached, the commit then takes one lease longer.
    pub fn table<T: Model>() -> Self {
        Self(vec![Target::Table(ModelId::of::<T>())])
    }

    /// The same for a table without a struct, named `table` or `schema.table`.
    pub fn named(table: impl Into<String>) -> Self {
        Self(vec![Target::Named(table.into())])
    }

    /// It may write any table, so the commit invalidates them all.
    pub fn anything() -> Self {
        Self(vec![Target::Anything])
    }

    /// It does both.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Records that any rows of its tables may have been written.
    pub(crate) fn record_whole(
        &self,
        registry: &Registry,
        changes: &mut Changes,
        reason: Reason,
    ) -> Result<()> {
        for target in &self.0 {
            target.affected(registry)?.iter().for_each(|table| changes.write_all(table, reason));
        }
        Ok(())
    }
}

/// A write through a view or to a partition lands in tables that it does not name.
pub(crate) fn is_view(registry: &Registry, model: ModelId) -> bool {
    registry.get(model).is_ok_and(|registered| registered.table.nature == Nature::View)
}

impl Target {
    /// Its tables, and all that a write to them can change.
    pub(crate) fn affected(&self, registry: &Registry) -> Result<BTreeSet<String>> {
        let named = self.tables(registry)?;
        let reached = named.iter().flat_map(|table| &registry.dependencies.of(table).reachable);
        Ok(reached.chain(&named).cloned().collect())
    }

    pub(crate) fn tables(&self, registry: &Registry) -> Result<Vec<String>> {
        Ok(match self {
            Self::Anything => vec![EVERY_TABLE.to_owned()],
            Self::Table(model) | Self::Rows(model, _) | Self::Inserted(model, _)
                if is_view(registry, *model) =>
            {
                vec![EVERY_TABLE.to_owned()]
            }
            Self::Table(model) | Self::Rows(model, _) | Self::Inserted(model, _) => {
                vec![registry.get(*model)?.table.id.clone()]
            }
            Self::Named(given) => {
                let found: Vec<_> = registry
                    .names
                    .iter()
                    .filter(|name| dependencies::names(given, name))
                    .map(ToString::to_string)
                    .collect();
                if found.is_empty() {
                    let message = format!(
                        "there is no table {given}; if it is new, call Cache::check_schema first"
                    );
                    return Err(Error::new(ErrorKind::Usage, message));
                }
                found
            }
        })
    }
}
