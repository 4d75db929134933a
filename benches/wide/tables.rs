//! The tables and their rows. A row's values are random, and the same for its number on every run.

use chrono::{DateTime, NaiveDateTime};
use fastrand::Rng;

use crate::models::NewOrder;

pub(crate) struct Table {
    pub(crate) name: &'static str,
    /// With `{time}` for the type of a timestamp, and `{twin}` for the prefix of a twin's name.
    pub(crate) columns: fn() -> String,
    pub(crate) indexes: &'static [&'static str],
    pub(crate) rows: i64,
    /// The SQL values of a row.
    pub(crate) row: fn(i64, &mut Rng) -> String,
}

pub(crate) fn rng(number: i64) -> Rng {
    Rng::with_seed(number.cast_unsigned())
}

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(3..10)).map(|_| rng.lowercase()).collect()
}

fn words(rng: &mut Rng) -> String {
    (0..rng.usize(1..7)).map(|_| word(rng)).collect::<Vec<_>>().join(" ")
}

fn time(rng: &mut Rng) -> NaiveDateTime {
    DateTime::from_timestamp(rng.i64(1_500_000_000..1_800_000_000), 0).unwrap().naive_utc()
}

/// The columns that most tables end with.
const REST: &str = "VARCHAR(255) NOT NULL, visits BIGINT NOT NULL, created_at {time} NOT NULL";

fn rest(rng: &mut Rng) -> String {
    format!("'{}', {}, '{}'", words(rng), rng.i64(0..100_000), time(rng))
}

pub(crate) fn email(number: i64) -> String {
    let rng = &mut rng(number);
    format!("{}.{}{number}@{}.example", word(rng), word(rng), word(rng))
}

pub(crate) const ACCOUNTS: Table = Table {
    name: "accounts",
    columns: || format!("email VARCHAR(100) PRIMARY KEY, name {REST}"),
    indexes: &[],
    rows: 5000,
    row: |n, rng| format!("'{}', {}", email(n), rest(rng)),
};

pub(crate) fn member(number: i64) -> (i64, i64) {
    (number % 97, number * 7919)
}

pub(crate) const MEMBERS: Table = Table {
    name: "members",
    columns: || {
        format!("team_id BIGINT, user_id BIGINT, title {REST}, PRIMARY KEY (team_id, user_id)")
    },
    indexes: &[],
    rows: 5000,
    row: |n, rng| format!("{}, {}, {}", member(n).0, member(n).1, rest(rng)),
};

pub(crate) const PROFILES: Table = Table {
    name: "profiles",
    columns: || {
        let kinds = [
            ('s', 14, "VARCHAR(255) NOT NULL"),
            ('n', 14, "BIGINT"),
            ('x', 5, "DOUBLE PRECISION NOT NULL"),
            ('t', 5, "{time} NOT NULL"),
        ];
        let columns = kinds
            .into_iter()
            .flat_map(|(letter, count, ty)| (0..count).map(move |n| format!(", {letter}{n} {ty}")));
        format!("id BIGINT PRIMARY KEY, visits BIGINT NOT NULL{}", columns.collect::<String>())
    },
    indexes: &[],
    rows: 5000,
    row: |n, rng| {
        let values = (0..38).map(|column| match column {
            ..14 => format!(", '{}'", words(rng)),
            14..28 if rng.u8(..5) == 0 => ", NULL".to_owned(),
            14..28 => format!(", {}", rng.i64(0..i64::MAX) >> rng.u8(..60)),
            28..33 => format!(", {}", rng.f64()),
            _ => format!(", '{}'", time(rng)),
        });
        format!("{n}, 0{}", values.collect::<String>())
    },
};

/// Of 10, 100 and 1,000 posts each.
pub(crate) const THREADS: i64 = 10_000;
pub(crate) const AUTHORS: i64 = 1000;
pub(crate) const TOPICS: i64 = 100;

pub(crate) const POSTS: Table = Table {
    name: "posts",
    columns: || {
        format!(
            "id BIGINT PRIMARY KEY, thread_id BIGINT NOT NULL, author_id BIGINT NOT NULL,
             topic_id BIGINT NOT NULL, title {REST}"
        )
    },
    indexes: &["thread_id", "author_id", "topic_id"],
    rows: 100_000,
    row: |n, rng| format!("{n}, {}, {}, {}, {}", n / 10, n % AUTHORS, n % TOPICS, rest(rng)),
};

/// The first orders, which all have one customer.
pub(crate) const CROWDED: i64 = 250;

pub(crate) fn order(id: i64) -> NewOrder {
    let rng = &mut rng(id);
    let customer_id = if id < CROWDED { 0 } else { rng.i64(1..5000) };
    NewOrder { id, customer_id, note: words(rng), visits: 0, created_at: time(rng) }
}

pub(crate) const ORDERS: Table = Table {
    name: "orders",
    columns: || format!("id BIGINT PRIMARY KEY, customer_id BIGINT NOT NULL, note {REST}"),
    indexes: &["customer_id"],
    rows: 30_000,
    row: |id, _| {
        let NewOrder { customer_id, note, visits, created_at, .. } = order(id);
        format!("{id}, {customer_id}, '{note}', {visits}, '{created_at}'")
    },
};

/// This many carts have 10 items, and as many after them 100.
pub(crate) const CARTS_OF_A_SIZE: i64 = 160;

pub(crate) const CARTS: Table = Table {
    name: "carts",
    columns: || "id BIGINT PRIMARY KEY, name VARCHAR(255) NOT NULL".to_owned(),
    indexes: &[],
    rows: 2 * CARTS_OF_A_SIZE,
    row: |n, rng| format!("{n}, '{}'", words(rng)),
};

pub(crate) const ITEMS: Table = Table {
    name: "items",
    columns: || {
        "id BIGINT PRIMARY KEY, cart_id BIGINT NOT NULL, name VARCHAR(255) NOT NULL,
         FOREIGN KEY (cart_id) REFERENCES {twin}carts (id) ON DELETE CASCADE"
            .to_owned()
    },
    indexes: &["cart_id"],
    rows: 110 * CARTS_OF_A_SIZE,
    row: |n, rng| {
        let first = if n < 10 * CARTS_OF_A_SIZE { 0 } else { CARTS_OF_A_SIZE };
        format!("{n}, {}, '{}'", first + n % CARTS_OF_A_SIZE, words(rng))
    },
};
