//! The writes that a transaction can make, and the checks before them.

use super::by_struct::Diff;
use super::insert::NewValues;
use super::writer::Writer;
use crate::database::Adapter;
use crate::engine::{Level, Registered};
use crate::query::ast::{Select, Set};
use crate::schema::catalog::{Nature, Verbs};
use crate::schema::{ModelDef, Value};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy)]
pub(crate) enum Write<'a> {
    Insert(&'a [&'a dyn NewValues]),
    Upsert {
        new: &'a dyn NewValues,
        on: &'a [usize],
        sets: &'a [Set],
    },
    Update(&'a Select, &'a [Set]),
    Delete(&'a Select),
    /// A struct's values, and how to update its row; without that, the row is deleted.
    Row(&'a [Value<'a>], Option<Diff<'a>>),
}

impl<DB: Adapter> Writer<'_, DB> {
    /// Counts the rows written. `is_first` tells whether the transaction has written nothing before.
    pub(crate) async fn run(&mut self, write: Write<'_>, is_first: bool) -> Result<u64> {
        let written = match write {
            Write::Insert(rows) => self.insert(rows).await,
            Write::Upsert { new, on, sets } => self.upsert(new, on, sets, is_first).await,
            Write::Update(select, sets) => self.update(select, sets).await,
            Write::Delete(select) => self.delete(select).await,
            Write::Row(values, diff) => self.write_row(values, diff).await,
        }?;
        if self.caller.sink.is_some() && self.caller.count == 0 {
            return Err(vanished(self.table.def));
        }
        Ok(written)
    }
}

pub(crate) fn vanished(def: &ModelDef) -> Error {
    let message = format!(
        "the written row of {} cannot be found; did the database round its key, or a trigger drop it?",
        def.name
    );
    Error::new(ErrorKind::Database, message)
}

impl Write<'_> {
    pub(crate) fn command(self) -> &'static str {
        match self {
            Self::Insert(_) => "insert",
            Self::Upsert { .. } => "upsert",
            Self::Update(..) | Self::Row(_, Some(_)) => "update",
            Self::Delete(_) | Self::Row(_, None) => "delete",
        }
    }

    pub(crate) fn verbs(self) -> Verbs {
        match self {
            Self::Insert(_) => Verbs::INSERT,
            Self::Upsert { .. } => Verbs::INSERT | Verbs::UPDATE,
            Self::Update(..) | Self::Row(_, Some(_)) => Verbs::UPDATE,
            Self::Delete(_) | Self::Row(_, None) => Verbs::DELETE,
        }
    }

    pub(crate) fn check(self, registered: &Registered) -> Result<()> {
        let (table, name) = (&registered.table, registered.table.def.name);
        let sets =
            if let Self::Update(_, sets) | Self::Upsert { sets, .. } = self { sets } else { &[] };
        let fixed = sets
            .iter()
            .map(|set| &table.columns[set.field])
            .find(|mapped| mapped.is_version)
            .map(|mapped| mapped.field);
        let is_key = |on: &[usize]| {
            table.unique_key(on).is_some()
                || table.indexes.iter().any(|i| {
                    i.unique
                        && i.fields.len() == on.len()
                        && i.fields.iter().all(|f| on.contains(f))
                })
        };
        let fault = match (self, fixed) {
            _ if registered.level == Level::First => {
                format!(
                    "{name} is read-only; register it with .read_write::<{name}>(), or write it on a lent connection"
                )
            }
            _ if table.nature == Nature::View => {
                format!("{name} maps a view or a partition; write its base table")
            }
            (Self::Row(..), _) if !table.has_key => {
                format!("{name} has no primary key to find its row by; write it by query")
            }
            (Self::Update(_, []), _) => {
                format!("the update of {name} assigns nothing; add .set(…)")
            }
            (Self::Upsert { on, .. }, _) if !is_key(on) => {
                format!(
                    "({}) is not a unique key of {name}; upsert on one that is",
                    table.column_names(on).join(", ")
                )
            }
            (_, Some(field)) => format!(
                "{name}.{} is a version, which every update raises; leave it out",
                field.name
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Usage, fault))
    }
}
