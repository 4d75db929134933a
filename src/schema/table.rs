//! A struct joined to its live table.

use std::cmp::Ordering;
use std::sync::Arc;

use super::catalog::{CatalogColumn, Nature, SessionSettings, TableName, UniqueKey};
use super::collation::Collation;
use super::compare::compare;
use super::encoding::Shape;
use super::form::Form;
use super::key::IndexSpec;
use super::sql_type::{Affinity, Class, Dialect};
use super::{FieldDef, ModelDef, Value};

#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) def: &'static ModelDef,
    pub(crate) dialect: Dialect,
    pub(crate) name: TableName,
    /// `name` as the control table has it.
    pub(crate) id: String,
    pub(crate) nature: Nature,
    /// One for each of the struct's fields.
    pub(crate) columns: Vec<Mapped>,
    /// The table's other columns, which other structs may keep in the same entries.
    pub(crate) unmapped: Vec<CatalogColumn>,
    /// One for each of the struct's indexes.
    pub(crate) indexes: Vec<Index>,
    pub(crate) shape: Shape,
    pub(crate) unique_keys: Vec<UniqueKey>,
    /// Whether the struct's primary key names one row. Only an uncached struct may lack that.
    pub(crate) has_key: bool,
    /// The columns that any struct of the table has as its `version`. Every update raises them.
    pub(crate) versions: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Index {
    pub(crate) fields: &'static [usize],
    pub(crate) unique: bool,
    pub(crate) spec: Arc<IndexSpec>,
}

/// A field and its column.
#[derive(Debug)]
pub(crate) struct Mapped {
    pub(crate) field: &'static FieldDef,
    pub(crate) column: CatalogColumn,
    /// Whether its values may be shown: no registered struct calls the column secret.
    pub(crate) public: bool,
    /// Whether the column is among the table's versions.
    pub(crate) is_version: bool,
    pub(crate) form: Form,
    pub(crate) dialect: Dialect,
}

impl Table {
    /// Whether the server's equality is known for every column of the index.
    pub(crate) fn can_key(&self, index: &Index) -> bool {
        index.fields.iter().all(|&field| self.columns[field].column.comparison.equality)
    }

    /// Whether every process would also make the same keys of them, whatever its time zone.
    pub(crate) fn can_share(&self, index: &Index) -> bool {
        let is_local = |column: &CatalogColumn| column.formatted && !column.settings.is_empty();
        self.can_key(index) && !index.fields.iter().any(|&at| is_local(&self.columns[at].column))
    }

    /// Whether a session with these settings reads the values that are cached.
    pub(crate) fn reads_alike(&self, settings: &SessionSettings) -> bool {
        self.columns.iter().all(|Mapped { column, .. }| column.settings == *settings.of(column))
    }

    /// The constraint or index on just these fields, one over all rows first.
    pub(crate) fn unique_key(&self, fields: &[usize]) -> Option<&UniqueKey> {
        let names = self.column_names(fields);
        let keys = self.unique_keys.iter().filter(|key| {
            key.columns.len() == names.len() && names.iter().all(|it| key.columns.contains(it))
        });
        keys.min_by_key(|key| key.condition.is_some())
    }

    pub(crate) fn column_names(&self, fields: &[usize]) -> Vec<String> {
        fields.iter().map(|&field| self.columns[field].column.name.clone()).collect()
    }
}

impl Mapped {
    /// What the column is compared with for `value`, where that is not the value itself.
    #[inline]
    pub(crate) fn stored(&self, value: &Value<'_>) -> Option<Value<'static>> {
        match self.form {
            Form::Native => self.column.ty.stored(&self.field.ty, value),
            form => form.operand(value),
        }
    }

    /// What is written to the column for `value`, where that is not the value itself.
    pub(crate) fn written(&self, value: &Value<'_>) -> Option<Value<'static>> {
        self.form.written(value).or_else(|| self.column.ty.stored(&self.field.ty, value))
    }

    /// Whether `IS NULL` can hold for a value: a row of NULLs, or MySQL's zero date.
    pub(crate) fn has_odd_nulls(&self) -> bool {
        match (self.dialect, self.column.ty.class) {
            (Dialect::MySql, Class::Date | Class::Timestamp { .. }) => !self.column.nullable,
            (Dialect::Postgres, Class::Other) => self.column.formatted && !self.column.ty.array,
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn collation(&self) -> &Collation {
        &self.column.comparison.collation
    }

    /// Orders two stored values as `<` does, with `NULL` first.
    #[inline]
    pub(crate) fn compare(&self, a: &Value<'_>, b: &Value<'_>) -> Option<Ordering> {
        compare(a, b, self.collation())
    }

    /// Orders two stored values as `ORDER BY` does.
    pub(crate) fn order(&self, a: &Value<'_>, b: &Value<'_>) -> Option<Ordering> {
        let order = compare(a, b, self.column.comparison.order.as_ref()?)?;
        let nulls_last = self.dialect == Dialect::Postgres && (a.is_null() || b.is_null());
        Some(if nulls_last { order.reverse() } else { order })
    }

    /// Whether `order` has an answer for this stored value.
    pub(crate) fn can_order(&self, value: &Value<'_>) -> bool {
        self.order(value, value).is_some()
    }

    /// Whether the server compares the column with this operand exactly as `compare` does.
    /// It does not when it would first convert the operand, round it, or refuse it.
    #[inline]
    pub(crate) fn can_compare_with(&self, operand: &Value<'_>, equality: bool) -> bool {
        let mysql = self.dialect == Dialect::MySql;
        match (operand, self.column.ty.class) {
            (Value::Int(year), Class::Year) => (1901..=2155).contains(year),
            (Value::Null | Value::Int(_) | Value::Bytes(_) | Value::Decimal(_), _) => true,
            (Value::BigUint(_), class) => mysql && class != Class::Year,
            (Value::Float(x), _) => x.is_finite() || !mysql,
            (Value::Text(_), Class::Decimal) => false,
            (Value::Text(text), class) => self.can_compare_with_text(text, class),
            (Value::Time(time), class) => {
                let range = match class {
                    Class::Timestamp { zoned: true } if mysql => 86_400..2_147_000_000,
                    // The years 1000 to 9999.
                    _ => -30_610_224_000..253_402_300_799,
                };
                let digits = self.column.precision.filter(|_| equality).unwrap_or(9);
                range.contains(&time.seconds) && time.nanos % 10u32.pow(9 - digits.min(9)) == 0
            }
            (Value::Array(_) | Value::Invalid(_), _) => false,
        }
    }

    fn can_compare_with_text(&self, text: &str, class: Class) -> bool {
        let usable = match class {
            Class::Sqlite(Affinity::Integer | Affinity::Real | Affinity::Numeric) => {
                text.trim().parse::<f64>().is_err()
            }
            // MySQL reads an unknown label as a position or as the empty one.
            Class::Enum => self.column.labels.iter().any(|label| label == text),
            // MariaDB's `UUID` parses its operand, and prints this one form.
            Class::Other => self.field.ty.kind == super::Kind::Uuid,
            _ => true,
        };
        usable && !text.contains('\0') && self.collation().knows(text)
    }

    /// The operand as a writer would select this column for a key.
    pub(crate) fn key_value<'a>(&self, operand: &'a Value<'_>) -> Option<Value<'a>> {
        Some(match (operand, self.collation()) {
            (Value::Text(text), Collation::Weights(weights)) => {
                Value::Bytes(weights.of(text)?.into_vec().into())
            }
            _ => operand.borrowed(),
        })
    }
}
