//! The part of a record that says whose rows it holds, and which of their columns.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use crate::schema::catalog::CatalogTable;
use crate::schema::fold::Fold;
use crate::schema::key::{KeyColumn, push_escaped};
use crate::schema::sql_type::Class;

/// Starts every header, and holds the format's version.
const VERSION: &str = "rapidash1 ";

/// How a trigger turns a column into text. No setting of the writer's session may change that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Encoding {
    Integer,
    Boolean,
    Float,
    Decimal,
    Text,
    Weights,
    Lowercase,
    Bytes,
    Uuid,
    Timestamp,
    ZonedTimestamp,
    Time,
    /// By the type of each value, as SQLite has it.
    Dynamic,
}

impl Encoding {
    const LETTERS: [(Self, &str); 13] = [
        (Self::Integer, "i"),
        (Self::Boolean, "b"),
        (Self::Float, "f"),
        (Self::Decimal, "d"),
        (Self::Text, "s"),
        (Self::Weights, "w"),
        (Self::Lowercase, "l"),
        (Self::Bytes, "x"),
        (Self::Uuid, "u"),
        (Self::Timestamp, "t"),
        (Self::ZonedTimestamp, "z"),
        (Self::Time, "c"),
        (Self::Dynamic, "v"),
    ];

    fn of(class: Class) -> Self {
        match class {
            Class::Int { .. } | Class::Bit | Class::Year => Self::Integer,
            Class::Bool => Self::Boolean,
            Class::Float { .. } => Self::Float,
            Class::Decimal => Self::Decimal,
            Class::Text | Class::Enum | Class::Set | Class::Json | Class::Other => Self::Text,
            Class::Bytes => Self::Bytes,
            Class::Uuid => Self::Uuid,
            Class::Date | Class::Timestamp { zoned: false } => Self::Timestamp,
            Class::Timestamp { zoned: true } => Self::ZonedTimestamp,
            Class::Time => Self::Time,
            Class::Sqlite(_) => Self::Dynamic,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RecordedColumn {
    pub(crate) name: String,
    pub(crate) encoding: Encoding,
}

impl RecordedColumn {
    /// Whether the table has this column, and of a type that the encoding suits.
    pub(crate) fn is_in(&self, table: &CatalogTable) -> bool {
        let folds = matches!(self.encoding, Encoding::Weights | Encoding::Lowercase);
        let plain = if folds { Encoding::Text } else { self.encoding };
        table.columns.iter().any(|it| it.name == self.name && Encoding::of(it.ty.class) == plain)
    }
}

impl From<&KeyColumn> for RecordedColumn {
    fn from(column: &KeyColumn) -> Self {
        let encoding = match column.fold {
            Fold::Weights { .. } => Encoding::Weights,
            Fold::Lowercase => Encoding::Lowercase,
            _ => Encoding::of(column.class),
        };
        Self { name: column.name.clone(), encoding }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Header {
    /// As `schema.table`.
    pub(crate) table: String,
    pub(crate) columns: BTreeSet<RecordedColumn>,
}

impl Header {
    /// Text that needs no escape in SQL. It leaves out the log's own `schema`, so that the same
    /// triggers serve a copy under another name.
    pub(crate) fn to_text(&self, schema: &str) -> String {
        let relative = self.table.strip_prefix(schema).filter(|rest| rest.starts_with('.'));
        let mut text = VERSION.to_owned();
        push_escaped(&mut text, relative.unwrap_or(&self.table).as_bytes());
        for column in &self.columns {
            text.push(' ');
            push_escaped(&mut text, column.name.as_bytes());
            text.push(':');
            text.extend(
                Encoding::LETTERS.iter().filter(|it| it.0 == column.encoding).map(|it| it.1),
            );
        }
        text
    }

    pub(crate) fn parse(text: &str, schema: &str) -> Option<Self> {
        let unescaped = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
        let mut words = text.strip_prefix(VERSION)?.split(' ');
        let table = unescaped(words.next()?)?;
        let column = |word| {
            let (name, letter) = str::split_once(word, ':')?;
            let encoding = Encoding::LETTERS.iter().find(|it| it.1 == letter)?.0;
            Some(RecordedColumn { name: unescaped(name)?, encoding })
        };
        let columns: Vec<_> = words.map(column).collect::<Option<_>>()?;
        let table = if table.starts_with('.') { [schema, &table].concat() } else { table };
        // Values come in the order of the text.
        columns
            .is_sorted_by(|a, b| a < b)
            .then(|| Self { table, columns: BTreeSet::from_iter(columns) })
    }

    /// The header that a trigger with this body writes.
    pub(crate) fn in_sql(body: &str, schema: &str) -> Option<Self> {
        let start = body.find(&format!("'{VERSION}"))? + 1;
        Self::parse(body[start..].split('\'').next()?, schema)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_reads_back_under_any_schema_and_name() {
        let column = |name: &str, encoding| RecordedColumn { name: name.to_owned(), encoding };
        let columns = [column("id", Encoding::Integer), column("it's é", Encoding::Weights)];
        let header = Header { table: "shop.my users".to_owned(), columns: columns.into() };
        let text = "rapidash1 .my%20users id:i it%27s%20%C3%A9:w";
        assert_eq!(header.to_text("shop"), text);
        assert_eq!(Header::parse(text, "copy").unwrap().table, "copy.my users");
        let body = format!("INSERT INTO log VALUES ('{}', 'i1')", header.to_text("sho"));
        assert_eq!(Header::in_sql(&body, "sho"), Some(header));
    }

    #[test]
    fn other_versions_and_damage_are_not_read() {
        for text in ["", "rapidash2 .t id:i", "rapidash1 .t id:?", "rapidash1 .t b:i a:i"] {
            assert_eq!(Header::parse(text, "db"), None, "{text}");
        }
    }
}
