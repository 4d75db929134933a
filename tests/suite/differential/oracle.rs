//! The same queries as plain SQL, bound and decoded by sqlx alone.

use rust_decimal::Decimal;
use sqlx::{MySql, Pool, Postgres, QueryBuilder, Row, Sqlite};

use super::generate::{Condition, Search};
use super::sample::{NAMES, Operand, Sample, Term, ZONED};
use crate::support::{Kind, TestDb};

const TERMS: [(Term, &str); 3] =
    [(Term::EarlyMorning, "early_morning"), (Term::Morning, "morning"), (Term::Daytime, "daytime")];

pub(super) trait Oracle: TestDb {
    fn bind(sql: &mut QueryBuilder<Self>, operand: Operand);

    async fn select(pool: &Pool<Self>, table: &str, search: &Search) -> Vec<Sample>;
}

fn condition<DB: Oracle>(sql: &mut QueryBuilder<DB>, this: &Condition) {
    sql.push("(");
    match this {
        Condition::Compare(position, operator, operand) => {
            DB::bind(sql.push(format!("{} {operator} ", NAMES[*position])), operand.clone());
        }
        // MariaDB 10.11 heeds only the first of the `DateTime<Utc>`s that sqlx binds in an `IN`.
        Condition::In(ZONED, operands) => {
            sql.push("1 = 0");
            for operand in operands {
                DB::bind(sql.push(" OR zoned = "), operand.clone());
            }
        }
        Condition::In(position, operands) => {
            for (n, operand) in operands.iter().enumerate() {
                DB::bind(
                    sql.push(if n == 0 {
                        format!("{} IN (", NAMES[*position])
                    } else {
                        ", ".into()
                    }),
                    operand.clone(),
                );
            }
            sql.push(")");
        }
        Condition::IsNull(position) => _ = sql.push(NAMES[*position]).push(" IS NULL"),
        Condition::Not(inner) => condition(sql.push("NOT "), inner),
        Condition::Join(a, operator, b) => {
            condition(sql, a);
            condition(sql.push(format!(" {operator} ")), b);
        }
    }
    sql.push(")");
}

fn statement<DB: Oracle>(table: &str, search: &Search) -> QueryBuilder<DB> {
    let text = DB::pick("CHAR", "TEXT", "TEXT");
    let mut sql = QueryBuilder::new(format!(
        "SELECT id, small, big, CAST(folded AS {text}), plain, modern, fixed, wide, narrow, CAST(price AS {text}), at, \
         CAST(term AS {text}), flag, bytes, zoned, CAST(span AS {text}), CAST(during AS {text}) \
         FROM {table} t WHERE 1 = 1"
    ));
    search.conditions.iter().for_each(|each| condition(sql.push(" AND "), each));
    sql.push(" ORDER BY ");
    let direction = |descending| if descending { "DESC" } else { "ASC" };
    for &(position, descending) in &search.order {
        sql.push(format!("t.{} {}, ", NAMES[position], direction(descending)));
    }
    // MySQL 8.4.2 walks an index the wrong way for `IN (2, NULL)`.
    let is_sorted = |position: &usize| search.order.iter().any(|sort| sort.0 == *position);
    let sorts_a_list = matches!(&search.conditions[..], [Condition::In(at, _)] if is_sorted(at));
    let id = if sorts_a_list { "id + 0" } else { "id" };
    sql.push(format!("{id} {}", direction(search.order.last().is_some_and(|last| last.1))));
    if let Some(limit) = search.limit {
        sql.push(format!(" LIMIT {limit} OFFSET {}", search.offset));
    }
    sql
}

macro_rules! oracle {
    ($($database:ident $price:expr;)*) => {$(
        impl Oracle for $database {
            fn bind(sql: &mut QueryBuilder<Self>, operand: Operand) {
                // sqlx sends strings as `text`, where a literal would take its column's type.
                let cast = |to| if Self::KIND == Kind::Postgres { to } else { "" };
                match operand {
                    Operand::Id(value) => sql.push_bind(value),
                    Operand::Small(value) => sql.push_bind(value),
                    Operand::Big(value) => sql.push_bind(value),
                    Operand::Folded(value) => sql.push_bind(value).push(cast("::citext")),
                    Operand::Plain(value) | Operand::Modern(value) => sql.push_bind(value),
                    Operand::Fixed(value) => sql.push_bind(value).push(cast("::bpchar")),
                    Operand::Wide(value) => sql.push_bind(value),
                    Operand::Narrow(value) => sql.push_bind(value),
                    Operand::Price(value) => sql.push_bind(value.map($price)),
                    Operand::At(value) => sql.push_bind(value),
                    Operand::Term(value) => {
                        sql.push_bind(TERMS.iter().find(|term| Some(term.0) == value).map(|term| term.1)).push(cast("::term"))
                    }
                    Operand::Flag(value) => sql.push_bind(value),
                    Operand::Bytes(value) => sql.push_bind(value),
                    Operand::Zoned(value) => sql.push_bind(value),
                };
            }

            async fn select(pool: &Pool<Self>, table: &str, search: &Search) -> Vec<Sample> {
                let mut sql = statement::<Self>(table, search);
                // The transaction keeps a pooler from changing connections in mid-statement.
                let rows = if crate::support::through_pgbouncer::<Self>() {
                    sql.build().fetch_all(&mut *pool.begin().await.unwrap()).await
                } else {
                    sql.build().fetch_all(pool).await
                };
                let sample = |row: <Self as sqlx::Database>::Row| Sample {
                    id: row.get(0),
                    small: row.get(1),
                    big: row.get(2),
                    folded: row.get(3),
                    plain: row.get_unchecked(4),
                    modern: row.get(5),
                    fixed: row.get(6),
                    wide: row.get(7),
                    narrow: row.get(8),
                    price: row.get::<Option<&str>, _>(9).map(|text| text.parse().unwrap()),
                    at: row.get(10),
                    term: TERMS.iter().find(|term| Some(term.1) == row.get(11)).map(|term| term.0),
                    flag: row.get(12),
                    bytes: row.get(13),
                    zoned: row.get(14),
                    span: row.get(15),
                    during: row.get(16),
                };
                rows.unwrap_or_else(|error| panic!("{search:?}: {error}")).into_iter().map(sample).collect()
            }
        }
    )*};
}

oracle! {
    MySql |price: Decimal| price;
    Postgres |price: Decimal| price;
    Sqlite |price: Decimal| price.to_string();
}
