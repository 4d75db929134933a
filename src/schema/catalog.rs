//! What a database says about its own tables, in terms that all of them share.

use std::fmt;

use super::collation::Collation;
use super::key::KeyColumn;
use super::sql_type::SqlType;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TableName {
    pub(crate) schema: String,
    pub(crate) name: String,
}

/// This form names the table in cache keys and in the control table.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Catalog {
    /// One for each table that was asked for, if it exists.
    pub(crate) tables: Vec<Option<CatalogTable>>,
    pub(crate) links: Links,
    /// Every table that `links` covers.
    pub(crate) names: Vec<TableName>,
    /// Of the connections that rows are cached from.
    pub(crate) settings: SessionSettings,
}

impl Catalog {
    /// Notes the settings under which the columns will be read.
    pub(crate) fn read_under(mut self, settings: &SessionSettings) -> Self {
        for column in self.tables.iter_mut().flatten().flat_map(|table| &mut table.columns) {
            column.settings = settings.of(column).to_owned();
        }
        Self { settings: settings.clone(), ..self }
    }
}

/// The settings of a session that change the values which it reads. They are only ever compared.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct SessionSettings {
    /// Those that can change any row, such as the character set. Empty as sqlx sets them.
    pub(crate) text: String,
    /// Those that change only [formatted](CatalogColumn::formatted) columns, such as the time zone.
    pub(crate) formats: String,
}

impl SessionSettings {
    pub(super) fn of(&self, column: &CatalogColumn) -> &str {
        if column.formatted { &self.formats } else { &self.text }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CatalogTable {
    pub(crate) name: TableName,
    pub(crate) columns: Vec<CatalogColumn>,
    /// Sets of whole columns that a constraint keeps unique over all rows.
    pub(crate) unique_keys: Vec<Vec<String>>,
    pub(crate) nature: Nature,
}

impl CatalogTable {
    /// Whether a constraint lets no two rows agree in all of these columns.
    pub(crate) fn keeps_unique(&self, columns: &[&String]) -> bool {
        self.unique_keys.iter().any(|key| key.iter().all(|column| columns.contains(&column)))
    }
}

/// Whether a table's rows can be cached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nature {
    Plain,
    /// A view, or anything else whose rows change through other tables.
    View,
    /// Its rows depend on who asks.
    RowSecurity,
    /// Its writes do not roll back.
    NoTransactions,
    /// SQLite's `ON CONFLICT REPLACE`: a write may delete other rows unreported.
    Replacing,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CatalogColumn {
    pub(crate) name: String,
    /// The type as the database spells it.
    pub(crate) declared: String,
    pub(crate) ty: SqlType,
    pub(crate) nullable: bool,
    pub(crate) supply: Supply,
    /// An enum's labels.
    pub(crate) labels: Vec<String>,
    /// A time's fractional digits, where equality with a finer time is not reliable.
    pub(crate) precision: Option<u32>,
    pub(crate) comparison: Comparison,
    /// Whether the session's time zone or output styles change its values.
    pub(crate) formatted: bool,
    /// The part of [`SessionSettings`] that its cached values are read under.
    pub(crate) settings: String,
}

/// What the database puts in a column that an insert leaves out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Supply {
    Nothing,
    Default,
    AutoIncrement,
    /// It computes the value, and refuses any other.
    Always,
}

/// How much of the server's comparison of a column can be repeated in process.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Comparison {
    pub(crate) collation: Collation,
    pub(crate) equality: bool,
    pub(crate) range: bool,
    /// `ORDER BY` may differ from `<`, as it does for MySQL's enums.
    pub(crate) order: Option<Collation>,
}

impl Comparison {
    pub(crate) const NONE: Self =
        Self { collation: Collation::Binary, equality: false, range: false, order: None };

    pub(crate) fn full(collation: Collation) -> Self {
        Self { order: Some(collation.clone()), collation, equality: true, range: true }
    }

    pub(crate) fn equality(collation: Collation) -> Self {
        Self { collation, equality: true, ..Self::NONE }
    }
}

impl CatalogColumn {
    /// Its name in an entry. Processes whose settings give other values do not share them.
    pub(crate) fn id(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64([&*self.name, &self.settings].concat().as_bytes())
    }

    pub(crate) fn key_column(&self) -> KeyColumn {
        let fold = self.comparison.collation.fold();
        KeyColumn { name: self.name.clone(), class: self.ty.class, fold }
    }
}

/// The ways in which a write to one table changes others.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Links {
    pub(crate) foreign_keys: Vec<ForeignKey>,
    pub(crate) triggers: Vec<Trigger>,
    /// Tables with foreign keys whose rows a policy or a missing privilege may keep from this user.
    pub(crate) hidden: Vec<TableName>,
    /// Columns that an update of other columns can change.
    pub(crate) self_updating: Vec<(TableName, String)>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ForeignKey {
    pub(crate) child: TableName,
    pub(crate) parent: TableName,
    /// Each of the child's columns with the parent's that it refers to.
    pub(crate) columns: Vec<(String, String)>,
    pub(crate) on_delete: Action,
    pub(crate) on_update: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    None,
    Cascade,
    SetNull,
    SetDefault,
}

impl Action {
    pub(crate) fn parse(rule: &str) -> Self {
        match rule {
            "CASCADE" | "c" => Self::Cascade,
            "SET NULL" | "n" => Self::SetNull,
            "SET DEFAULT" | "d" => Self::SetDefault,
            _ => Self::None,
        }
    }
}

/// A trigger, or one of PostgreSQL's rewrite rules.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Trigger {
    pub(crate) table: TableName,
    pub(crate) name: String,
    pub(crate) deferred: bool,
}
