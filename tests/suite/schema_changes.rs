//! Migrations and other builds' structs, beside a build that keeps running.

use crate::support::*;

matrix!(databases: a_column_that_only_a_stopped_build_indexed_can_be_dropped);
matrix!(postgres: columns_can_be_widened);
matrix!(cache_servers: structs_with_different_columns_share_an_entry);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "people", primary_key(id))]
struct Named {
    id: i64,
    name: String,
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "people", primary_key(id))]
struct Mailed {
    id: i64,
    email: String,
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "people", primary_key(id), index(email))]
struct ByEmail {
    id: i64,
    email: String,
}

const PEOPLE: &str = "CREATE TABLE people (id BIGINT PRIMARY KEY, name VARCHAR(20) NOT NULL, email VARCHAR(20) NOT NULL DEFAULT '');
    INSERT INTO people VALUES (1, 'Ann', 'a@x')";

fn named(name: &str) -> Named {
    Named { id: 1, name: name.into() }
}

async fn a_column_that_only_a_stopped_build_indexed_can_be_dropped<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    world.sql(PEOPLE).await;
    world.builder().read_write::<ByEmail>().warm_up().await.unwrap().close().await;
    let cache = world.builder().read_write::<Named>().warm_up().await.unwrap();
    cache.update(&mut named("Bo")).await.unwrap();
    warm(&cache, Named::find(1), &[named("Bo")]).await;

    world.sql("ALTER TABLE people DROP COLUMN email").await;
    let mut tx = cache.begin().await.unwrap();
    tx.update(&mut named("Cy")).await.unwrap();
    tx.insert(NewNamed { id: 2, name: "Di".into() }).await.unwrap();
    tx.commit().await.unwrap();
    warm(&cache, Named::find(1), &[named("Cy")]).await;
    cache.invalidate_query(Named::find(1)).await.unwrap();
    assert_eq!(Named::find(2).delete().execute(&cache).await.unwrap(), 1);
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "wide", primary_key(id), index(name), index(code))]
struct Wide {
    id: i64,
    name: String,
    code: String,
    tags: Vec<String>,
    at: chrono::NaiveDateTime,
    n: i64,
}

async fn columns_can_be_widened<DB: TestDb>(world: World<DB>) {
    world
        .sql("CREATE TABLE wide (id INT PRIMARY KEY, name VARCHAR(5) NOT NULL, code CHAR(2) NOT NULL,
            tags VARCHAR(5)[] NOT NULL, at TIMESTAMP(0) NOT NULL, n INT NOT NULL);
            INSERT INTO wide VALUES (1, 'a', 'b', '{c}', '2030-01-01', 0)")
        .await;
    let builder = world.builder_on(connect(&world.url, 1).await).servers(&world.servers);
    let cache = builder.read_write::<Wide>().warm_up().await.unwrap();
    let changes = [
        "name TYPE VARCHAR(50)",
        "name TYPE TEXT",
        "code TYPE CHAR(3)",
        "tags TYPE VARCHAR(9)[]",
        "at TYPE TIMESTAMP(3)",
        "n TYPE BIGINT",
    ];
    for change in ["n SET DEFAULT 0"].into_iter().chain(changes) {
        world.sql(&format!("ALTER TABLE wide ALTER {change}")).await;
        let mut row = Wide::query().fetch_one(&cache).await.unwrap();
        row.n += 1;
        cache.update(&mut row).await.unwrap();
        warm(&cache, Wide::query().filter(Wide::CODE.eq("b")), &[row]).await;
    }
    let row = Wide::find(1).fetch_one(&cache).await.unwrap();
    assert_eq!((row.n, &*row.code), (7, "b  "));
}

async fn structs_with_different_columns_share_an_entry<DB: TestDb>(world: World<DB>) {
    world.sql(PEOPLE).await;
    let a = world.builder().read_write::<Named>().warm_up().await.unwrap();
    let b = world.builder().read_write::<Mailed>().warm_up().await.unwrap();
    for name in ["Ann", "Bo"] {
        a.update(&mut named(name)).await.unwrap();
        warm(&b, Mailed::find(1), &[Mailed { id: 1, email: "a@x".into() }]).await;
        let before = (a.stats(), b.stats());
        for _ in 0..20 {
            assert_eq!(Named::find(1).fetch_one(&a).await.unwrap().name, name);
            assert_eq!(Mailed::find(1).fetch_one(&b).await.unwrap().email, "a@x");
        }
        assert_eq!(((a.stats() - before.0).hits, (b.stats() - before.1).hits), (20, 20));
    }
}
