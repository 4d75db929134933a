//! The shop from outside: real processes, over HTTP.

mod instance;

use std::thread;

use instance::Instance;
use rapidash_testkit::{Product, Server};
use rustix::process::Signal;
use serde_json::{Value, json};

#[test]
fn runs_on_sqlite_alone() {
    let shop = Instance::start(&[]);
    an_order_shows_at_once(&shop, &shop);
    a_plain_write_shows_at_once(&shop, &shop);
    concurrent_orders_lose_no_money([&shop, &shop]);
    bad_requests_change_nothing(&shop);
    shop.assert_stops_on(Signal::INT);
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn two_instances_on_mysql_and_memcached() {
    two_instances(Product::MySql, Product::Memcached);
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn two_instances_on_postgres_and_redis() {
    two_instances(Product::Postgres, Product::Redis);
}

#[test]
fn a_bad_setting_is_named_without_its_password() {
    for (name, value, advice) in [
        ("DATABASE_URL", "oracle://app:hunter2@127.0.0.1:0/shop", "must start with"),
        ("DATABASE_URL", "postgres://app:hunter2@127.0.0.1:port/shop", "check DATABASE_URL"),
        ("CACHE_URL", "redis://app:hunter2@127.0.0.1:port", "cannot start the cache"),
        ("LISTEN", "everywhere", "LISTEN must be"),
        ("DASHBOARD_PORT", "65536", "DASHBOARD_PORT must be"),
    ] {
        let output = instance::command().env(name, value).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{message}");
        assert!(message.contains(advice) && !message.contains("hunter2"), "{message}");
    }
}

fn two_instances(database: Product, store: Product) {
    // sqlx's migrations hold a session lock, which PgBouncer cannot keep.
    let database = Server::shared(database).direct_url("rapidash");
    let store = Server::shared(store).url();
    let variables = [("DATABASE_URL", &*database), ("CACHE_URL", &*store)];
    let (a, b) = (Instance::start(&variables), Instance::start(&variables));
    an_order_shows_at_once(&a, &b);
    a_plain_write_shows_at_once(&a, &b);
    concurrent_orders_lose_no_money([&a, &b]);
    bad_requests_change_nothing(&b);

    a.assert_stops_on(Signal::TERM);
    assert_eq!(order(&b, &sign_up(&b, "Late"), 1, 1).0, 201);
    b.assert_stops_on(Signal::TERM);
}

fn an_order_shows_at_once(writer: &Instance, reader: &Instance) {
    let products = writer.get("/products").1;
    assert_eq!(products[1], json!({ "id": 2, "name": "Mug", "price": 1200 }));
    reader.assert_hit("/products", "first", "products", &products);

    let user = sign_up(writer, "Ada");
    let expect = |spent: i64, orders: Value, ranks: Value| {
        let row = json!({ "id": 1, "name": "Ada", "balance": 10_000 - spent, "spent": spent });
        reader.assert_hit(&user, "second", "users", &row);
        reader.assert_hit(&format!("{user}/orders"), "second", "orders", &orders);
        reader.assert_hit("/leaderboard", "last", "leaderboard", &ranks);
    };
    // All three are now cached, so the order has something to make stale.
    expect(0, json!([]), json!([]));
    let (status, placed) = order(writer, &user, 2, 3);
    assert_eq!((status, &placed["total"]), (201, &json!(3600)));
    expect(3600, json!([placed]), json!([{ "name": "Ada", "spent": 3600 }]));
}

fn a_plain_write_shows_at_once(writer: &Instance, reader: &Instance) {
    let user = sign_up(writer, "Barbara");
    let mut row = writer.get(&user).1;
    for balance in [11_000, 12_000, 13_000] {
        reader.assert_hit(&user, "second", "users", &row);
        assert_eq!(writer.post(&format!("{user}/top-ups"), json!({})).0, 201);
        row["balance"] = json!(balance);
        assert_eq!(reader.get(&user).1, row);
    }
    assert_eq!(writer.post("/users/999/top-ups", json!({})).0, 404);
}

/// Of 32 orders for 450, a credit of 10,000 pays for 22.
fn concurrent_orders_lose_no_money(shops: [&Instance; 2]) {
    let user = &sign_up(shops[0], "Grace");
    let mut statuses: Vec<_> = thread::scope(|scope| {
        let buy = |shop| scope.spawn(move || [(); 4].map(|()| order(shop, user, 1, 1).0));
        let buyers: Vec<_> = shops.into_iter().cycle().take(8).map(buy).collect();
        buyers.into_iter().flat_map(|buyer| buyer.join().unwrap()).collect()
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [vec![201; 22], vec![402; 10]].concat());
    for shop in shops {
        let (row, orders) = (shop.get(user).1, shop.get(&format!("{user}/orders")).1);
        let totals = orders.as_array().unwrap().iter().map(|order| order["total"].as_i64());
        assert_eq!(totals.sum::<Option<i64>>(), Some(9900));
        assert_eq!((&row["balance"], &row["spent"]), (&json!(100), &json!(9900)));
        assert_eq!(shop.get("/leaderboard").1[0], json!({ "name": "Grace", "spent": 9900 }));
    }
}

fn bad_requests_change_nothing(shop: &Instance) {
    let user = sign_up(shop, "Edsger");
    let join =
        |name: &str, email: &str| shop.post("/users", json!({ "name": name, "email": email }));
    assert_eq!(join("E", "EDSGER@example.com"), (409, json!("a user has this email already")));
    for name in [" ", "a\0b", &"é".repeat(41)] {
        assert_eq!(join(name, "e@example.com").0, 422, "{name:?}");
    }
    for email in ["e", "e@", "e\0@example.com", &format!("e@{}", "x".repeat(253))] {
        assert_eq!(join("E", email).0, 422, "{email:?}");
    }
    // None of those took the address, and the longest name fits its column.
    assert_eq!(join(&"🐎".repeat(40), "e@example.com").0, 201);

    for (product, quantity, status) in
        [(1, 0, 422), (1, -1, 422), (1, i64::MAX, 422), (9, 1, 422), (3, 2, 402)]
    {
        assert_eq!(order(shop, &user, product, quantity).0, status, "{quantity} of {product}");
    }
    assert_eq!(order(shop, "/users/999", 1, 1).0, 404);
    for (path, status) in
        [("/users/999", 404), ("/users/999/orders", 404), ("/users/x", 400), ("/metrics", 404)]
    {
        assert_eq!(shop.get(path).0, status, "{path}");
    }
    assert_eq!(shop.get(&user).1["balance"], 10_000);
    assert_eq!(shop.get(&format!("{user}/orders")), (200, json!([])));
}

/// Returns the user's path.
fn sign_up(shop: &Instance, name: &str) -> String {
    let form = json!({ "name": name, "email": format!("{name}@example.com") });
    let (status, user) = shop.post("/users", form);
    assert_eq!((status, user.get("email")), (201, None), "{user}");
    format!("/users/{}", user["id"])
}

fn order(shop: &Instance, user: &str, product: i64, quantity: i64) -> (u16, Value) {
    shop.post(&format!("{user}/orders"), json!({ "product_id": product, "quantity": quantity }))
}
