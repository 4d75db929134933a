//! SQL text with its bound values. Names are always quoted and values always bound.

use std::fmt::Write;

use crate::observe::Draft;
use crate::schema::Value;
use crate::schema::catalog::TableName;
use crate::schema::fold::Fold;
use crate::schema::key::KeyColumn;
use crate::schema::sql_type::{Class, Dialect, SqlType};
use crate::{Error, ErrorKind, Result};

/// The most values that one statement binds: the lowest of the databases' limits, with room to pad.
pub(crate) const MAX_BOUND: usize = 32_000;

/// Starts several statements that MariaDB prepares and runs as one. It begins no transaction.
pub(crate) const BLOCK: &str = "BEGIN NOT ATOMIC ";

/// How one value is sent or received.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Wire {
    pub(crate) class: Class,
    pub(crate) array: bool,
    /// Whether a log may show the value.
    public: bool,
}

impl From<&SqlType> for Wire {
    fn from(ty: &SqlType) -> Self {
        Self { class: ty.class, array: ty.array, public: false }
    }
}

impl Class {
    /// Whether PostgreSQL sends and takes the type as text, through a cast.
    pub(super) fn travels_as_text(self) -> bool {
        matches!(self, Self::Decimal | Self::Enum | Self::Json | Self::Other)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Statement {
    pub(crate) dialect: Dialect,
    pub(crate) text: String,
    pub(crate) arguments: Vec<(Value<'static>, Wire)>,
    /// The columns of its result.
    pub(crate) columns: Vec<Wire>,
    /// Whether it deserves a place in the connection's statement cache.
    pub(crate) reusable: bool,
    /// Sent as plain text, with no values.
    pub(crate) unprepared: bool,
    /// Counted with `BEGIN` and `COMMIT` rather than with queries.
    pub(crate) overhead: bool,
    /// Set while columns must be led by their table's name.
    pub(super) qualifier: Option<String>,
    problem: Option<Error>,
}

impl Statement {
    pub(crate) fn new(dialect: Dialect, text: &str) -> Self {
        let mut statement = Self {
            dialect,
            text: String::with_capacity(256),
            arguments: Vec::new(),
            columns: Vec::new(),
            reusable: true,
            unprepared: false,
            overhead: false,
            qualifier: None,
            problem: None,
        };
        statement.push(text);
        statement
    }

    /// A statement that is run too rarely to keep prepared.
    pub(crate) fn once(dialect: Dialect, text: &str) -> Self {
        Self { reusable: false, ..Self::new(dialect, text) }
    }

    pub(crate) fn command(dialect: Dialect, text: &str) -> Self {
        Self { unprepared: true, overhead: true, ..Self::new(dialect, text) }
    }

    /// Declares the result of hand-written SQL: `t` for each text column and `i` for each integer.
    pub(crate) fn returning(mut self, columns: &str) -> Self {
        let wire = |c| Wire::from(&if c == 't' { SqlType::TEXT } else { SqlType::INT });
        self.columns = columns.chars().map(wire).collect();
        self
    }

    pub(crate) fn push(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    pub(crate) fn name(&mut self, name: &str) -> &mut Self {
        // SQLite reads an unknown name in double quotes as a string; in backticks it is an error.
        let quote = if self.dialect == Dialect::Postgres { '"' } else { '`' };
        self.text.push(quote);
        for c in name.chars() {
            self.text.extend(std::iter::repeat_n(c, if c == quote { 2 } else { 1 }));
        }
        self.text.push(quote);
        self
    }

    pub(crate) fn table(&mut self, table: &TableName) -> &mut Self {
        self.name(&table.schema).push(".").name(&table.name)
    }

    /// Writes each item, with `separator` between them.
    pub(crate) fn list<T>(
        &mut self,
        separator: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        for (position, item) in items.into_iter().enumerate() {
            self.push(if position == 0 { "" } else { separator });
            write(self, item);
        }
        self
    }

    pub(crate) fn bind_text(&mut self, text: &str) -> &mut Self {
        self.bind(Value::Text(text.to_owned().into()), &SqlType::TEXT)
    }

    pub(crate) fn bind_int(&mut self, n: i64) -> &mut Self {
        self.bind(Value::Int(n), &SqlType::INT).public(true)
    }

    /// Says whether the value that was just bound may be logged. By default it may not.
    pub(super) fn public(&mut self, public: bool) -> &mut Self {
        if let Some((_, wire)) = self.arguments.last_mut() {
            wire.public = public;
        }
        self
    }

    pub(crate) fn describe(&self, draft: &mut Draft) {
        draft.sql(&self.text, self.arguments.iter().map(|(value, wire)| (value, wire.public)));
    }

    /// Binds a stored value as its column's type. The text depends on the type alone, as
    /// PostgreSQL's statement cache needs.
    pub(crate) fn bind(&mut self, value: Value<'static>, ty: &SqlType) -> &mut Self {
        let items =
            if let Value::Array(items) = &value { items } else { std::slice::from_ref(&value) };
        if let Some(Value::Invalid(why)) = items.iter().find(|v| matches!(v, Value::Invalid(_))) {
            self.refuse(Error::conversion(format!("a value cannot be stored: {why}")));
        }
        self.arguments.push((value, ty.into()));
        match (self.dialect, ty.class) {
            (Dialect::Postgres, class) => {
                let _ = write!(self.text, "${}", self.arguments.len());
                let exact = ty.array || class.travels_as_text() || class == Class::Text;
                match &ty.cast {
                    Some(cast) if exact => {
                        self.push("::").push(cast).push(if ty.array { "[]" } else { "" })
                    }
                    _ => self,
                }
            }
            // These are sent as text, which MySQL would otherwise compare as a float or a string.
            (Dialect::MySql, Class::Decimal) => self
                .push("CAST(? AS ")
                .push(ty.cast.as_deref().unwrap_or("DECIMAL(65,30)"))
                .push(")"),
            (Dialect::MySql, Class::Date) => self.push("CAST(? AS DATE)"),
            (Dialect::MySql, Class::Time) => self.push("CAST(? AS TIME(6))"),
            (Dialect::MySql, Class::Timestamp { .. }) => self.push("CAST(? AS DATETIME(6))"),
            (Dialect::MySql, Class::Json) => self.push("CAST(? AS JSON)"),
            _ => self.push("?"),
        }
    }

    /// Adds a column to the result. `qualifier` is empty, or an alias and its dot.
    pub(crate) fn output(&mut self, qualifier: &str, column: &str, ty: &SqlType) -> &mut Self {
        self.next_output(ty);
        // A cast would add a mask that the server does not print.
        if ty.cast.as_deref() == Some("pg_catalog.inet") {
            let (before, after) =
                if ty.array { ("(", ")::text::text[]") } else { ("abbrev(", ")") };
            return self.push(before).push(qualifier).name(column).push(after);
        }
        self.push(qualifier).name(column);
        if self.dialect != Dialect::Postgres {
            return self;
        }
        // A prepared statement fails for good once its result's type changes, so that is kept from
        // depending on a length or a precision.
        let cast = match (ty.class, ty.cast.as_deref()) {
            (Class::Int { .. }, _) => "int8",
            (Class::Time, _) => "time",
            (Class::Timestamp { zoned: false }, _) => "timestamp",
            (Class::Timestamp { zoned: true }, _) => "timestamptz",
            // As text it would lose its padding. A key, which has no type name, leaves that out anyway.
            (Class::Text, Some("pg_catalog.bpchar")) => "bpchar",
            // `citext` too: sqlx looks up an extension's type in the middle of preparing, which
            // loses an unnamed statement.
            (class, _) if class == Class::Text || class.travels_as_text() => "text",
            // Its elements may be of a domain, which has a type number of its own.
            (_, Some(element)) if ty.array => element,
            _ => return self,
        };
        self.push("::").push(cast).push(if ty.array { "[]" } else { "" })
    }

    /// Adds to the result a column in the form that its cache keys are made of.
    pub(crate) fn output_key(&mut self, qualifier: &str, key: &KeyColumn) -> &mut Self {
        let (before, after) = match key.fold {
            Fold::Weights { .. } => ("WEIGHT_STRING(CONCAT(", "))"),
            Fold::Lowercase => ("convert_to(lower(", "::text COLLATE \"default\"), 'UTF8')"),
            _ => return self.output(qualifier, &key.name, &key.selected_type()),
        };
        self.next_output(&key.selected_type())
            .push(before)
            .push(qualifier)
            .name(&key.name)
            .push(after)
    }

    /// Adds an integer expression to the result.
    pub(crate) fn output_int(&mut self, expression: &str) -> &mut Self {
        self.next_output(&SqlType::INT).push(expression)
    }

    fn next_output(&mut self, ty: &SqlType) -> &mut Self {
        self.push(if self.columns.is_empty() { "" } else { ", " });
        self.columns.push(ty.into());
        self
    }

    /// Makes the statement fail with `problem` before it is sent.
    pub(crate) fn refuse(&mut self, problem: Error) {
        self.problem.get_or_insert(problem);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.arguments.len() > MAX_BOUND + 700 {
            let message = format!("a query can hold {MAX_BOUND} values; split it into several");
            return Err(Error::new(ErrorKind::Usage, message));
        }
        self.problem.clone().map_or(Ok(()), Err)
    }
}
