//! Random schemas that two fixed structs can map, and rows as other programs would write them.

use chrono::{DateTime, Utc};
use fastrand::Rng;
use sqlx::types::Uuid;

use crate::support::*;

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "owners", primary_key(a, b), index(code), index(place), index(up))]
pub(super) struct Owner {
    pub(super) a: i64,
    pub(super) b: i64,
    pub(super) code: Option<String>,
    pub(super) place: Option<i64>,
    pub(super) up: Option<String>,
    #[rapidash(index)]
    pub(super) at: Option<DateTime<Utc>>,
    #[rapidash(index)]
    pub(super) token: Option<Uuid>,
    #[rapidash(generated, index)]
    pub(super) twice: Option<i64>,
    #[rapidash(default)]
    pub(super) note: String,
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "pets", primary_key(id), index(code), index(a, b))]
pub(super) struct Pet {
    pub(super) id: i64,
    pub(super) code: Option<String>,
    pub(super) a: Option<i64>,
    pub(super) b: Option<i64>,
}

/// What keeps `place` unique.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Key {
    None,
    Plain,
    /// On the rows of even `a`.
    Partial,
    NullsEqual,
    Deferrable,
}

#[derive(Debug)]
pub(super) struct Schema {
    kind: Kind,
    pub(super) rows: i64,
    pub(super) key: Key,
    /// Of `place`.
    number: &'static str,
    /// The types of the owner's code and the pet's, and what the pet's is padded with.
    codes: (&'static str, &'static str, &'static str),
    time: &'static str,
    token: (&'static str, usize),
    stored: bool,
    /// If so, `code` is not unique, and nothing refers to it.
    pub(super) partitioned: bool,
    pub(super) tree: Option<String>,
    by_code: String,
    by_key: String,
}

fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

pub(super) fn time_of(n: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(1_900_000_000 + n % 7 * 40_000, 0).unwrap()
}

pub(super) fn token_of(n: i64) -> Uuid {
    Uuid::from_u128((0xabcdef << 100) | (n as u128 % 9))
}

impl Schema {
    pub(super) fn draw<DB: TestDb>(random: &mut Rng, rows: i64) -> Self {
        let mut actions = || {
            let [delete, update] =
                [(); 2].map(|()| pick(random, &["CASCADE", "CASCADE", "SET NULL", "NO ACTION"]));
            format!("ON DELETE {delete} ON UPDATE {update}")
        };
        let (by_code, by_key, tree) = (actions(), actions(), actions());
        let partitioned = DB::KIND == Kind::Postgres && random.u8(..4) == 0;
        let (binary, folded) =
            ("VARCHAR(12) COLLATE utf8mb4_bin", "VARCHAR(12) COLLATE utf8mb4_general_ci");
        let keys: &[_] = match DB::KIND {
            _ if partitioned => &[Key::None],
            Kind::MySql => &[Key::None, Key::Plain],
            Kind::Postgres => {
                &[Key::None, Key::Plain, Key::Partial, Key::NullsEqual, Key::Deferrable]
            }
            Kind::Sqlite => &[Key::None, Key::Plain, Key::Partial],
        };
        Self {
            kind: DB::KIND,
            rows,
            key: pick(random, keys),
            number: pick(
                random,
                DB::pick(&["INT", "BIGINT"], &["INT", "position_in_list"], &["INT", "NUMERIC"]),
            ),
            codes: pick(
                random,
                DB::pick(
                    &[
                        (binary, binary, ""),
                        (folded, folded, ""),
                        ("CHAR(12) COLLATE utf8mb4_general_ci", folded, ""),
                    ][..],
                    &[
                        ("TEXT", "VARCHAR(12)", ""),
                        ("CHAR(12)", "TEXT", " "),
                        ("TEXT COLLATE \"C\"", "TEXT COLLATE \"POSIX\"", ""),
                        ("label", "TEXT", ""),
                    ],
                    &[
                        ("TEXT", "TEXT", ""),
                        ("TEXT COLLATE NOCASE", "TEXT", ""),
                        ("TEXT COLLATE RTRIM", "TEXT", " "),
                        ("TEXT", "", ""),
                    ],
                ),
            ),
            time: pick(
                random,
                DB::pick(
                    &["DATETIME", "TIMESTAMP(3) NULL"][..],
                    &["TIMESTAMPTZ", "TIMESTAMPTZ(0)"],
                    &["INTEGER", "REAL", "DATETIME", "TEXT"],
                ),
            ),
            token: pick(
                random,
                DB::pick(
                    &[("BINARY(16)", 3), ("CHAR(36)", 0), ("VARCHAR(36) COLLATE utf8mb4_bin", 1)][..],
                    &[("UUID", 0), ("TEXT", 1), ("VARCHAR(32)", 2)],
                    &[("BLOB", 3), ("TEXT", 3), ("TEXT", 2), ("UUID", 0), ("TEXT", 1)],
                ),
            ),
            stored: DB::KIND == Kind::Postgres || random.bool(),
            partitioned,
            tree: (!partitioned && random.bool()).then_some(tree),
            by_code,
            by_key,
        }
    }

    pub(super) fn time(&self, n: i64) -> String {
        let (time, text) = (time_of(n), time_of(n).format("%F %T"));
        match (self.kind, self.time) {
            (Kind::Sqlite, "INTEGER") => time.timestamp().to_string(),
            (Kind::Sqlite, "REAL") => format!("julianday('{text}')"),
            (Kind::Sqlite, "TEXT") | (Kind::Postgres, _) => format!("'{}'", time.to_rfc3339()),
            _ => format!("'{text}'"),
        }
    }

    pub(super) fn token(&self, n: i64) -> String {
        let (token, hex) = (token_of(n), token_of(n).simple());
        let spellings =
            [format!("'{token}'"), format!("'{token:X}'"), format!("'{hex}'"), format!("x'{hex}'")];
        spellings[self.token.1].clone()
    }

    /// Creates and fills `{t}owners` and `{t}pets`.
    pub(super) fn sql(&self, t: &str) -> String {
        let Self { number, time, by_code, by_key, .. } = self;
        let (code, pet_code, padding) = self.codes;
        let (token, storage) = (self.token.0, if self.stored { "STORED" } else { "VIRTUAL" });
        let mut constraints =
            if self.partitioned { String::new() } else { ", UNIQUE (code)".to_owned() };
        constraints += match self.key {
            Key::Plain => ", UNIQUE (place)",
            Key::NullsEqual => ", UNIQUE NULLS NOT DISTINCT (place)",
            Key::Deferrable => ", UNIQUE (place) DEFERRABLE",
            Key::None | Key::Partial => "",
        };
        constraints.extend(
            self.tree
                .iter()
                .map(|it| format!(", FOREIGN KEY (up) REFERENCES {t}owners (code) {it}")),
        );
        let mut sql = format!(
            "CREATE TABLE {t}owners (a BIGINT NOT NULL, b INT NOT NULL, code {code}, place {number}, up {code}, at {time},
            token {token}, twice BIGINT GENERATED ALWAYS AS (place * 2) {storage},
            note VARCHAR(9) NOT NULL DEFAULT 'new', PRIMARY KEY (a, b){constraints})"
        );
        let mut reference = format!(", FOREIGN KEY (code) REFERENCES {t}owners (code) {by_code}");
        if self.partitioned {
            reference.clear();
            sql += &format!(
                " PARTITION BY RANGE (a); CREATE TABLE {t}low PARTITION OF {t}owners FOR VALUES FROM (0) TO (2);
                CREATE TABLE {t}high PARTITION OF {t}owners DEFAULT"
            );
        }
        if self.key == Key::Partial {
            sql += &format!("; CREATE UNIQUE INDEX {t}places ON {t}owners (place) WHERE a % 2 = 0");
        }
        sql += &format!(
            "; CREATE TABLE {t}pets (id BIGINT PRIMARY KEY, code {pet_code}, a BIGINT, b INT,
            FOREIGN KEY (a, b) REFERENCES {t}owners (a, b) {by_key}{reference});
            CREATE INDEX {t}children ON {t}owners (up)"
        );
        let owners = (0..self.rows).map(|n| {
            let up = if (3..9).contains(&n) { format!("'c{}'", n / 3 - 1) } else { "NULL".into() };
            format!("({}, {n}, 'c{n}', {n}, {up}, {}, {})", n % 4, self.time(n), self.token(n))
        });
        let pets =
            (0..self.rows.min(12)).map(|n| format!("({n}, 'c{}{padding}', {}, {n})", n / 2, n % 4));
        let [owners, pets] = [Vec::from_iter(owners), Vec::from_iter(pets)].map(|it| it.join(", "));
        format!(
            "{sql}; INSERT INTO {t}owners (a, b, code, place, up, at, token) VALUES {owners};
            INSERT INTO {t}pets VALUES {pets}"
        )
    }
}
