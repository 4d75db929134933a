//! Picks a Rust type for a column.

use crate::schema::catalog::CatalogColumn;
use crate::schema::sql_type::{Affinity, Class, Dialect};

/// How a column can be a field.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mapping {
    /// By this type.
    Exact(String),
    /// By this type, for want of a better one.
    Guess(String),
    /// By an enum, or a `Vec` of one. PostgreSQL's have names.
    Enum { name: Option<String>, labels: Vec<String>, array: bool },
    /// Not at all.
    Unreadable,
}

pub(super) fn mapping(column: &CatalogColumn, dialect: Dialect) -> Mapping {
    let (ty, declared) = (&column.ty, column.declared.to_lowercase());
    let exact = |name: &str| Mapping::Exact(name.to_owned());
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    match (ty.class, dialect) {
        (Class::Enum, _) if !column.labels.is_empty() => Mapping::Enum {
            name: ty.cast.as_deref().map(str::to_owned),
            labels: column.labels.clone(),
            array: ty.array,
        },
        (_, Dialect::MySql) if matches!(&*declared, "tinyint(1)" | "bit(1)") => exact("bool"),
        (Class::Other, Dialect::MySql) => match &*declared {
            "uuid" => exact("Uuid"),
            "inet4" | "inet6" => exact("String"),
            _ => Mapping::Unreadable,
        },
        (Class::Other, _) => Mapping::Guess(ty.rust_type()),
        // SQLite gives this affinity to every type that it does not know, so the name must tell.
        (Class::Sqlite(Affinity::Numeric), _) => match () {
            () if has(&["bool"]) => exact("bool"),
            () if has(&["timestamptz", "with time zone"]) => exact("DateTime<Utc>"),
            () if has(&["datetime", "timestamp"]) => exact("NaiveDateTime"),
            () if has(&["date"]) => exact("NaiveDate"),
            () if has(&["time"]) => exact("NaiveTime"),
            () if has(&["uuid", "guid"]) => exact("Uuid"),
            () if has(&["json"]) => exact("serde_json::Value"),
            () if has(&["num", "dec", "money"]) && !has(&["enum"]) => {
                Mapping::Exact(ty.rust_type())
            }
            () => Mapping::Guess("String".to_owned()),
        },
        (Class::Sqlite(_), _) if declared.is_empty() => Mapping::Guess(ty.rust_type()),
        _ => Mapping::Exact(column.rust_type()),
    }
}

/// Whether cache keys can be made of the column. MySQL's collations are learned only at warm-up.
pub(super) fn can_key(column: &CatalogColumn, dialect: Dialect) -> bool {
    column.comparison.equality
        || dialect == Dialect::MySql
            && matches!(column.ty.class, Class::Text | Class::Enum | Class::Set)
}
