//! The table under test, mapped once for each level.

use chrono::{DateTime, NaiveDateTime, Utc};
use rapidash::{Assignment, Filter, Query};
use rust_decimal::Decimal;

use super::generate::{Condition, Search};
use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq, Field)]
#[rapidash(rename_all = "snake_case")]
pub(super) enum Term {
    EarlyMorning,
    Morning,
    Daytime,
}

pub(super) fn schema<DB: TestDb>() -> String {
    let oracle = is_oracle::<DB>();
    let modern = if oracle { "utf8mb4_0900_ai_ci" } else { "utf8mb4_uca1400_ai_ci" };
    let mysql = format!(
        "folded VARCHAR(20) COLLATE utf8mb4_general_ci, plain VARCHAR(20) COLLATE utf8mb4_bin, modern VARCHAR(20) COLLATE {modern},
         fixed CHAR(12) COLLATE utf8mb4_unicode_ci, wide DOUBLE, narrow FLOAT, price DECIMAL(12, 3), at DATETIME(2),
         term ENUM('early_morning', 'morning', 'daytime'), flag BOOLEAN, bytes VARBINARY(20),
         zoned TIMESTAMP NULL, span TEXT, during TEXT,
         KEY (small), KEY (folded), KEY (modern), KEY (price), KEY (at), KEY (term)"
    );
    let columns = DB::pick(
        &*mysql,
        "folded CITEXT, plain TEXT COLLATE \"C\", modern VARCHAR(20), fixed CHAR(12) COLLATE \"C\", wide FLOAT8, narrow FLOAT4,
         price NUMERIC(12, 3), at TIMESTAMP(2), term term, flag BOOLEAN, bytes BYTEA, zoned TIMESTAMPTZ,
         span INTERVAL DEFAULT '1 day 02:00', during TSTZRANGE DEFAULT '[2027-01-02, 2027-03-04)'",
        "folded TEXT COLLATE NOCASE, plain TEXT, modern STRING, fixed CHAR(12) COLLATE RTRIM, wide REAL, narrow REAL,
         price DECIMAL(12, 3), at DATETIME, term TEXT, flag BOOLEAN, bytes BLOB, zoned DATETIME,
         span TEXT, during TEXT",
    );
    let types = DB::pick(
        "",
        "CREATE EXTENSION citext; CREATE TYPE term AS ENUM ('early_morning', 'morning', 'daytime');",
        "",
    );
    // For `sql_auto_is_null` to act on.
    let serial = DB::pick("AUTO_INCREMENT", "", "");
    let table = |name| {
        format!(
            "CREATE TABLE {name} (id BIGINT PRIMARY KEY {serial}, small INT, big BIGINT, {columns})"
        )
    };
    format!("{types} {}; {}", table("live"), table("frozen"))
}

macro_rules! columns {
    ($($position:literal $field:ident $constant:ident $variant:ident($ty:ty),)*) => {
        /// A value for one column. `None` is NULL.
        #[derive(Debug, Clone)]
        pub(super) enum Operand {
            Id(i64),
            $($variant(Option<$ty>),)*
        }

        pub(super) const NAMES: &[&str] = &["id", $(stringify!($field),)*];

        #[derive(Debug, Clone, PartialEq)]
        pub(super) struct Sample {
            pub(super) id: i64,
            $(pub(super) $field: Option<$ty>,)*
            /// PostgreSQL prints these two by its session's settings.
            pub(super) span: Option<String>,
            pub(super) during: Option<String>,
        }

        columns!(@model Live "live" $($position $field $constant $variant($ty),)*);
        columns!(@model Frozen "frozen" $($position $field $constant $variant($ty),)*);

        impl NewLive {
            pub(super) fn from_operands(id: i64, mut operand: impl FnMut(usize) -> Operand) -> Self {
                Self { id, $($field: if let Operand::$variant(value) = operand($position) { value } else { unreachable!() },)* }
            }
        }

        pub(super) fn assignment(operand: Operand) -> Assignment<Live> {
            match operand {
                Operand::Id(id) => Live::ID.to(id),
                $(Operand::$variant(value) => Live::$constant.to(value),)*
            }
        }
    };
    (@model $model:ident $table:literal $($position:literal $field:ident $constant:ident $variant:ident($ty:ty),)*) => {
        #[derive(Debug, Clone, Rapidash)]
        #[rapidash(table = $table, $(index($field),)* index(flag, folded), index(term, at))]
        pub(super) struct $model {
            #[rapidash(primary_key)]
            pub(super) id: i64,
            $(pub(super) $field: Option<$ty>,)*
            #[rapidash(generated)]
            span: Option<String>,
            #[rapidash(generated)]
            during: Option<String>,
        }

        impl From<$model> for Sample {
            fn from(row: $model) -> Self {
                Self { id: row.id, $($field: row.$field,)* span: row.span, during: row.during }
            }
        }

        impl Mapped for $model {
            fn leaf(position: usize, condition: &Condition) -> Filter<Self> {
                match position {
                    $($position => leaf(Self::$constant, condition, |o| if let Operand::$variant(v) = o { v.clone() } else { unreachable!() }),)*
                    _ => leaf(Self::ID, condition, |o| if let Operand::Id(id) = o { *id } else { unreachable!() }),
                }
            }

            fn order(position: usize, descending: bool) -> rapidash::Order<Self> {
                match position {
                    $($position => if descending { Self::$constant.desc() } else { Self::$constant.asc() },)*
                    _ => if descending { Self::ID.desc() } else { Self::ID.asc() },
                }
            }
        }
    };
}

columns! {
    1 small SMALL Small(i32),
    2 big BIG Big(i64),
    3 folded FOLDED Folded(String),
    4 plain PLAIN Plain(String),
    5 modern MODERN Modern(String),
    6 fixed FIXED Fixed(String),
    7 wide WIDE Wide(f64),
    8 narrow NARROW Narrow(f32),
    9 price PRICE Price(Decimal),
    10 at AT At(NaiveDateTime),
    11 term TERM Term(Term),
    12 flag FLAG Flag(bool),
    13 bytes BYTES Bytes(Vec<u8>),
    14 zoned ZONED Zoned(DateTime<Utc>),
}

pub(super) const ZONED: usize = 14;

fn leaf<T: Model, F: Field>(
    column: rapidash::Column<T, F>,
    condition: &Condition,
    value: fn(&Operand) -> F,
) -> Filter<T> {
    match condition {
        Condition::Compare(_, "=", operand) => column.eq(value(operand)),
        Condition::Compare(_, "<>", operand) => column.ne(value(operand)),
        Condition::Compare(_, "<", operand) => column.lt(value(operand)),
        Condition::Compare(_, "<=", operand) => column.le(value(operand)),
        Condition::Compare(_, ">", operand) => column.gt(value(operand)),
        Condition::Compare(_, _, operand) => column.ge(value(operand)),
        Condition::In(_, operands) => column.is_in(operands.iter().map(value)),
        _ => column.is_null(),
    }
}

pub(super) trait Mapped: Model + Into<Sample> {
    fn leaf(position: usize, condition: &Condition) -> Filter<Self>;

    fn order(position: usize, descending: bool) -> rapidash::Order<Self>;

    fn filter(condition: &Condition) -> Filter<Self> {
        match condition {
            Condition::Compare(position, ..)
            | Condition::In(position, _)
            | Condition::IsNull(position) => Self::leaf(*position, condition),
            Condition::Not(inner) => !Self::filter(inner),
            Condition::Join(a, "AND", b) => Self::filter(a).and(Self::filter(b)),
            Condition::Join(a, _, b) => Self::filter(a).or(Self::filter(b)),
        }
    }

    fn search(search: &Search) -> Query<Self> {
        let query = search.conditions.iter().map(Self::filter).fold(Self::query(), Query::filter);
        let query = search.order.iter().fold(query, |query, &(position, descending)| {
            query.order_by(Self::order(position, descending))
        });
        search
            .limit
            .into_iter()
            .fold(query, |query, limit| query.limit(limit).offset(search.offset))
    }
}
