//! What a database says about its own tables, in terms that all of them share.

use std::fmt;

use super::collation::Collation;
use super::form::Form;
use super::key::KeyColumn;
use super::sql_type::{Class, SqlType};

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
    pub(crate) unique_keys: Vec<UniqueKey>,
    pub(crate) nature: Nature,
}

impl CatalogTable {
    /// Whether a constraint lets no two rows agree in all of these columns.
    pub(crate) fn keeps_unique(&self, columns: &[&String]) -> bool {
        let mut keys = self.unique_keys.iter().filter(|key| key.condition.is_none());
        keys.any(|key| key.columns.iter().all(|column| columns.contains(&column)))
    }
}

/// Columns that a constraint or an index keeps unique.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct UniqueKey {
    pub(crate) columns: Vec<String>,
    /// The SQL that confines a partial index to some rows.
    pub(crate) condition: Option<String>,
    /// `NULLS NOT DISTINCT`.
    pub(crate) nulls_equal: bool,
    /// Whether the database's own upsert can go by it.
    pub(crate) is_arbiter: bool,
}

/// Whether a table's rows can be cached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nature {
    Plain,
    /// A view, or anything else whose rows change through other tables.
    View,
    /// Others inherit from it, so it shows their rows too, and its keys need not be unique.
    Parent,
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
    /// How it holds the values of the field that maps it, or why that cannot be told.
    pub(crate) form: Result<Form, String>,
    /// The SQL of its default, where that bears on the form or cannot be named otherwise.
    pub(crate) default: Option<String>,
    /// It is computed on each read, and can change with no write.
    pub(crate) volatile: bool,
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
        // Builds that cast `inet` to text have cached it with a needless mask.
        let salt = if self.ty.cast.as_deref() == Some("pg_catalog.inet") { "/" } else { "" };
        xxhash_rust::xxh3::xxh3_64([&self.name, &self.settings, salt].concat().as_bytes())
    }

    /// A Rust type that reads and writes all of its values, to suggest.
    pub(crate) fn rust_type(&self) -> String {
        let digits = self.declared.split(['(', ',', ')']).nth(1).and_then(|it| it.parse().ok());
        match self.ty.rust_type() {
            decimal if self.ty.class == Class::Decimal && digits > Some(28u32) => {
                decimal.replace("Decimal", "String")
            }
            name => name,
        }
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
    /// Pairs of a table and one that inherits from it.
    pub(crate) inheritance: Vec<(TableName, TableName)>,
    /// Tables with foreign keys whose rows a policy or a missing privilege may keep from this user.
    pub(crate) hidden: Vec<TableName>,
    /// Columns that an update of other columns can change.
    pub(crate) self_updating: Vec<(TableName, String)>,
    /// Those of them that a cascade of InnoDB's can change too.
    pub(crate) computed: Vec<(TableName, String)>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ForeignKey {
    pub(crate) child: TableName,
    pub(crate) parent: TableName,
    /// Each of the child's columns with the parent's that it refers to.
    pub(crate) columns: Vec<(String, String)>,
    pub(crate) on_delete: Action,
    pub(crate) on_update: Action,
    /// Whether both ends compare alike, so that a join finds the rows which the key acts on.
    pub(crate) ends_alike: bool,
    /// Whether a parent's column can be `NULL`, after which its children cannot be found.
    pub(crate) parent_nullable: bool,
    /// Whether any update may move a parent out of the partition that the key refers to.
    pub(crate) parent_moves: bool,
    /// Known only for InnoDB, whose locks depend on it.
    pub(crate) refers_to_primary_key: bool,
}

impl ForeignKey {
    /// Whether a write to the parent can change the child.
    pub(crate) fn acts(&self) -> bool {
        (self.on_delete, self.on_update) != (Action::None, Action::None)
    }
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
    pub(crate) fired_by: Verbs,
}

/// A set of kinds of write.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Verbs(u8);

impl Verbs {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const INSERT: Self = Self(1);
    pub(crate) const UPDATE: Self = Self(2);
    pub(crate) const DELETE: Self = Self(4);

    /// Those among these upper-case words.
    pub(crate) fn among<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        let verb = |word| ["INSERT", "UPDATE", "DELETE"].iter().position(|it| *it == word);
        Self(words.into_iter().filter_map(verb).fold(0, |verbs, at| verbs | 1 << at))
    }

    pub(crate) fn overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl std::ops::BitOr for Verbs {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
