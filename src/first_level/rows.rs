//! A table's rows as structs, with their values as the database stores them.

use std::sync::Arc;

use crate::query::evaluate::Cells;
use crate::schema::sql_type::Class;
use crate::schema::{Kind, Model, Table, Value};
use crate::{Error, ErrorKind, Result};

pub(super) struct Rows<T> {
    pub(super) table: Arc<Table>,
    pub(super) structs: Vec<T>,
    /// By field, the stored values of a column for which some struct gives back another, as for a
    /// time that SQLite stores as text. Empty if there is no such column.
    stored: Vec<Option<Vec<Value<'static>>>>,
    /// The fields that might be such a column.
    converted: Vec<usize>,
}

impl<T: Model> Rows<T> {
    pub(super) fn new(table: Arc<Table>) -> Self {
        let converted = converted_fields(&table);
        Self { table, structs: Vec::new(), stored: Vec::new(), converted }
    }

    pub(super) fn push(&mut self, values: &[Value<'_>]) -> Result<()> {
        if self.structs.len() == u32::MAX as usize {
            let message =
                "the table has too many rows for the first level; register it as read_write";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let row = T::from_values(values)?;
        for &field in &self.converted {
            if self.is_exact(field) && row.value(field) != values[field] {
                self.stored.resize(values.len(), None);
                self.stored[field] =
                    Some(self.structs.iter().map(|row| row.value(field).into_owned()).collect());
            }
            if let Some(Some(column)) = self.stored.get_mut(field) {
                column.push(values[field].clone().into_owned());
            }
        }
        self.structs.push(row);
        Ok(())
    }

    pub(super) fn shrink(&mut self) {
        self.structs.shrink_to_fit();
        self.stored.iter_mut().flatten().for_each(Vec::shrink_to_fit);
    }

    /// Whether the struct's own value of `field` is the stored one in every row.
    pub(super) fn is_exact(&self, field: usize) -> bool {
        !matches!(self.stored.get(field), Some(Some(_)))
    }
}

fn converted_fields(table: &Table) -> Vec<usize> {
    let converted = table.columns.iter().enumerate().filter(|(_, mapped)| {
        let exact = match (mapped.field.ty.kind, mapped.column.ty.class) {
            (Kind::Text | Kind::Enum(_), class) => class != Class::Decimal,
            (_, Class::Sqlite(_)) => false,
            (kind, _) => matches!(kind, Kind::Int { .. } | Kind::Timestamp { .. } | Kind::Date),
        };
        !exact && mapped.column.comparison.equality
    });
    converted.map(|(field, _)| field).collect()
}

/// Indexes are built and searched through this, so that their code is compiled once for all structs.
pub(super) trait Grid {
    fn table(&self) -> &Table;

    fn cell(&self, id: u32, field: usize) -> Value<'_>;
}

impl<T: Model> Grid for Rows<T> {
    fn table(&self) -> &Table {
        &self.table
    }

    #[inline]
    fn cell(&self, id: u32, field: usize) -> Value<'_> {
        match self.stored.get(field) {
            Some(Some(column)) => column[id as usize].borrowed(),
            _ => self.structs[id as usize].value(field),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub(super) rows: &'a dyn Grid,
    pub(super) id: u32,
}

impl Cells for Row<'_> {
    #[inline]
    fn cell(&self, field: usize) -> Value<'_> {
        self.rows.cell(self.id, field)
    }
}
