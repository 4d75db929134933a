//! Random writes, each through the library and as plain SQL on the twin.

use fastrand::Rng;
use rapidash::{Assignment, Query, Sql};

use super::schema::{Key, NewOwner, Owner, Schema, time_of, token_of};
use crate::support::*;

/// A query and its SQL.
pub(super) fn filter(schema: &Schema, random: &mut Rng) -> (Query<Owner>, String) {
    let n = random.i64(0..12);
    let (filter, sql) = match random.u8(..9) {
        0 => (Owner::CODE.eq(format!("c{n}")), format!("code = 'c{n}'")),
        1 => (Owner::CODE.is_null(), "code IS NULL".into()),
        2 => (Owner::PLACE.is_in([n, n + 1]), format!("place IN ({n}, {})", n + 1)),
        3 => (Owner::AT.eq(time_of(n)), format!("at = {}", schema.time(n))),
        4 => (Owner::AT.lt(time_of(n)), format!("at < {}", schema.time(n))),
        5 => (Owner::TOKEN.eq(token_of(n)), format!("token = {}", schema.token(n))),
        6 => (Owner::TWICE.eq(2 * n), format!("twice = {}", 2 * n)),
        7 => (Owner::A.eq(n % 4).and(Owner::B.eq(n)), format!("a = {} AND b = {n}", n % 4)),
        _ => (Owner::B.ge(0), "b >= 0".into()),
    };
    (Owner::query().filter(filter), sql)
}

/// Only such as end alike in whatever order the database takes the rows.
fn assignment<DB: TestDb>(
    schema: &Schema,
    random: &mut Rng,
    step: i64,
) -> (Assignment<Owner>, String) {
    let (n, far) = (random.i64(0..12), 20_000 << step);
    // MySQL is always given an order, from the last place down.
    let may_shift = DB::KIND == Kind::MySql || matches!(schema.key, Key::None | Key::Deferrable);
    match random.u8(..9) {
        0 if may_shift => (Owner::PLACE.add(1), "place = place + 1".into()),
        0 | 1 => (Owner::PLACE.add(far), format!("place = place + {far}")),
        2 => (Owner::CODE.to(None::<String>), "code = NULL".into()),
        3 => (Owner::CODE.to(format!("d{n}")), format!("code = 'd{n}'")),
        4 => (Owner::A.add(1), "a = a + 1".into()),
        5 => (Owner::AT.to(time_of(n)), format!("at = {}", schema.time(n))),
        6 => (Owner::TOKEN.to(token_of(n)), format!("token = {}", schema.token(n))),
        7 => (Owner::PLACE.to(None::<i64>), "place = NULL".into()),
        _ => (Owner::NOTE.to_sql(Sql::new("upper(note)")), "note = upper(note)".into()),
    }
}

/// Writes `owners`, and returns the outcome with the SQL that does the same to `twin_owners`.
pub(super) async fn write<DB: TestDb>(
    cache: &Cache<DB>,
    schema: &Schema,
    random: &mut Rng,
    step: i64,
) -> (rapidash::Result<()>, String) {
    let (mut query, mut rows) = filter(schema, random);
    // The first write takes every row, so that its size is the schema's.
    if step == 0 {
        (query, rows) = (Owner::query(), "1 = 1".into());
    }
    let verb = random.u8(..if step == 0 { 4 } else { 7 });
    // MySQL does not count towards a limit the rows that a cascade has taken first.
    let may_page = verb != 4 || DB::KIND != Kind::MySql || schema.tree.is_none();
    let limit = (step > 0 && may_page && random.u8(..3) == 0).then(|| random.u64(0..5));
    let order = "ORDER BY twice DESC, a DESC, b DESC";
    query = query.order_by(Owner::TWICE.desc());
    if let Some(limit) = limit {
        query = query.limit(limit);
    }
    let rows = match (DB::KIND, limit) {
        (Kind::MySql, limit) => format!("{rows} {order} LIMIT {}", limit.unwrap_or(1 << 40)),
        (_, Some(limit)) => {
            format!("(a, b) IN (SELECT a, b FROM twin_owners WHERE {rows} {order} LIMIT {limit})")
        }
        (_, None) => rows,
    };
    match verb {
        0..4 => {
            let (set, sql) = assignment::<DB>(schema, random, step);
            let done = query.update().set(set).execute(cache).await;
            (done.map(drop), format!("UPDATE twin_owners SET {sql} WHERE {rows}"))
        }
        4 => (
            query.delete().execute(cache).await.map(drop),
            format!("DELETE FROM twin_owners WHERE {rows}"),
        ),
        _ => insert(cache, schema, random, step).await,
    }
}

async fn insert<DB: TestDb>(
    cache: &Cache<DB>,
    schema: &Schema,
    random: &mut Rng,
    step: i64,
) -> (rapidash::Result<()>, String) {
    let (n, b) = (random.i64(0..12), 100_000 + step);
    let place = random.bool().then_some(n);
    let (at, token) = (Some(time_of(n)), Some(token_of(n)));
    let new = NewOwner {
        a: 0,
        b,
        code: Some(format!("e{step}")),
        place,
        up: None,
        at,
        token,
        note: None,
    };
    let place = place.map_or("NULL".into(), |n| n.to_string());
    let insert = format!(
        "INSERT INTO twin_owners (a, b, code, place, at, token) VALUES (0, {b}, 'e{step}', {place}, {}, {})",
        schema.time(n),
        schema.token(n)
    );
    let sets = format!("code = 'e{step}', at = {}", schema.time(n));
    let upsert = match (DB::KIND, schema.key) {
        (_, Key::None | Key::Deferrable) => return (cache.insert(new).await.map(drop), insert),
        (Kind::MySql, _) => "ON DUPLICATE KEY UPDATE",
        (_, Key::Partial) => "ON CONFLICT (place) WHERE a % 2 = 0 DO UPDATE SET",
        _ => "ON CONFLICT (place) DO UPDATE SET",
    };
    let assignments = [Owner::CODE.to(format!("e{step}")), Owner::AT.to(time_of(n))];
    let done = cache.upsert_with(new, Owner::PLACE, assignments).await;
    (done.map(drop), format!("{insert} {upsert} {sets}"))
}
