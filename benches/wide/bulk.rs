//! Transactions of many rows.

use std::ops::Range;

use rapidash::prelude::*;
use rapidash_testkit::Product;

use crate::models::{NewOrder, Order};
use crate::plain::{Bound, Database, Sql};
use crate::rig::Rig;
use crate::support::measure::{Load, Outcome};
use crate::tables::{CROWDED, order};
use crate::timing::{Side, alone, compare, side};
use crate::writes::{BY_IDS, ORDER};

fn load(rows: usize) -> Load {
    alone(if rows > 1000 { 5 } else { 15 }, 1)
}

/// The ids of a call, which no other call has.
fn batch(first: i64, rows: usize, call: usize) -> Range<i64> {
    first + (call * rows) as i64..first + ((call + 1) * rows) as i64
}

fn within(ids: &Range<i64>) -> rapidash::Query<Order> {
    Order::query().filter(Order::ID.between(ids.start, ids.end - 1))
}

fn plain_within(statement: &str, ids: &Range<i64>) -> Vec<Sql> {
    let bounds = vec![Bound::Int(ids.start), Bound::Int(ids.end - 1)];
    vec![Sql(format!("{statement} WHERE id BETWEEN ? AND ?"), bounds)]
}

/// Times the sides, with the rows of `ids` cached before and checked afterwards.
async fn checked<DB: Database>(
    rig: &Rig<DB>,
    ids: Range<i64>,
    load: Load,
    (ours, baseline): (Side, Side),
) -> Outcome {
    let ids: Vec<_> = ids.collect();
    BY_IDS.fill(rig, &ids, 1000).await;
    let outcome = compare(load, ours, baseline).await;
    BY_IDS.check(rig, &ids, 1000).await;
    outcome
}

pub(crate) fn insert_values(rows: Vec<NewOrder>) -> Sql {
    let places = vec!["(?, ?, ?, ?, ?)"; rows.len()].join(", ");
    let values =
        rows.into_iter().flat_map(|NewOrder { id, customer_id, note, visits, created_at }| {
            let [id, customer_id, visits] = [id, customer_id, visits].map(Bound::Int);
            [id, customer_id, Bound::Text(note), visits, Bound::Time(created_at)]
        });
    Sql(format!("INSERT INTO plain_orders VALUES {places}"), values.collect())
}

/// What sqlx's own documentation advises for PostgreSQL.
fn insert_arrays(rows: Vec<NewOrder>) -> Sql {
    let ints = |field: fn(&NewOrder) -> i64| Bound::Ints(rows.iter().map(field).collect());
    let (id, customer, visits) =
        (ints(|it| it.id), ints(|it| it.customer_id), ints(|it| it.visits));
    let (notes, times) = rows.into_iter().map(|row| (row.note, row.created_at)).unzip();
    let values = vec![id, customer, Bound::Texts(notes), visits, Bound::Times(times)];
    Sql("INSERT INTO plain_orders SELECT * FROM UNNEST(?, ?, ?, ?, ?)".into(), values)
}

/// The rows are made beforehand, since that takes a share of the time.
fn inserts<DB: Database>(rig: &'static Rig<DB>, first: i64, rows: usize) -> (Side, Side) {
    let all = batch(first, rows * load(rows).total() as usize, 0);
    let all: &[_] = all.map(order).collect::<Vec<_>>().leak();
    let ours = side(move |call| async move {
        let mut tx = rig.cache.begin().await.unwrap();
        let new = all[call * rows..][..rows].to_vec();
        assert_eq!(tx.insert_many(new).await.unwrap(), rows as u64);
        tx.commit().await.unwrap();
    });
    let baseline = side(move |call| async move {
        let new = &all[call * rows..][..rows];
        let statements = match DB::PRODUCT {
            Product::MySql => new.chunks(1000).map(|new| insert_values(new.to_vec())).collect(),
            _ => vec![insert_arrays(new.to_vec())],
        };
        assert_eq!(rig.write(statements).await, rows as u64);
    });
    (ours, baseline)
}

pub(crate) async fn insert<DB: Database>(
    rig: &'static Rig<DB>,
    first: i64,
    rows: usize,
) -> Outcome {
    checked(rig, batch(first, rows, 0), load(rows), inserts(rig, first, rows)).await
}

pub(crate) async fn delete<DB: Database>(
    rig: &'static Rig<DB>,
    first: i64,
    rows: usize,
) -> Outcome {
    let (ours, baseline) = inserts(rig, first, rows);
    for _ in 0..load(rows).total() {
        tokio::join!(ours(0), baseline(0));
    }
    let ours = side(move |call| async move {
        let mut tx = rig.cache.begin().await.unwrap();
        let delete = within(&batch(first, rows, call)).delete();
        assert_eq!(delete.execute(&mut tx).await.unwrap(), rows as u64);
        tx.commit().await.unwrap();
    });
    let baseline = side(move |call| async move {
        let delete = plain_within("DELETE FROM plain_orders", &batch(first, rows, call));
        assert_eq!(rig.write(delete).await, rows as u64);
    });
    checked(rig, batch(first, rows, 0), load(rows), (ours, baseline)).await
}

pub(crate) async fn update<DB: Database>(rig: &'static Rig<DB>, rows: usize) -> Outcome {
    let ours = side(move |_| async move {
        let mut tx = rig.cache.begin().await.unwrap();
        let update = within(&batch(CROWDED, rows, 0)).update().set(Order::VISITS.add(1));
        assert_eq!(update.execute(&mut tx).await.unwrap(), rows as u64);
        tx.commit().await.unwrap();
    });
    let baseline = side(move |_| async move {
        let statement = "UPDATE plain_orders SET visits = visits + 1";
        assert_eq!(rig.write(plain_within(statement, &batch(CROWDED, rows, 0))).await, rows as u64);
    });
    checked(rig, batch(CROWDED, rows, 0), load(rows), (ours, baseline)).await
}

pub(crate) async fn row_by_row<DB: Database>(rig: &'static Rig<DB>, rows: usize) -> Outcome {
    let ours = side(move |_| async move {
        let mut tx = rig.cache.begin().await.unwrap();
        for id in batch(CROWDED, rows, 0) {
            let update = Order::find(id).update().set(Order::VISITS.add(1));
            assert_eq!(update.execute(&mut tx).await.unwrap(), 1);
        }
        tx.commit().await.unwrap();
    });
    let baseline = side(move |_| async move {
        let updates = batch(CROWDED, rows, 0).map(|id| ORDER.visit(&[id])).collect();
        assert_eq!(rig.write(updates).await, rows as u64);
    });
    let load = alone(if rows > 1000 { 3 } else { 7 }, 1);
    checked(rig, batch(CROWDED, rows, 0), load, (ours, baseline)).await
}
