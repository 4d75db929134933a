//! Inserts.

use super::event::Event;
use super::primary_keys::PrimaryKeys;
use super::writer::Writer;
use crate::change_log::Reason;
use crate::database::{Adapter, Done, MAX_BOUND, Statement};
use crate::query::ast::{Comparator, Expr, Fragment};
use crate::schema::catalog::Supply;
use crate::schema::{FieldType, NewRow, Value};
use crate::{Error, ErrorKind, Result};

const ROWS_PER_STATEMENT: usize = 512;

/// Keeps a statement well under MySQL's default packet limit.
const BYTES_PER_STATEMENT: usize = 2 << 20;

/// A [`NewRow`] of any type.
pub(crate) trait NewValues: Sync {
    fn get(&self, field: usize) -> Option<Value<'_>>;
}

impl<N: NewRow> NewValues for N {
    fn get(&self, field: usize) -> Option<Value<'_>> {
        self.value(field)
    }
}

pub(super) type Given<'a> = Vec<Option<Value<'a>>>;

fn size(value: &Value<'_>) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        _ => 8,
    }
}

impl<DB: Adapter> Writer<'_, DB> {
    pub(super) fn given<'n>(&self, new: &'n dyn NewValues) -> Given<'n> {
        (0..self.table.columns.len()).map(|field| new.get(field)).collect()
    }

    /// Rows share a statement while they leave the same columns to the database.
    pub(super) async fn insert(&mut self, rows: &[&dyn NewValues]) -> Result<u64> {
        let most = ROWS_PER_STATEMENT.min(MAX_BOUND / self.table.columns.len());
        let (mut batch, mut bytes, mut inserted) = (Vec::<Given<'_>>::new(), 0, 0);
        for &row in rows {
            let given = self.given(row);
            let joins = |first: &Given<'_>| {
                given.iter().any(Option::is_some)
                    && first.iter().zip(&given).all(|(a, b)| a.is_some() == b.is_some())
            };
            if batch.first().is_some_and(|first| {
                !joins(first) || batch.len() == most || bytes > BYTES_PER_STATEMENT
            }) {
                inserted += self.insert_batch(&std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            bytes += given.iter().flatten().map(size).sum::<usize>();
            batch.push(given);
        }
        Ok(inserted + self.insert_batch(&batch).await?)
    }

    /// There must be rows, and all must give the same columns.
    pub(super) fn insert_statement(&self, rows: &[Given<'_>]) -> Statement {
        let (table, first) = (self.table, &rows[0]);
        let columns = || {
            table
                .columns
                .iter()
                .zip(first)
                .filter(|(_, value)| value.is_some())
                .map(|(mapped, _)| mapped)
        };
        let mut statement = Statement::new(DB::DIALECT, "INSERT INTO ");
        statement.reusable = rows.len() <= 4 || rows.len().is_power_of_two();
        statement.table(&table.name);
        if columns().next().is_none() && self.can.default_values {
            statement.push(" DEFAULT VALUES");
        } else {
            statement
                .push(" (")
                .list(", ", columns(), |s, mapped| _ = s.column(mapped))
                .push(") VALUES ");
            statement.list(", ", rows, |s, row| {
                s.push("(")
                    .list(", ", columns().zip(row.iter().flatten()), |s, (mapped, value)| {
                        _ = s.value(mapped, value)
                    })
                    .push(")");
            });
        }
        statement
    }

    pub(super) async fn insert_batch(&mut self, rows: &[Given<'_>]) -> Result<u64> {
        let table = self.table;
        if rows.is_empty() {
            return Ok(0);
        }
        let mut statement = self.insert_statement(rows);
        if self.caller.sink.is_none() && !self.recorder.changes.takes_keys(&table.id) {
            return Ok(self.connection.execute(statement).await?.rows);
        }
        if self.can.insert_and_delete_returning {
            self.output(statement.push(" RETURNING "));
            return Ok(
                self.returned(statement, &Event::Update(Some(Vec::new()))).await?.0.len() as u64
            );
        }
        if table.def.primary_key().is_empty() && self.caller.sink.is_some() {
            let message = "MySQL cannot return a row that has no primary key; use insert_many";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let done = self.connection.execute(statement).await?;
        // The database may have rounded or replaced a key that it was given.
        if self.read_back(self.inserted(rows, &done)).await?.0.len() != rows.len() {
            self.recorder.changes.write_all(&table.id, Reason::UnknownKeys);
        }
        Ok(done.rows)
    }

    /// Selects the rows that an insert with no `RETURNING` has written.
    pub(super) fn inserted(&self, rows: &[Given<'_>], done: &Done) -> Expr {
        let (table, first, key) = (self.table, &rows[0], self.table.def.primary_key());
        let assigned = key.iter().find(|&&field| {
            first[field].is_none() && table.columns[field].column.supply == Supply::AutoIncrement
        });
        match assigned {
            // One statement's ids are consecutive, in steps of the server's increment.
            Some(&field) => {
                let bound = |n: u64| Fragment::Bound(n.into(), FieldType::of::<u64>());
                let mut last = vec![
                    Fragment::Name(table.columns[field].column.name.clone()),
                    Fragment::Text(" <= "),
                    bound(done.first_id),
                ];
                last.extend([
                    Fragment::Text(" + @@auto_increment_increment * "),
                    bound(rows.len() as u64 - 1),
                ]);
                Expr::And(vec![
                    Expr::Compare(field, Comparator::Ge, done.first_id.into()),
                    Expr::Raw(last),
                ])
            }
            None => {
                let values = |row: &Given<'_>| {
                    key.iter()
                        .map(|&field| row[field].clone().map_or(Value::Null, Value::into_owned))
                        .collect()
                };
                PrimaryKeys(rows.iter().map(values).collect()).filter(table)
            }
        }
    }
}
