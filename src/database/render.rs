//! Turns queries into SQL.

use super::{Capabilities, MAX_BOUND, Statement};
use crate::query::ast::{Assigned, Comparator, Expr, Fragment, Lock, Select, Set, Strength, Wait};
use crate::schema::form::Form;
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
        self.order(table, select);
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

    fn order(&mut self, table: &Table, select: &Select) -> &mut Self {
        select.order.iter().for_each(|sort| self.require_order(&table.columns[sort.field]));
        let order = select.total_order(table);
        if order.is_empty() {
            return self;
        }
        // Qualified, or PostgreSQL would sort by the result's column, which may be cast to text.
        self.push(" ORDER BY ").qualified(table, |s| {
            s.list(", ", order, |s, sort| {
                s.compared(&table.columns[sort.field]).push(if sort.descending {
                    " DESC"
                } else {
                    ""
                });
            });
        })
    }

    /// The end of an `UPDATE` or `DELETE` of the selected rows.
    pub(crate) fn written_rows(
        &mut self,
        table: &Table,
        select: &Select,
        can: Capabilities,
    ) -> &mut Self {
        if select.lock.is_none()
            && select.offset == 0
            && (can.ordered_writes || select.limit.is_none())
        {
            self.conditions(table, &select.filters);
            if can.ordered_writes {
                self.order(table, select);
            }
            return match select.limit {
                Some(limit) => self.push(" LIMIT ").bind_int(limit.try_into().unwrap_or(i64::MAX)),
                None => self,
            };
        }
        let identity = |s: &mut Self| match can.row_id.filter(|_| !table.has_key) {
            Some(row_id) => _ = s.push(row_id),
            None => {
                _ = s.list(", ", table.def.primary_key(), |s, &at| _ = s.column(&table.columns[at]))
            }
        };
        if !table.has_key && can.row_id.is_none() {
            let message = "without a primary key, MySQL cannot write rows by an offset or a lock; leave that out";
            self.refuse(Error::new(ErrorKind::Usage, message));
        }
        identity(self.push(" WHERE ("));
        // MySQL takes neither a limit nor the written table in a plain subquery.
        identity(self.push(") IN (SELECT * FROM (SELECT "));
        self.rows_of(table, select).push(") AS picked)");
        if can.ordered_writes { self.order(table, select) } else { self }
    }

    /// Leads the columns that `write` adds by their table's name.
    pub(crate) fn qualified(&mut self, table: &Table, write: impl FnOnce(&mut Self)) -> &mut Self {
        self.qualifier = Some(table.name.name.clone());
        write(self);
        self.qualifier = None;
        self
    }

    fn require_order(&mut self, mapped: &Mapped) {
        if mapped.form == Form::DecimalText {
            let message = format!(
                "SQLite cannot order or add the decimals that column {} holds as text; make it NUMERIC, or do that in Rust",
                mapped.column.name
            );
            self.refuse(Error::new(ErrorKind::Usage, message));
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
                if !comparator.is_equality() {
                    self.require_order(mapped);
                }
                self.compared(mapped).push(match comparator {
                    Comparator::Eq => " = ",
                    Comparator::Ne => " <> ",
                    Comparator::Lt => " < ",
                    Comparator::Le => " <= ",
                    Comparator::Gt => " > ",
                    Comparator::Ge => " >= ",
                });
                self.operand(mapped, value)
            }
            Expr::In(_, values) if values.is_empty() => self.push("1 = 0"),
            Expr::In(field, values) => self.any_of(&table.columns[*field], values),
            Expr::InRows(fields, rows) => {
                let columns = || fields.iter().map(|&field| &table.columns[field]);
                self.reusable = false;
                self.push("(").list(", ", columns(), |s, mapped| _ = s.compared(mapped));
                let is_list = self.dialect == Dialect::MySql;
                self.push(if is_list { ") IN (" } else { ") IN (SELECT * FROM (VALUES " });
                self.list(", ", rows, |s, row| {
                    s.push("(")
                        .list(", ", columns().zip(row), |s, it| _ = s.operand(it.0, it.1))
                        .push(")");
                });
                self.push(if is_list { ")" } else { ") AS listed)" })
            }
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
        self.compared(mapped);
        if let [one] = values {
            return self.push(" = ").operand(mapped, one);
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
        self.push(" IN (").list(", ", values, |s, value| _ = s.operand(mapped, value)).push(")")
    }

    /// Raises the table's versions too.
    pub(crate) fn assignments(&mut self, table: &Table, sets: &[Set]) -> &mut Self {
        self.list(", ", sets, |s, set| {
            let mapped = &table.columns[set.field];
            let name = &mapped.column.name;
            s.name(name).push(" = ");
            match &set.to {
                Assigned::Value(value) => s.value(mapped, value),
                Assigned::Arithmetic(operator, value) => {
                    s.require_order(mapped);
                    s.column(mapped).push(operator).value(mapped, value)
                }
                Assigned::Inserted if s.dialect == Dialect::MySql => {
                    s.push("VALUES(").name(name).push(")")
                }
                Assigned::Inserted => s.push("excluded.").name(name),
                // In PostgreSQL's upsert, a bare name could mean either row.
                Assigned::Raw(sql)
                    if s.qualifier.is_some()
                        && s.dialect == Dialect::Postgres
                        && names_column(table, sql) =>
                {
                    s.push("(SELECT ").raw(sql).push(" FROM (SELECT ").name(&table.name.name);
                    s.push(".*) AS ").name(&table.name.name).push(")")
                }
                Assigned::Raw(fragments) => s.raw(fragments),
            };
        });
        for version in &table.versions {
            self.push(", ").name(version).push(" = ").column_named(version).push(" + 1");
        }
        self
    }

    pub(crate) fn column(&mut self, mapped: &Mapped) -> &mut Self {
        self.column_named(&mapped.column.name)
    }

    fn column_named(&mut self, name: &str) -> &mut Self {
        if let Some(table) = self.qualifier.take() {
            self.name(&table).push(".");
            self.qualifier = Some(table);
        }
        self.name(name)
    }

    /// The column as it is compared with an [`operand`](Self::operand).
    fn compared(&mut self, mapped: &Mapped) -> &mut Self {
        if let Some(template) = mapped.form.compared_by() {
            let mut parts = template.split("{}");
            self.push(parts.next().unwrap_or_default());
            parts.for_each(|part| _ = self.column(mapped).push(part));
            return self;
        }
        let ty = &mapped.column.ty;
        self.column(mapped);
        // A domain over an enum, and an array of a domain, have no operators of their own.
        match ty.cast.as_deref().filter(|_| ty.array || ty.class == Class::Enum) {
            Some(base) => self.push("::").push(base).push(if ty.array { "[]" } else { "" }),
            None => self,
        }
    }

    fn operand(&mut self, mapped: &Mapped, value: &Value<'_>) -> &mut Self {
        let stored = mapped.stored(value).unwrap_or_else(|| value.clone().into_owned());
        self.bind(stored, &mapped.column.ty).public(mapped.public)
    }

    /// A value to write.
    pub(crate) fn value(&mut self, mapped: &Mapped, value: &Value<'_>) -> &mut Self {
        let written = mapped.written(value).unwrap_or_else(|| value.clone().into_owned());
        self.bind(written, &mapped.column.ty).public(mapped.public)
    }

    /// Its values are never logged, since which columns they are compared with is not known.
    fn raw(&mut self, fragments: &[Fragment]) -> &mut Self {
        self.push("(");
        for fragment in fragments {
            match fragment {
                Fragment::Text(text) => self.push(text),
                Fragment::Catalog(sql) => self.push(sql),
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

/// Whether the SQL may name one of the table's columns.
fn names_column(table: &Table, sql: &[Fragment]) -> bool {
    let columns = || table.columns.iter().map(|mapped| &mapped.column).chain(&table.unmapped);
    sql.iter().any(|fragment| match fragment {
        Fragment::Text(text) => {
            let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
            text.contains('"')
                || words.any(|word| columns().any(|it| it.name.eq_ignore_ascii_case(word)))
        }
        Fragment::Name(_) | Fragment::Catalog(_) => true,
        Fragment::Bound(..) => false,
    })
}
