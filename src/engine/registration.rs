//! A struct as the builder was given it.

use std::any::TypeId;
use std::sync::Arc;

use super::options::{Level, TableOptions};
use crate::database::TableRequest;
use crate::first_level::SnapshotCell;
use crate::schema::{Model, ModelDef};

#[derive(Clone)]
pub(crate) struct Registration {
    pub(crate) model: ModelId,
    pub(crate) level: Level,
    pub(crate) options: TableOptions,
    /// Where warm-up found a table whose struct names no schema.
    pub(crate) schema: Option<String>,
    /// Where a first-level table keeps its snapshot.
    pub(crate) snapshot_cell: Option<Arc<SnapshotCell>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ModelId {
    pub(crate) id: TypeId,
    pub(crate) def: &'static ModelDef,
}

impl ModelId {
    #[inline]
    pub(crate) fn of<T: Model>() -> Self {
        Self { id: TypeId::of::<T>(), def: T::DEF }
    }
}

impl Registration {
    pub(crate) fn wanted(&self) -> TableRequest<'_> {
        let def = self.model.def;
        let snapshot_key = if self.level == Level::First { def.primary_key() } else { &[] };
        let schema = def.schema.or(self.schema.as_deref());
        TableRequest {
            schema,
            table: def.table,
            fields: def.fields,
            key_columns: &[],
            snapshot_key,
        }
    }
}
