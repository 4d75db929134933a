//! One write is one statement, and conflicts belong to the table.

use rapidash::{Effects, Sql};

use super::{agree, cached};
use crate::support::*;

matrix!(databases:
    a_large_write_is_one_statement,
    a_page_past_the_limit_is_one_statement,
    any_struct_raises_the_tables_version,
    a_trigger_counts_only_for_its_own_writes,
);
matrix!(postgres: a_deferrable_key_is_checked_at_the_end, a_statement_trigger_fires_once_even_for_no_rows, the_sign_of_zero_is_written);
matrix!(mysql: an_update_keeps_its_order);
matrix!(each_database_server: raw_sql_cannot_overwrite_a_change_unseen);
matrix!(databases: a_row_that_cascades_to_itself_is_read_back);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "cards", primary_key(deck, id), index(place))]
struct Card {
    deck: i32,
    id: i32,
    place: i32,
}

async fn cards<DB: TestDb>(world: &World<DB>, constraint: &str, count: i32) -> Cache<DB> {
    let columns = "deck INT NOT NULL, id INT NOT NULL, place INT NOT NULL, PRIMARY KEY (deck, id)";
    let cache =
        cached::<DB, Card>(world, &format!("CREATE TABLE cards ({columns}{constraint})")).await;
    cache
        .insert_many((0..count).map(|id| NewCard { deck: 1, id, place: 1000 + id }))
        .await
        .unwrap();
    cache
}

fn at(place: i32) -> rapidash::Query<Card> {
    Card::query().filter(Card::PLACE.eq(place))
}

async fn a_large_write_is_one_statement<DB: TestDb>(world: World<DB>) {
    let cache = cards(&world, "", 600).await;
    agree(&cache, at(599)).await;
    let least =
        Sql::new("place - (SELECT least FROM (SELECT min(place) AS least FROM cards) AS m)");
    let update = Card::query().update().set(Card::PLACE.to_sql(least));
    let (rows, used) = counting(&cache, update.execute(&cache)).await;
    assert_eq!((rows.unwrap(), used.table_invalidations), (600, 0));
    assert_eq!(world.ints("SELECT count(*) FROM cards WHERE place = id").await, [600]);
    warm(&cache, at(599), &[Card { deck: 1, id: 599, place: 599 }]).await;
}

async fn a_page_past_the_limit_is_one_statement<DB: TestDb>(world: World<DB>) {
    let cache = cards(&world, "", 10_010).await;
    agree(&cache, at(1005)).await;
    let page = || Card::query().order_by(Card::PLACE.desc());
    let moved = page().limit(10_005).update().set(Card::PLACE.add(20_000));
    assert_eq!(moved.execute(&cache).await.unwrap(), 10_005);
    warm(&cache, at(1005), &[]).await;
    assert_eq!(page().offset(3).delete().execute(&cache).await.unwrap(), 10_007);
    assert_eq!(world.ints("SELECT count(*) FROM cards WHERE id > 10006").await, [3]);
    warm(&cache, at(1004), &[]).await;
}

async fn a_deferrable_key_is_checked_at_the_end<DB: TestDb>(world: World<DB>) {
    let cache = cards(&world, ", UNIQUE (place) DEFERRABLE", 513).await;
    assert_eq!(Card::query().update().set(Card::PLACE.add(1)).execute(&cache).await.unwrap(), 513);
    warm(&cache, at(1000), &[]).await;
    let card = cache.upsert(NewCard { deck: 2, id: 0, place: 1001 }, Card::PLACE).await.unwrap();
    assert_eq!(card, Card { deck: 1, id: 0, place: 1001 });
}

async fn an_update_keeps_its_order<DB: TestDb>(world: World<DB>) {
    let cache = cards(&world, ", UNIQUE (place)", 100).await;
    let uncached = world.builder().lease(SHORT_LEASE).uncached::<Card>().warm_up().await.unwrap();
    for cache in [&cache, &uncached] {
        let update = Card::query().order_by(Card::PLACE.desc()).update().set(Card::PLACE.add(1));
        assert_eq!(update.execute(cache).await.unwrap(), 100);
    }
    warm(&cache, at(1002), &[Card { deck: 1, id: 0, place: 1002 }]).await;
}

async fn a_statement_trigger_fires_once_even_for_no_rows<DB: TestDb>(world: World<DB>) {
    cards(&world, "", 600).await.close().await;
    world.sql("CREATE TABLE fired (n BIGINT);
        CREATE FUNCTION note() RETURNS trigger AS $$ BEGIN INSERT INTO fired VALUES (1); RETURN NULL; END $$ LANGUAGE plpgsql;
        CREATE TRIGGER note AFTER UPDATE OR DELETE ON cards EXECUTE FUNCTION note()").await;
    let builder =
        world.builder().lease(SHORT_LEASE).trigger("cards", "note", Effects::tables(["fired"]));
    let cache = builder.read_write::<Card>().warm_up().await.unwrap();
    for query in [Card::query(), at(-1)] {
        query.clone().update().set(Card::PLACE.add(1)).execute(&cache).await.unwrap();
        query.delete().execute(&cache).await.unwrap();
    }
    assert_eq!(world.ints("SELECT count(*) FROM fired").await, [4]);
}

async fn a_trigger_counts_only_for_its_own_writes<DB: TestDb>(world: World<DB>) {
    cards(&world, "", 1).await.close().await;
    world.sql(USERS).await;
    crate::cascades::create_trigger(&world, "shuffle", false, "UPDATE cards SET place = NEW.n")
        .await;
    let builder =
        world.builder().lease(SHORT_LEASE).trigger("users", "shuffle", Effects::tables(["cards"]));
    let cache = builder.read_write::<Card>().read_write::<User>().warm_up().await.unwrap();
    let added = cache.insert(new_user("b@x", 1)).await.unwrap();
    cache.delete_row(&added).await.unwrap();
    assert_eq!(cache.stats().table_invalidations, 0);
    agree(&cache, at(7)).await;
    set_n(&cache, 1, 7).await;
    warm(&cache, at(7), &[Card { deck: 1, id: 0, place: 7 }]).await;
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "docs", primary_key(id))]
struct Doc {
    id: i32,
    body: String,
    #[rapidash(version)]
    version: i32,
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "docs", primary_key(id))]
struct DocBody {
    id: i32,
    body: String,
}

async fn any_struct_raises_the_tables_version<DB: TestDb>(world: World<DB>) {
    world.sql("CREATE TABLE docs (id INT PRIMARY KEY, body TEXT NOT NULL, version INT NOT NULL DEFAULT 1);
        INSERT INTO docs VALUES (1, 'a', 1)").await;
    let cache =
        world.builder().read_write::<Doc>().read_write::<DocBody>().warm_up().await.unwrap();
    for way in 0..3 {
        let (mut doc, body) = (Doc::find(1).fetch_one(&cache).await.unwrap(), way.to_string());
        match way {
            0 => cache.update(&mut DocBody { id: 1, body }).await.unwrap(),
            1 => drop(cache.upsert(NewDocBody { id: 1, body }, DocBody::ID).await.unwrap()),
            _ => drop(DocBody::query().update().set(DocBody::BODY.to(body)).execute(&cache).await),
        }
        doc.body = "lost".into();
        assert_fails(cache.update(&mut doc).await, ErrorKind::Conflict, "has changed");
    }
    warm(&cache, Doc::find(1), &[Doc { id: 1, body: "2".into(), version: 4 }]).await;
}

async fn raw_sql_cannot_overwrite_a_change_unseen<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    for (n, writes) in
        (1..).zip([Writes::rows::<User>([1]), Writes::table::<User>(), Writes::anything()])
    {
        let mut tx = cache.begin().await.unwrap();
        assert_eq!(User::find(1).fetch_one(&mut tx).await.unwrap().n, Some(n - 1));
        set_n(&cache, 1, n).await;
        assert_fails(
            tx.connection(writes).await.map(drop),
            ErrorKind::Conflict,
            "since it was read",
        );
        assert!(tx.commit().await.unwrap_err().is_retryable());
    }
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "staff", primary_key(id), index(boss))]
struct Staff {
    id: i32,
    name: String,
    boss: Option<String>,
}

async fn a_row_that_cascades_to_itself_is_read_back<DB: TestDb>(world: World<DB>) {
    let cache = cached::<DB, Staff>(&world, "CREATE TABLE staff (id INT PRIMARY KEY, name VARCHAR(9) NOT NULL UNIQUE,
        boss VARCHAR(9), FOREIGN KEY (boss) REFERENCES staff (name) ON UPDATE CASCADE); INSERT INTO staff VALUES (1, 'a', 'a')").await;
    let mut row = Staff { id: 1, name: "b".into(), boss: Some("a".into()) };
    // InnoDB refuses a cascade into the table that is being updated.
    assert_eq!(cache.update(&mut row).await.is_err(), DB::KIND == Kind::MySql);
    if DB::KIND != Kind::MySql {
        assert_eq!(row.boss.as_deref(), Some("b"));
        warm(&cache, Staff::find(1), &[row]).await;
    }
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "readings", primary_key(id))]
struct Reading {
    id: i32,
    x: f64,
}

async fn the_sign_of_zero_is_written<DB: TestDb>(world: World<DB>) {
    let sql = "CREATE TABLE readings (id INT PRIMARY KEY, x FLOAT8 NOT NULL); INSERT INTO readings VALUES (1, 0)";
    let cache = cached::<DB, Reading>(&world, sql).await;
    cache.update(&mut Reading { id: 1, x: -0.0 }).await.unwrap();
    assert_eq!(world.ints("SELECT count(*) FROM readings WHERE x::text = '-0'").await, [1]);
    assert!(Reading::find(1).fetch_one(&cache).await.unwrap().x.is_sign_negative());
}
