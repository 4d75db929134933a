//! Small transactions that do more than update one row by its key.

use rapidash::prelude::*;
use rapidash_testkit::Product;

use crate::bulk;
use crate::keys::WRITES;
use crate::models::{Cart, Item, NewOrder, Order};
use crate::plain::{Bound, Database, Sql};
use crate::reads::{Lookup, any_of, one};
use crate::rig::{Rig, Site};
use crate::support::durable;
use crate::support::measure::{Load, Outcome};
use crate::tables::{CARTS, CARTS_OF_A_SIZE, CROWDED, ITEMS, ORDERS, order};
use crate::timing::{Deck, alone, compare, side};

/// Those that leave the table much larger come last.
const CASES: &[&str] = &[
    "read_modify_write",
    "upsert_old",
    "upsert_new",
    "cascade10",
    "cascade100",
    "writers25",
    "crowd_update",
    "update1000",
    "update10000",
    "row_by_row1000",
    "row_by_row10000",
    "delete1000",
    "delete10000",
    "insert1000",
    "insert10000",
];

pub(crate) static ORDER: Lookup<Order> = Lookup {
    table: "orders",
    query: |keys| Order::find(keys[0]),
    condition: "id = ?",
    values: one,
    rows_per_key: 1,
};

pub(crate) static BY_IDS: Lookup<Order> = Lookup {
    query: |keys| Order::query().filter(Order::ID.is_in(keys.iter().copied())),
    condition: "id ?",
    values: any_of,
    ..ORDER
};

static BY_CUSTOMERS: Lookup<Order> = Lookup {
    query: |keys| Order::query().filter(Order::CUSTOMER_ID.is_in(keys.iter().copied())),
    condition: "customer_id ?",
    ..BY_IDS
};

static BY_CARTS: Lookup<Item> = Lookup {
    table: "items",
    query: |keys| Item::query().filter(Item::CART_ID.is_in(keys.iter().copied())),
    condition: "cart_id ?",
    values: any_of,
    rows_per_key: 0,
};

pub(crate) async fn run<DB: Database>(site: &mut Site<'_, DB>) {
    let cases = site.wanted(CASES);
    if cases.is_empty() {
        return;
    }
    let (url, store) = (site.seed(&[&ORDERS, &CARTS, &ITEMS]).await, durable(DB::STORE));
    let rig = Rig::<DB>::start(&url, vec![store.url()], &|builder| {
        builder.read_write::<Order>().read_write::<Cart>().read_write::<Item>()
    })
    .await;
    let (mut old, calls) = (Deck::new(CROWDED..ORDERS.rows), WRITES.total() as usize);
    let customers: Vec<_> = (0..200).collect();
    for (position, case) in (1..).zip(cases) {
        // Ids that no row has, and that no other case uses.
        let unused = position * 1_000_000;
        BY_CUSTOMERS.fill(rig, &customers, 200).await;
        let (kind, size) = case.split_at(case.find(char::is_numeric).unwrap_or(case.len()));
        let outcome = match (kind, size.parse().unwrap_or(1)) {
            ("read_modify_write", _) => read_modify_write(rig, old.deal(calls)).await,
            ("upsert_old", _) => upsert(rig, old.deal(calls)).await,
            ("upsert_new", _) => upsert(rig, Deck::new(unused..unused + 9999).deal(calls)).await,
            ("cascade", 10) => cascade(rig, 0).await,
            ("cascade", _) => cascade(rig, CARTS_OF_A_SIZE).await,
            ("writers", tasks) => {
                let ids = Deck::new(0..CROWDED).deal(CROWDED as usize);
                let load = Load { rounds: 11, tasks, calls: 8 };
                ORDER.update(rig, ids, || Order::VISITS.add(1), load).await
            }
            ("crowd_update", _) => {
                let load = Load { rounds: 11, tasks: 64, calls: 4 };
                ORDER
                    .update(rig, old.deal(load.total() as usize), || Order::VISITS.add(1), load)
                    .await
            }
            ("update", rows) => bulk::update(rig, rows).await,
            ("row_by_row", rows) => bulk::row_by_row(rig, rows).await,
            ("delete", rows) => bulk::delete(rig, unused, rows).await,
            ("insert", rows) => bulk::insert(rig, unused, rows).await,
            _ => unreachable!("{case} is listed but not written"),
        };
        BY_CUSTOMERS.check(rig, &customers, 200).await;
        site.add(case, outcome);
    }
    rig.stop().await;
}

async fn read_modify_write<DB: Database>(rig: &'static Rig<DB>, ids: &'static [i64]) -> Outcome {
    BY_IDS.fill(rig, ids, ids.len()).await;
    let ours = side(move |call| async move {
        let mut tx = rig.cache.begin().await.unwrap();
        let mut order = Order::find(ids[call]).fetch_one(&mut tx).await.unwrap();
        order.visits += 1;
        tx.update(&mut order).await.unwrap();
        tx.commit().await.unwrap();
    });
    let baseline = side(move |call| async move {
        let mut tx = rig.plain.begin().await.unwrap();
        let mut select = ORDER.select("plain_", &ids[call..]);
        select.0 += " FOR UPDATE";
        let order = DB::rows::<Order>(&mut *tx, select).await.remove(0);
        let values = vec![Bound::Int(order.visits + 1), Bound::Int(order.id)];
        let update = Sql("UPDATE plain_orders SET visits = ? WHERE id = ?".into(), values);
        assert_eq!(DB::run(&mut *tx, update).await, 1);
        tx.commit().await.unwrap();
    });
    let outcome = compare(WRITES, ours, baseline).await;
    BY_IDS.check(rig, ids, ids.len()).await;
    outcome
}

async fn upsert<DB: Database>(rig: &'static Rig<DB>, ids: &'static [i64]) -> Outcome {
    BY_IDS.fill(rig, ids, ids.len()).await;
    let new = move |call: usize| NewOrder { visits: 7, ..order(ids[call]) };
    let ours = side(move |call| async move {
        let mut tx = rig.cache.begin().await.unwrap();
        assert_eq!(tx.upsert(new(call), Order::ID).await.unwrap().visits, 7);
        tx.commit().await.unwrap();
    });
    let baseline = side(move |call| async move {
        let mut sql = bulk::insert_values(vec![new(call)]);
        sql.0 += if DB::PRODUCT == Product::MySql {
            " ON DUPLICATE KEY UPDATE customer_id = VALUES(customer_id), note = VALUES(note),
              visits = VALUES(visits), created_at = VALUES(created_at)"
        } else {
            " ON CONFLICT (id) DO UPDATE SET customer_id = excluded.customer_id,
              note = excluded.note, visits = excluded.visits, created_at = excluded.created_at"
        };
        assert!(rig.write(vec![sql]).await > 0);
    });
    let outcome = compare(WRITES, ours, baseline).await;
    BY_IDS.check(rig, ids, ids.len()).await;
    outcome
}

async fn cascade<DB: Database>(rig: &'static Rig<DB>, first: i64) -> Outcome {
    let load = alone(31, 5);
    let carts = Deck::new(first..first + CARTS_OF_A_SIZE).deal(load.total() as usize);
    BY_CARTS.fill(rig, carts, carts.len()).await;
    let ours = side(move |call| async move {
        let mut tx = rig.cache.begin().await.unwrap();
        assert_eq!(Cart::find(carts[call]).delete().execute(&mut tx).await.unwrap(), 1);
        tx.commit().await.unwrap();
    });
    let baseline = side(move |call| async move {
        let delete = Sql("DELETE FROM plain_carts WHERE id = ?".into(), one(&carts[call..]));
        assert_eq!(rig.write(vec![delete]).await, 1);
    });
    let outcome = compare(load, ours, baseline).await;
    BY_CARTS.check(rig, carts, carts.len()).await;
    outcome
}
