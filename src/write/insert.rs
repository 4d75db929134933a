//! Inserts and upserts.

use super::primary_keys::PrimaryKeys;
use super::writer::Writer;
use crate::database::{Adapter, MAX_BOUND, Statement};
use crate::query::ast::{Assigned, Comparator, Expr, Fragment, Select, Set};
use crate::schema::catalog::Supply;
use crate::schema::{FieldType, NewRow, Role, Value};
use crate::{ErrorKind, Result};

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

type Given<'a> = Vec<Option<Value<'a>>>;

fn size(value: &Value<'_>) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        _ => 8,
    }
}

impl<DB: Adapter> Writer<'_, DB> {
    fn given<'n>(&self, new: &'n dyn NewValues) -> Given<'n> {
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

    async fn insert_batch(&mut self, rows: &[Given<'_>]) -> Result<u64> {
        let (table, Some(first)) = (self.table, rows.first()) else { return Ok(0) };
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

        if self.caller.sink.is_none() && !self.recorder.changes.takes_keys(&table.id) {
            return Ok(self.connection.execute(statement).await?.rows);
        }
        if self.can.insert_and_delete_returning {
            self.output(statement.push(" RETURNING "));
            return Ok(self.returned(statement).await?.0.len() as u64);
        }
        let done = self.connection.execute(statement).await?;
        let key = table.def.primary_key();
        let assigned = key.iter().find(|&&field| {
            first[field].is_none() && table.columns[field].column.supply == Supply::AutoIncrement
        });
        let filter = match assigned {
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
        };
        // The database may have rounded or replaced a key that it was given.
        if self.read_back(filter).await?.0.len() != rows.len() {
            self.recorder.changes.write_all(&table.id);
        }
        Ok(done.rows)
    }

    /// Updates the row that has the new one's values in `on`, or else inserts. Unlike the databases'
    /// own upserts, this learns the old values, and means the same on all of them.
    pub(super) async fn upsert(
        &mut self,
        new: &dyn NewValues,
        on: &[usize],
        sets: &[Set],
        is_first_write: bool,
    ) -> Result<u64> {
        let (table, given) = (self.table, self.given(new));
        let owned = |field: usize| given[field].clone().map(Value::into_owned);
        let same_key = on.iter().map(|&field| {
            Expr::Compare(field, Comparator::Eq, owned(field).unwrap_or(Value::Null))
        });
        let select = Select { filters: same_key.collect(), ..Select::default() };
        let mut sets = sets.to_vec();
        if sets.is_empty() {
            let replaced = |field: &usize| {
                !on.contains(field)
                    && !table.def.primary_key().contains(field)
                    && table.columns[*field].field.role != Role::Version
            };
            sets.extend(
                (0..given.len())
                    .filter(replaced)
                    .filter_map(|field| Some(Set { field, to: Assigned::Value(owned(field)?) })),
            );
        }
        let mut collided = false;
        loop {
            let updated = match sets.is_empty() {
                true => self.read_back(Expr::And(select.filters.to_vec())).await?.0.len() as u64,
                false => self.update(&select, &sets).await?,
            };
            if updated > 0 {
                return Ok(updated);
            }
            // Another writer may insert the row first. A second collision is on some other key.
            let guarded = self.can.errors_abort_transaction && !collided;
            if guarded {
                self.connection.command("SAVEPOINT rapidash_upsert").await?;
            }
            let inserted = self.insert_batch(std::slice::from_ref(&given)).await;
            if collided
                || !inserted.as_ref().is_err_and(|error| error.kind() == ErrorKind::UniqueViolation)
            {
                // `COMMIT` releases one savepoint for nothing, but many would each hold a lock.
                if guarded && inserted.is_ok() && !is_first_write {
                    self.connection.command("RELEASE rapidash_upsert").await?;
                }
                return inserted;
            }
            if guarded {
                self.connection
                    .command("ROLLBACK TO rapidash_upsert; RELEASE rapidash_upsert")
                    .await?;
            }
            (self.connection.failure, collided) = (None, true);
        }
    }
}
