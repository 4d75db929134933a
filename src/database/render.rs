//! Turns queries into SQL.

use super::{MAX_BOUND, Statement};
use crate::query::ast::{Assigned, Comparator, Expr, Fragment, Lock, Select, Set, Strength, Wait};
use crate::schema::sql_type::{Class, Dialect, SqlType};
use crate::schema::{Mapped, Table, Value};
use crate::{Error, ErrorKind};

impl Statement {
    /// Selects the struct's columns.
    pub(crate) fn select(table: &Table, select: &Select) -> Self {
        let mut statement = Self::new(table.dialect, "SELECT ");
        statement.output_row(table).rows_of(table, select);
        statement
    }

    pub(crate) fn count(table: &Table, select: &Select) -> Self {
        let mut statement = Self::new(table.dialect, "SELECT COUNT(*)").returning("i");
        if select.is_paged() || select.lock.is_some() {
            statement.push(" FROM (SELECT 1").rows_of(table, select).push(") AS counted");
        } else {
            statement.push(" FROM ").table(&table.name).conditions(table, &select.filters);
        }
        statement
    }

    pub(crate) fn output_row(&mut self, table: &Table) -> &mut Self {
        for Mapped { column, .. } in &table.columns {
            self.output("", &column.name, &column.ty);
        }
        self
    }

    /// Everything from `FROM` on.
    pub(crate) fn rows_of(&mut self, table: &Table, select: &Select) -> &mut Self {
        self.push(" FROM ").table(&table.name).conditions(table, &select.filters);
        let order = select.total_order(table);
        self.push(if order.is_empty() { "" } else { " ORDER BY " });
        self.list(", ", order, |s, sort| {
            // Qualified, or PostgreSQL would sort by the result's column, which may be cast to text.
            s.name(&table.name.name).push(".").column(&table.columns[sort.field]);
            s.push(if sort.descending { " DESC" } else { "" });
        });
        let clamp = |n: u64| i64::try_from(n).unwrap_or(i64::MAX);
        if select.is_paged() {
            // A constant for the commonest limit lets PostgreSQL keep one plan.
            match select.limit {
                Some(1) => self.push(" LIMIT 1"),
                limit => self.push(" LIMIT ").bind_int(limit.map_or(i64::MAX, clamp)),
            };
        } else if self.dialect == Dialect::MySql {
            // Or the session's `sql_select_limit` would cut the rows short.
            self.push(" LIMIT 18446744073709551615");
        }
        if select.offset > 0 {
            self.push(" OFFSET ").bind_int(clamp(select.offset));
        }
        match select.lock {
            Some(lock) => self.lock(lock),
            None => self,
        }
    }

    pub(crate) fn lock(&mut self, lock: Lock) -> &mut Self {
        self.push(match (self.dialect, lock.strength) {
            // Its transactions take the write lock on the whole database.
            (Dialect::Sqlite, _) => return self,
            (Dialect::Postgres, Strength::Update) => " FOR NO KEY UPDATE",
            (_, Strength::Update | Strength::Exclusive) => " FOR UPDATE",
            // MariaDB has only the old form, which takes no NOWAIT on MySQL. Each server skips the
            // other's comment: MariaDB ignores those for MySQL 5.7 and later.
            (Dialect::MySql, Strength::Shared) => {
                " /*M! LOCK IN SHARE MODE */ /*!80000 FOR SHARE */"
            }
            (Dialect::Postgres, Strength::Shared) => " FOR SHARE",
        });
        self.push(match lock.wait {
            Wait::Block => "",
            Wait::Fail => " NOWAIT",
            Wait::Skip => " SKIP LOCKED",
        })
    }

    pub(crate) fn conditions(&mut self, table: &Table, filters: &[Expr]) -> &mut Self {
        if !filters.is_empty() {
            self.push(" WHERE ").joined(table, filters, " AND ");
        }
        self
    }

    /// Joins halves rather than one term after another, as SQLite limits an expression's depth.
    fn joined(&mut self, table: &Table, list: &[Expr], operator: &str) -> &mut Self {
        if let [one] = list {
            return self.condition(table, one);
        }
        self.reusable &= list.len() <= 16;
        let (left, right) = list.split_at(list.len() / 2);
        self.push("(")
            .joined(table, left, operator)
            .push(operator)
            .joined(table, right, operator)
            .push(")")
    }

    fn condition(&mut self, table: &Table, expr: &Expr) -> &mut Self {
        match expr {
            Expr::Compare(field, comparator, value) => {
                let mapped = &table.columns[*field];
                self.column(mapped).push(match comparator {
                    Comparator::Eq => " = ",
                    Comparator::Ne => " <> ",
                    Comparator::Lt => " < ",
                    Comparator::Le => " <= ",
                    Comparator::Gt => " > ",
                    Comparator::Ge => " >= ",
                });
                self.value(mapped, value)
            }
            Expr::In(_, values) if values.is_empty() => self.push("1 = 0"),
            Expr::In(field, values) => self.any_of(&table.columns[*field], values),
            Expr::IsNull(field) => self.column(&table.columns[*field]).push(" IS NULL"),
            Expr::Like(field, pattern) => {
                let mapped = &table.columns[*field];
                self.column(mapped).push(" LIKE ").bind_text(pattern).public(mapped.public)
            }
            Expr::Raw(fragments) => self.raw(fragments),
            Expr::And(all) if all.is_empty() => self.push("1 = 1"),
            Expr::Or(any) if any.is_empty() => self.push("1 = 0"),
            Expr::And(all) => self.joined(table, all, " AND "),
            Expr::Or(any) => self.joined(table, any, " OR "),
            Expr::Not(inner) => self.push("NOT (").condition(table, inner).push(")"),
            Expr::TooDeep => {
                let message =
                    "a filter can nest 64 deep; join its terms in one chain of `and` or `or`";
                self.refuse(Error::new(ErrorKind::Usage, message));
                self
            }
        }
    }

    fn any_of(&mut self, mapped: &Mapped, values: &[Value<'static>]) -> &mut Self {
        let ty = &mapped.column.ty;
        self.column(mapped);
        if let [one] = values {
            return self.push(" = ").value(mapped, one);
        }
        if self.dialect == Dialect::Postgres && !ty.array {
            // Numbers stay wide, so that one too large for the column matches nothing.
            let numeric = matches!(ty.class, Class::Int { .. } | Class::Float { .. });
            let cast = ty.cast.clone().filter(|_| !numeric);
            let values =
                values.iter().map(|value| mapped.stored(value).unwrap_or_else(|| value.clone()));
            let array = SqlType { class: ty.class, array: true, cast };
            self.push(" = ANY(").bind(Value::Array(values.collect()), &array);
            return self.public(mapped.public).push(")");
        }
        // Each length is a statement of its own, so short lists are padded to a power of two.
        let padded =
            if values.len() <= 512 { values.len().next_power_of_two() } else { values.len() };
        self.reusable &= padded <= 512;
        let values = values.iter().cycle().take(padded.min(2 * MAX_BOUND));
        self.push(" IN (").list(", ", values, |s, value| _ = s.value(mapped, value)).push(")")
    }

    pub(crate) fn assignments<'a>(
        &mut self,
        table: &Table,
        sets: impl Iterator<Item = &'a Set>,
    ) -> &mut Self {
        self.push(" SET ").list(", ", sets, |s, set| {
            let mapped = &table.columns[set.field];
            s.column(mapped).push(" = ");
            match &set.to {
                Assigned::Value(value) => s.value(mapped, value),
                Assigned::Arithmetic(operator, value) => {
                    s.column(mapped).push(operator).value(mapped, value)
                }
                Assigned::Raw(fragments) => s.raw(fragments),
            };
        })
    }

    pub(crate) fn column(&mut self, mapped: &Mapped) -> &mut Self {
        self.name(&mapped.column.name)
    }

    pub(crate) fn value(&mut self, mapped: &Mapped, value: &Value<'_>) -> &mut Self {
        let stored = mapped.stored(value).unwrap_or_else(|| value.clone().into_owned());
        self.bind(stored, &mapped.column.ty).public(mapped.public)
    }

    /// Its values are never logged, since which columns they are compared with is not known.
    fn raw(&mut self, fragments: &[Fragment]) -> &mut Self {
        self.push("(");
        for fragment in fragments {
            match fragment {
                Fragment::Text(text) => self.push(text),
                Fragment::Name(name) => self.name(name),
                Fragment::Bound(value, field) => {
                    let ty = SqlType::natural(field.kind, self.dialect);
                    self.bind(ty.stored(field, value).unwrap_or_else(|| value.clone()), &ty)
                }
            };
        }
        self.push(")")
    }
}
